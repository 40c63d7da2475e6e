"""A policy on disk: its weights in safetensors, and in the metadata how to rebuild it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import nn

from relive.training.algorithms import find_algorithm
from relive.training.checks import explained
from relive.training.files import full_path, replace_file
from relive.training.modes import outside_inference, undisturbed

POLICY_FILE = "policy.safetensors"
_METADATA_KEY = "relive.policy"
_FORMAT_VERSION = 1

T = TypeVar("T")


def save_policy(path: Path, weights: dict[str, Any], recipe: dict[str, Any]) -> None:
    """``recipe`` has the ``algorithm``, its policy's ``architecture`` and the ``evaluation``."""
    metadata = {_METADATA_KEY: json.dumps({"version": _FORMAT_VERSION} | recipe)}
    replace_file(path, safetensors.torch.save(weights, metadata))


def load_policy(path: str | os.PathLike[str]) -> nn.Module:
    """Rebuild the policy that ``relive train`` saved, from its run folder or its file.

    The policy takes a TensorDict with ``observation``, batched or not, and writes ``action``.
    Nothing is unpickled.
    """
    path = full_path(path)
    policy, _ = read_policy(path / POLICY_FILE if path.is_dir() else path)
    return policy


def read_policy(file: Path) -> tuple[nn.Module, dict[str, Any]]:
    """The policy and its recipe, which in older files has no ``evaluation``."""
    if not file.is_file():
        raise FileNotFoundError(f"there is no saved policy at {file}")
    content = file.read_bytes()  # once, since a run that is going may replace it

    def read_recipe() -> tuple[dict[str, Any], dict[str, Any], Any]:
        with outside_inference():
            weights = safetensors.torch.load(content)
        # The format: the header's length in 8 bytes, then the header as JSON.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        recipe = json.loads(header["__metadata__"][_METADATA_KEY])
        return weights, recipe, recipe["version"]

    def rebuild() -> nn.Module:
        # The meta device allocates nothing and leaves the caller's random stream alone.
        with torch.device("meta"):
            policy = find_algorithm(recipe["algorithm"]).make_policy(**recipe["architecture"])
        policy.load_state_dict(weights, assign=True)
        return policy.eval()

    weights, recipe, version = _blaming(file, read_recipe)
    if version != _FORMAT_VERSION:
        raise ValueError(
            f"{file} has format version {version!r}, but this Relive reads only "
            f"{_FORMAT_VERSION}; upgrade it"
        )
    # In a thread of its own, the meta device cannot be left on, and no ambient mode applies.
    return _blaming(file, lambda: undisturbed(rebuild)), recipe


def _blaming(file: Path, call: Callable[[], T]) -> T:
    refusals = (safetensors.SafetensorError, KeyError, RuntimeError, TypeError, ValueError)
    return explained(call, refusals, ValueError(f"{file} is not a policy saved by relive train"))

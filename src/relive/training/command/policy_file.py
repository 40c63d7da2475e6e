"""A policy on disk: its weights in safetensors, and in the metadata how to rebuild it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from relive.training.algorithms import find_algorithm
from relive.training.files import replace_file

POLICY_FILE = "policy.safetensors"
_METADATA_KEY = "relive.policy"
_FORMAT_VERSION = 1


def save_policy(
    path: Path, weights: dict[str, Any], algorithm: str, architecture: dict[str, Any]
) -> None:
    recipe = {"version": _FORMAT_VERSION, "algorithm": algorithm, "architecture": architecture}
    replace_file(path, safetensors.torch.save(weights, {_METADATA_KEY: json.dumps(recipe)}))


def load_policy(path: str | os.PathLike[str]) -> nn.Module:
    """Rebuild the policy that ``relive train`` saved, from its run folder or its file.

    The policy takes a TensorDict with ``observation``, batched or not, and writes ``action``.
    Nothing is unpickled.
    """
    file = Path(path, POLICY_FILE) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise FileNotFoundError(f"there is no saved policy at {file}")
    with _blaming(file):
        with safetensors.safe_open(file, framework="pt") as saved:
            recipe = json.loads((saved.metadata() or {})[_METADATA_KEY])
        version = recipe["version"]
    if version != _FORMAT_VERSION:
        raise ValueError(
            f"{file} has format version {version!r}, but this Relive reads only "
            f"{_FORMAT_VERSION}; upgrade it"
        )
    with _blaming(file):
        # The meta device allocates nothing and leaves the caller's random stream alone.
        with torch.device("meta"):
            policy = find_algorithm(recipe["algorithm"]).make_policy(**recipe["architecture"])
        policy.load_state_dict(safetensors.torch.load(file.read_bytes()), assign=True)
    return policy.eval()


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{file} is not a policy saved by relive train: {error}") from error

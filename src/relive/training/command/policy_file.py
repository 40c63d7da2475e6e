"""A policy on disk: its weights in safetensors, and in the metadata how to rebuild it.

The metadata is a JSON *recipe*. Version 2 is for networks with an encoder for each entry of a
``Dict``. Every other file has version 1, so that release 1 reads it.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch

from relive.training.algorithms import find_algorithm
from relive.training.checks import explained
from relive.training.files import full_path, replace_file
from relive.training.models.actors import Actor
from relive.training.models.entries import (
    entries_in,
    is_dict_shape,
)
from relive.training.models.observation_format import ObservationFormat
from relive.training.modes import outside_inference, undisturbed

POLICY_FILE = "policy.safetensors"
_METADATA_KEY = "relive.policy"
_VERSIONS = (1, 2)

T = TypeVar("T")


def save_policy(path: Path, weights: dict[str, Any], recipe: dict[str, Any]) -> None:
    """Replace the file at ``path``.

    Args:
        weights: the policy's state, on any device.
        recipe: the ``algorithm``, its policy's ``architecture``, the environment's
            ``observations`` and the ``evaluation``.
    """
    version = 2 if is_dict_shape(recipe["architecture"]["observation_shape"]) else 1
    metadata = {_METADATA_KEY: json.dumps({"version": version} | recipe)}
    on_cpu = {name: weight.cpu() for name, weight in weights.items()}
    replace_file(path, safetensors.torch.save(on_cpu, metadata))


def load_policy(path: str | os.PathLike[str], *, device: torch.device | str | None = None) -> Actor:
    """Load the policy that ``relive train`` saved. Nothing is unpickled.

    Args:
        path: the run's folder, or the ``policy.safetensors`` file in it.
        device: where to put the weights. None means the CPU, wherever the policy was trained.

    Returns:
        The policy, in ``eval`` mode; for DQN, a ``QValueActor``. Its ``predict`` takes an
        observation of the environment and returns an action. Collectors and ``evaluate`` take the
        policy itself.

    Raises:
        FileNotFoundError: if there is no policy at ``path``.
        ValueError: if the file is damaged, is not a policy, or needs a later version of Relive.
    """
    path = full_path(path)
    policy, _ = read_policy(path / POLICY_FILE if path.is_dir() else path)
    if device is not None:
        with outside_inference():
            policy.to(device)
    return policy


def read_policy(file: Path) -> tuple[Actor, dict[str, Any]]:
    """The policy and its recipe, which in older files has no ``evaluation`` or ``observations``."""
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

    def rebuild() -> Actor:
        # The meta device allocates nothing and leaves the caller's random stream alone.
        with torch.device("meta"):
            policy = find_algorithm(recipe["algorithm"]).make_policy(**recipe["architecture"])
        policy.load_state_dict(weights, assign=True)
        policy.observation_format = _observation_format(recipe)
        return policy.eval()

    weights, recipe, version = _with_file_error(file, read_recipe)
    if version not in _VERSIONS:
        raise ValueError(
            f"{file} has format version {version!r}, but this Relive reads only up to "
            f"{_VERSIONS[-1]}; upgrade it"
        )
    # In a thread of its own, the meta device cannot be left on, and no ambient mode applies.
    return _with_file_error(file, lambda: undisturbed(rebuild)), recipe


def _observation_format(recipe: dict[str, Any]) -> ObservationFormat:
    if "observations" in recipe:
        return ObservationFormat.from_json(recipe["observations"])
    # An older file knows only what its network takes.
    return ObservationFormat(entries_in(recipe["architecture"]["observation_shape"]))


def _with_file_error(file: Path, call: Callable[[], T]) -> T:
    """Call ``call``, and report what it raises for bad content as an error that names the file."""
    refusals = (safetensors.SafetensorError, KeyError, RuntimeError, TypeError, ValueError)
    return explained(call, refusals, ValueError(f"{file} is not a policy saved by relive train"))

"""Rebuilding a buffer from its recipe: in a checkpoint, or in the file of a disk-backed buffer."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from relive.buffers.core import ROLES
from relive.buffers.hindsight import HERReplayBuffer
from relive.buffers.prioritized import PrioritizedReplayBuffer, TensorDictPrioritizedReplayBuffer
from relive.buffers.rate_limited import RateLimitedReplayBuffer
from relive.buffers.replay_buffer import ReplayBuffer
from relive.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.checkpoint.folder import PathLike
from relive.checkpoint.saves import blaming, loading
from relive.checkpoint.torchrl_state import TorchRLCheckpoint, is_torchrl_checkpoint
from relive.datasets.offline import OfflineToOnlineReplayBuffer
from relive.engine.files import FILE_NAME
from relive.engine.store import Store
from relive.ensembles.buffer import ReplayBufferEnsemble
from relive.parts import Binding
from relive.recipes import arguments_in, from_recipe
from relive.samplers.prioritized import PrioritizedSampler
from relive.storages.reopen import reopen_storage
from relive.storages.tensors import LazyTensorStorage
from relive.writers.max_value import TensorDictMaxValueWriter
from relive.writers.round_robin import RoundRobinWriter, TensorDictRoundRobinWriter

# Each class, and the one whose constructor takes ready-made parts.
_BUFFERS: dict[str, tuple[type[ReplayBuffer], type[ReplayBuffer]]] = {
    kind.__name__: (kind, general)
    for kind, general in [
        (ReplayBuffer, ReplayBuffer),
        (HERReplayBuffer, HERReplayBuffer),
        (PrioritizedReplayBuffer, ReplayBuffer),
        (RateLimitedReplayBuffer, RateLimitedReplayBuffer),
        (TensorDictReplayBuffer, TensorDictReplayBuffer),
        (TensorDictPrioritizedReplayBuffer, TensorDictReplayBuffer),
    ]
}


def load(path: PathLike, *, allow_pickle: bool = False, **options: Any) -> Any:
    """Rebuild a buffer from the checkpoint that its `dumps` wrote to `path`.

    A checkpoint holds no code, so pass a `transform`, a `collate_fn` or parts of your own classes
    again in `options`, which are arguments of `ReplayBuffer`.

    A checkpoint of TorchRL 0.15 names no classes. It gives a buffer in memory that samples
    uniformly, or by priority if it has priorities.
    """
    if is_torchrl_checkpoint(path):
        with blaming(path):
            return _load_torchrl(TorchRLCheckpoint(path), options)
    with loading(path, ReplayBuffer._role, allow_pickle=allow_pickle) as state:
        if "_shards" in state:
            raise ValueError(
                f"it has {len(state['_shards'])} shards; make a RayReplayBuffer and call its loads"
            )
        if "_members" in state:
            return _load_ensemble(state, options)
        if "offline" in state:
            return _load_mixed(state, options)
        buffer = _from_recipe(state["_recipe"], options, None)
        if "transform" not in options and "transform_factory" not in options:
            state["_transforms"] = {}
        if "batch_size" in options:
            state["_batch_size"] = buffer.batch_size
        buffer._load(state)
    return buffer


def attach(directory: PathLike, **options: Any) -> ReplayBuffer:
    """Join the buffer whose storage has this `scratch_dir`, in use or not.

    All who attach share its records, priorities and counters. `options` are as for `load`.
    """
    if "storage" in options:
        raise TypeError("attach uses the storage in the directory")
    with blaming(Path(directory) / FILE_NAME, "open"):
        storage = reopen_storage(Path(directory).absolute())
        with storage._engine.lock:
            recipe = storage._engine.arena.meta.get("recipe")
    if recipe is None:
        warnings.warn(
            f"no buffer has used the storage in {directory} yet; making a plain one", stacklevel=2
        )
        buffer = ReplayBuffer.__new__(ReplayBuffer)
        buffer._owns_recipe = False
        ReplayBuffer.__init__(buffer, storage, **options)
        return buffer
    return _from_recipe(recipe, options | {"storage": storage}, storage._engine)


def _from_recipe(
    recipe: dict[str, Any], options: dict[str, Any], store: Store | None
) -> ReplayBuffer:
    """With a `store`, the parts take up their state there."""
    if recipe["class"] not in _BUFFERS:
        raise ValueError(f"unknown buffer class {recipe['class']!r}")
    kind, general = _BUFFERS[recipe["class"]]
    arguments = {
        k: v for k, v in arguments_in(recipe).items() if k in general._saved_options
    } | options
    for role in ROLES:
        if role not in options and recipe[role] is not None:
            arguments[role] = part = from_recipe(recipe[role], role)
            if not getattr(part, "_shares_state", False):
                _take_up(part, recipe[role], store)
    _warn_of_missing_code(recipe, options)
    if kind is HERReplayBuffer and "reward_fn" not in options:
        raise ValueError("the buffer's reward_fn is not stored; pass reward_fn=")
    buffer = kind.__new__(kind)
    _take_up(buffer, recipe, store)
    buffer._owns_recipe = store is None
    general.__init__(buffer, **arguments)
    return buffer


def _load_torchrl(saved: TorchRLCheckpoint, options: dict[str, Any]) -> ReplayBuffer:
    max_size, ndim = saved.layout()
    parts: dict[str, Any] = {"storage": LazyTensorStorage(max_size, ndim=ndim)}
    if saved.prioritized:
        parts["sampler"] = PrioritizedSampler(
            max_size, saved.sampler["_alpha"], saved.sampler["_beta"], saved.sampler["_eps"]
        )
    if "rank_key" in saved.writer:
        key = saved.writer["rank_key"]
        parts["writer"] = TensorDictMaxValueWriter(tuple(key) if isinstance(key, list) else key)
    elif "generation_shape" in saved.writer:
        writer = TensorDictRoundRobinWriter if saved.indexed else RoundRobinWriter
        parts["writer"] = writer(track_generations=True)
    if "batch_size" in options:
        saved.settings["batch_size"] = options["batch_size"]
    buffer = (TensorDictReplayBuffer if saved.indexed else ReplayBuffer)(**parts | options)
    buffer._load_torchrl(saved)
    return buffer


def _load_ensemble(state: dict[str, Any], options: dict[str, Any]) -> ReplayBufferEnsemble:
    members = [_from_recipe(recipe, {}, None) for recipe in state["_recipe"]["members"]]
    _warn_of_missing_code(state["_recipe"], options)
    state["_settings"] |= {name: options[name] for name in state["_settings"] if name in options}
    ensemble = ReplayBufferEnsemble(*members, **state["_settings"] | options)
    for saved in (*state["_members"], *[state] * ("transform" not in options)):
        saved["_transforms"] = {}
    ensemble._load(state)
    return ensemble


def _load_mixed(state: dict[str, Any], options: dict[str, Any]) -> OfflineToOnlineReplayBuffer:
    recipe = state["_recipe"]
    _warn_of_missing_code(recipe, options)
    dataset = _from_recipe(recipe["offline"], {}, None)
    storage = from_recipe(recipe["online"]["storage"], "storage")
    mixed = OfflineToOnlineReplayBuffer(dataset, **{"online_storage": storage} | options)
    state["offline"]["_transforms"] = {}
    state["batch_size"] = options.get("batch_size", state["batch_size"])
    mixed._load(state if "transform" in options else state | {"transforms": {}})
    return mixed


def _warn_of_missing_code(recipe: dict[str, Any], options: dict[str, Any]) -> None:
    for name in recipe["code"]:
        if name not in options and f"{name}_factory" not in options:
            message = f"the buffer had a {name}, which is not stored; pass {name}=, or {name}=None"
            warnings.warn(message, stacklevel=4)


def _take_up(part: Any, recipe: dict[str, Any], store: Store | None) -> None:
    if store is not None and recipe["state"] is not None:
        part._binding = Binding(store, recipe["state"], idle=False)

"""Rebuilding a buffer from its recipe: in a checkpoint, or in the file of a disk-backed buffer."""

from __future__ import annotations

import os
import warnings
from typing import Any

from relive.api.adapters.members import (
    LocalMember,
    load_saved,
    load_torchrl,
    rebuilt,
    saved_options,
)
from relive.api.buffers.core import ROLES, make_part
from relive.api.buffers.hindsight import HERReplayBuffer
from relive.api.buffers.prioritized import (
    PrioritizedReplayBuffer,
    TensorDictPrioritizedReplayBuffer,
)
from relive.api.buffers.rate_limited import RateLimitedReplayBuffer
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.ensembles.buffer import ReplayBufferEnsemble
from relive.api.parts import Part
from relive.api.recipes import arguments_in, constructor_arguments, from_recipe
from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.storages.base import Storage
from relive.api.storages.reopen import reopen_storage
from relive.api.storages.tensors import LazyTensorStorage
from relive.api.writers.max_value import TensorDictMaxValueWriter
from relive.api.writers.round_robin import RoundRobinWriter, TensorDictRoundRobinWriter
from relive.checkpoint.folder import PathLike, full_path
from relive.checkpoint.saves import as_checkpoint_error, loading
from relive.checkpoint.torchrl_state import TorchRLCheckpoint, is_torchrl_checkpoint
from relive.datasets.offline import OfflineToOnlineReplayBuffer
from relive.engine.binding import Binding
from relive.engine.files import FILE_NAME
from relive.engine.header import ON_TRIAL, UNWRITTEN
from relive.engine.store import Store
from relive.pipeline.transforms import Compose
from relive.runtime.interrupts import Outcome, all_or_none
from relive.runtime.origins import is_built_in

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
_SETTINGS_IN_STATE = ("alpha", "beta", "eps", "max_staleness")


def load(path: PathLike, *, allow_pickle: bool = False, **options: Any) -> Any:
    """Rebuild a buffer from the checkpoint that its `dumps` wrote to `path`.

    A checkpoint holds no code, so pass a `transform`, a `collate_fn` or parts of your own classes
    again in `options`, which are arguments of the buffer's class. They win over what was saved: a
    `generator` keeps its own state, and a built-in `sampler` its own settings.

    A checkpoint of TorchRL 0.15 names no classes. It gives a buffer in memory that samples
    uniformly, or by priority if it has priorities.
    """
    with all_or_none() as outcome:
        for name in ("storage", "online_storage"):
            if options.get(name) is not None:
                options[name] = _on_trial(make_part(name, options[name], Storage), outcome)
        return _load(path, allow_pickle, options)


def _on_trial(storage: Storage, outcome: Outcome) -> Storage:
    """If the load fails, a new file counts as never used, and so stands in the way of no retry."""
    store = getattr(storage, "_engine", None)
    if store is not None and store.arena.memory.on_disk:
        with store.lock:
            if store.arena.words[UNWRITTEN] and "recipe" not in store.arena.meta:
                outcome.if_failed(_disown, store)
    return storage


def _disown(store: Store) -> None:
    with store.lock:
        if "recipe" in store.arena.meta:
            with store.change():
                del store.arena.meta["recipe"]
        store.arena.words[UNWRITTEN], store.arena.words[ON_TRIAL] = 1, os.getpid()


def _load(path: PathLike, allow_pickle: bool, options: dict[str, Any]) -> Any:
    if is_torchrl_checkpoint(path):
        with as_checkpoint_error(path):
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
        return _load_one(state, options)


def attach(directory: PathLike, **options: Any) -> ReplayBuffer:
    """Join the buffer whose storage has this `scratch_dir`, in use or not.

    All who attach share its records, priorities and counters. `options` are as for `load`.
    """
    if "storage" in options:
        raise TypeError("attach uses the storage in the directory")
    directory = full_path(directory)
    with as_checkpoint_error(directory / FILE_NAME, "open"):
        storage = reopen_storage(directory)
        with storage._engine.lock:
            recipe = storage._engine.arena.meta.get("recipe")
    if recipe is None:
        warnings.warn(
            f"no buffer has used the storage in {directory} yet; making a plain one", stacklevel=2
        )
        arguments = options | {"storage": storage}
        return rebuilt(ReplayBuffer, ReplayBuffer, arguments, storage._engine, None)
    return _from_recipe(recipe, options | {"storage": storage}, storage._engine)


def _from_recipe(
    recipe: dict[str, Any], options: dict[str, Any], store: Store | None
) -> ReplayBuffer:
    """With a `store`, the parts take up their state there."""
    if recipe["class"] not in _BUFFERS:
        raise ValueError(f"unknown buffer class {recipe['class']!r}")
    kind, general = _BUFFERS[recipe["class"]]
    arguments = {
        k: v for k, v in arguments_in(recipe).items() if k in saved_options(general)
    } | options
    for role in ROLES:
        if role not in options and recipe[role] is not None:
            arguments[role] = part = from_recipe(recipe[role], role)
            if not getattr(part, "_shares_state", False):
                _take_up(part, recipe[role], store)
    _warn_of_missing_code(recipe, options)
    if kind is HERReplayBuffer and "reward_fn" not in options:
        raise ValueError("the buffer's reward_fn is not stored; pass reward_fn=")
    return rebuilt(kind, general, arguments, store, recipe["state"])


def _load_one(state: dict[str, Any], options: dict[str, Any]) -> ReplayBuffer:
    recipe = state["_recipe"]
    buffer = _from_recipe(recipe, options, None)
    _yield_to_options(state, buffer, recipe, options)
    # One's own class is passed again because it is not stored, and not to change its settings.
    passed_again = buffer.sampler._recipe()["class"] == recipe["sampler"]["class"]
    overrides = "sampler" in options and (is_built_in(type(buffer.sampler)) or not passed_again)
    settings = _settings_of(buffer.sampler) if overrides else {}
    load_saved(buffer, state)
    _apply(settings, buffer.sampler)
    return buffer


def _yield_to_options(
    state: dict[str, Any], buffer: ReplayBuffer, recipe: dict[str, Any], options: dict[str, Any]
) -> None:
    """Take out of the `state` of `buffer` what would undo the `options` that it was made with."""
    state["_transforms"] = _transform_state(state["_transforms"], buffer.transform, recipe)
    if "batch_size" in options:
        state["_batch_size"] = buffer.batch_size
    if "generator" in options:
        state["_rng"] = None
    if "generator" in options or not _draws_alike(recipe, LocalMember(buffer).recipe()):
        state["_prefetched"] = []


def _transform_state(saved: Any, transform: Compose, recipe: dict[str, Any]) -> Any:
    """The saved weights go to a transform that is passed again; a new one keeps its own."""
    return saved if transform and "transform" in recipe["code"] else transform.state_dict()


def _draws_alike(saved: dict[str, Any], made: dict[str, Any]) -> bool:
    """Whether the batches that one recipe's buffer prefetched are fit for the other's."""
    for role in ("sampler", "sample_unit"):
        ours, theirs = saved[role], made[role]
        if ours and (ours["class"] != theirs["class"] or _changed_arguments(ours, theirs)):
            return False
    harmless = {"prefetch", "dim_extend", "priority_key"}
    return saved["code"] == made["code"] and _changed_arguments(saved, made) <= harmless


def _changed_arguments(saved: dict[str, Any], made: dict[str, Any]) -> set[str]:
    return {name for name, old in saved["arguments"].items() if made["arguments"].get(name) != old}


def _settings_of(sampler: Sampler) -> dict[str, Any]:
    """Those of its arguments that it keeps in its state, where a load replaces them."""
    built_in = next(filter(is_built_in, type(sampler).__mro__))
    return {
        name: value
        for name, value in constructor_arguments(sampler).items()
        if name in _SETTINGS_IN_STATE and hasattr(built_in, name)
    }


def _apply(settings: dict[str, Any], sampler: Sampler) -> None:
    for name, value in settings.items():
        if getattr(sampler, name) == value:
            continue
        if name == "eps":  # which has no setter
            Part.load_state_dict(sampler, {"_eps": value})
        else:
            setattr(sampler, name, value)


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
    saved.keeps_generator = "generator" not in options
    settings = _settings_of(buffer.sampler) if "sampler" in options else {}
    load_torchrl(buffer, saved)
    _apply(settings, buffer.sampler)
    return buffer


def _load_ensemble(state: dict[str, Any], options: dict[str, Any]) -> ReplayBufferEnsemble:
    recipe = state["_recipe"]
    members = [_from_recipe(each, {}, None) for each in recipe["members"]]
    _warn_of_missing_code(recipe, options)
    settings = state["_settings"]
    # A new way to choose members, or to route writes, replaces the saved one.
    if options.get("p") is not None or options.get("sample_from_all"):
        settings |= {"p": None, "sample_from_all": False}
    if options.get("sample_from_all"):
        settings["num_buffer_sampled"] = None
    if options.get("routing_key") is not None or options.get("routing_dim") is not None:
        settings |= {"routing_key": None, "routing_dim": None}
    settings |= {name: options[name] for name in settings if name in options}
    ensemble = ReplayBufferEnsemble(*members, **settings | options)
    for saved, member, each in zip(state["_members"], members, recipe["members"], strict=True):
        _yield_to_options(saved, member, each, _for_members(options))
    state["_transforms"] = _transform_state(state["_transforms"], ensemble.transform, recipe)
    if "generator" in options:
        state["_rng"] = None
    ensemble._load(state)
    return ensemble


def _load_mixed(state: dict[str, Any], options: dict[str, Any]) -> OfflineToOnlineReplayBuffer:
    recipe = state["_recipe"]
    _warn_of_missing_code(recipe, options)
    dataset = _from_recipe(recipe["offline"], {}, None)
    if options.get("online_storage") is None and options.get("online_capacity") is None:
        options = options | {"online_storage": from_recipe(recipe["online"]["storage"], "storage")}
    mixed = OfflineToOnlineReplayBuffer(dataset, **options)
    saved, made = recipe["online"]["sampler"], mixed.online_buffer.sampler._recipe()
    # Release 1 made a RandomSampler, whatever the dataset's. Any other that differs is the user's.
    if saved["class"] != "RandomSampler" and (saved["class"], arguments_in(saved)) != (
        made["class"],
        arguments_in(made),
    ):
        mixed.online_buffer.set_sampler(from_recipe(saved, "sampler"))
    _yield_to_options(state["offline"], dataset, recipe["offline"], _for_members(options))
    state["transforms"] = _transform_state(state["transforms"], mixed._transform, recipe)
    if "generator" in options:
        state["online"]["_rng"] = None
    if "batch_size" in options:
        state["batch_size"] = mixed.batch_size
    if "offline_fraction" in options:
        state["fractions"] = [mixed.offline_fraction] * 2
    mixed._load(state)
    return mixed


def _for_members(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name == "generator"}


def _warn_of_missing_code(recipe: dict[str, Any], options: dict[str, Any]) -> None:
    for name in recipe["code"]:
        if name not in options and f"{name}_factory" not in options:
            message = f"the buffer had a {name}, which is not stored; pass {name}=, or {name}=None"
            warnings.warn(message, stacklevel=6)


def _take_up(part: Any, recipe: dict[str, Any], store: Store | None) -> None:
    if store is not None and recipe["state"] is not None:
        part._binding = Binding(store, recipe["state"], idle=False)

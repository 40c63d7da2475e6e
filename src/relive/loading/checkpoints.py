"""Making a buffer from a checkpoint, be it Relive's or TorchRL's."""

from __future__ import annotations

import os
from typing import Any

from relive.api.adapters.buffers import load_saved, local_backend_of
from relive.api.adapters.parts import recipe_of_part
from relive.api.adapters.saving import saveable_of
from relive.api.adapters.storages import device_store_of, records_of
from relive.api.buffers.arguments import make_part
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.resizing import SHARDS_KEY
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.storages.base import Storage
from relive.api.storages.tensors import LazyTensorStorage
from relive.api.writers.max_value import TensorDictMaxValueWriter
from relive.api.writers.round_robin import RoundRobinWriter, TensorDictRoundRobinWriter
from relive.checkpoint.decoder import with_tables_read
from relive.checkpoint.folder import PathLike
from relive.checkpoint.saves import MemberName, as_checkpoint_error, kind_of_member, loading
from relive.checkpoint.torchrl_state import TorchRLCheckpoint, is_torchrl_checkpoint
from relive.datasets.storage import DatasetStorage
from relive.engine.header import ON_TRIAL, UNWRITTEN
from relive.engine.store import Store
from relive.loading.mixtures import load_ensemble, load_mix
from relive.loading.overrides import keeping_settings, yield_to_options
from relive.loading.rebuilding import Options, Recipe, buffer_from_recipe, with_room_for
from relive.mixture.member import State
from relive.rollouts.queue import queue_from
from relive.runtime.interrupts import Outcome, all_or_none
from relive.runtime.origins import is_built_in
from relive.runtime.torch_modes import ordinary_tensors


def load(
    path: PathLike,
    *,
    allow_pickle: bool = False,
    shrink: bool = False,
    member: MemberName | None = None,
    **options: Any,
) -> Any:
    """Rebuild a buffer or a queue from its checkpoint, or load one member of a group's.

    A checkpoint holds no code, so pass a `transform`, a `collate_fn` or parts of your own classes
    again in `options`. A sharded checkpoint gives one local buffer, by default with the room of
    all its shards.

    A checkpoint of TorchRL 0.15 names no classes. It gives a buffer in memory that samples
    uniformly, or by priority if it has priorities.

    Args:
        path: the folder that `dumps` wrote.
        allow_pickle: unpickle the arbitrary objects in it, which can run any code.
        shrink: let the `storage` in `options` be smaller than the saved one, and drop the oldest
            episodes that have no room. A larger one is always allowed.
        member: if `path` is a `CheckpointGroup`'s checkpoint, such as a run's `checkpoint` folder,
            the name of the member to load. The others are not read. A tuple of names leads into a
            group or a dict within the group.
        **options: passed on to the constructor of the saved class. They win over what was saved:
            a `generator` keeps its own state, and a built-in `sampler` its own settings. What
            `open_dataset` made opens its dataset again; if that has moved, `dataset=` is its path.

    Returns:
        The buffer or the queue. For any other member, its saved `state_dict`, or a counter's value.

    Raises:
        CheckpointError: if the checkpoint is missing, damaged or too new, does not fit the
            `options`, or holds pickles that are not allowed; or if `member` is wrong or lacking,
            in which case the message lists the members.

    Examples:
        >>> import tempfile, torch, relive
        >>> buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(10))
        >>> _ = buffer.extend(torch.arange(3))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     relive.CheckpointGroup({"buffer": buffer, "step": 7}).dumps(folder)
        ...     load(folder, member="buffer")[:], load(folder, member="step")
        (tensor([0, 1, 2]), 7)
    """
    with all_or_none() as outcome:
        for name in ("storage", "online_storage"):
            if options.get(name) is not None:
                options[name] = _on_trial(make_part(name, options[name], Storage), outcome)
        return _load(path, allow_pickle, shrink, member, options)


def _load(
    path: PathLike, allow_pickle: bool, shrink: bool, member: MemberName | None, options: Options
) -> Any:
    if member is None and is_torchrl_checkpoint(path):
        with as_checkpoint_error(path):
            return _load_torchrl(TorchRLCheckpoint(path), options)
    with loading(path, "buffer", "queue", allow_pickle=allow_pickle, member=member) as state:
        if member is not None and kind_of_member(state) is None:
            if given := [*options, *["shrink"] * shrink]:
                raise ValueError(f"its member {member!r} is no buffer, so it takes no {given[0]}=")
            with ordinary_tensors():
                return with_tables_read(state)
        if shrink and state.keys() & {"_ledger", "_members", "offline"}:
            raise ValueError("shrink=True is not for a queue, an ensemble or a mix")
        if "_ledger" in state:
            return queue_from(state, options)
        if "dataset" in options:
            _move_dataset(state["_recipe"], options.pop("dataset"))
        if "_members" in state:
            return load_ensemble(state, options)
        if "offline" in state:
            return load_mix(state, options)
        return _load_one(state, options, shrink)


def _move_dataset(recipe: Recipe, path: PathLike) -> None:
    buffers = recipe.get("members") or [recipe.get("offline", recipe)]
    found = [b["storage"] for b in buffers if b["storage"]["class"] == DatasetStorage.__name__]
    if (count := len({storage["arguments"]["path"] for storage in found})) != 1:
        raise ValueError(f"dataset= needs it to have one opened dataset, and it has {count}")
    for storage in found:
        storage["arguments"]["path"] = os.fspath(path)


def _load_one(state: State, options: Options, shrink: bool) -> ReplayBuffer:
    shards = state.get(SHARDS_KEY, [state])
    recipe = with_room_for(shards) if SHARDS_KEY in state else state["_recipe"]
    buffer = buffer_from_recipe(recipe, options, None)
    for own in shards:
        yield_to_options(own, buffer, recipe, options)
    if "generator" in options:
        state["_rng"] = None
    # One's own class is passed again because it is not stored, and not to change its settings.
    passed_again = recipe_of_part(buffer.sampler)["class"] == recipe["sampler"]["class"]
    overrides = "sampler" in options and (is_built_in(type(buffer.sampler)) or not passed_again)
    with keeping_settings(buffer.sampler, overrides):
        load_saved(buffer, state, shrink=shrink)
    return buffer


def _load_torchrl(saved: TorchRLCheckpoint, options: Options) -> ReplayBuffer:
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
    with keeping_settings(buffer.sampler, "sampler" in options):
        saveable_of(buffer).load(local_backend_of(buffer).state.from_torchrl(saved))
    return buffer


def _on_trial(storage: Storage, outcome: Outcome) -> Storage:
    """If the load fails, a new file counts as never used, and so stands in the way of no retry."""
    if device_store_of(storage) is not None:
        return storage
    store = records_of(storage).store
    if store.atomically(_is_new_file, store):
        outcome.if_failed(store.atomically, _disown, store)
    return storage


def _is_new_file(store: Store) -> bool:
    arena = store.arena
    return bool(arena.memory.on_disk and arena.words[UNWRITTEN] and "recipe" not in arena.meta)


def _disown(store: Store) -> None:
    if "recipe" in store.arena.meta:
        with store.change():
            del store.arena.meta["recipe"]
    store.arena.words[UNWRITTEN], store.arena.words[ON_TRIAL] = 1, os.getpid()

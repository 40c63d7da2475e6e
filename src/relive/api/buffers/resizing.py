"""Fitting the saved states of some buffers to others, of another size or number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.api.adapters.parts import index_config
from relive.api.adapters.storages import device_store_of, records_of
from relive.api.buffers.backend import Backend, State
from relive.api.buffers.single import SingleBackend
from relive.api.buffers.state import checked_settings
from relive.api.samplers.prompt_groups import PromptGroupSampler
from relive.api.storages.base import Storage
from relive.api.units.base import Transition
from relive.api.writers.max_value import TensorDictMaxValueWriter
from relive.engine import boundaries
from relive.engine.columns import DATASET_KEY, Snapshot
from relive.fields.kinds import Kinds
from relive.fields.tensor_columns import TensorColumns
from relive.records.structure import as_path
from relive.resizing.saved import RECORD_LISTS, heap_bytes
from relive.resizing.states import Target, dealt_state, with_more_room
from relive.resizing.units import Rules
from relive.runtime.origins import is_custom
from relive.runtime.torch_modes import ordinary_tensors

SHARDS_KEY = "_shards"


def fitted_state(
    backend: SingleBackend,
    states: Sequence[State],
    number: int = 0,
    count: int = 1,
    *,
    shrink: bool = False,
) -> State:
    """The state for buffer `number` of `count` alike ones, which together get all of `states`.

    It changes nothing, and every caller works out the same shares. Its records may be read only
    when it is loaded or pickled, so `states` and their checkpoint must last until then.

    Args:
        backend: that of any of those buffers.
        states: those of one or more local buffers, after any load hooks.
        number, count: which of the buffers is to load it, and how many there are.
        shrink: drop the oldest records that do not fit, and raise no ValueError for them.
    """
    if not (states and 0 <= number < count):
        raise ValueError(f"cannot make share {number} of {count} from {len(states)} saved states")
    for state in states:
        checked_settings(state)
    saved = [state["_storage"] for state in states]
    is_ours = all(
        isinstance(own, dict) and "head" in own and DATASET_KEY not in own for own in saved
    )
    if not is_ours and len(states) == count:
        return states[number]
    if not is_ours:
        raise ValueError("a dataset or a storage of your own loads only into as many shards")
    if len(states) == count and _fit_as_they_are(saved, backend.storage, shrink):
        return states[number]
    target = _target(backend, number, count)
    for own in saved:
        _check_kind(own, target)
    if len(states) == count and target.max_size < saved[0]["max_size"] and not shrink:
        raise ValueError(
            f"the saved storage has max_size={saved[0]['max_size']}, but this one has "
            f"max_size={target.max_size}; pass shrink=True, which may drop the oldest records"
        )
    if len(states) == count == 1 and (grown := with_more_room(states[0], target)) is not None:
        return grown
    parts = {"_storage": backend.storage, "_sampler": backend.sampler, "_writer": backend.writer}
    for section, part in parts.items():
        if is_custom(type(part), "state_dict") and any(own[section] for own in states):
            raise ValueError(
                f"the records would change slots, which the state of {type(part).__name__} cannot "
                "follow; load into as many shards, of the saved max_size"
            )
    with ordinary_tensors():
        return dealt_state(states, target, shrink=shrink)


def local_state(backend: SingleBackend, state: State, *, shrink: bool = False) -> State:
    """`fitted_state` for one buffer, from the state of a local buffer or a sharded one."""
    if SHARDS_KEY not in state:
        return fitted_state(backend, [state], shrink=shrink)
    return fitted_state(backend, state[SHARDS_KEY], shrink=shrink) | {"_rng": state["_rng"]}


def after_hooks(backend: Backend, state: State) -> State:
    """`Backend.after_hooks`, of a local buffer's state or of each shard's in a sharded one."""
    if SHARDS_KEY in state:
        return state | {SHARDS_KEY: [*map(backend.after_hooks, state[SHARDS_KEY])]}
    return backend.after_hooks(state)


def _fit_as_they_are(saved: list[Snapshot], storage: Storage, shrink: bool) -> bool:
    max_size, max_bytes = _room_of(storage)
    if any(own["max_size"] != max_size for own in saved):
        return False
    return not (shrink and max_bytes and any(heap_bytes(own) > max_bytes for own in saved))


def _room_of(storage: Storage) -> tuple[int, int | None]:
    """Its `max_size`, and the most that its heaps may hold."""
    if (resident := device_store_of(storage)) is not None:
        return resident.max_size, None  # it checks its pools itself
    store = records_of(storage).store
    if isinstance(store.columns, TensorColumns):
        return store.ring.max_size, store.columns.kinds.max_bytes
    return store.ring.max_size, None


def _check_kind(saved: Snapshot, target: Target) -> None:
    if saved["ndim"] != target.ndim:
        raise ValueError(
            f"the saved storage has ndim={saved['ndim']}, but this one has ndim={target.ndim}"
        )
    is_list = any(key in saved for key in RECORD_LISTS)
    if is_list and target.kinds is not None:
        raise ValueError("the saved storage holds Python objects, and this one holds tensors")
    if target.kinds is not None:
        target.kinds.check_same_layout(Kinds.described_in(saved))
    elif not is_list or ("compressed" in saved and target.unpack is None):
        raise ValueError("the saved storage is of another kind than this list of Python objects")


def _target(backend: SingleBackend, number: int, count: int) -> Target:
    storage = backend.storage
    given = number, count, rules_of(backend), *_room_of(storage), storage.ndim
    if (resident := device_store_of(storage)) is not None:
        return Target(*given, resident.columns.kinds, None, np.zeros(0, np.int64))
    store = records_of(storage).store
    columns, stamps = (
        store.columns,
        store.atomically(lambda: store.ring.snapshot()["stamps"].clone()),
    )
    kinds = columns.kinds if isinstance(columns, TensorColumns) else None
    return Target(*given, kinds, columns.decode_snapshot, stamps.numpy())


def rules_of(backend: SingleBackend) -> Rules:
    sampler, unit, writer = backend.sampler, backend.sample_unit, backend.writer
    configs: list[dict[str, Any]] = [index_config(sampler), index_config(unit)]
    rule = next((config for config in configs if "ends" in config), None)
    return Rules(
        rule or boundaries.unit_rule(boundaries.DONE),
        reads_steps=rule is not None or type(unit) is not Transition,
        fragmented=getattr(sampler, "fragmented", False),
        group_key=as_path(sampler.group_key) if isinstance(sampler, PromptGroupSampler) else None,
        ranks=index_config(writer) if isinstance(writer, TensorDictMaxValueWriter) else None,
        most_uses=configs[0].get("most"),
    )

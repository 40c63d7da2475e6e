"""The saved state of a queue on shards, and dealing a state out to another number of them.

Each shard's part is the state of a local queue, with the times at which its rollouts were put.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from relive.engine.columns import Encoded
from relive.engine.memory import FileMemory
from relive.fields.base import Kind
from relive.fields.kinds import Kinds, fields_from_json
from relive.indexes.ledger import (
    ARRIVAL_WORDS,
    CLOSED,
    DUPLICATES,
    ENDED_STAGES,
    ENTRY,
    ENTRY_KEY,
    FATE,
    GROUP,
    KEYS,
    NAME,
    POLICY_VERSION,
    SERIAL,
    TALLIES,
    Fate,
    Integers,
)
from relive.records.items import private_copy
from relive.records.structure import Path
from relive.rollouts.backend import State
from relive.rollouts.put_times import PutTimes
from relive.rollouts.routing import shard_of
from relive.rollouts.settings import Settings
from relive.rollouts.table import RolloutTable, new_store

STAMPS_KEY, _PARTS_KEY = "_stamps", "_queues"
# After an entry's words, in the table of all arrivals: where it is from, and when it was put.
_SOURCE, _SLOT, _STAMP = range(ENTRY.shape[0], ENTRY.shape[0] + 3)
_ROWS_AT_ONCE = 1024  # which are decoded on their way


def sharded_state(settings: dict[str, Any], parts: Sequence[object]) -> State:
    """Every queue's state has a "_ledger", by which `relive.load` knows it."""
    return {"_ledger": None, "_settings": settings, _PARTS_KEY: [*parts]}


def parts_of(state: State) -> list[State]:
    if "_ledger" not in state:
        raise ValueError("this is not the state of a RolloutQueue")
    parts: list[State] = state.get(_PARTS_KEY, [state])
    return parts


def states_for(state: State, settings: Settings, count: int) -> list[State]:
    """A state for each of `count` shards that have these settings."""
    parts, saved = parts_of(state), state["_settings"]
    is_local = len(parts) == count == 1
    for name in ("capacity", "stages", "group_size")[not is_local :]:
        if saved[name] != (own := getattr(settings, name)):
            raise ValueError(f"the saved queue has {name}={saved[name]}, and this one {own}")
    if len(parts) == count and saved["capacity"] == settings.capacity:
        return parts
    declared: dict[Any, Kind] = fields_from_json(saved["fields"])
    kinds = Kinds.given(declared, False, None)
    sources = [_opened(part, kinds) for part in parts]
    known = [
        source.store.atomically(_arrivals, source, number, part.get(STAMPS_KEY))
        for number, (source, part) in enumerate(zip(sources, parts, strict=True))
    ]
    arrivals = np.concatenate(known)
    arrivals = arrivals[arrivals[:, _STAMP].argsort(kind="stable")]
    owners = shard_of(arrivals[:, NAME], count)
    states = []
    for number in range(count):
        target = RolloutTable(new_store(settings, kinds, FileMemory.in_ram()))
        with target.store.all_held([table.store for table in (target, *sources)]):
            forgotten = _forgotten(sources, arrivals) * (number == 0)
            states.append(_filled(target, sources, arrivals[owners == number], forgotten, number))
    return states


def _opened(state: State, kinds: Kinds) -> RolloutTable:
    table = RolloutTable(new_store(Settings.saved(state["_settings"]), kinds, FileMemory.in_ram()))
    table.store.atomically(table.restore, state)
    return table


def _arrivals(table: RolloutTable, number: int, stamps: object) -> Integers:
    """Held. Those that are live or remembered, oldest first."""
    ledger = table.ledger
    slots = ledger.live_slots()
    gone = ledger.history[(ledger.history[:, SERIAL] > 0) & (ledger.history[:, FATE] != Fate.LIVE)]
    rows = np.zeros((len(slots) + len(gone), _STAMP + 1), np.int64)
    rows[: len(slots), :TALLIES], rows[: len(slots), _SLOT] = ledger.entries[slots, :TALLIES], slots
    rows[len(slots) :, :ARRIVAL_WORDS] = gone
    rows[:, _SOURCE], rows[:, _STAMP] = number, PutTimes(ledger, stamps).of(rows[:, SERIAL])
    ordered: Integers = rows[rows[:, SERIAL].argsort()]
    return ordered


def _forgotten(sources: list[RolloutTable], arrivals: Integers) -> Integers:
    """By fate, the rollouts that left too long ago to be among the `arrivals`."""
    totals = [sum(source.ledger.native.count(fate) for source in sources) for fate in Fate.ALL]
    counts: Integers = np.array(totals) - np.bincount(arrivals[:, FATE], minlength=len(Fate.ALL))
    return counts


def _filled(
    target: RolloutTable,
    sources: list[RolloutTable],
    own: Integers,
    forgotten: Integers,
    number: int,
) -> State:
    """Held. The state of `target` once it has had its `own` arrivals."""
    serials = own[:, SERIAL] = forgotten.sum() + 1 + np.arange(len(own))
    groups = own[:, GROUP] * len(sources) + own[:, _SOURCE]
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    own[:, GROUP] = serials[firsts[inverse]]
    live = own[own[:, FATE] == Fate.LIVE]
    # A ledger finds its latest serial and its counts in the slots.
    last = own[-1:] if len(own) else _placeholder(forgotten)
    last = last[last[:, FATE] != Fate.LIVE]
    if (needed := len(live) + len(last)) > target.settings.capacity:
        raise ValueError(
            f"the saved rollouts need a capacity of {needed:,} in shard {number}, "
            f"and this queue has {target.settings.capacity:,}"
        )
    for source in sources:
        target.widen(source.columns.schema)
    for place, source in enumerate(sources):
        _copy(source, live[live[:, _SOURCE] == place], target)
    if len(last):
        entry = torch.from_numpy(last[:, :_SOURCE].copy())
        target.store.replace(torch.tensor([len(live)], device="cpu"), {ENTRY_KEY: entry})

    ledger = target.ledger
    if needed:
        tallies = forgotten + np.bincount(own[:, FATE], minlength=len(Fate.ALL))
        ledger.entries[0, TALLIES + Fate.DONE :] = tallies[Fate.DONE :]
    recent, stamps = own[-len(ledger.history) :], PutTimes(ledger).ring
    places = recent[:, SERIAL] % len(stamps)
    ledger.history[:] = 0
    ledger.history[places], stamps[places] = recent[:, :ARRIVAL_WORDS], recent[:, _STAMP]
    for word in (POLICY_VERSION, CLOSED, ENDED_STAGES):
        ledger.settings[word] = sources[0].ledger.settings[word]
    for source in sources if number == 0 else ():
        ledger.settings[DUPLICATES] += source.ledger.settings[DUPLICATES]
        for name in source.ledger.failed_ids.values():
            ledger.failed_ids.add(name)
    state: State = private_copy(target.snapshot())
    return state | {STAMPS_KEY: torch.from_numpy(stamps)}


def _placeholder(forgotten: Integers) -> Integers:
    """For a shard that has only counts: an arrival to keep them, if there are any."""
    row = np.zeros((int(forgotten.any()), _STAMP + 1), np.int64)
    row[:, : GROUP + 1], row[:, FATE] = forgotten.sum(), Fate.DONE
    return row


def _copy(source: RolloutTable, live: Integers, target: RolloutTable) -> None:
    """Held. Write these rollouts to the next free slots, each with only the keys that it has."""
    masks, kinds = np.unique(live[:, KEYS], axis=0, return_inverse=True)
    for kind, mask in enumerate(masks):
        paths = tuple(p for p in source.ledger.paths_in(mask) if p in source.columns.tensors)
        alike = live[kinds.ravel() == kind]
        for start in range(0, len(alike), _ROWS_AT_ONCE):
            rows = alike[start : start + _ROWS_AT_ONCE]
            rows[:, KEYS] = target.ledger.mask_of(paths)
            old = torch.from_numpy(rows[:, _SLOT].copy())
            new = target.store.ring.length + np.arange(len(rows))
            batch, encoder = source.columns.copy_out(old, paths)(), target.columns.encoder
            checked = encoder(batch, 1, 0, False, partial(_encodings, source, old))
            encoded = Encoded(batch, (encoder.basis, 1, 0, False), checked)
            entries = torch.from_numpy(rows[:, :_SOURCE].copy())
            target.store.replace(torch.from_numpy(new), encoded.with_column((ENTRY_KEY,), entries))
            target.ledger.tries[:, new] = source.ledger.tries[:, rows[:, _SLOT]]


def _encodings(source: RolloutTable, slots: torch.Tensor, path: Path) -> Mapping[bytes, Any]:
    """So that a lossy field does not encode its images a second time."""
    return source.columns.encodings(path, slots)()

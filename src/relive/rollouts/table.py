"""A queue's store, and the writes that change its rollouts. Each is one transaction."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from relive.engine.columns import Checked, Encoded, Keys
from relive.engine.memory import FileMemory
from relive.engine.ring import allocate_rows
from relive.engine.store import Store
from relive.fields.encoder import widened
from relive.fields.kinds import Kinds, fields_to_json
from relive.fields.tensor_columns import TensorColumns
from relive.indexes.ledger import (
    DUPLICATES,
    ENTRY,
    ENTRY_KEY,
    FATE,
    KEYS,
    POLICY_VERSION,
    SERIAL,
    Fate,
    Integers,
    Ledger,
)
from relive.records.schema import Schema
from relive.records.structure import Branch, Path, describe
from relive.rollouts.backend import State
from relive.rollouts.intake import Arrivals, given_paths
from relive.rollouts.settings import GROUP_NAME, ID, Settings
from relive.runtime.devices import CPU

FORMAT = {"format": 2}  # of a queue's file or checkpoint, whatever its fields


def new_store(settings: Settings, kinds: Kinds, memory: FileMemory) -> Store:
    """Its first key is the entry, so that any rollout may lack any other."""
    columns = TensorColumns(CPU, replace(kinds, come_later=True))
    store = Store(settings.capacity, 1, columns, memory)
    with store.change():
        allocate_rows(store.arena, (), settings.capacity, grows=False)
        columns.grow(store.arena, Checked((), [], Branch("tensordict", {ENTRY_KEY: ENTRY})))
        store.add_index(Ledger, asdict(settings))
        store.arena.meta.update(FORMAT)
    return store


def ledger_name(store: Store) -> str | None:
    """None unless the store is a queue's."""
    found = store.atomically(lambda: [i for i in store.indexes.values() if type(i) is Ledger])
    return found[0].name if found else None


def check_names(given: Collection[Path], known: Collection[Path]) -> None:
    for path in (ID, GROUP_NAME):
        if (path in given) != (path in known):
            raise ValueError(f"either all rollouts of a queue have {describe(path)}, or none")


class RolloutTable:
    """Held. A rollout that leaves stays in its slot, with its fate, until that is reused."""

    def __init__(self, store: Store) -> None:
        name = ledger_name(store)
        assert name is not None and isinstance(store.columns, TensorColumns)
        self.store, self.name = store, name
        self.settings = store.atomically(lambda: Settings(**self.ledger.config))

    @property
    def ledger(self) -> Ledger:
        """A write that adds a key or grows a heap makes a new one, so keep none across a write."""
        return cast(Ledger, self.store.indexes[self.name])

    @property
    def columns(self) -> TensorColumns:
        return cast(TensorColumns, self.store.columns)

    def admit(self, arrivals: Arrivals) -> int | None:
        """Write those that are new, and return their number. None if there is no room yet."""
        ledger, limit = self.ledger, self.settings.max_bytes
        if ledger.native.arrived():
            check_names(arrivals.paths, self.columns.tensors)
        fresh, slots, entries = ledger.native.plan(arrivals.given, ledger.mask_of(arrivals.paths))
        if ledger.size + fresh > self.settings.capacity:
            return None
        if fresh:
            new_bytes = arrivals.encoded.checked.heap_bytes
            if limit and ledger.size and self.columns.heap_bytes() + new_bytes > limit:
                return None
            is_late = entries.numpy()[:, FATE] != Fate.LIVE  # for a group that has ended
            ledger.unreleased[0] = 1
            self.store.replace(slots, arrivals.encoded.with_column((ENTRY_KEY,), entries), fresh)
            self._release(torch.from_numpy(slots.numpy()[is_late]))
        self.ledger.settings[DUPLICATES] += len(slots) - fresh
        return fresh

    def acknowledge(self, lease: int, stage: int, slots: Integers, fills: Encoded | None) -> None:
        """With what the stage `fills` in for each of `slots`. Those that have left are skipped."""
        ledger = self.ledger
        keys = ledger.mask_of(() if fills is None else given_paths(fills.checked))
        self._patch(*ledger.native.plan_acknowledgement(lease, stage, keys, slots), fills)

    def drop(self, slots: Integers, fates: int | Integers) -> None:
        """These are live, and whole groups."""
        if len(slots):
            entries = self.ledger.entries[slots]
            self.ledger.end(entries, np.broadcast_to(fates, len(slots)))
            leaving = torch.from_numpy(slots)
            self._patch(leaving, torch.from_numpy(entries), leaving, None)

    def sweep(self) -> None:
        """Drop what is stale, and finish what a killed process has left."""
        ledger = self.ledger
        self.columns.repair()
        if ledger.unreleased[0]:
            self._release(torch.from_numpy(np.flatnonzero(ledger.entries[:, FATE] != Fate.LIVE)))
        if (bound := self.settings.max_staleness) is not None:
            oldest = ledger.settings[POLICY_VERSION] - bound
            self.drop(ledger.native.older_than(oldest).numpy(), Fate.STALE)

    def lengths(self, keys: Keys | None, slots: Integers) -> Integers | None:
        """Of the first ragged key among `keys`, or else among all. None if there is none."""
        ragged = self.columns.ragged_paths
        under = (path for key in keys or () for path in ragged if path[: len(key)] == key)
        path = next(under, ragged[0] if ragged else None)
        return None if path is None else self.columns.lengths(path, slots)

    def read(self, slots: Integers, keys: Keys | None) -> Callable[[], Any]:
        """Copy these rollouts. Returns what makes their batch, with no lock and in any process."""
        ledger, stored = self.ledger, self.columns.tensors
        if keys is None:
            shared = ledger.paths_in(np.bitwise_and.reduce(ledger.entries[slots, KEYS]))
            keys = tuple(path for path in shared if path in stored)
        names = tuple(path for path in (ID, GROUP_NAME) if path in stored)
        build = self.columns.copy_out(torch.from_numpy(slots), (*keys, *names))
        if len(names) == 2:
            return build
        return partial(_with_names, build, torch.from_numpy(ledger.entries[slots, SERIAL]))

    def widen(self, schema: Schema | None) -> None:
        """Add the keys that only `schema` has, before any rollout has them."""
        if schema is not None and (wider := widened(self.columns.schema, schema, 1, indexed=False)):
            with self.store.change():
                self.columns.grow(self.store.arena, Checked((), [], wider))

    def snapshot(self) -> State:
        """Its tensors are views."""
        kinds = self.columns.kinds
        fields = fields_to_json({path: kinds.by_path[path] for path in kinds.declared})
        return {
            "_rollouts": self.store.snapshot(),
            "_ledger": self.ledger.snapshot(),
            "_settings": asdict(self.settings) | {"fields": fields},
        }

    def restore(self, state: State) -> None:
        with self.store.change():
            self.store.restore_index(self.name, state["_ledger"])
            self.store.restore(state["_rollouts"])

    def _patch(
        self, slots: Tensor, entries: Tensor, leaving: Tensor, fills: Encoded | None
    ) -> None:
        data = {ENTRY_KEY: entries} if fills is None else fills.with_column((ENTRY_KEY,), entries)
        self.ledger.unreleased[0] = 1
        self.store.patch(slots, data)
        self._release(leaving)

    def _release(self, slots: Tensor) -> None:
        if slots.numel():
            self.columns.release(slots)
        self.ledger.unreleased[0] = 0


def _with_names(build: Callable[[], Any], serials: Tensor) -> Any:
    """For rollouts that were put without an id, or without a group."""
    batch = build()
    batch.setdefault(ID, serials)
    batch.setdefault(GROUP_NAME, batch.get(ID))
    return batch

"""Where each episode starts and ends, kept up to date at a constant cost per written step."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine import boundaries
from relive.engine.faults import unless_faulty
from relive.engine.ring import VIEWED
from relive.engine.state import State

T = TypeVar("T")


class RunIndex(State):
    """What the two kinds of episode index share. Both combine with other states by inheritance."""

    kind = "runs"
    runs: _native.Runs

    def run_arrays(self, edition: str = "") -> tuple[NDArray[Any], NDArray[Any]]:
        capacity = self.ring.capacity
        lengths = self.derived(f"lengths{edition}", np.int32, capacity)
        return lengths, self.derived("long", np.uint64, _native.Runs.size(capacity))

    def long_runs(self, least: int) -> int:
        """How many episodes have `least` steps. Asking for another length costs a scan."""
        if self.runs.least() != least:
            self.update(self.runs.set_least, least, self.ring.stored())
        return self.runs.count()

    def longest_run(self) -> int:
        return int(self.lengths[: self.ring.stored()].max(initial=0))

    def require_keys(self) -> None:
        """Raise unless the index can tell episodes apart."""

    def verified(self, choose: Callable[[], T], slots_of: Callable[[T], Tensor]) -> T:
        """What `choose` gives from an index that agrees with the records."""
        self.require_keys()
        return choose()

    lengths: NDArray[Any]


class Episodes(RunIndex):
    """Episodes are consecutive rows of a lane, and also end where another writer takes over.

    The native index reads the stored columns. Where it cannot (Python objects, an accelerator),
    it reads a copy of the ids and end flags that is made at each write.
    """

    kind = "episodes"
    runs: _native.Episodes

    def declare(self) -> None:
        super().declare()
        ring, columns = self.ring, self.columns
        self.watched = boundaries.candidates(self.config)
        self._found = self.derived("found", np.int64, 1)
        self._copies: tuple[Tensor, Tensor] | None = None
        edition = ""
        if given := self.config.get("given"):
            self._given = self.array("given_count", np.int64, [0])
            values = [torch.from_numpy(self.per_slot("given", np.int64))]
            ids, ends = (values, []) if given == "ids" else ([], values)
        elif columns.is_addressable():
            self._paths = boundaries.resolve(
                self.config, lambda path: columns.address(path) is not None
            )
            ids, ends = ([columns.address(path) for path in paths] for paths in self._paths)
            # Under a new name, so that a key that appears in a later write causes a rebuild.
            edition = xxhash.xxh3_64_hexdigest(json.dumps(self._paths).encode())
        else:
            kinds = (("ids", np.int64), ("ends", np.bool_))
            ids, ends = ([torch.from_numpy(self.derived(n, t, ring.capacity))] for n, t in kinds)
            self._copies = ids[0], ends[0]
        self.lengths, words = self.run_arrays(edition)
        ages = self.derived("ages", np.int32, ring.capacity)
        self.runs = _native.Episodes(
            self.lengths, words, ages, ring.counter_array, ring.stamps, ring.lanes, ids, ends
        )
        self._has_keys = bool(ids or ends or not self.watched)

    def require_keys(self) -> None:
        if not (self._has_keys if self._copies is None else self._found[0] or not self.watched):
            raise boundaries.missing(self.config)
        if self.config.get("given") and self._given[0] < self.ring.stored():
            raise ValueError(
                f"ends or trajectories has {self._given[0]} values for {self.ring.stored()} records"
            )

    def verified(self, choose: Callable[[], T], slots_of: Callable[[T], Tensor]) -> T:
        # An edit through a view that another process or NumPy holds shows only in the records.
        self.require_keys()
        chosen = choose()
        if not self.ring.counters[VIEWED] or self.runs.agrees(slots_of(chosen)):
            return chosen
        self.update(self.rebuild)
        return choose()

    def appended(self, row: int, rows: int) -> None:
        super().appended(row, rows)
        if self._copies is not None:
            self._copy(self.ring.slots_from(row, min(rows, self.ring.period)))
        self.runs.appended(rows)

    def replaced(self, slots: Tensor) -> None:
        super().replaced(slots)
        self._follow(slots)

    def patched(self, slots: Tensor) -> None:
        super().patched(slots)
        self._follow(slots)

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        super().rebuild(new_slots)
        self._found[0] = 0
        if self._copies is not None:
            self._copy(torch.arange(self.ring.stored()))
        self._reindex()

    def _reindex(self) -> None:
        self.runs.rebuild()

    def _follow(self, slots: Tensor) -> None:
        """Rebuild only if new values in `slots` moved an episode's end, or lengthened the ring."""
        self._copy(slots)
        following = (slots + self.ring.lanes) % max(self.ring.stored(), 1)
        if not (
            self.runs.covers(slots) and self.runs.agrees(slots) and self.runs.agrees(following)
        ):
            self._reindex()

    def _copy(self, slots: Tensor) -> None:
        if self._copies is None or not slots.numel():
            return
        ids, ends = self._copies
        ids[slots], ends[slots], known = boundaries.signs(
            self.config, self.columns.entries(self.watched, slots), len(slots)
        )
        self._found[0] |= known


class Fragments(RunIndex):
    """Episodes are the records with one id and consecutive step numbers, wherever they lie."""

    kind = "fragments"
    runs: _native.Fragments

    def declare(self) -> None:
        capacity = self.ring.capacity
        self._step = tuple(self.config["step"])
        self.watched = [*boundaries.candidates(self.config), self._step]
        self.lengths, words = self.run_arrays()
        records = self.derived("records", np.int64, 3 * capacity)
        table = self.derived("table", np.int32, _native.Fragments.table_size(capacity))
        self.runs = _native.Fragments(self.lengths, words, records, table)

    def require_keys(self) -> None:
        if not self.runs.met_duplicates():
            return
        self.update(self.rebuild)  # they may have been evicted since
        if self.runs.met_duplicates():
            self._positions(torch.arange(self.ring.stored()))
            raise RuntimeError(
                "two stored records have the same trajectory id and step number, or one is "
                "negative; give every trajectory an id of its own"
            )

    def appended(self, row: int, rows: int) -> None:
        self.replaced(self.ring.slots_from(row, min(rows, self.ring.period)))

    def replaced(self, slots: Tensor) -> None:
        if slots.numel():
            # What cannot be read counts as a duplicate, so that sampling looks again.
            ids, steps = unless_faulty(self._positions, slots) or [torch.full_like(slots, -1)] * 2
            self.runs.put(slots, ids, steps.clamp_max(2**62))

    patched = replaced

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        self.runs.reset(self.ring.touched_slots)
        self.replaced(torch.arange(self.ring.stored()))

    def _positions(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        *ids, steps = (self.columns.read_key(path, slots) for path in self.watched)
        found = next((values for values in ids if values is not None), None)
        if found is None:
            raise boundaries.missing(self.config)
        if steps is None or (
            isinstance(steps, Tensor) and (steps.is_floating_point() or steps.numel() != len(slots))
        ):
            raise boundaries.MissingKey(
                f"fragmented=True needs one integer step number under {self._step}; set step_key"
            )
        return boundaries.as_ids(found).clamp_max(2**63 - 2), boundaries.as_ids(steps)

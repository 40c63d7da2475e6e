"""Where each episode starts and ends, kept up to date at a constant cost per written step."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine import boundaries
from relive.engine.index import Index
from relive.engine.positions import key_of
from relive.engine.ring import HAND_OVER, TAKING_TURNS, VIEWED
from relive.indexes import turns
from relive.records.structure import NestedKey, Path
from relive.runtime.devices import CPU
from relive.runtime.refusals import unless_faulty

T = TypeVar("T")

_PIECE = 1 << 16

# Bits of `Episodes.status`.
_KEYS = 1  # some record had an id or a flag
_CURRENT = 2  # unset in a file from release 1, whose index ended an episode at any agent's flag
AGENTS = 4  # an agent can be done before its episode is
_CUT = 8  # an episode was ended only because its writer changed
_WARNED = 16


class RunIndex(Index):
    """What the two kinds of episode index share."""

    runs: _native.Runs
    lengths: NDArray[np.int32]

    def run_arrays(self, suffix: str = "") -> tuple[NDArray[np.int32], NDArray[np.uint64]]:
        capacity = self.ring.capacity
        lengths = self.derived(f"lengths{suffix}", np.int32, capacity)
        return lengths, self.derived("long", np.uint64, _native.Runs.size(capacity))

    def long_runs(self, least: int) -> int:
        """How many episodes have `least` steps. Asking for another length costs a scan."""
        if self.runs.least() != least:
            self.update(self.runs.set_least, least, self.ring.stored())
        return self.runs.count()

    def longest_run(self) -> int:
        return int(self.lengths[: self.ring.stored()].max(initial=0))

    def stored_id_key(self) -> NestedKey | None:
        if not self.ring.stored():
            return None
        first, paths = torch.zeros(1, dtype=torch.int64, device=CPU), map(tuple, self.config["ids"])
        return next((key_of(p) for p in paths if self.columns.read_key(p, first) is not None), None)

    def require_keys(self) -> None:
        """Raise unless the index can tell episodes apart."""

    def verified(self, choose: Callable[[], T], slots_of: Callable[[T], Tensor]) -> T:
        """What `choose` gives from an index that agrees with the records."""
        self.require_keys()
        return choose()

    def _stored_in_pieces(self) -> Iterator[Tensor]:
        """Reading all slots at once would take more memory than the index does."""
        stored = self.ring.stored()
        for begin in range(0, stored, _PIECE):
            yield torch.arange(begin, min(begin + _PIECE, stored), device=CPU)


class Episodes(RunIndex):
    """Episodes are consecutive rows of a lane, and also end where another writer breaks in.

    The native index reads the stored columns. Where it cannot (Python objects, an accelerator),
    it reads a copy of the ids and end flags that is made at each write.
    """

    kind = "episodes"
    runs: _native.Episodes

    def declare(self) -> None:
        ring, columns = self.ring, self.columns
        self.watched = boundaries.candidates(self.config)
        self.status = self.derived("found", np.int64, 1).data
        self._flags: dict[Path, Tensor] = {}  # that the native index reads in place
        self._copies: tuple[NDArray[np.int64], NDArray[np.bool_]] | None = None
        suffix = ""
        if given := self.config.get("given"):
            self._given = self.array("given_count", np.int64, [0])
            values = [torch.from_numpy(self.per_slot("given", np.int64))]
            ids, ends = (values, []) if given == "ids" else ([], values)
        elif columns.is_addressable(self.watched):
            self._paths = boundaries.resolve(
                self.config, lambda path: columns.address(path) is not None
            )
            ids, ends = ([columns.address(path) for path in paths] for paths in self._paths)
            self._flags = dict(zip(self._paths[1], ends, strict=True))
            # Under a new name, so that a key that appears in a later write causes a rebuild.
            suffix = xxhash.xxh3_64_hexdigest(json.dumps(self._paths).encode())
        else:
            kinds = (("ids", np.int64), ("ends", np.bool_))
            ids, ends = ([torch.from_numpy(self.derived(n, t, ring.capacity))] for n, t in kinds)
            self._copies = ids[0].numpy(), ends[0].numpy()  # which no inference mode locks
        self.lengths, words = self.run_arrays(suffix)
        ages = self.derived("ages", np.int32, ring.capacity)
        groups = boundaries.group_numbers(list(self._flags)) or [0] * len(ends)
        self.runs = _native.Episodes(
            self.lengths,
            words,
            ages,
            ring.counter_array,
            ring.stamps,
            ring.lanes,
            ids,
            ends,
            groups,
        )
        self._has_keys = bool(ids or ends or not self.watched)

    def require_keys(self) -> None:
        status = self.status[0]
        if not (self._has_keys if self._copies is None else status & _KEYS or not self.watched):
            raise boundaries.missing(self.config)
        if self.config.get("given") and self._given[0] < self.ring.stored():
            raise ValueError(
                f"ends or trajectories has {self._given[0]} values for {self.ring.stored()} records"
            )
        if not status & _CURRENT:
            self.update(self.rebuild)
        if self.status[0] & (_CUT | _WARNED) == _CUT:
            self.status[0] |= _WARNED
            warnings.warn(turns.CUT_MESSAGE, stacklevel=1)

    def verified(self, choose: Callable[[], T], slots_of: Callable[[T], Tensor]) -> T:
        # An edit through a view that another process or NumPy holds shows only in the records.
        self.require_keys()
        chosen = choose()
        if not self.ring.counters[VIEWED] or self.runs.agrees(slots_of(chosen)):
            return chosen
        self.update(self.rebuild)
        return choose()

    def appended(self, row: int, rows: int) -> None:
        if self._copies is not None:
            self._copy(self.ring.slots_from(row, min(rows, self.ring.period)))
        if self.ring.counters[HAND_OVER] == TAKING_TURNS:
            self._hand_over()
        if self.runs.appended(rows):
            self.status[0] |= _CUT

    def replaced(self, slots: Tensor) -> None:
        self._follow(slots)

    def patched(self, slots: Tensor) -> None:
        self._follow(slots)

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        self.status[0] &= _WARNED
        self.status[0] |= _CURRENT | AGENTS * boundaries.has_agents(self._flags)
        if self._copies is not None:
            for slots in self._stored_in_pieces():
                self._copy(slots)
        if new_slots is not None and self.ring.counters[HAND_OVER] == TAKING_TURNS:
            self._hand_over()
        self._reindex()

    def _reindex(self) -> None:
        self.status[0] |= _CUT * self.runs.rebuild()

    def _hand_over(self) -> None:
        # With the keys of every index, so that all of them come to the same verdict.
        configs = [entry["config"] for entry in self._arena.meta["states"].values()]
        turns.hand_over(self.ring, self.columns, [each for each in configs if "ends" in each])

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
        entries = self.columns.entries(self.watched, slots)
        ids, ends, known = boundaries.signs(self.config, entries, len(slots))
        for copy, values in zip(self._copies, (ids, ends), strict=True):
            copy[slots.numpy()] = values.numpy()
        flags = {path: entries[path] for path in map(tuple, self.config["ends"])}
        self.status[0] |= _KEYS * known | AGENTS * boundaries.has_agents(flags)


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
            for slots in self._stored_in_pieces():
                self._positions(slots)
            raise RuntimeError(
                "two stored records have the same trajectory id and step number, or one is "
                "negative; give every trajectory an id of its own"
            )

    def replaced(self, slots: Tensor) -> None:
        if slots.numel():
            # What cannot be read counts as a duplicate, so that sampling looks again.
            ids, steps = unless_faulty(self._positions, slots) or [torch.full_like(slots, -1)] * 2
            self.runs.put(slots, ids, steps.clamp_max(2**62))

    patched = replaced

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        self.runs.reset(self.ring.touched_slots)
        for slots in self._stored_in_pieces():
            self.replaced(slots)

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
        names = boundaries.as_ids(found)
        return names.masked_fill(names == 2**63 - 1, boundaries.SPARE_ID), boundaries.as_ids(steps)

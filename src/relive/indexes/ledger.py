"""The index of a rollout queue. `native/kernels/ledger.hpp` describes it."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine.index import Index
from relive.records.schema import Leaf
from relive.records.structure import Path, describe

Integers = NDArray[np.int64]


class Fate:
    """No enum: NumPy would swallow a signal handler's exception while it looks at one."""

    LIVE, DONE, STALE, DROPPED, CANCELLED, FAILED = ALL = range(6)


WAYS_TO_LEAVE = {
    "done": Fate.DONE,
    "stale": Fate.STALE,
    "dropped": Fate.DROPPED,
    "cancelled": Fate.CANCELLED,
    "failed": Fate.FAILED,
}


# The column that has each rollout's entry, and the words of that.
ENTRY_KEY = "_relive_entry"
SERIAL, ID_HASH, NAME, GROUP, _MEMBER, FATE, ENDED_AT, _VERSION, ACKNOWLEDGED = range(9)
KEYS, TALLIES = slice(9, 13), 13
ENTRY = Leaf(torch.int64, (TALLIES + len(Fate.ALL),), optional=True)
POLICY_VERSION, CLOSED, DUPLICATES, ENDED_STAGES = range(4)  # words of `Ledger.settings`
LEASE_WORDS, MOST_LEASES, MOST_STAGES = 9, 4096, 62
LARGEST_VERSION = 2**53  # they are compared as float64

ARRIVAL_WORDS = 7
_REMEMBERED, _REMEMBERED_LAPS = 1 << 14, 4  # the least number of ids, and of capacities of them
_KEY_BITS, _KEY_WORDS = 63, KEYS.stop - KEYS.start
_NOTE_BYTES, _FAILED_IDS = 256, 16


class Notes:
    """The latest few of some short JSON values, in saved arrays."""

    def __init__(self, index: Index, name: str, kept: int) -> None:
        self._count = index.array(f"{name}/count", np.int64, [0]).data
        self._texts = index.zeros(name, np.uint8, kept * _NOTE_BYTES).view(f"S{_NOTE_BYTES}")

    def __len__(self) -> int:
        count: int = self._count[0]
        return count

    def add(self, value: object) -> None:
        if len(text := json.dumps(value)) > _NOTE_BYTES:
            raise ValueError(f"{text:.60}... is longer than {_NOTE_BYTES} characters")
        self._texts[len(self) % len(self._texts)] = text
        self._count[0] += 1

    def values(self) -> list[Any]:
        numbers = range(len(self))[-len(self._texts) :]
        return [json.loads(self._texts[number % len(self._texts)]) for number in numbers]


class Ledger(Index):
    """The leases lie beside what is derived: they outlast a rebuild, but not a checkpoint."""

    kind = "ledger"
    is_permanent = True

    def declare(self) -> None:
        capacity, stages = self.ring.capacity, len(self.config["stages"])
        remembered = max(_REMEMBERED, _REMEMBERED_LAPS * capacity)
        sizes = capacity, stages, self.config["group_size"], remembered, MOST_LEASES
        self.settings = self.array("settings", np.int64, [0] * 4).data
        self.failed_ids = Notes(self, "failed_ids", _FAILED_IDS)
        self._keys = Notes(self, "keys", _KEY_BITS * _KEY_WORDS)
        self._masks: dict[tuple[Path, ...], tuple[int, ...]] = {}
        history = self.zeros("history", np.int64, remembered * ARRIVAL_WORDS)
        tries = self.zeros("tries", np.int64, stages * capacity)
        holders = self.derived("holders", np.int64, stages * capacity)
        derived = self.derived("index", np.int64, _native.Ledger.derived_size(sizes))
        self.leases = self.derived("leases", np.int64, LEASE_WORDS * MOST_LEASES)
        # Set while rollouts that have left may still have bytes on a heap.
        self.unreleased = self.derived("unreleased", np.int64, 1).data
        column = self.columns.address((ENTRY_KEY,))
        self.native = _native.Ledger(sizes, column, history, tries, holders, derived)
        self.entries: Integers = column.numpy()
        self.history = history.reshape(remembered, -1)  # by serial, in a ring
        self.tries, self.holders = tries.reshape(stages, -1), holders.reshape(stages, -1)

    def replaced(self, slots: Tensor) -> None:
        self.native.follow(slots)

    patched = replaced

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        self.native.rebuild()

    def check(self) -> None:
        self.failed_ids.values()  # which raises if one is not JSON
        is_known = len(set(self.keys())) == len(self._keys)
        if not (is_known and 0 <= self.settings[POLICY_VERSION] < LARGEST_VERSION):
            raise ValueError("the saved queue's keys or policy version are damaged")

    @property
    def size(self) -> int:
        return self.native.count(Fate.LIVE)

    def live_slots(self) -> Integers:
        return np.flatnonzero(self.entries[: self.ring.length, FATE] == Fate.LIVE)

    def mask_of(self, paths: tuple[Path, ...]) -> tuple[int, ...]:
        """A bit for each of `paths` and for each key that they are nested in."""
        if paths not in self._masks:
            known, words = self.keys(), [0] * _KEY_WORDS
            for path in (leaf[:end] for leaf in paths for end in range(1, len(leaf) + 1)):
                if path not in known:
                    if len(known) == _KEY_BITS * _KEY_WORDS:
                        raise ValueError(f"a queue has at most {len(known)} keys: {describe(path)}")
                    self._keys.add(path)
                    known.append(path)
                word, bit = divmod(known.index(path), _KEY_BITS)
                words[word] |= 1 << bit
            self._masks[paths] = tuple(words)
        return self._masks[paths]

    def keys(self) -> list[Path]:
        """All that were ever written or asked for, in the order of their bits."""
        return [*map(tuple, self._keys.values())]

    def paths_in(self, mask: Any) -> list[Path]:
        numbered = enumerate(self.keys())
        return [path for n, path in numbered if mask[n // _KEY_BITS] >> n % _KEY_BITS & 1]

    def end(self, entries: Integers, fates: Integers) -> None:
        """Edit copies of live entries so that they leave."""
        newest = entries[:, _VERSION].max(initial=self.settings[POLICY_VERSION])
        entries[:, FATE], entries[:, ENDED_AT] = fates, newest
        entries[np.arange(len(entries)), TALLIES + fates] += 1

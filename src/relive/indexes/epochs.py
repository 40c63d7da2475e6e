"""Serving each record or episode once per epoch, between any number of processes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from torch import Tensor

from relive import _native
from relive.engine.index import Index
from relive.engine.ring import HEAD
from relive.indexes.episodes import Episodes, T

_SEED, LENGTH, _SERVED, _NUMBER = range(4)  # words of `Epoch.words`
_MOST_WORKERS = 1024


class Epoch(Index):
    """A place in a shuffle that is computed from its seed, so starting one costs nothing."""

    kind = "epoch"
    follows_writes = False

    def declare(self) -> None:
        self._epoch = self.array("epoch", np.int64, [0, 0, 0, 0])
        self.words = self._epoch.data
        # A DataLoader's seed and the epoch of its pass, then which workers have joined that.
        self._pass = self.derived("pass", np.int64, 2 + _MOST_WORKERS)

    @property
    def number(self) -> int:
        return int(self.words[_NUMBER])

    def join_pass(self, loader: int, worker: int, *, whole: bool) -> int:
        """The epoch that a worker's pass serves: the one under way when its first worker began."""
        joined = self._pass[2:]
        if self._pass[0] != loader or joined[worker % _MOST_WORKERS] or not joined.any():
            if whole and joined.any() and self._pass[1] == self.number:
                self.restart()  # the last pass was broken off, and dropped batches
            joined[:] = 0
            self._pass[:2] = loader, self.number
        joined[worker % _MOST_WORKERS] = 1
        return int(self._pass[1])

    def take(
        self, length: int, end: int, count: int, seed: int, *, shuffle: bool, drop_last: bool
    ) -> tuple[Tensor, bool]:
        """The next `count` of `length` places or as many as are left, and whether that ends it.

        An epoch serves only the first `end` of its order.
        """
        words = self.words
        least = count if drop_last else 1
        if words[LENGTH] != length or not 0 <= words[_SERVED] <= end - least:
            words[LENGTH] = 0  # first, so that a kill in between starts afresh too
            words[_SEED], words[_SERVED] = seed, 0
            words[LENGTH] = length
        first = words[_SERVED]
        count = min(count, end - first)
        if shuffle:
            places = _native.draw_shuffled(first, count, length, words[_SEED])
        else:
            places = _native.consecutive(first, count, length)
        ended = end - first - count < least
        if ended:  # in one step, which no exception can cut in two
            self._epoch[_SERVED:] = length, words[_NUMBER] + 1
        else:
            words[_SERVED] = first + count
        return places, ended

    def check(self) -> None:
        if min(self.words) < 0:
            raise ValueError("the saved epoch is invalid")

    def restart(self) -> None:
        self.words[LENGTH] = 0

    def cleared(self) -> None:
        self.restart()


class EpisodeEpoch(Episodes):
    """Episodes, and an epoch over them."""

    kind = "episode-epoch"

    def declare(self) -> None:
        self.epoch = self.component(Epoch)
        super().declare()

    def check(self) -> None:
        self.epoch.check()

    def cleared(self) -> None:
        self.epoch.cleared()
        self.rebuild()


def epoch_in(index: Epoch | EpisodeEpoch) -> Epoch:
    return index.epoch if isinstance(index, EpisodeEpoch) else index


class Stream(Episodes):
    """For each lane, the step at which its next fresh window starts."""

    kind = "stream"

    def declare(self) -> None:
        super().declare()
        self.cursors = self.array("cursors", np.int64, [0] * self.ring.lanes)

    def take(self, count: int) -> _native.Slices:
        return self.runs.take_windows(self.cursors, self.config["steps"], count)

    def appended(self, row: int, rows: int) -> None:
        super().appended(row, rows)
        self.take(0)  # now, while the index still knows where the evicted episode began

    def verified(self, choose: Callable[[], T], slots_of: Callable[[T], Tensor]) -> T:
        before = self.cursors.copy()

        def choose_afresh() -> T:
            self.cursors[:] = before
            return choose()

        return super().verified(choose_afresh, slots_of)

    def keep(self, slots: Tensor) -> None:
        super().keep(slots)
        evicted = self.ring.counters[HEAD] - len(slots) // self.ring.lanes
        self.redraft("cursors")[:] = np.maximum(self.cursors - evicted, 0)

    def cleared(self) -> None:
        self.cursors[:] = self.ring.counters[HEAD]
        self.rebuild()

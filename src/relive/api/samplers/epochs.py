"""Serving each of some things once per epoch, between any number of processes."""

from __future__ import annotations

import warnings
from typing import ClassVar

import numpy as np
from torch import Tensor

from relive import _native
from relive.api.parts import SavedWords
from relive.api.samplers.base import BuiltinSampler, EpochOver
from relive.engine.index import Index

_SEED, _LENGTH, _SERVED, _NUMBER = range(4)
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
        self, length: int, count: int, seed: int, *, shuffle: bool, drop_last: bool
    ) -> tuple[Tensor, bool]:
        """The next `count` of `length` places or as many as are left, and whether that ends it."""
        words = self.words
        least = count if drop_last else 1
        if words[_LENGTH] != length or not 0 <= words[_SERVED] <= length - least:
            words[_LENGTH] = 0  # first, so that a kill in between starts afresh too
            words[_SEED], words[_SERVED] = seed, 0
            words[_LENGTH] = length
        first = words[_SERVED]
        count = min(count, length - first)
        if shuffle:
            places = _native.draw_shuffled(first, count, length, words[_SEED])
        else:
            places = _native.consecutive(first, count, length)
        ended = length - first - count < least
        if ended:  # in one step, which no exception can cut in two
            self._epoch[_SERVED:] = length, words[_NUMBER] + 1
        else:
            words[_SERVED] = first + count
        return places, ended

    def check(self) -> None:
        if min(self.words) < 0:
            raise ValueError("the saved epoch is invalid")

    def restart(self) -> None:
        self.words[_LENGTH] = 0

    def cleared(self) -> None:
        self.restart()


class ServesEpochs(BuiltinSampler):
    """For a sampler whose state is an `Epoch`."""

    drop_last: bool
    shuffle: bool
    _has_epochs = True
    _only_epoch: int | None = None
    _saved_words: ClassVar[SavedWords] = {"len_storage": ("epoch", _LENGTH)}
    _saved_settings = ("drop_last", "_ran_out")

    @property
    def len_storage(self) -> int:
        """How many records or episodes the current epoch has."""
        return int(self._word("len_storage"))

    def _check_replacement(self, replacement: bool | None) -> None:
        if replacement:
            warnings.warn(f"{type(self).__name__} ignores replacement=True", stacklevel=3)

    def _next_of_epoch(self, epoch: Epoch, length: int, count: int, things: str) -> Tensor:
        if self.drop_last and count > length:
            raise ValueError(f"with drop_last=True a batch needs {count} {things}; got {length}")
        if self._only_epoch not in (None, epoch.number):
            raise EpochOver
        places, self._ran_out = epoch.take(
            length, count, self._seeds.next(), shuffle=self.shuffle, drop_last=self.drop_last
        )
        return places

    def _join_pass(self, loader: int, worker: int, *, whole: bool) -> None:
        store = self._bound().store
        with store.lock:
            self._only_epoch = self._state_in(store).join_pass(loader, worker, whole=whole)

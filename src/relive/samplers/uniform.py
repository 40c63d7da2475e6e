"""Every stored record is equally likely."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from relive import _native
from relive.engine.state import State
from relive.samplers.base import BuiltinSampler, EpochOver, Info
from relive.storages.base import Storage


class RandomSampler(BuiltinSampler):
    """Draws uniformly, with replacement.

    `RandomSampler(replacement=False, ...)` makes a `SamplerWithoutReplacement`.
    """

    _chooses_blindly = True

    def __new__(cls, *args: Any, replacement: bool = True, **options: Any) -> Any:
        if replacement or cls is not RandomSampler:
            return super().__new__(cls)
        return SamplerWithoutReplacement(*args, **options)

    def __init__(self, *, replacement: bool = True) -> None:
        if not replacement:
            raise ValueError("to sample without replacement, subclass SamplerWithoutReplacement")

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        return _native.draw_uniform(batch_size, stored, self._seeds.next()), {}


_SEED, _LENGTH, _SERVED, _NUMBER = range(4)
_MOST_WORKERS = 1024


class Epoch(State):
    """A place in a shuffle that is computed from its seed, so starting one costs nothing."""

    kind = "epoch"
    follows_writes = False

    def declare(self) -> None:
        self.words = self.array("epoch", np.int64, [0, 0, 0, 0]).data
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
                self.words[_LENGTH] = 0  # the last pass was broken off, and dropped batches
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
        words[_SERVED] = length if ended else first + count
        words[_NUMBER] += ended
        return places, ended

    def check(self) -> None:
        if min(self.words) < 0:
            raise ValueError("the saved epoch is invalid")

    def cleared(self) -> None:
        self.words[_LENGTH] = 0


class SamplerWithoutReplacement(BuiltinSampler):
    """Serves each record once per epoch, and starts a new epoch when the buffer's length changes.

    The last batch of an epoch is short, or with `drop_last` left out.

    >>> from relive import LazyTensorStorage, ReplayBuffer
    >>> import torch
    >>> sampler = SamplerWithoutReplacement(shuffle=False)
    >>> buffer = ReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler, batch_size=2)
    >>> _ = buffer.extend(torch.arange(3))
    >>> list(buffer)
    [tensor([0, 1]), tensor([2])]
    """

    _state_type = Epoch
    _has_epochs = _chooses_blindly = True
    _only_epoch: int | None = None

    def __init__(self, drop_last: bool = False, shuffle: bool = True) -> None:
        self.drop_last = drop_last
        self.shuffle = shuffle

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        if self.drop_last and batch_size > stored:
            raise ValueError(
                f"with drop_last=True a batch of {batch_size} needs as many records; got {stored}"
            )
        epoch: Epoch = self._state_in(storage._engine)
        if self._only_epoch not in (None, epoch.number):
            raise EpochOver
        slots, self._ran_out = epoch.take(
            stored, batch_size, self._seeds.next(), shuffle=self.shuffle, drop_last=self.drop_last
        )
        return slots, {}

    def _obstacle(self, storage: Storage, batch_size: int) -> str | None:
        if self.drop_last and len(storage) < batch_size:
            return f"a whole batch of {batch_size} records; there are {len(storage)}"
        return super()._obstacle(storage, batch_size)

    def _join_pass(self, loader: int, worker: int, *, whole: bool) -> None:
        store = self._bound().store
        with store.lock:
            self._only_epoch = self._state_in(store).join_pass(loader, worker, whole=whole)

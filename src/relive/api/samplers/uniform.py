"""Every stored record is equally likely."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive import _native
from relive.api.samplers.base import BuiltinSampler
from relive.api.samplers.epochs import Epoch, ServesEpochs
from relive.api.storages.base import Storage
from relive.engine.positions import Info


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
        self._check_replacement(replacement)

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        return _native.draw_uniform(batch_size, stored, self._seeds.next()), {}


class SamplerWithoutReplacement(ServesEpochs):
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

    _index_type = Epoch
    _chooses_blindly = True

    def __init__(
        self, drop_last: bool = False, shuffle: bool = True, *, replacement: bool = False
    ) -> None:
        self._check_replacement(replacement)
        self.drop_last = drop_last
        self.shuffle = shuffle

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        return self._next_of_epoch(
            self._state_in(storage._engine), stored, batch_size, "records"
        ), {}

    def _blocked_reason(self, storage: Storage, batch_size: int) -> str | None:
        if self.drop_last and len(storage) < batch_size:
            return f"a whole batch of {batch_size} records; there are {len(storage)}"
        return super()._blocked_reason(storage, batch_size)

"""Every stored record is equally likely."""

from __future__ import annotations

from typing import Any, ClassVar

from relive.api.arguments import InitSignature
from relive.api.parts import SavedWords, setting
from relive.api.samplers.base import BuiltinSampler
from relive.indexes.epochs import LENGTH, Epoch
from relive.runtime import callers
from relive.selectors.uniform import EpochSelector, EpochSettings, UniformSettings

EPOCH_WORDS: SavedWords = {"len_storage": ("epoch", LENGTH)}


class RandomSampler(BuiltinSampler):
    """Draws records uniformly, with replacement. It is a buffer's default sampler.

    Args:
        replacement: with False, you get a `SamplerWithoutReplacement` instead, and may also pass
            its `drop_last` and `shuffle`.
    """

    __signature__ = InitSignature()

    def __new__(cls, *args: Any, replacement: bool = True, **options: Any) -> Any:
        if replacement or cls is not RandomSampler:
            return super().__new__(cls)
        return SamplerWithoutReplacement(*args, **options)

    def __init__(self, *, replacement: bool = True) -> None:
        self._check_replacement(replacement)

    def _make_core_settings(self) -> UniformSettings:
        return UniformSettings()


class SamplerWithoutReplacement(BuiltinSampler):
    """Serves each record once per epoch, and starts a new epoch when the buffer's length changes.

    Iterating over the buffer gives one epoch.

    Args:
        drop_last: leave out an epoch's last batch if it would be short.
        shuffle: draw a new order for each epoch. With False, records come in the order of their
            slots.
        replacement: True is ignored, with a warning.

    Examples:
        >>> from relive import LazyTensorStorage, ReplayBuffer
        >>> import torch
        >>> sampler = SamplerWithoutReplacement(shuffle=False)
        >>> buffer = ReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler, batch_size=2)
        >>> _ = buffer.extend(torch.arange(3))
        >>> list(buffer)
        [tensor([0, 1]), tensor([2])]
    """

    _index_type, _selector_type = Epoch, EpochSelector
    _saved_words: ClassVar[SavedWords] = EPOCH_WORDS
    _saved_settings = ("drop_last", "_ran_out")
    _only_epoch: int | None = None
    drop_last: bool = setting()
    shuffle: bool = setting()

    def __init__(
        self, drop_last: bool = False, shuffle: bool = True, *, replacement: bool = False
    ) -> None:
        self._check_replacement(replacement)
        self.drop_last, self.shuffle = drop_last, shuffle

    @property
    def len_storage(self) -> int:
        """How many records the current epoch has."""
        return int(self._word("len_storage"))

    def _check_replacement(self, replacement: bool | None) -> None:
        warn_of_replacement(self, replacement)

    def _make_core_settings(self) -> EpochSettings:
        return EpochSettings(self.drop_last, self.shuffle, self._only_epoch)


def warn_of_replacement(sampler: BuiltinSampler, replacement: bool | None) -> None:
    if replacement:
        callers.warn(f"{type(sampler).__name__} ignores replacement=True")

"""Slice samplers that remember what they have served."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from relive import _native
from relive.api.samplers.epochs import Epoch, ServesEpochs
from relive.api.samplers.slices import SliceSampler
from relive.api.samplers.uniform import SamplerWithoutReplacement
from relive.api.storages.base import Storage
from relive.engine.positions import Info
from relive.engine.ring import HEAD
from relive.indexes.episodes import Episodes, T


class EpisodeEpoch(Episodes, Epoch):
    kind = "episode-epoch"
    follows_writes = True

    def cleared(self) -> None:
        self.restart()
        self.rebuild()


@SamplerWithoutReplacement.register
class SliceSamplerWithoutReplacement(ServesEpochs, SliceSampler):
    """Serves one slice of each episode per epoch. A change in their number starts a new epoch.

    The last batch of an epoch has fewer slices, or with `drop_last` is left out. The other
    arguments are those of `SliceSampler`, except `fragmented`.
    """

    _index_type = EpisodeEpoch

    def __init__(self, *, drop_last: bool = False, shuffle: bool = True, **options: Any) -> None:
        if options.get("fragmented"):
            raise ValueError("fragmented=True samples only with replacement")
        self.drop_last, self.shuffle = drop_last, shuffle
        options.setdefault("replacement", False)
        super().__init__(**options)

    def _slices(self, index: EpisodeEpoch, count: int, steps: int) -> tuple[_native.Slices, Info]:
        ranks = self._next_of_epoch(index, self._long_runs(index, steps), count, "episodes")
        return self._cut(index, ranks, steps, self._seeds.next()), {}

    def _blocked_reason(self, storage: Storage, batch_size: int) -> str | None:
        awaited, (count, steps) = (
            super()._blocked_reason(storage, batch_size),
            self._shape(batch_size),
        )
        if (
            awaited is None
            and self.drop_last
            and self._state_in(storage._engine).runs.count() < count
        ):
            return f"{count} episodes of {steps} steps"
        return awaited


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

    def cleared(self) -> None:
        self.cursors[:] = self.ring.counters[HEAD]
        self.rebuild()


class StreamingSliceSampler(SliceSampler):
    """Serves each newly completed window of `slice_len` steps once, oldest first.

    Windows do not overlap. Where there are too few for a batch, uniform slices fill it. The other
    arguments are those of `SliceSampler`, except `fragmented`; by default both ids and `done`
    end a window.
    """

    _index_type = Stream
    _ids_suffice = False
    _saved_settings = ("slice_len",)
    _has_epochs = True  # in that a batch which is dropped is not served again

    def __init__(self, *, slice_len: int, **options: Any) -> None:
        if options.get("fragmented"):
            raise ValueError("a stream's steps must be written in order, not fragmented")
        super().__init__(slice_len=slice_len, **options)

    def _configure(self) -> None:
        if self.slice_len is None:
            raise ValueError("a stream's windows need slice_len, not num_slices")
        super()._configure()

    def _state_config(self) -> dict[str, Any]:
        return super()._state_config() | {"steps": self.slice_len}

    def _slices(self, index: Stream, count: int, steps: int) -> tuple[_native.Slices, Info]:
        fresh = index.take(count)
        if len(fresh) == count:
            return fresh, {}
        return fresh + super()._slices(index, count - len(fresh), steps)[0], {}

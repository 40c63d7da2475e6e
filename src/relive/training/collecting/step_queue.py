"""Makes rectangular batches from lanes that advance at different rates."""

import numpy as np
from numpy.typing import NDArray

from relive.training.collecting.columns import Columns, join, take


class StepQueue:
    """A first-in, first-out queue of steps for each lane."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._chunks: list[Columns] = []
        self._lane_of_step = np.empty(0, np.int64)

    def shortest(self) -> int:
        """The number of steps that every lane has."""
        return int(self._lengths().min())

    def push(self, steps: Columns, keep: NDArray[np.bool_]) -> None:
        """Queue those of the ``[T, lanes]`` steps that ``keep`` marks."""
        self._chunks.append(take(steps, keep))
        self._lane_of_step = np.concatenate([self._lane_of_step, keep.nonzero()[1]])

    def pop(self, count: int) -> Columns:
        """Remove the oldest ``count`` steps of each lane, and return them as ``[lanes, count]``."""
        lengths = self._lengths()
        starts = lengths.cumsum() - lengths
        oldest = self._lane_of_step.argsort(kind="stable")[starts[:, None] + np.arange(count)]
        left = np.ones(len(self._lane_of_step), np.bool_)
        left[oldest] = False

        steps = join(self._chunks)
        self._chunks = [take(steps, left)] if left.any() else []
        self._lane_of_step = self._lane_of_step[left]
        return take(steps, oldest)

    def clear(self) -> None:
        self._chunks = []
        self._lane_of_step = self._lane_of_step[:0]

    def _lengths(self) -> NDArray[np.intp]:
        return np.bincount(self._lane_of_step, minlength=self._lanes)

"""Makes rectangular batches from lanes that advance at different rates."""

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase


class Backlog:
    """A first-in, first-out queue of steps for each lane."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._chunks: list[TensorDictBase] = []
        self._lane_of_step = np.empty(0, np.int64)

    def shortest(self) -> int:
        """The number of steps that every lane has."""
        return int(self._lengths().min())

    def push(self, steps: TensorDictBase, keep: NDArray[np.bool_]) -> None:
        """Queue those of the ``[T, lanes]`` steps that ``keep`` marks."""
        self._chunks.append(steps[torch.from_numpy(keep)])
        self._lane_of_step = np.concatenate([self._lane_of_step, keep.nonzero()[1]])

    def pop(self, count: int) -> TensorDictBase:
        """Remove the oldest ``count`` steps of each lane, and return them as ``[lanes, count]``."""
        lengths = self._lengths()
        starts = lengths.cumsum() - lengths
        oldest = self._lane_of_step.argsort(kind="stable")[starts[:, None] + np.arange(count)]
        left = np.ones(len(self._lane_of_step), np.bool_)
        left[oldest] = False

        steps = _join(self._chunks)
        self._chunks = [steps[torch.from_numpy(left)]] if left.any() else []
        self._lane_of_step = self._lane_of_step[left]
        return steps[torch.from_numpy(oldest)]

    def clear(self) -> None:
        self._chunks = []
        self._lane_of_step = self._lane_of_step[:0]

    def _lengths(self) -> NDArray[np.intp]:
        return np.bincount(self._lane_of_step, minlength=self._lanes)


def _join(chunks: list[TensorDictBase]) -> TensorDictBase:
    """Concatenate. Steps left from the random frames get zeros for the policy's own keys."""
    *earlier, latest = chunks
    for key, value in latest.items(include_nested=True, leaves_only=True):
        for chunk in earlier:
            if chunk.get(key, None) is None:
                chunk.set(key, value.new_zeros((len(chunk), *value.shape[1:])))
    return torch.cat(chunks) if earlier else latest

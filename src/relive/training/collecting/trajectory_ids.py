"""Numbers episodes so that no two share an id, in any lane, collector or process."""

import os
import secrets

import numpy as np
from numpy.typing import NDArray


class TrajectoryIds:
    """Counts up from a random 62-bit start, which no seed affects."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self.renew()

    def renew(self) -> None:
        """Give every lane a new id, even in mid-episode."""
        self._process = os.getpid()
        self._current = secrets.randbits(62) + np.arange(self._lanes, dtype=np.int64)[:, None]

    def label(self, done: NDArray[np.bool_]) -> NDArray[np.int64]:
        """The ``[lanes, T]`` ids of the next steps, given their ``[lanes, T]`` end flags."""
        if self._process != os.getpid():
            self.renew()  # a fork must not repeat its parent's or its siblings' ids
        if not np.count_nonzero(done):  # a fast path, usual in short batches
            return self._current.repeat(done.shape[1], axis=1)
        after = self._current + done.cumsum(axis=1, dtype=np.int64) * self._lanes
        ids = np.concatenate([self._current, after[:, :-1]], axis=1)
        self._current = after[:, -1:]
        return ids

    def __reduce__(self) -> tuple[type["TrajectoryIds"], tuple[int]]:
        return TrajectoryIds, (self._lanes,)  # a copy draws new ids too

"""The returns and lengths of the episodes that training itself plays."""

import statistics

import numpy as np
from tensordict import TensorDictBase


class EpisodeLog:
    """Adds up each environment's episode from one batch to the next."""

    def __init__(self, num_envs: int) -> None:
        self._returns = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)
        self._ended: list[tuple[float, int]] = []

    def add(self, batch: TensorDictBase) -> None:
        shape = (len(self._returns), -1)
        rewards = batch["next", "reward"].reshape(shape).numpy()
        ends = batch["next", "done"].reshape(shape).numpy()
        for reward, done in zip(rewards.T, ends.T, strict=True):
            self._returns += reward
            self._lengths += 1
            if done.any():
                self._ended += zip(self._returns[done], self._lengths[done], strict=True)
                self._returns[done], self._lengths[done] = 0, 0

    def means(self) -> dict[str, float]:
        """Over the episodes that have ended since ``clear``; nothing if there are none."""
        if not self._ended:
            return {}
        returns, lengths = map(statistics.fmean, zip(*self._ended, strict=True))
        return {"train_return": returns, "episode_length": lengths}

    def clear(self) -> None:
        self._ended.clear()

"""Rewards on a common scale."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase

from relive.training.checks import check_fraction, check_positive
from relive.training.keys import REWARD, Key, check_key, read_key, read_unpadded

if TYPE_CHECKING:
    from relive.training.trainer import Trainer


class RewardNormalizer:
    """A hook that gives the loss ``scale * (reward - mean) / std`` in place of each reward.

    The mean and standard deviation are running statistics of the collected rewards. Stored and
    logged rewards stay as they were. Register it after the hook that samples. Constant rewards,
    such as CartPole's, become 0.

    Args:
        decay: each collected batch multiplies the weight of the earlier ones by this.
        scale: the standard deviation that the normalized rewards should have.
        eps: the smallest ``std`` to divide by. ``None`` uses the precision of the default dtype.
        log_pbar: whether to log the statistics, as ``reward_mean`` and ``reward_std``, and show
            them on the progress bar.
        reward_key: where the reward is. ``None`` means ``("next", "reward")``.
    """

    def __init__(
        self,
        decay: float = 0.999,
        scale: float = 1.0,
        eps: float | None = None,
        log_pbar: bool = False,
        reward_key: Key | None = None,
    ) -> None:
        self.decay = check_fraction("decay", decay)
        self.scale = check_positive("scale", scale)
        self.eps = torch.finfo().eps if eps is None else check_positive("eps", eps)
        self.log_pbar = log_pbar
        self.reward_key = REWARD if reward_key is None else check_key("reward_key", reward_key)
        self._weight, self._mean, self._variance = 0.0, 0.0, 1.0

    def update_reward_stats(self, batch: TensorDictBase) -> None:
        """Add a batch's rewards to the running statistics.

        Args:
            batch: the collected steps. Padding is left out.

        Raises:
            FloatingPointError: a reward is NaN or infinite. The statistics stay as they were.
            KeyError: the batch lacks ``reward_key``.
        """
        rewards = read_unpadded(batch, self.reward_key)
        if not rewards.numel():
            return
        mean, variance = rewards.mean().item(), rewards.var(correction=0).item()
        if not math.isfinite(variance):
            raise FloatingPointError(f"the batch has a NaN or infinite {self.reward_key!r}")
        # Merging moments, unlike summing squares, keeps a small spread around a large mean.
        self._weight = self._weight * self.decay + rewards.numel()
        share, shift = rewards.numel() / self._weight, mean - self._mean
        self._mean += share * shift
        self._variance = (1 - share) * (self._variance + share * shift**2) + share * variance

    def normalize_reward(self, batch: TensorDictBase) -> TensorDictBase:
        """Normalize a minibatch's rewards. In an n-step return, each summed reward is normalized.

        Args:
            batch: the minibatch, which is not changed.

        Returns:
            A shallow copy with the normalized rewards.
        """
        reward = read_key(batch, self.reward_key)
        centred = reward - self._mean * _sum_of_discounts(batch, reward)
        return batch.copy().set(self.reward_key, centred * (self.scale / self._std()))

    def state_dict(self) -> dict[str, Any]:
        """Return the running statistics, for a checkpoint.

        Returns:
            A dict with ``mean``, ``variance`` and ``weight``, the decayed count of rewards.
        """
        return {"weight": self._weight, "mean": self._mean, "variance": self._variance}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the running statistics.

        Args:
            state_dict: what ``state_dict`` returned.
        """
        self._weight, self._mean, self._variance = (
            float(state_dict[name]) for name in ("weight", "mean", "variance")
        )

    def register(self, trainer: Trainer, name: str = "reward_normalizer") -> None:
        """Add the hook to a trainer.

        It updates the statistics at ``batch_process``, and normalizes at ``process_optim_batch``.

        Args:
            trainer: the trainer that will call the hook.
            name: labels the statistics in checkpoints.
        """
        trainer.register_module(name, self)
        trainer.register_op("batch_process", self.update_reward_stats)
        trainer.register_op("process_optim_batch", self.normalize_reward)
        trainer.register_op("pre_steps_log", self._report)

    def _std(self) -> float:
        return max(math.sqrt(self._variance), self.eps)

    def _report(self, batch: TensorDictBase) -> dict[str, float] | None:
        if not self.log_pbar:
            return None
        return {"reward_mean": self._mean, "reward_std": self._std(), "log_pbar": True}


def _sum_of_discounts(batch: TensorDictBase, reward: torch.Tensor) -> torch.Tensor | float:
    """The factor of the mean in an n-step reward: ``1 + gamma + ... + gamma^(n-1)``."""
    steps, discount = batch.get("steps_to_next_obs", None), batch.get("gamma", None)
    if steps is None or discount is None:
        return 1.0
    shape = (*batch.shape, *[1] * (reward.ndim - batch.ndim))
    steps, log_discount = steps.reshape(shape), discount.reshape(shape).log()
    series = log_discount.expm1() / (log_discount / steps).expm1()
    return torch.where(log_discount == 0, steps, series)

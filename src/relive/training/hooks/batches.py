"""Hooks that decide what the loss sees."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase

from relive.training.checks import check_count, check_fraction, check_positive
from relive.training.keys import REWARD, Key, check_key, check_keys, read_key
from relive.training.storing import store_steps

if TYPE_CHECKING:
    from relive import TensorDictReplayBuffer
    from relive.training.trainer import Trainer


class ReplayBufferTrainer:
    """Stores collected batches, trains on samples, and writes their errors back as priorities.

    If the trainer's collector writes to the same buffer, ``register`` leaves the storing to it.

    Args:
        batch_size: rows in a sample; by default the buffer's own.
        device: where samples are moved.
        flatten_tensordicts: whether to flatten an ``[envs, T]`` batch, lane after lane. By default
            that is done if the storage has ``ndim=1``, so that a record is always one step.
    """

    def __init__(
        self,
        replay_buffer: TensorDictReplayBuffer,
        batch_size: int | None = None,
        *,
        device: torch.device | str | None = None,
        flatten_tensordicts: bool | None = None,
    ) -> None:
        if batch_size is None and replay_buffer.batch_size is None:
            raise ValueError("give batch_size to ReplayBufferTrainer or to the replay buffer")
        self.replay_buffer = replay_buffer
        self.batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self.device = None if device is None else torch.device(device)
        self.flatten_tensordicts = flatten_tensordicts

    def extend(self, batch: TensorDictBase) -> TensorDictBase:
        if self.flatten_tensordicts is None:
            store_steps(self.replay_buffer, batch)
        else:
            self.replay_buffer.extend(batch.reshape(-1) if self.flatten_tensordicts else batch)
        return batch

    def sample(self, batch: TensorDictBase) -> TensorDictBase:
        sample: TensorDictBase = self.replay_buffer.sample(self.batch_size)
        return sample if self.device is None else sample.to(self.device)

    def update_priority(self, batch: TensorDictBase) -> None:
        # Only a prioritized sample has weights; other buffers have nothing to update.
        if batch.get("priority_weight", None) is not None:
            self.replay_buffer.update_tensordict_priority(batch)

    def register(self, trainer: Trainer, name: str = "replay_buffer") -> None:
        trainer.register_module(name, self.replay_buffer)
        if getattr(trainer.collector, "replay_buffer", None) is not self.replay_buffer:
            trainer.register_op("batch_process", self.extend)
        trainer.register_op("process_optim_batch", self.sample)
        trainer.register_op("post_loss", self.update_priority)


class BatchSubSampler:
    """Draws minibatches from the collected batch, for training without a buffer.

    Calls on one batch go through it in shuffled epochs. A draw is short only if the whole batch
    has too little to fill it. Padding, marked by ``("collector", "mask")``, is never drawn.

    Args:
        batch_size: steps in a minibatch.
        sub_traj_len: if positive, a minibatch is ``[batch_size // sub_traj_len, sub_traj_len]``:
            runs of consecutive steps, each within one episode. Otherwise it is ``[batch_size]``.
        min_sub_traj_len: if no episode of the batch has ``sub_traj_len`` steps, the runs are as
            long as the longest one. Below this length that raises ``RuntimeError`` instead.
    """

    _starts: torch.Tensor  # of every possible run, in the flattened batch
    _undrawn: torch.Tensor

    def __init__(self, batch_size: int, sub_traj_len: int = 0, min_sub_traj_len: int = 0) -> None:
        self.batch_size = check_count("batch_size", batch_size)
        self.sub_traj_len = check_count("sub_traj_len", sub_traj_len, minimum=-1)
        self.min_sub_traj_len = check_count("min_sub_traj_len", min_sub_traj_len, minimum=-1)
        if sub_traj_len > batch_size:
            raise ValueError(
                f"sub_traj_len must be at most batch_size, {batch_size}; got {sub_traj_len}"
            )
        if min_sub_traj_len > max(sub_traj_len, 1):
            raise ValueError(
                f"min_sub_traj_len must be at most sub_traj_len, {sub_traj_len}; "
                f"got {min_sub_traj_len}"
            )
        self._forget_batch()

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        if batch is not self._batch:
            self._find_runs(batch)
        count = self.batch_size // self._length
        if len(self._undrawn) < count:
            self._undrawn = self._starts[torch.randperm(len(self._starts))]
        steps, self._undrawn = self._undrawn[:count], self._undrawn[count:]
        if self.sub_traj_len > 0:
            steps = steps.unsqueeze(-1) + torch.arange(self._length)
        return (batch if batch.ndim == 1 else batch.reshape(-1))[steps]

    def register(self, trainer: Trainer, name: str = "batch_subsampler") -> None:
        trainer.register_op("pre_optim_steps", self._forget_batch)  # a collector may refill it
        trainer.register_op("process_optim_batch", self)

    def _forget_batch(self) -> None:
        self._batch: TensorDictBase | None = None
        self._length = 1
        self._starts = self._undrawn = torch.empty(0, dtype=torch.int64)

    def _find_runs(self, batch: TensorDictBase) -> None:
        if batch.ndim == 0 or 0 in batch.shape:
            raise ValueError(f"expected steps with time last, got shape {tuple(batch.shape)}")
        left = _steps_left_in_episode(batch)
        longest, needed = int(left.max()), max(self.min_sub_traj_len, 1)
        if longest < needed:
            raise RuntimeError(
                f"no episode in the batch has {needed} steps; the longest has {longest}"
            )
        self._forget_batch()
        self._batch = batch
        self._length = min(max(self.sub_traj_len, 1), longest)
        self._starts = (left >= self._length).nonzero().squeeze(-1)


def _steps_left_in_episode(batch: TensorDictBase) -> torch.Tensor:
    """For each step of the flat batch, those up to the end of its episode or lane; padding 0."""
    shape = (batch.numel() // batch.shape[-1], batch.shape[-1], -1)
    is_last = torch.zeros(shape[:2], dtype=torch.bool)
    is_last[:, -1] = True
    for flag in ("done", "terminated", "truncated"):
        if (ended := batch.get(("next", flag), None)) is not None:
            is_last |= ended.cpu().reshape(shape).bool().any(-1)
    for label in ("traj_ids", "mask"):
        if (values := batch.get(("collector", label), None)) is not None:
            values = values.cpu().reshape(shape)
            is_last[:, :-1] |= (values[:, 1:] != values[:, :-1]).any(-1)
    steps, lasts = torch.arange(is_last.numel()), is_last.flatten().nonzero().squeeze(-1)
    left = lasts[torch.searchsorted(lasts, steps)] - steps + 1
    real = batch.get(("collector", "mask"), None)
    return left if real is None else left * real.cpu().flatten()


class SelectKeys:
    """Keeps only these keys of the collected batch. Register it before the hook that stores."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self.keys = check_keys("keys", keys)

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        for key in self.keys:
            read_key(batch, key)
        return batch.select(*self.keys)

    def register(self, trainer: Trainer, name: str = "select_keys") -> None:
        trainer.register_op("batch_process", self)


class RewardNormalizer:
    """Gives the loss ``scale * (reward - mean) / std``, by running statistics of collected rewards.

    Stored and logged rewards stay as they were. Register it after the hook that samples.

    Args:
        decay: each collected batch multiplies the weight of the earlier ones by this.
        eps: the least ``std``; by default the precision of the default dtype.
        log_pbar: also log the statistics, as ``reward_mean`` and ``reward_std``, on the bar too.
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
        rewards = read_key(batch, self.reward_key).detach().cpu().double()
        if (real := batch.get(("collector", "mask"), None)) is not None:
            rewards = rewards[real.cpu()]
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
        reward = read_key(batch, self.reward_key)
        centred = reward - self._mean * _sum_of_discounts(batch, reward)
        return batch.copy().set(self.reward_key, centred * (self.scale / self._std()))

    def state_dict(self) -> dict[str, Any]:
        return {"weight": self._weight, "mean": self._mean, "variance": self._variance}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._weight, self._mean, self._variance = (
            float(state_dict[name]) for name in ("weight", "mean", "variance")
        )

    def register(self, trainer: Trainer, name: str = "reward_normalizer") -> None:
        trainer.register_module(name, self)
        trainer.register_op("batch_process", self.update_reward_stats)
        trainer.register_op("process_optim_batch", self.normalize_reward)
        if self.log_pbar:
            trainer.register_op("pre_steps_log", self._report)

    def _std(self) -> float:
        return max(math.sqrt(self._variance), self.eps)

    def _report(self, batch: TensorDictBase) -> dict[str, float]:
        return {"reward_mean": self._mean, "reward_std": self._std(), "log_pbar": True}


def _sum_of_discounts(batch: TensorDictBase, reward: torch.Tensor) -> torch.Tensor | float:
    """How many times over an n-step reward holds the mean: ``1 + gamma + ... + gamma^(n-1)``."""
    steps, discount = batch.get("steps_to_next_obs", None), batch.get("gamma", None)
    if steps is None or discount is None:
        return 1.0
    shape = (*batch.shape, *[1] * (reward.ndim - batch.ndim))
    steps, log_discount = steps.reshape(shape), discount.reshape(shape).log()
    series = log_discount.expm1() / (log_discount / steps).expm1()
    return torch.where(log_discount == 0, steps, series)

"""Minibatches from the collected batch itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase

from relive.training.checks import check_count
from relive.training.keys import MASK

if TYPE_CHECKING:
    from relive.training.trainer import Trainer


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
            self._undrawn = self._starts[torch.randperm(len(self._starts), device="cpu")]
        steps, self._undrawn = self._undrawn[:count], self._undrawn[count:]
        if self.sub_traj_len > 0:
            steps = steps.unsqueeze(-1) + torch.arange(self._length, device="cpu")
        return (batch if batch.ndim == 1 else batch.reshape(-1))[steps]

    def register(self, trainer: Trainer, name: str = "batch_subsampler") -> None:
        trainer.register_op("pre_optim_steps", self._forget_batch)  # a collector may refill it
        trainer.register_op("process_optim_batch", self)

    def _forget_batch(self) -> None:
        self._batch: TensorDictBase | None = None
        self._length = 1
        self._starts = self._undrawn = torch.empty(0, dtype=torch.int64, device="cpu")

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
    is_last = torch.zeros(shape[:2], dtype=torch.bool, device="cpu")
    is_last[:, -1] = True
    for flag in ("done", "terminated", "truncated"):
        if (ended := batch.get(("next", flag), None)) is not None:
            is_last |= ended.cpu().reshape(shape).bool().any(-1)
    for label in ("traj_ids", "mask"):
        if (values := batch.get(("collector", label), None)) is not None:
            values = values.cpu().reshape(shape)
            is_last[:, :-1] |= (values[:, 1:] != values[:, :-1]).any(-1)
    steps = torch.arange(is_last.numel(), device="cpu")
    lasts = is_last.flatten().nonzero().squeeze(-1)
    left = lasts[torch.searchsorted(lasts, steps)] - steps + 1
    real = batch.get(MASK, None)
    return left if real is None else left * real.cpu().flatten()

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
    """A hook that draws minibatches from the collected batch, for training without a buffer.

    Calls on one batch go through it in shuffled epochs. A minibatch is short only if the whole
    batch is too small to fill it. Padding, marked by ``("collector", "mask")``, is never drawn.

    Args:
        batch_size: steps in a minibatch.
        sub_traj_len: if positive, a minibatch is ``[batch_size // sub_traj_len, sub_traj_len]``:
            slices of consecutive steps, each within one episode. Otherwise it is ``[batch_size]``.
        min_sub_traj_len: the shortest slices to accept. If no episode of the batch has
            ``sub_traj_len`` steps, the slices are as long as the longest episode.

    Raises:
        ValueError: ``sub_traj_len`` exceeds ``batch_size``, or ``min_sub_traj_len`` exceeds
            ``sub_traj_len``.

    Examples:
        >>> from tensordict import TensorDict
        >>> steps = TensorDict({"observation": torch.zeros(100, 3)}, batch_size=[100])
        >>> BatchSubSampler(batch_size=32, sub_traj_len=8)(steps).shape
        torch.Size([4, 8])
    """

    _starts: torch.Tensor  # of every possible slice, in the flattened batch
    _remaining: torch.Tensor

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
        self._reset()

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        """Draw the next minibatch.

        Args:
            batch: the collected steps, with time as the last dimension.

        Returns:
            A copy of the steps drawn.

        Raises:
            RuntimeError: no episode of the batch has ``min_sub_traj_len`` steps.
            ValueError: the batch is empty or has no time dimension.
        """
        if batch is not self._batch:
            self._find_slices(batch)
        count = self.batch_size // self._length
        if len(self._remaining) < count:
            self._remaining = self._starts[torch.randperm(len(self._starts), device="cpu")]
        steps, self._remaining = self._remaining[:count], self._remaining[count:]
        if self.sub_traj_len > 0:
            steps = steps.unsqueeze(-1) + torch.arange(self._length, device="cpu")
        return (batch if batch.ndim == 1 else batch.reshape(-1))[steps]

    def register(self, trainer: Trainer, name: str = "batch_subsampler") -> None:
        """Add the hook at the stage ``process_optim_batch``.

        Args:
            trainer: the trainer that will call the hook.
            name: unused, since this hook has no state to save.
        """
        trainer.register_op("pre_optim_steps", self._reset)  # a collector may refill it
        trainer.register_op("process_optim_batch", self)

    def _reset(self) -> None:
        self._batch: TensorDictBase | None = None
        self._length = 1
        self._starts = self._remaining = torch.empty(0, dtype=torch.int64, device="cpu")

    def _find_slices(self, batch: TensorDictBase) -> None:
        if batch.ndim == 0 or 0 in batch.shape:
            raise ValueError(f"expected steps with time last, got shape {tuple(batch.shape)}")
        left = _steps_left_in_episode(batch)
        longest, needed = int(left.max()), max(self.min_sub_traj_len, 1)
        if longest < needed:
            raise RuntimeError(
                f"no episode in the batch has {needed} steps; the longest has {longest}"
            )
        self._reset()
        self._batch = batch
        self._length = min(max(self.sub_traj_len, 1), longest)
        self._starts = (left >= self._length).nonzero().squeeze(-1)


def _steps_left_in_episode(batch: TensorDictBase) -> torch.Tensor:
    """For each step of the flat batch, the steps left in its episode and lane; 0 for padding."""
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

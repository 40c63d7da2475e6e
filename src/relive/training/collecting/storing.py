"""Writes collected steps to a replay buffer in the shape that its storage takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensordict import TensorDictBase

from relive.training.keys import MASK

if TYPE_CHECKING:
    from relive import ReplayBuffer


def store_steps(buffer: ReplayBuffer, steps: TensorDictBase) -> None:
    """Write ``[T]`` or ``[envs, T]`` steps, one record each, keeping each lane's in order."""
    ndim = buffer.storage.ndim
    if ndim == 1 and steps.ndim > 1:
        real = steps.get(MASK, None)
        steps = steps.reshape(-1) if real is None else steps[real]
    elif ndim == 2 and steps.ndim <= 2:
        if steps.ndim == 1:
            steps = steps.unsqueeze(0)
        if buffer.dim_extend == 0:
            steps = steps.transpose(0, 1)
    buffer.extend(steps)

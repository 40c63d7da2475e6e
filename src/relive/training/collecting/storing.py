"""Writes collected steps to a replay buffer in the shape that its storage takes."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from tensordict import TensorDictBase, is_leaf_nontensor
from torch import Tensor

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
    write_steps(buffer, steps)


def write_steps(buffer: ReplayBuffer, steps: TensorDictBase) -> None:
    """Extend the buffer. If it refuses text or objects, drop those keys and warn."""
    try:
        buffer.extend(steps)
    except TypeError as error:
        leaves = steps.items(include_nested=True, leaves_only=True, is_leaf=is_leaf_nontensor)
        objects = [key for key, value in leaves if not isinstance(value, Tensor)]
        if not objects or type(error) is not TypeError:
            raise
        tensors = steps.exclude(*objects)
        tensors.filter_empty_()
        buffer.extend(tensors)
        warnings.warn(
            f"the steps were stored without {', '.join(map(repr, objects))}, since the buffer "
            "holds only tensors; a ListStorage holds other objects",
            stacklevel=1,
        )

"""Moves actions between a ``Box``'s own bounds and the range [-1, 1] that networks work in."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

_ENDLESS = 1e30  # many environments write "no bound" as the largest float
_LARGEST = float(np.finfo(np.float32).max)


def is_real_box(space: object) -> bool:
    return isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating)


def is_bounded_box(space: Any) -> bool:
    return is_real_box(space) and bool(_are_bounded(*_finite(space.low, space.high)).all())


def describe_bounds(space: Any) -> dict[str, Any]:
    """The arguments of ``ActionBounds`` for a ``Box``, ready for JSON."""
    low, high = _finite(space.low, space.high)
    return {"low": low.tolist(), "high": high.tolist()}


class ActionBounds(nn.Module):
    """The float32 ``low``, ``high``, ``center`` and ``radius`` of a ``Box``, in its shape.

    All are rounded inwards, so that the box contains every action made from them. An entry that
    lacks a bound has center 0 and radius 1.
    """

    low: Tensor
    high: Tensor
    center: Tensor
    radius: Tensor
    inverse_radius: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__()
        low, high = _finite(low, high)
        low, high = -_rounded_down(-low), _rounded_down(high)
        bounded = _are_bounded(low, high)
        center = np.where(bounded, (low + high) / 2, 0).astype(np.float32)
        radius = np.where(bounded, _rounded_down(np.minimum(high - center, center - low)), 1)
        inverse_radius = 1 / np.where(radius > 0, radius, np.inf)
        self.shape, self.size = center.shape, center.size
        self.register_buffer("low", torch.tensor(low, dtype=torch.float32))
        self.register_buffer("high", torch.tensor(high, dtype=torch.float32))
        self.register_buffer("center", torch.tensor(center))
        self.register_buffer("radius", torch.tensor(radius, dtype=torch.float32))
        self.register_buffer("inverse_radius", torch.tensor(inverse_radius, dtype=torch.float32))

    def from_unit(self, unit: Tensor) -> Tensor:
        """Vectors ``[..., size]`` in [-1, 1] as actions ``[..., *shape]``."""
        if len(self.shape) != 1:
            unit = unit.reshape((*unit.shape[:-1], *self.shape))
        return self.center.addcmul(self.radius, unit)

    def to_unit(self, action: Tensor) -> Tensor:
        return self.flatten((action.float() - self.center) * self.inverse_radius)

    def flatten(self, action: Tensor) -> Tensor:
        if len(self.shape) == 1:
            return action
        return action.reshape(*action.shape[: action.ndim - len(self.shape)], self.size)

    def clamp(self, action: Tensor) -> Tensor:
        return action.clamp(self.low, self.high)


def bounds_of(space: Any) -> ActionBounds:
    return ActionBounds(space.low, space.high)


def _finite(low: ArrayLike, high: ArrayLike) -> NDArray[np.float64]:
    return np.array([low, high], dtype=np.float64).clip(-_LARGEST, _LARGEST)


def _are_bounded(low: NDArray[Any], high: NDArray[Any]) -> NDArray[np.bool_]:
    return (low > -_ENDLESS) & (high < _ENDLESS)


def _rounded_down(values: NDArray[Any]) -> NDArray[np.float64]:
    """The greatest float32 numbers that are not above ``values``."""
    nearest = values.astype(np.float32)
    below = np.nextafter(nearest, np.float32(-_LARGEST))
    return np.where(nearest > values, below, nearest).astype(np.float64)

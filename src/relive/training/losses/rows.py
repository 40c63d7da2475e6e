"""What all losses do with a batch's rows: discount them, weigh them and measure their errors."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn import functional

from relive.training.checks import check_choice
from relive.training.keys import Key, read_key

Distance: TypeAlias = Callable[..., Tensor]

DISTANCES: dict[str, Distance] = {
    "l1": functional.l1_loss,
    "l2": functional.mse_loss,
    "smooth_l1": functional.smooth_l1_loss,
}


def find_distance(argument: str, name: str) -> Distance:
    return DISTANCES[check_choice(argument, name, DISTANCES)]


def as_rows(value: Tensor, batch: TensorDictBase, label: str) -> Tensor:
    """One number a row, so that ``[B]`` and ``[B, 1]`` never broadcast to ``[B, B]``."""
    shape = batch.batch_size
    if value.shape == shape:
        return value
    if value.shape != (*shape, 1):
        raise ValueError(
            f"{label} must hold one number a row for a batch of shape {tuple(shape)}, "
            f"got shape {tuple(value.shape)}"
        )
    return value.squeeze(-1)


def per_row(batch: TensorDictBase, key: Key) -> Tensor:
    return as_rows(read_key(batch, key), batch, repr(key))


def discount(batch: TensorDictBase, gamma: float) -> Tensor | float:
    """The rows' own discounts, as an n-step sample has them, or else ``gamma``."""
    return gamma if batch.get("gamma", None) is None else per_row(batch, "gamma")


def td_target(batch: TensorDictBase, next_value: Tensor, gamma: float) -> Tensor:
    """The reward plus the discounted next value. A truncated step still bootstraps."""
    next_value = next_value.masked_fill(per_row(batch, ("next", "terminated")).bool(), 0.0)
    target = per_row(batch, ("next", "reward")) + discount(batch, gamma) * next_value
    return target.to(next_value.dtype)


def weighted_mean(batch: TensorDictBase, rows: Tensor) -> Tensor:
    """The mean of ``rows``, each times its importance weight if the batch has those."""
    if batch.get("priority_weight", None) is not None:
        rows = rows * per_row(batch, "priority_weight")
    return rows.mean()


def value_loss(
    batch: TensorDictBase, value: Tensor, target: Tensor, distance: Distance, priority_key: str
) -> Tensor:
    """The weighted distance of ``value`` from ``target``; writes the absolute errors to the batch.

    ``value`` may have a first dimension of critics. Their losses add up, and a row's error is
    the largest of theirs.
    """
    errors = torch.sub(value.detach(), target).abs_()
    if value.ndim == target.ndim:
        distances = distance(value, target, reduction="none")
    else:
        distances = distance(value, target.expand_as(value), reduction="none").sum(0)
        errors = errors.amax(0)
    batch.set(priority_key, errors)
    return weighted_mean(batch, distances)

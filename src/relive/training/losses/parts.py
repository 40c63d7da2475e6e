"""What the losses do with their networks: copy them, freeze them and check their outputs."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.distributions import Distribution

from relive.runtime.interrupts import always, contextmanager


def target_of(network: nn.Module) -> nn.Module:
    """A copy that no gradient moves, for ``HardUpdate`` or ``SoftUpdate`` to move."""
    return copy.deepcopy(network).requires_grad_(False)


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """What ``network`` computes in here sends gradients to its inputs, but not to its weights."""
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    with always(_set_learning, learning, True):
        _set_learning(learning, False)
        yield


def _set_learning(parameters: list[nn.Parameter], learning: bool) -> None:
    for parameter in parameters:
        parameter.requires_grad = learning


class CriticList(nn.ModuleList):
    """Separate critics, with their values stacked along a new first dimension."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.stack([critic(*inputs) for critic in self])


def as_ensemble(critics: nn.Module | Sequence[nn.Module]) -> nn.Module:
    if isinstance(critics, nn.Module) and not isinstance(critics, nn.ModuleList):
        return critics
    if len(critics) < 2:
        raise ValueError(f"qvalue_network must list at least 2 critics, got {len(critics)}")
    return CriticList(critics)


def ensemble_values(
    critics: nn.Module, inputs: Sequence[Tensor], action: Tensor, batch: TensorDictBase
) -> Tensor:
    """Each critic's value for each row: ``[critics, *batch.shape]``."""
    values: Tensor = critics(*inputs, action)
    shape = batch.batch_size
    if values.shape[1:] == (*shape, 1):
        values = values.squeeze(-1)
    if values.shape[1:] != shape or len(values) < 2:
        raise ValueError(
            "qvalue_network must be a list of critics, or one module with the values of at least "
            f"2, of shape [critics, {', '.join(map(str, shape))}]; got {list(values.shape)}"
        )
    return values


def distribution_of(actor: nn.Module, inputs: Sequence[Tensor]) -> Any:
    distribution = actor(*inputs)
    if not isinstance(distribution, Distribution):
        raise TypeError(
            "actor_network must return a torch.distributions.Distribution, "
            f"got {type(distribution).__name__}"
        )
    return distribution


def log_prob_of(distribution: Any, action: Tensor, batch: TensorDictBase) -> Tensor:
    log_prob: Tensor = distribution.log_prob(action)
    if log_prob.shape != batch.batch_size:
        raise ValueError(
            f"log_prob must have the batch's shape {tuple(batch.batch_size)}, got "
            f"{tuple(log_prob.shape)}; torch.distributions.Independent sums an action's entries"
        )
    return log_prob

"""The loss of DQN (Mnih et al. 2015) and double DQN (van Hasselt et al. 2016)."""

import copy

import torch
from tensordict import TensorDict, TensorDictBase
from torch import nn
from torch.nn import functional

from relive.training.checks import check_choice, check_fraction
from relive.training.networks import QValueActor

DISTANCES = {
    "l1": functional.l1_loss,
    "l2": functional.mse_loss,
    "smooth_l1": functional.smooth_l1_loss,
}


class DQNLoss(nn.Module):
    """The temporal-difference loss of a Q-network on a batch of steps.

    Reads ``observation``, ``action`` (an index) and, under ``next``, ``observation``, ``reward``
    and ``terminated``; a truncated step still bootstraps. If the batch has them, ``gamma``
    replaces the discount row by row and ``priority_weight`` scales each row's loss. Writes the
    absolute error to the batch's ``priority_key``, and returns a TensorDict with ``loss``.

    Args:
        value_network: a ``QValueActor``, or a module from observations to action values.
        loss_function: ``"l1"``, ``"l2"`` or ``"smooth_l1"``.
        double_dqn: the online network picks the next action and the target network values it.

    The target network is a frozen copy, which ``HardUpdate`` or ``SoftUpdate`` moves.
    """

    def __init__(
        self,
        value_network: nn.Module,
        *,
        loss_function: str = "l2",
        double_dqn: bool = False,
        gamma: float = 0.99,
        priority_key: str = "td_error",
    ) -> None:
        super().__init__()
        self._distance = DISTANCES[check_choice("loss_function", loss_function, DISTANCES)]
        self.double_dqn = double_dqn
        self.gamma = check_fraction("gamma", gamma)
        self.priority_key = priority_key
        if isinstance(value_network, QValueActor):
            value_network = value_network.module
        self.value_network = value_network
        self.target_value_network = copy.deepcopy(value_network).requires_grad_(False)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        action = _per_row(batch, "action").long().unsqueeze(-1)
        value = self.value_network(batch["observation"]).gather(-1, action).squeeze(-1)
        with torch.no_grad():
            target = self._target(batch).to(value.dtype)
            batch.set(self.priority_key, (value - target).abs_())
        loss = self._distance(value, target, reduction="none")
        if batch.get("priority_weight", None) is not None:
            loss = loss * _per_row(batch, "priority_weight")
        return TensorDict({"loss": loss.mean()}, batch_size=())

    def _target(self, batch: TensorDictBase) -> torch.Tensor:
        next_observation = batch["next", "observation"]
        next_values = self.target_value_network(next_observation)
        if self.double_dqn:
            best = self.value_network(next_observation).argmax(-1, keepdim=True)
            next_value = next_values.gather(-1, best).squeeze(-1)
        else:
            next_value = next_values.amax(-1)
        next_value = next_value.masked_fill(_per_row(batch, ("next", "terminated")).bool(), 0.0)
        gamma = self.gamma if batch.get("gamma", None) is None else _per_row(batch, "gamma")
        target: torch.Tensor = _per_row(batch, ("next", "reward")) + gamma * next_value
        return target


def _per_row(batch: TensorDictBase, key: str | tuple[str, ...]) -> torch.Tensor:
    """One number a row, so that ``[B]`` and ``[B, 1]`` never broadcast to ``[B, B]``."""
    value: torch.Tensor = batch[key]
    if value.ndim == batch.ndim:
        return value
    if value.shape[batch.ndim :] != (1,):
        raise ValueError(
            f"{key!r} must hold one number a row for a batch of shape {tuple(batch.shape)}, "
            f"got shape {tuple(value.shape)}"
        )
    return value.squeeze(-1)

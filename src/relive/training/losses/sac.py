"""The losses of soft actor-critic with a learnt temperature (Haarnoja et al. 2018)."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from relive.runtime import callers
from relive.training.checks import check_finite, check_fraction, check_positive
from relive.training.losses.parts import (
    as_ensemble,
    distribution_of,
    ensemble_values,
    frozen,
    log_prob_of,
    target_of,
)
from relive.training.losses.rows import find_distance, td_target, value_loss, weighted_mean
from relive.training.modes import without_grad


class SACLoss(nn.Module):
    """Trains critics and a stochastic actor for the return plus ``alpha`` times the entropy.

    Reads and writes the same keys as ``DQNLoss``; a row's error is the largest of the critics'.
    Returns ``loss_qvalue`` (the sum over the critics), ``loss_actor`` and ``loss_alpha``, whose
    gradients each reach only their own part, and the current ``alpha`` and ``entropy``. The
    critics have a target copy, which ``SoftUpdate`` moves.

    Args:
        actor_network: maps observations to a ``torch.distributions.Distribution`` of actions
            that has ``rsample``.
        qvalue_network: a list of critics, each from observations and actions to values ``[B]`` or
            ``[B, 1]``; or one module that returns all their values, ``[critics, B]``.
        alpha_init: the first temperature. Its logarithm is a parameter of this module.
        fixed_alpha: keep that temperature, and return no ``loss_alpha``.
        target_entropy: what the temperature steers the entropy to. ``"auto"`` is minus the number
            of entries in an action.
        loss_function: ``"l1"``, ``"l2"`` or ``"smooth_l1"``.
    """

    def __init__(
        self,
        actor_network: nn.Module,
        qvalue_network: nn.Module | Sequence[nn.Module],
        *,
        alpha_init: float = 1.0,
        fixed_alpha: bool = False,
        target_entropy: float | Literal["auto"] = "auto",
        loss_function: str = "l2",
        gamma: float = 0.99,
        priority_key: str = "td_error",
    ) -> None:
        super().__init__()
        log_alpha = torch.tensor(math.log(check_positive("alpha_init", alpha_init)))
        self.log_alpha = nn.Parameter(log_alpha, requires_grad=not fixed_alpha)
        self.target_entropy = (
            None if target_entropy == "auto" else check_finite("target_entropy", target_entropy)
        )
        if fixed_alpha and self.target_entropy is not None:
            callers.warn("target_entropy has no effect with fixed_alpha=True")
        self._distance = find_distance("loss_function", loss_function)
        self.gamma = check_fraction("gamma", gamma)
        self.priority_key = priority_key
        self.actor_network = actor_network
        self.qvalue_network = as_ensemble(qvalue_network)
        self.target_qvalue_network = target_of(self.qvalue_network)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        observation, critics = batch["observation"], self.qvalue_network
        with without_grad():
            alpha = self.log_alpha.exp()
            target = td_target(batch, self._next_value(batch, alpha), self.gamma)
        values = ensemble_values(critics, observation, batch["action"], batch)
        terms = {
            "loss_qvalue": value_loss(batch, values, target, self._distance, self.priority_key)
        }

        action, log_prob = self._sample(observation, batch)
        with frozen(critics):
            promised = ensemble_values(critics, observation, action, batch).min(0).values
        terms["loss_actor"] = weighted_mean(batch, alpha * log_prob - promised)

        entropies = -log_prob.detach()
        if self.log_alpha.requires_grad:
            wanted = self.target_entropy
            if wanted is None:
                wanted = -math.prod(action.shape[batch.ndim :])
            terms["loss_alpha"] = self.log_alpha * weighted_mean(batch, entropies - wanted)
        return TensorDict({**terms, "alpha": alpha, "entropy": entropies.mean()}, batch_size=())

    def _next_value(self, batch: TensorDictBase, alpha: Tensor) -> Tensor:
        observation = batch["next", "observation"]
        action, log_prob = self._sample(observation, batch)
        values = ensemble_values(self.target_qvalue_network, observation, action, batch)
        return values.amin(0) - alpha * log_prob

    def _sample(self, observation: Tensor, batch: TensorDictBase) -> tuple[Tensor, Tensor]:
        distribution = distribution_of(self.actor_network, observation)
        action = distribution.rsample()
        return action, log_prob_of(distribution, action, batch)

"""The losses of TD3 (Fujimoto et al. 2018)."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from relive.training.checks import check_count, check_fraction, check_not_negative
from relive.training.losses.parts import as_ensemble, ensemble_values, frozen, target_of
from relive.training.losses.rows import find_distance, td_target, value_loss, weighted_mean
from relive.training.models.bounds import bounds_of, is_bounded_box
from relive.training.modes import without_grad


class TD3Loss(nn.Module):
    """DDPG with the least of several critics as the target, noisy next actions and a slower actor.

    Reads and writes the same keys as ``DQNLoss``; a row's error is the largest of the critics'.
    Returns ``loss_qvalue``, the sum over the critics, and on every ``policy_delay``-th call
    ``loss_actor``, whose gradient reaches only the actor. All networks have a target copy, which
    ``SoftUpdate`` moves.

    Args:
        actor_network: maps observations to actions, within their bounds.
        qvalue_network: a list of critics, each from observations and actions to values ``[B]`` or
            ``[B, 1]``; or one module that returns all their values, ``[critics, B]``.
        action_spec: the bounded ``Box`` action space of one environment.
        policy_noise: the standard deviation of the noise on next actions. This and ``noise_clip``,
            its limit, are in units of half the action's range.
        loss_function: ``"l1"``, ``"l2"`` or ``"smooth_l1"``.
    """

    def __init__(
        self,
        actor_network: nn.Module,
        qvalue_network: nn.Module | Sequence[nn.Module],
        *,
        action_spec: gym.Space[Any],
        policy_noise: float = 0.2,
        noise_clip: float = 0.5,
        policy_delay: int = 2,
        loss_function: str = "l2",
        gamma: float = 0.99,
        priority_key: str = "td_error",
    ) -> None:
        super().__init__()
        if not is_bounded_box(action_spec):
            raise TypeError(f"action_spec must be a bounded Box of floats, got {action_spec!r}")
        self.bounds = bounds_of(action_spec)
        self.policy_noise = check_not_negative("policy_noise", policy_noise)
        self.noise_clip = check_not_negative("noise_clip", noise_clip)
        self.policy_delay = check_count("policy_delay", policy_delay)
        self._distance = find_distance("loss_function", loss_function)
        self.gamma = check_fraction("gamma", gamma)
        self.priority_key = priority_key
        self.actor_network = actor_network
        self.qvalue_network = as_ensemble(qvalue_network)
        self.target_actor_network = target_of(actor_network)
        self.target_qvalue_network = target_of(self.qvalue_network)
        self._calls = 0

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        observation = batch["observation"]
        with without_grad():
            target = td_target(batch, self._next_value(batch), self.gamma)
        values = ensemble_values(self.qvalue_network, observation, batch["action"], batch)
        terms = {
            "loss_qvalue": value_loss(batch, values, target, self._distance, self.priority_key)
        }

        self._calls += 1
        if self._calls % self.policy_delay == 0:
            action = self.actor_network(observation)
            with frozen(self.qvalue_network):
                promised = ensemble_values(self.qvalue_network, observation, action, batch)[0]
            terms["loss_actor"] = -weighted_mean(batch, promised)
        return TensorDict(terms, batch_size=())

    def get_extra_state(self) -> int:
        return self._calls

    def set_extra_state(self, state: int) -> None:
        self._calls = state

    def _next_value(self, batch: TensorDictBase) -> Tensor:
        observation = batch["next", "observation"]
        action = self.target_actor_network(observation)
        noise = torch.randn_like(action) * self.policy_noise
        noise = noise.clamp_(-self.noise_clip, self.noise_clip)
        action = self.bounds.clamp(action.addcmul(noise, self.bounds.radius))
        return ensemble_values(self.target_qvalue_network, observation, action, batch).amin(0)

"""The losses of PPO (Schulman et al. 2017), and its advantages (Schulman et al. 2016)."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from relive.training.checks import check_fraction, check_not_negative, check_positive
from relive.training.losses.parts import distribution_of, log_prob_of
from relive.training.losses.rows import (
    as_rows,
    discount,
    find_distance,
    per_row,
    td_target,
    value_loss,
    weighted_mean,
)
from relive.training.modes import without_grad


class GAE(nn.Module):
    """Writes ``advantage`` and ``value_target``, ``[..., 1]``, to a batch of consecutive steps.

    The batch is ``[T]`` or ``[envs, T]``. The sum stops where ``("next", "done")`` is true and at
    the batch's end. It bootstraps from the next observation there, unless the step is
    ``terminated``. Register it at ``batch_process``, before anything shuffles the steps.

    Args:
        lmbda: 0 gives one-step errors, and 1 whole returns.
        value_network: maps observations to values, with or without a last dimension of 1.
    """

    def __init__(self, *, gamma: float, lmbda: float, value_network: nn.Module) -> None:
        super().__init__()
        self.gamma = check_fraction("gamma", gamma)
        self.lmbda = check_fraction("lmbda", lmbda)
        self.value_network = value_network

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        if not batch.ndim:
            raise ValueError("GAE needs a batch with time as its last dimension, got shape ()")
        with without_grad():
            return self._add_advantages(batch)

    def _add_advantages(self, batch: TensorDictBase) -> TensorDictBase:
        value, next_value = (
            as_rows(self.value_network(batch[key]), batch, "the output of value_network")
            for key in ("observation", ("next", "observation"))
        )
        advantage = td_target(batch, next_value, self.gamma) - value
        continues = ~per_row(batch, ("next", "done")).bool()
        decays = (continues * (self.lmbda * discount(batch, self.gamma))).unbind(-1)
        steps = advantage.unbind(-1)  # views, so the sums land in `advantage`
        for time in reversed(range(len(steps) - 1)):
            steps[time].addcmul_(decays[time], steps[time + 1])
        batch.set("advantage", advantage.unsqueeze(-1))
        return batch.set("value_target", (advantage + value).unsqueeze(-1))


class ClipPPOLoss(nn.Module):
    """The clipped surrogate objective, with a critic's loss and an entropy bonus.

    Reads ``observation``, ``action``, the collecting policy's ``action_log_prob``, and
    ``advantage`` and ``value_target`` from ``GAE``. ``priority_weight``, if the batch has it,
    scales each row's loss. Writes the critic's absolute error to ``priority_key``. Returns
    ``loss_objective``, ``loss_critic``, ``loss_entropy`` (unless its coefficient is 0) and
    ``kl_approx``, an estimate of how far the policy has moved.

    Args:
        actor_network: maps observations to a ``torch.distributions.Distribution`` of actions.
        critic_network: maps observations to values, ``[B]`` or ``[B, 1]``.
        clip_epsilon: a probability ratio further than this from 1 earns nothing more.
        normalize_advantage: give each batch's advantages mean 0 and standard deviation 1.
        loss_critic_type: ``"l1"``, ``"l2"`` or ``"smooth_l1"``.
    """

    def __init__(
        self,
        actor_network: nn.Module,
        critic_network: nn.Module,
        *,
        clip_epsilon: float = 0.2,
        entropy_coeff: float = 0.01,
        critic_coeff: float = 1.0,
        normalize_advantage: bool = False,
        loss_critic_type: str = "l2",
        priority_key: str = "td_error",
    ) -> None:
        super().__init__()
        self.clip_epsilon = check_positive("clip_epsilon", clip_epsilon)
        self.entropy_coeff = check_not_negative("entropy_coeff", entropy_coeff)
        self.critic_coeff = check_not_negative("critic_coeff", critic_coeff)
        self.normalize_advantage = normalize_advantage
        self._distance = find_distance("loss_critic_type", loss_critic_type)
        self.priority_key = priority_key
        self.actor_network = actor_network
        self.critic_network = critic_network

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        observation = batch["observation"]
        distribution = distribution_of(self.actor_network, observation)
        log_prob = log_prob_of(distribution, batch["action"], batch)
        log_ratio = log_prob - per_row(batch, "action_log_prob").detach()
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.clip_epsilon, 1 + self.clip_epsilon)
        advantage = self._advantage(batch)
        gain = torch.minimum(ratio * advantage, clipped * advantage)

        value = as_rows(self.critic_network(observation), batch, "the output of critic_network")
        target = per_row(batch, "value_target").detach()
        critic_loss = value_loss(batch, value, target, self._distance, self.priority_key)
        terms = {
            "loss_objective": -weighted_mean(batch, gain),
            "loss_critic": self.critic_coeff * critic_loss,
            "kl_approx": (ratio.detach() - 1 - log_ratio.detach()).mean(),
        }
        if self.entropy_coeff:
            try:
                entropy = distribution.entropy()
            except NotImplementedError:
                entropy = -log_prob_of(distribution, distribution.rsample(), batch)
            terms["loss_entropy"] = -self.entropy_coeff * weighted_mean(batch, entropy)
        return TensorDict(terms, batch_size=())

    def _advantage(self, batch: TensorDictBase) -> Tensor:
        advantage = per_row(batch, "advantage").detach()
        if not self.normalize_advantage or advantage.numel() < 2:
            return advantage
        std, mean = torch.std_mean(advantage)
        return (advantage - mean) / (std + 1e-8)

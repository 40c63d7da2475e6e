"""The losses of PPO (Schulman et al. 2017), and its advantages (Schulman et al. 2016)."""

from collections.abc import Sequence

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from relive.training.checks import check_fraction, check_not_negative, check_positive
from relive.training.keys import Key, read_key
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
from relive.training.models.inputs import check_in_keys, read_inputs, read_next_inputs
from relive.training.modes import without_grad


class GAE(nn.Module):
    """Generalized advantage estimation, which prepares collected steps for ``ClipPPOLoss``.

    Register it at a trainer's ``batch_process``, before anything shuffles the steps.

    Args:
        gamma: the discount. A batch that has the key ``gamma``, as an n-step sample does, uses its
            own.
        lmbda: from 0, which gives one-step errors, to 1, which gives whole returns.
        value_network: maps the tensors of ``in_keys`` to values, with or without a last dimension
            of 1.
        in_keys: the keys whose tensors the network gets, as positional arguments in this order.
            They are read under ``"next"`` too. A nested key is a tuple. None means
            ``["observation"]``.

    Raises:
        ValueError: if a setting is out of range, or ``in_keys`` is not a list of keys.

    Examples:
        >>> zeros, ends = torch.zeros(3, 1), torch.tensor([False, False, True])
        >>> following = dict(observation=zeros, reward=torch.ones(3), done=ends, terminated=ends)
        >>> steps = TensorDict(observation=zeros, next=following, batch_size=3)
        >>> GAE(gamma=0.5, lmbda=1.0, value_network=nn.Identity())(steps)["advantage"].flatten()
        tensor([1.7500, 1.5000, 1.0000])
    """

    def __init__(
        self,
        *,
        gamma: float,
        lmbda: float,
        value_network: nn.Module,
        in_keys: Sequence[Key] | None = None,
    ) -> None:
        super().__init__()
        self.gamma = check_fraction("gamma", gamma)
        self.lmbda = check_fraction("lmbda", lmbda)
        self.in_keys = check_in_keys(in_keys)
        self.value_network = value_network

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        """Compute the advantages, without gradients.

        The sum stops where ``("next", "done")`` is true, and at the batch's end. There it
        bootstraps from the next observation, unless the step is ``terminated``.

        Args:
            batch: consecutive steps, ``[T]`` or ``[envs, T]``, with ``in_keys``, and under
                ``"next"`` with ``in_keys``, ``reward``, ``done`` and ``terminated``.

        Returns:
            ``batch`` itself, with ``advantage`` and ``value_target``, each ``[..., 1]``.

        Raises:
            KeyError: if the batch lacks a key. The message lists those that it has.
            ValueError: if the batch has no dimensions, or a key or the network's output does not
                hold one number a row.
        """
        if not batch.ndim:
            raise ValueError("GAE needs a batch with time as its last dimension, got shape ()")
        with without_grad():
            return self._add_advantages(batch)

    def _add_advantages(self, batch: TensorDictBase) -> TensorDictBase:
        value, next_value = (
            as_rows(
                self.value_network(*read(batch, self.in_keys)), batch, "the output of value_network"
            )
            for read in (read_inputs, read_next_inputs)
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
    """The losses of PPO: the clipped surrogate objective, a critic's loss and an entropy bonus.

    Args:
        actor_network: maps the tensors of ``in_keys`` to a ``torch.distributions.Distribution``
            of actions.
        critic_network: maps those tensors to values, ``[B]`` or ``[B, 1]``.
        clip_epsilon: a probability ratio further than this from 1 earns nothing more.
        entropy_coeff: the weight of the entropy bonus.
        critic_coeff: the weight of the critic's loss.
        normalize_advantage: give each batch's advantages mean 0 and standard deviation 1.
        loss_critic_type: the distance of a value from its target: ``"l1"``, ``"l2"`` or
            ``"smooth_l1"``.
        priority_key: the key of the batch to which each row's absolute error is written.
        in_keys: the keys whose tensors the networks get, as positional arguments in this order.
            A nested key is a tuple. None means ``["observation"]``.

    Raises:
        ValueError: if a setting is out of range, or ``in_keys`` is not a list of keys.

    Examples:
        >>> class Chooser(nn.Linear):
        ...     def forward(self, observation):
        ...         return torch.distributions.Categorical(logits=super().forward(observation))
        >>> loss = ClipPPOLoss(Chooser(4, 2), critic_network=nn.Linear(4, 1))
        >>> ones = torch.ones(8)
        >>> batch = TensorDict(observation=torch.randn(8, 4), action=ones.long(), batch_size=8)
        >>> _ = batch.update(dict(action_log_prob=-ones, advantage=ones, value_target=ones))
        >>> sorted(loss(batch).keys())
        ['kl_approx', 'loss_critic', 'loss_entropy', 'loss_objective']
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
        in_keys: Sequence[Key] | None = None,
    ) -> None:
        super().__init__()
        self.clip_epsilon = check_positive("clip_epsilon", clip_epsilon)
        self.entropy_coeff = check_not_negative("entropy_coeff", entropy_coeff)
        self.critic_coeff = check_not_negative("critic_coeff", critic_coeff)
        self.normalize_advantage = normalize_advantage
        self._distance = find_distance("loss_critic_type", loss_critic_type)
        self.priority_key = priority_key
        self.in_keys = check_in_keys(in_keys)
        self.actor_network = actor_network
        self.critic_network = critic_network

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        """Compute the loss, and write the critic's absolute errors to the batch's ``priority_key``.

        Args:
            batch: steps with ``in_keys``, ``action``, the collecting policy's ``action_log_prob``,
                and ``advantage`` and ``value_target`` from ``GAE``. If the batch has
                ``priority_weight``, that scales each row's loss.

        Returns:
            A TensorDict with ``loss_objective``, ``loss_critic`` and, unless its weight is 0,
            ``loss_entropy``. It also has ``kl_approx``, an estimate of how far the policy has
            moved, for logging.

        Raises:
            KeyError: if the batch lacks a key. The message lists those that it has.
            ValueError: if a key or a network's output does not hold one number a row.
            TypeError: if the actor does not return a distribution.
        """
        inputs = read_inputs(batch, self.in_keys)
        distribution = distribution_of(self.actor_network, inputs)
        log_prob = log_prob_of(distribution, read_key(batch, "action"), batch)
        log_ratio = log_prob - per_row(batch, "action_log_prob").detach()
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.clip_epsilon, 1 + self.clip_epsilon)
        advantage = self._advantage(batch)
        gain = torch.minimum(ratio * advantage, clipped * advantage)

        value = as_rows(self.critic_network(*inputs), batch, "the output of critic_network")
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

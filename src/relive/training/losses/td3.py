"""The losses of TD3 (Fujimoto et al. 2018)."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from relive.training.checks import check_count, check_fraction, check_not_negative
from relive.training.keys import Key, read_key
from relive.training.losses.parts import as_ensemble, ensemble_values, frozen, target_of
from relive.training.losses.rows import find_distance, td_target, value_loss, weighted_mean
from relive.training.models.bounds import bounds_of, is_bounded_box
from relive.training.models.inputs import check_in_keys, read_inputs, read_next_inputs
from relive.training.modes import without_grad


class TD3Loss(nn.Module):
    """The losses of TD3: DDPG with several critics, noisy next actions and a slower actor.

    The target is the least of the critics' values, and a row's error is the largest of theirs.

    Args:
        actor_network: maps the tensors of ``in_keys`` to actions, within their bounds.
        qvalue_network: a list of at least two critics, each of which maps the tensors of
            ``in_keys`` and then an action to values, ``[B]`` or ``[B, 1]``. It may instead be one
            module that returns all their values, ``[critics, B]``.
        action_spec: the bounded ``Box`` action space of one environment.
        policy_noise: the standard deviation of the noise on next actions, in units of half the
            action's range.
        noise_clip: the limit of that noise, in the same units.
        policy_delay: the actor's loss is computed once in this many calls.
        loss_function: the distance of a value from its target: ``"l1"``, ``"l2"`` or
            ``"smooth_l1"``.
        gamma: the discount. A batch that has the key ``gamma``, as an n-step sample does, uses its
            own.
        priority_key: the key of the batch to which each row's absolute error is written.
        in_keys: the keys whose tensors the networks get, as positional arguments in this order.
            They are read under ``"next"`` too. A nested key is a tuple. None means
            ``["observation"]``.

    Attributes:
        target_actor_network: a frozen copy of the actor, which ``SoftUpdate`` moves.
        target_qvalue_network: a frozen copy of the critics, which it moves too.

    Raises:
        TypeError: if ``action_spec`` is not a bounded ``Box`` of floats.
        ValueError: if a setting is out of range, the list has fewer than two critics, or
            ``in_keys`` is not a list of keys.

    Examples:
        >>> critics = [nn.Bilinear(3, 1, 1), nn.Bilinear(3, 1, 1)]
        >>> loss = TD3Loss(nn.Linear(3, 1), critics, action_spec=gym.spaces.Box(-1, 1, (1,)))
        >>> seen, zeros = torch.randn(8, 3), torch.zeros(8, 1)
        >>> following = dict(observation=seen, reward=zeros, terminated=zeros.bool())
        >>> batch = TensorDict(observation=seen, action=zeros, next=following, batch_size=8)
        >>> [sorted(loss(batch).keys()) for _ in range(2)]
        [['loss_qvalue'], ['loss_actor', 'loss_qvalue']]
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
        in_keys: Sequence[Key] | None = None,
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
        self.in_keys = check_in_keys(in_keys)
        self.actor_network = actor_network
        self.qvalue_network = as_ensemble(qvalue_network)
        self.target_actor_network = target_of(actor_network)
        self.target_qvalue_network = target_of(self.qvalue_network)
        self._calls = 0

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        """Compute the loss, and write each row's absolute error to the batch's ``priority_key``.

        Args:
            batch: steps with ``in_keys`` and ``action``, and under ``"next"`` with ``in_keys``,
                ``reward`` and ``terminated``. A truncated step still bootstraps. If the batch has
                ``priority_weight``, that scales each row's loss.

        Returns:
            A TensorDict with ``loss_qvalue``, the sum over the critics. On every
            ``policy_delay``-th call it also has ``loss_actor``, whose gradient reaches only the
            actor.

        Raises:
            KeyError: if the batch lacks a key. The message lists those that it has.
            ValueError: if a key or a network's output does not hold one number a row.
        """
        inputs = read_inputs(batch, self.in_keys)
        with without_grad():
            target = td_target(batch, self._next_value(batch), self.gamma)
        values = ensemble_values(self.qvalue_network, inputs, read_key(batch, "action"), batch)
        terms = {
            "loss_qvalue": value_loss(batch, values, target, self._distance, self.priority_key)
        }

        self._calls += 1
        if self._calls % self.policy_delay == 0:
            action = self.actor_network(*inputs)
            with frozen(self.qvalue_network):
                promised = ensemble_values(self.qvalue_network, inputs, action, batch)[0]
            terms["loss_actor"] = -weighted_mean(batch, promised)
        return TensorDict(terms, batch_size=())

    def get_extra_state(self) -> int:
        """Give ``state_dict`` the count that decides when the actor's loss is due.

        Returns:
            The number of calls so far.
        """
        return self._calls

    def set_extra_state(self, state: int) -> None:
        """Restore the count of calls, for ``load_state_dict``.

        Args:
            state: what ``get_extra_state`` returned.
        """
        self._calls = state

    def _next_value(self, batch: TensorDictBase) -> Tensor:
        inputs = read_next_inputs(batch, self.in_keys)
        action = self.target_actor_network(*inputs)
        noise = torch.randn_like(action) * self.policy_noise
        noise = noise.clamp_(-self.noise_clip, self.noise_clip)
        action = self.bounds.clamp(action.addcmul(noise, self.bounds.radius))
        return ensemble_values(self.target_qvalue_network, inputs, action, batch).amin(0)

"""The losses of soft actor-critic with a learnt temperature (Haarnoja et al. 2018)."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from relive.runtime import callers
from relive.training.checks import check_finite, check_fraction, check_positive
from relive.training.keys import Key, read_key
from relive.training.losses.parts import (
    as_ensemble,
    distribution_of,
    ensemble_values,
    frozen,
    log_prob_of,
    target_of,
)
from relive.training.losses.rows import find_distance, td_target, value_loss, weighted_mean
from relive.training.models.inputs import check_in_keys, read_inputs, read_next_inputs
from relive.training.modes import without_grad


class SACLoss(nn.Module):
    """The losses of soft actor-critic, which maximises the return plus ``alpha`` times the entropy.

    The target is the least of the critics' values, and a row's error is the largest of theirs.

    Args:
        actor_network: maps the tensors of ``in_keys`` to a ``torch.distributions.Distribution``
            of actions that has ``rsample``.
        qvalue_network: a list of at least two critics, each of which maps the tensors of
            ``in_keys`` and then an action to values, ``[B]`` or ``[B, 1]``. It may instead be one
            module that returns all their values, ``[critics, B]``.
        alpha_init: the temperature ``alpha`` at first.
        fixed_alpha: keep that temperature, rather than learn it.
        target_entropy: the entropy that the temperature steers the policy to. ``"auto"`` is minus
            the number of entries in an action.
        loss_function: the distance of a value from its target: ``"l1"``, ``"l2"`` or
            ``"smooth_l1"``.
        gamma: the discount. A batch that has the key ``gamma``, as an n-step sample does, uses its
            own.
        priority_key: the key of the batch to which each row's absolute error is written.
        in_keys: the keys whose tensors the networks get, as positional arguments in this order.
            They are read under ``"next"`` too. A nested key is a tuple. None means
            ``["observation"]``.

    Attributes:
        log_alpha: the temperature's logarithm, a parameter of this module.
        target_qvalue_network: a frozen copy of the critics, which ``SoftUpdate`` moves.

    Raises:
        ValueError: if a setting is out of range, the list has fewer than two critics, or
            ``in_keys`` is not a list of keys.

    Examples:
        >>> from torch.distributions import Independent, Normal
        >>> class Gaussian(nn.Linear):
        ...     def forward(self, observation):
        ...         return Independent(Normal(super().forward(observation), 1.0), 1)
        >>> loss = SACLoss(Gaussian(3, 1), [nn.Bilinear(3, 1, 1), nn.Bilinear(3, 1, 1)])
        >>> seen, zeros = torch.randn(8, 3), torch.zeros(8, 1)
        >>> following = dict(observation=seen, reward=zeros, terminated=zeros.bool())
        >>> terms = loss(TensorDict(observation=seen, action=zeros, next=following, batch_size=8))
        >>> (terms["loss_qvalue"] + terms["loss_actor"] + terms["loss_alpha"]).backward()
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
        in_keys: Sequence[Key] | None = None,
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
        self.in_keys = check_in_keys(in_keys)
        self.actor_network = actor_network
        self.qvalue_network = as_ensemble(qvalue_network)
        self.target_qvalue_network = target_of(self.qvalue_network)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        """Compute the loss, and write each row's absolute error to the batch's ``priority_key``.

        Args:
            batch: steps with ``in_keys`` and ``action``, and under ``"next"`` with ``in_keys``,
                ``reward`` and ``terminated``. A truncated step still bootstraps. If the batch has
                ``priority_weight``, that scales each row's loss.

        Returns:
            A TensorDict with ``loss_qvalue`` (the sum over the critics), ``loss_actor`` and, unless
            the temperature is fixed, ``loss_alpha``. The gradient of each reaches only its own
            part. It also has the present ``alpha`` and ``entropy``, for logging.

        Raises:
            KeyError: if the batch lacks a key. The message lists those that it has.
            ValueError: if a key or a network's output does not hold one number a row.
            TypeError: if the actor does not return a distribution.
        """
        inputs, critics = read_inputs(batch, self.in_keys), self.qvalue_network
        with without_grad():
            alpha = self.log_alpha.exp()
            target = td_target(batch, self._next_value(batch, alpha), self.gamma)
        values = ensemble_values(critics, inputs, read_key(batch, "action"), batch)
        terms = {
            "loss_qvalue": value_loss(batch, values, target, self._distance, self.priority_key)
        }

        action, log_prob = self._sample(inputs, batch)
        with frozen(critics):
            promised = ensemble_values(critics, inputs, action, batch).min(0).values
        terms["loss_actor"] = weighted_mean(batch, alpha * log_prob - promised)

        entropies = -log_prob.detach()
        if self.log_alpha.requires_grad:
            wanted = self.target_entropy
            if wanted is None:
                wanted = -math.prod(action.shape[batch.ndim :])
            terms["loss_alpha"] = self.log_alpha * weighted_mean(batch, entropies - wanted)
        return TensorDict({**terms, "alpha": alpha, "entropy": entropies.mean()}, batch_size=())

    def _next_value(self, batch: TensorDictBase, alpha: Tensor) -> Tensor:
        inputs = read_next_inputs(batch, self.in_keys)
        action, log_prob = self._sample(inputs, batch)
        values = ensemble_values(self.target_qvalue_network, inputs, action, batch)
        return values.amin(0) - alpha * log_prob

    def _sample(self, inputs: Sequence[Tensor], batch: TensorDictBase) -> tuple[Tensor, Tensor]:
        distribution = distribution_of(self.actor_network, inputs)
        action = distribution.rsample()
        return action, log_prob_of(distribution, action, batch)

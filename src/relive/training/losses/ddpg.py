"""The losses of DDPG (Lillicrap et al. 2016)."""

from collections.abc import Sequence

from tensordict import TensorDict, TensorDictBase
from torch import nn

from relive.training.checks import check_fraction
from relive.training.keys import Key, read_key
from relive.training.losses.parts import frozen, target_of
from relive.training.losses.rows import as_rows, find_distance, td_target, value_loss, weighted_mean
from relive.training.models.inputs import check_in_keys, read_inputs, read_next_inputs
from relive.training.modes import without_grad

_VALUES = "the output of value_network"


class DDPGLoss(nn.Module):
    """The losses of DDPG: a critic learns the value of actions, and an actor maximises it.

    Args:
        actor_network: maps the tensors of ``in_keys`` to actions, within their bounds.
        value_network: the critic, which maps those tensors and then an action to values, ``[B]``
            or ``[B, 1]``.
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
        target_value_network: a frozen copy of the critic, which it moves too.

    Raises:
        ValueError: if a setting is out of range, or ``in_keys`` is not a list of keys.

    Examples:
        >>> import torch
        >>> loss = DDPGLoss(nn.Linear(3, 1), value_network=nn.Bilinear(3, 1, 1))
        >>> seen, zeros = torch.randn(8, 3), torch.zeros(8, 1)
        >>> following = dict(observation=seen, reward=zeros, terminated=zeros.bool())
        >>> terms = loss(TensorDict(observation=seen, action=zeros, next=following, batch_size=8))
        >>> (terms["loss_value"] + terms["loss_actor"]).backward()
    """

    def __init__(
        self,
        actor_network: nn.Module,
        value_network: nn.Module,
        *,
        loss_function: str = "l2",
        gamma: float = 0.99,
        priority_key: str = "td_error",
        in_keys: Sequence[Key] | None = None,
    ) -> None:
        super().__init__()
        self._distance = find_distance("loss_function", loss_function)
        self.gamma = check_fraction("gamma", gamma)
        self.priority_key = priority_key
        self.in_keys = check_in_keys(in_keys)
        self.actor_network = actor_network
        self.value_network = value_network
        self.target_actor_network = target_of(actor_network)
        self.target_value_network = target_of(value_network)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        """Compute the loss, and write each row's absolute error to the batch's ``priority_key``.

        Args:
            batch: steps with ``in_keys`` and ``action``, and under ``"next"`` with ``in_keys``,
                ``reward`` and ``terminated``. A truncated step still bootstraps. If the batch has
                ``priority_weight``, that scales each row's loss.

        Returns:
            A TensorDict with ``loss_value``, whose gradient reaches only the critic, and
            ``loss_actor``, whose gradient reaches only the actor.

        Raises:
            KeyError: if the batch lacks a key. The message lists those that it has.
            ValueError: if a key or a network's output does not hold one number a row.
        """
        inputs = read_inputs(batch, self.in_keys)
        next_inputs = read_next_inputs(batch, self.in_keys)
        with without_grad():
            next_action = self.target_actor_network(*next_inputs)
            next_value = self.target_value_network(*next_inputs, next_action)
            target = td_target(batch, as_rows(next_value, batch, _VALUES), self.gamma)
        value = as_rows(self.value_network(*inputs, read_key(batch, "action")), batch, _VALUES)
        loss_value = value_loss(batch, value, target, self._distance, self.priority_key)

        action = self.actor_network(*inputs)
        with frozen(self.value_network):
            promised = as_rows(self.value_network(*inputs, action), batch, _VALUES)
        loss_actor = -weighted_mean(batch, promised)
        return TensorDict({"loss_value": loss_value, "loss_actor": loss_actor}, batch_size=())

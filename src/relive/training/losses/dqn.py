"""The loss of DQN (Mnih et al. 2015) and double DQN (van Hasselt et al. 2016)."""

from collections.abc import Sequence

from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from relive.training.checks import check_fraction
from relive.training.keys import Key
from relive.training.losses.parts import target_of
from relive.training.losses.rows import find_distance, per_row, td_target, value_loss
from relive.training.models.actors import QValueActor
from relive.training.models.inputs import check_in_keys, read_inputs, read_next_inputs
from relive.training.modes import without_grad


class DQNLoss(nn.Module):
    """The temporal-difference loss of a Q-network, for discrete actions.

    Args:
        value_network: a ``QValueActor``, or a module that maps the tensors of ``in_keys`` to a
            value for each action, from action 0 on.
        loss_function: the distance of a value from its target: ``"l1"``, ``"l2"`` or
            ``"smooth_l1"``.
        double_dqn: let the online network pick the next action, and the target network value it.
        gamma: the discount. A batch that has the key ``gamma``, as an n-step sample does, uses its
            own.
        priority_key: the key of the batch to which each row's absolute error is written.
        in_keys: the keys whose tensors the networks get, as positional arguments in this order.
            They are read under ``"next"`` too. A nested key is a tuple. None means
            ``["observation"]``, or the keys of a ``QValueActor``.

    Attributes:
        value_network: the online network.
        target_value_network: a frozen copy of it, which ``HardUpdate`` or ``SoftUpdate`` moves.

    Raises:
        ValueError: if a setting is out of range, or ``in_keys`` is not a list of keys.

    Examples:
        >>> import torch
        >>> loss = DQNLoss(nn.Linear(4, 2))
        >>> seen, zeros = torch.randn(8, 4), torch.zeros(8)
        >>> following = dict(observation=seen, reward=zeros, terminated=zeros.bool())
        >>> batch = TensorDict(observation=seen, action=zeros.long(), next=following, batch_size=8)
        >>> loss(batch)["loss"].backward()
        >>> batch["td_error"].shape
        torch.Size([8])
    """

    def __init__(
        self,
        value_network: nn.Module,
        *,
        loss_function: str = "l2",
        double_dqn: bool = False,
        gamma: float = 0.99,
        priority_key: str = "td_error",
        in_keys: Sequence[Key] | None = None,
    ) -> None:
        super().__init__()
        self._distance = find_distance("loss_function", loss_function)
        self.double_dqn = double_dqn
        self.gamma = check_fraction("gamma", gamma)
        self.priority_key = priority_key
        self.in_keys = check_in_keys(in_keys)
        self._first_action = 0
        if isinstance(value_network, QValueActor):
            if in_keys is None:
                self.in_keys = list(value_network.in_keys)
            self._first_action, value_network = value_network.first_action, value_network.module
        self.value_network = value_network
        self.target_value_network = target_of(value_network)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        """Compute the loss, and write each row's absolute error to the batch's ``priority_key``.

        Args:
            batch: steps with ``in_keys`` and ``action``, and under ``"next"`` with ``in_keys``,
                ``reward`` and ``terminated``. A truncated step still bootstraps. If the batch has
                ``priority_weight``, that scales each row's loss.

        Returns:
            A TensorDict with the scalar ``loss``.

        Raises:
            KeyError: if the batch lacks a key. The message lists those that it has.
            ValueError: if a key does not hold one number a row, or the network has no value for
                an action.
        """
        values = self.value_network(*read_inputs(batch, self.in_keys))
        value = self._value_of(per_row(batch, "action"), values)
        with without_grad():
            target = td_target(batch, self._next_value(batch), self.gamma)
        loss = value_loss(batch, value, target, self._distance, self.priority_key)
        return TensorDict({"loss": loss}, batch_size=())

    def _value_of(self, action: Tensor, values: Tensor) -> Tensor:
        first, index = self._first_action, action.long()
        if action.is_floating_point() and not (index == action).all():
            raise ValueError(
                f"'action' must hold integers, got {action[index != action][0].item()}"
            )
        try:
            return values.gather(-1, (index - first if first else index).unsqueeze(-1)).squeeze(-1)
        except RuntimeError:  # looking only now keeps a pass over the actions out of each step
            last = first + values.shape[-1] - 1
            if not len(outside := index[(index < first) | (index > last)]):
                raise
            raise ValueError(
                f"the batch has the action {outside[0].item()}, but the network values {first} to "
                f"{last}; for a space with another start, give DQNLoss a QValueActor.for_space"
            ) from None

    def _next_value(self, batch: TensorDictBase) -> Tensor:
        inputs = read_next_inputs(batch, self.in_keys)
        values: Tensor = self.target_value_network(*inputs)
        if not self.double_dqn:
            return values.amax(-1)
        best = self.value_network(*inputs).argmax(-1, keepdim=True)
        return values.gather(-1, best).squeeze(-1)

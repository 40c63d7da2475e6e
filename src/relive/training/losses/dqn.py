"""The loss of DQN (Mnih et al. 2015) and double DQN (van Hasselt et al. 2016)."""

from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from relive.training.checks import check_fraction
from relive.training.losses.parts import target_of
from relive.training.losses.rows import find_distance, per_row, td_target, value_loss
from relive.training.models.actors import QValueActor
from relive.training.modes import without_grad


class DQNLoss(nn.Module):
    """The temporal-difference loss of a Q-network on a batch of steps.

    Reads ``observation``, ``action`` (a number) and, under ``next``, ``observation``, ``reward``
    and ``terminated``; a truncated step still bootstraps. If the batch has them, ``gamma``
    replaces the discount row by row and ``priority_weight`` scales each row's loss. Writes the
    absolute error to the batch's ``priority_key``, and returns a TensorDict with ``loss``.

    Args:
        value_network: a ``QValueActor``, or a module from observations to the values of the
            actions from 0 on.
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
        self._distance = find_distance("loss_function", loss_function)
        self.double_dqn = double_dqn
        self.gamma = check_fraction("gamma", gamma)
        self.priority_key = priority_key
        self._first_action = 0
        if isinstance(value_network, QValueActor):
            self._first_action, value_network = value_network.first_action, value_network.module
        self.value_network = value_network
        self.target_value_network = target_of(value_network)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        value = self._value_of(per_row(batch, "action"), self.value_network(batch["observation"]))
        with without_grad():
            target = td_target(batch, self._next_value(batch["next", "observation"]), self.gamma)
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

    def _next_value(self, observation: Tensor) -> Tensor:
        values: Tensor = self.target_value_network(observation)
        if not self.double_dqn:
            return values.amax(-1)
        best = self.value_network(observation).argmax(-1, keepdim=True)
        return values.gather(-1, best).squeeze(-1)

"""The losses of DDPG (Lillicrap et al. 2016)."""

from tensordict import TensorDict, TensorDictBase
from torch import nn

from relive.training.checks import check_fraction
from relive.training.losses.parts import frozen, target_of
from relive.training.losses.rows import as_rows, find_distance, td_target, value_loss, weighted_mean
from relive.training.modes import without_grad

_VALUES = "the output of value_network"


class DDPGLoss(nn.Module):
    """Fits a critic to its temporal-difference target, and moves an actor up the critic's slope.

    Reads and writes the same keys as ``DQNLoss``. Returns ``loss_value``, whose gradient reaches
    only the critic, and ``loss_actor``, whose gradient reaches only the actor. Both networks have
    a target copy, which ``SoftUpdate`` moves.

    Args:
        actor_network: maps observations to actions, within their bounds.
        value_network: maps observations and actions to values, ``[B]`` or ``[B, 1]``.
        loss_function: ``"l1"``, ``"l2"`` or ``"smooth_l1"``.
    """

    def __init__(
        self,
        actor_network: nn.Module,
        value_network: nn.Module,
        *,
        loss_function: str = "l2",
        gamma: float = 0.99,
        priority_key: str = "td_error",
    ) -> None:
        super().__init__()
        self._distance = find_distance("loss_function", loss_function)
        self.gamma = check_fraction("gamma", gamma)
        self.priority_key = priority_key
        self.actor_network = actor_network
        self.value_network = value_network
        self.target_actor_network = target_of(actor_network)
        self.target_value_network = target_of(value_network)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        observation, next_observation = batch["observation"], batch["next", "observation"]
        with without_grad():
            next_action = self.target_actor_network(next_observation)
            next_value = self.target_value_network(next_observation, next_action)
            target = td_target(batch, as_rows(next_value, batch, _VALUES), self.gamma)
        value = as_rows(self.value_network(observation, batch["action"]), batch, _VALUES)
        loss_value = value_loss(batch, value, target, self._distance, self.priority_key)

        action = self.actor_network(observation)
        with frozen(self.value_network):
            promised = as_rows(self.value_network(observation, action), batch, _VALUES)
        loss_actor = -weighted_mean(batch, promised)
        return TensorDict({"loss_value": loss_value, "loss_actor": loss_actor}, batch_size=())

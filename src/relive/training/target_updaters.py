"""Moves a loss module's target networks towards its online ones.

A child module named ``target_<name>`` follows the child named ``<name>``.
"""

import torch
from torch import nn

from relive.training.checks import check_count, check_fraction


class HardUpdate:
    """Copies the online networks into their targets on every n-th call of ``step``."""

    def __init__(
        self, loss_module: nn.Module, *, value_network_update_interval: int = 1000
    ) -> None:
        self.value_network_update_interval = check_count(
            "value_network_update_interval", value_network_update_interval
        )
        self._networks = _online_and_target_networks(loss_module)
        self._steps = 0

    def step(self) -> None:
        self._steps += 1
        if self._steps % self.value_network_update_interval == 0:
            for online, target in self._networks:
                target.load_state_dict(online.state_dict())


class SoftUpdate:
    """On each ``step``, sets ``target = (1 - tau) * target + tau * online``.

    Give either ``tau`` or ``eps``, which is ``1 - tau``. Module buffers, such as running
    statistics, are copied.
    """

    def __init__(
        self, loss_module: nn.Module, *, eps: float | None = None, tau: float | None = None
    ) -> None:
        if tau is not None and eps is None:
            self.tau = check_fraction("tau", tau)
        elif eps is not None and tau is None:
            self.tau = 1 - check_fraction("eps", eps)
        else:
            raise ValueError(f"give exactly one of eps and tau, got eps={eps} and tau={tau}")
        self._networks = _online_and_target_networks(loss_module)

    def step(self) -> None:
        with torch.no_grad():
            for online, target in self._networks:
                for new, old in zip(online.parameters(), target.parameters(), strict=True):
                    old.lerp_(new, self.tau)
                for buffer, stale in zip(online.buffers(), target.buffers(), strict=True):
                    stale.copy_(buffer)


def _online_and_target_networks(loss_module: nn.Module) -> list[tuple[nn.Module, nn.Module]]:
    children = dict(loss_module.named_children())
    pairs = [
        (online, children[f"target_{name}"])
        for name, online in children.items()
        if f"target_{name}" in children
    ]
    if not pairs:
        raise ValueError(
            f"{type(loss_module).__name__} has no target network: "
            "expected child modules named <name> and target_<name>"
        )
    return pairs

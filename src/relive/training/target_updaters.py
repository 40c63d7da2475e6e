"""Moves a loss module's target networks towards its online ones.

A child module named ``target_<name>`` follows the child named ``<name>``.
"""

from typing import Any

import torch
from torch import nn

from relive.training.checks import check_count, check_fraction
from relive.training.modes import without_grad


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

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._steps = check_count("steps", state_dict["steps"], minimum=0)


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
        networks = _online_and_target_networks(loss_module)
        # Listed once, since walking the modules costs more than the update. Buffers go by
        # name, since a module replaces them when it moves to another device.
        self._online: list[torch.Tensor] = [p for net, _ in networks for p in net.parameters()]
        self._target: list[torch.Tensor] = [p for _, net in networks for p in net.parameters()]
        self._buffers = [
            (source, copy, name)
            for online, target in networks
            for source, copy in zip(online.modules(), target.modules(), strict=True)
            for name, _ in source.named_buffers(recurse=False)
        ]

    def step(self) -> None:
        with without_grad():
            torch._foreach_lerp_(self._target, self._online, self.tau)
            for source, copy, name in self._buffers:
                getattr(copy, name).copy_(getattr(source, name))

    def state_dict(self) -> dict[str, Any]:
        """Empty: the targets belong to the loss module."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict:
            raise ValueError(f"a SoftUpdate has no state, got the keys {list(state_dict)}")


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

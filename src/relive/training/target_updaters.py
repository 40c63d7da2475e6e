"""Moves a loss module's target networks towards its online ones.

A child module named ``target_<name>`` follows the child named ``<name>``.
"""

from typing import Any

import torch
from torch import nn

from relive.training.checks import check_count, check_fraction
from relive.training.modes import without_grad


class HardUpdate:
    """Copies a loss module's online networks into their target networks at intervals.

    Args:
        loss_module: its child module named ``target_<name>`` follows the one named ``<name>``.
        value_network_update_interval: calls of ``step`` between copies.

    Raises:
        ValueError: ``loss_module`` has no target network.
    """

    def __init__(
        self, loss_module: nn.Module, *, value_network_update_interval: int = 1000
    ) -> None:
        self.value_network_update_interval = check_count(
            "value_network_update_interval", value_network_update_interval
        )
        self._networks = _online_and_target_networks(loss_module)
        self._steps = 0

    def step(self) -> None:
        """Count one optimizer step, and copy the networks if the interval has passed."""
        self._steps += 1
        if self._steps % self.value_network_update_interval == 0:
            for online, target in self._networks:
                target.load_state_dict(online.state_dict())

    def state_dict(self) -> dict[str, Any]:
        """Return the number of calls of ``step``, for a checkpoint.

        Returns:
            A dict with ``steps``. The target networks are saved with the loss module.
        """
        return {"steps": self._steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the number of calls of ``step``.

        Args:
            state_dict: what ``state_dict`` returned.
        """
        self._steps = check_count("steps", state_dict["steps"], minimum=0)


class SoftUpdate:
    """Moves a loss module's target networks a little towards the online ones (Polyak averaging).

    Each ``step`` sets ``target = (1 - tau) * target + tau * online``. Module buffers, such as
    running statistics, are copied.

    Args:
        loss_module: its child module named ``target_<name>`` follows the one named ``<name>``.
        eps: the share of the target that is kept, ``1 - tau``. Give either this or ``tau``.
        tau: the share that is taken from the online network, between 0 and 1.

    Raises:
        ValueError: both or neither of ``eps`` and ``tau`` are given, or ``loss_module`` has no
            target network.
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
        """Update the target networks once. Call it after each optimizer step."""
        with without_grad():
            torch._foreach_lerp_(self._target, self._online, self.tau)
            for source, copy, name in self._buffers:
                getattr(copy, name).copy_(getattr(source, name))

    def state_dict(self) -> dict[str, Any]:
        """Return the updater's state, so that it can be registered like a ``HardUpdate``.

        Returns:
            An empty dict. The target networks are saved with the loss module.
        """
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Check that a saved state is that of a ``SoftUpdate``.

        Args:
            state_dict: what ``state_dict`` returned.

        Raises:
            ValueError: it is not empty.
        """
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

"""The device on which a run's networks learn. Environments and the buffer stay on the host."""

import torch

from relive.runtime.compat import current_accelerator
from relive.runtime.devices import CPU, if_present
from relive.training.collecting.stepping import Policy


def find_device(name: str) -> torch.device:
    """``name`` is torch's, or ``"auto"`` for the accelerator if there is one."""
    accelerator = None if name == "cpu" else current_accelerator(check_available=True)
    if name == "cpu" or (name == "auto" and accelerator is None):
        return CPU
    if accelerator is None:
        raise ValueError(
            f"device is {name!r}, but torch finds no accelerator here; use cpu or auto"
        )
    kind, _, number = (accelerator.type if name == "auto" else name).partition(":")
    is_valid = kind == accelerator.type and (number.isdecimal() or not number)
    if not is_valid or (device := if_present(f"{kind}:{number or 0}")) == CPU:
        last = f"{accelerator.type}:{torch.accelerator.device_count() - 1}"
        raise ValueError(f"device is {name!r}, but the devices here are cpu and up to {last}")
    return device


def from_host(policy: Policy, device: str) -> Policy:
    """``policy``, which is on ``device``, for steps that are on the host."""
    if (found := find_device(device)) == CPU:
        return policy
    return lambda step: step.set("action", policy(step.to(found))["action"].cpu())

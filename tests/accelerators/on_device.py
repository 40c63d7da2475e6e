"""What a scenario needs to run alike on the simulated accelerator and on a GPU."""

from contextlib import contextmanager

import torch

from accelerators import simulated_device


def on_simulated_device(scenario, *arguments):
    scenario(torch.device(simulated_device.NAME, 0), *arguments)


@contextmanager
def never_waiting(device):
    if device.type != "cuda":
        with simulated_device.never_waiting():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")

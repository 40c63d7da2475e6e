import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from accelerators import simulated_device
from accelerators.on_device import on_simulated_device


@pytest.fixture(scope="session", params=[simulated_device.NAME, "cuda"])
def run(request):
    """Calls a scenario with the device."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        yield lambda scenario, *arguments: scenario(torch.device("cuda", 0), *arguments)
        return
    if torch.accelerator.is_available():
        pytest.skip("torch serves one accelerator at a time")
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, simulated_device.install) as process:
        yield lambda *call: process.submit(on_simulated_device, *call).result()

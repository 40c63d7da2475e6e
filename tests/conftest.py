import multiprocessing
import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

import relive

torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
multiprocessing.set_forkserver_preload(["relive.dataloader"])
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["LazyTensorStorage", "LazyMemmapStorage", "ListStorage"])
def any_storage(request):
    return getattr(relive, request.param)


@pytest.fixture(params=["LazyTensorStorage", "LazyMemmapStorage"])
def tensor_storage(request):
    return getattr(relive, request.param)


@pytest.fixture(scope="session")
def cluster():
    from ray_cluster import start_cluster

    yield from start_cluster()

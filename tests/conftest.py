import gc
import multiprocessing
import re
import signal
from importlib.util import find_spec

import pytest
import torch
import torch.utils.backend_registration
from hypothesis import HealthCheck, settings

import relive

torch.set_num_threads(1)
multiprocessing.set_forkserver_preload(["relive.api.dataloader", "pytest", "scipy.stats"])
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

OPTIONAL = ("ale_py", "cv2", "minari", "ray", "stable_baselines3", "tensorboard", "torchrl")
MISSING = {name for name in OPTIONAL if find_spec(name) is None}
# The simulated accelerator is a backend written in Python, which older torch cannot have.
HAS_PYTHON_BACKENDS = hasattr(torch.utils.backend_registration, "_DummyBackendModule")
collect_ignore = [] if HAS_PYTHON_BACKENDS else ["accelerators"]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A test file that itself imports an optional package is skipped where that is missing."""
    report = yield
    if report.failed and collector.path.is_file():
        imports = re.findall(r"^(?:import|from) (\w+)", collector.path.read_text(), re.M)
        if needed := MISSING.intersection(imports):
            report.outcome = "skipped"
            report.longrepr = (str(collector.path), 1, f"needs {', '.join(sorted(needed))}")
    return report


def pytest_collection_finish():
    """The modules and tests stay to the end, so the garbage collector need not walk them again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _default_signals():
    """Ray and TorchRL leave handlers, with which a fork can outlive its `terminate()`."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


@pytest.fixture(params=["LazyTensorStorage", "LazyMemmapStorage", "ListStorage"])
def any_storage(request):
    return getattr(relive, request.param)


@pytest.fixture(params=["LazyTensorStorage", "LazyMemmapStorage"])
def tensor_storage(request):
    return getattr(relive, request.param)


@pytest.fixture(scope="session")
def cluster():
    pytest.importorskip("ray")
    from ray_cluster import start_cluster

    yield from start_cluster()

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import relive


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_every_public_name_exists():
    assert "ReplayBuffer" in relive.__all__
    assert all(getattr(relive, name).__doc__ for name in relive.__all__)
    assert relive.__version__ == version("relive")


def test_a_buffer_loads_no_environment_or_plotting_library():
    run_python(
        "import sys, relive\n"
        "assert 'torch' not in sys.modules\n"
        "relive.TensorDictReplayBuffer()\n"
        "assert not relive.unlink('/nowhere')\n"
        "assert 'relive.distributed.server.shard' not in sys.modules\n"
        "assert not {'gymnasium', 'matplotlib', 'ray', 'torchrl'} & set(sys.modules)"
    )


def test_the_native_module_does_not_link_torch():
    from relive import _native

    binary = Path(_native.__file__).read_bytes()
    assert b"libc.so" in binary
    assert b"libtorch" not in binary
    assert b"libc10" not in binary


def test_buffers_work_if_tensordict_changes_its_private_parts():
    run_python(
        "import torch, tensordict\n"
        "init = tensordict.TensorDict.__init__\n"
        "def with_new_attribute(self, *args, **options):\n"
        "    self._new_in_this_version = True\n"
        "    init(self, *args, **options)\n"
        "tensordict.TensorDict.__init__ = with_new_attribute\n"
        "import relive\n"
        "storage = relive.LazyTensorStorage(9)\n"
        "buffer = relive.TensorDictPrioritizedReplayBuffer(1, 1, storage=storage)\n"
        "for _ in range(2):\n"
        "    buffer.extend(tensordict.TensorDict({'a': {'b': torch.arange(3)}}, [3]))\n"
        "batch = buffer.sample(5)\n"
        "assert batch._new_in_this_version\n"
        "assert torch.equal(batch['a', 'b'], batch['index'] % 3)"
    )


def test_python_exits_cleanly_in_the_middle_of_prefetching():
    run_python(
        "import torch, relive\n"
        "buffer = relive.ReplayBuffer(relive.LazyTensorStorage(9), prefetch=8)\n"
        "buffer.append_transform(torch.sin)\n"
        "buffer.add(torch.ones(1_000_000))\n"
        "buffer.sample(8)"
    )

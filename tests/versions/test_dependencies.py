"""What Relive asks for, and what it loads."""

import ast
import importlib
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import relive
from relive.datasets.formats import libraries

SOURCES = [ast.parse(file.read_text()) for file in Path(relive.__file__).parent.rglob("*.py")]
NODES = [node for source in SOURCES for node in ast.walk(source)]
MODULE_OF = {"pyyaml": "yaml", "opencv-python-headless": "cv2", "pillow": "PIL"}

USE_A_BUFFER = """
import sys, tempfile, torch, tensordict
tensordict.TensorDict(a=torch.ones(1))
before = set(sys.modules)
import relive
for sampler in (relive.PrioritizedSampler(9, 1, 1), relive.SliceSampler(slice_len=2)):
    storage = relive.LazyTensorStorage(9)
    buffer = relive.TensorDictReplayBuffer(storage=storage, sampler=sampler, prefetch=1)
    buffer.extend(tensordict.TensorDict(episode=torch.zeros(4).long(), batch_size=[4]))
    buffer.sample(2)
    with tempfile.TemporaryDirectory() as folder:
        buffer.dumps(folder)
        buffer.loads(folder)
        relive.load(folder).sample(2)
    buffer.share().sample(2)
print(*set(sys.modules) - before)
"""


def declared(extra=""):
    requirements = map(Requirement, requires("relive"))
    return {
        MODULE_OF.get(each.name, each.name.replace("-", "_"))
        for each in requirements
        if not each.marker or each.marker.evaluate({"extra": extra})
    }


def third_party(modules):
    return {name.split(".")[0] for name in modules} - sys.stdlib_module_names - {"relive"}


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120).split()


def test_the_declared_dependencies_are_those_that_the_source_imports():
    names = [alias.name for node in NODES if type(node) is ast.Import for alias in node.names]
    names += [node.module for node in NODES if type(node) is ast.ImportFrom and not node.level]
    calls = [node for node in NODES if type(node) is ast.Call]
    named = [call.args[0] for call in calls if getattr(call.func, "id", "") == "library"]
    names += [module.value for module in named if type(module) is ast.Constant]
    names += [libraries.pyarrow.__defaults__[0]]  # whose callers may name one of its modules
    extras = "atari", "minari", "ray", "robots", "sb3", "tensorboard"
    optional = set().union(*map(declared, extras)) - declared()
    assert third_party(names) == declared() | optional


def test_importing_relive_loads_only_its_loader():
    code = "import sys; old = set(sys.modules); import relive; print(*set(sys.modules) - old)"
    assert third_party(run_python(code)) <= {"lazy_loader"}


def test_a_buffer_loads_little_beyond_torch_and_tensordict():
    loaded = run_python(USE_A_BUFFER)
    little = {"cloudpickle", "lazy_loader", "numpy", "optree", "safetensors", "xxhash"}
    assert third_party(loaded) - {"__mp_main__"} <= little
    parts = {name.split(".")[1] for name in loaded if name.startswith("relive.")}
    assert "api" in parts
    assert not parts & {"cli", "distributed", "inspection", "sb3", "training"}


@pytest.mark.parametrize("name", ["errno", "fcntl", "os", "signal", "time"])
def test_this_python_has_each_system_call_that_the_source_names(name):
    """Builds of one version differ in these. `compat` makes up for those that some lack."""
    named = {
        node.attr
        for node in NODES
        if type(node) is ast.Attribute and getattr(node.value, "id", None) == name
    }
    assert named
    assert named - set(dir(importlib.import_module(name))) <= {"memfd_create"}

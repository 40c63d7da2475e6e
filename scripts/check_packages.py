"""Builds the committed HEAD as manylinux wheels and an sdist, and runs each as a user would.

The compiler, the Pythons and their torch come from conda-forge, through micromamba.
"""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH_OF_PYTHON = {"3.10": "2.6.0", "3.11": "2.7.1", "3.12": "2.9.1", "3.13": "2.14.1"}
BUILD_GLIBC, RUN_GLIBC = "2.17", "2.28"
MACHINE = platform.machine()
CONDA_PLATFORM = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[MACHINE]
TRIPLE = f"{MACHINE}-conda-linux-gnu"

# What a developer's checkout gathers, whether git ignores it or not.
STRAYS = [
    ".venv/lib/stray.py",
    ".venv-bench/lib/stray.py",
    "native/kernels/stray.o",
    "runs/stray.pt",
    "src/relive/__pycache__/stray.pyc",
    "src/relive/_native.stray.so",
    "src/relive/stray.log",
    "stray.txt",
    "third_party/zstd/common/stray.o",
]
IS_ABSENT = "import importlib.util; assert importlib.util.find_spec('relive') is None"
IS_BARE = r"""
import os, re, sys
assert os.confstr("CS_GNU_LIBC_VERSION") == f"glibc {sys.argv[1]}"
unwanted = re.compile(r"libzstd\.so.*|(.+-)?(cc|c\+\+|gcc|g\+\+|clang|ld|as)|cc1(plus)?")
tops = [f"/{name}" for name in os.listdir("/") if name not in ("dev", "proc")]
files = [(folder, name) for top in tops for folder, _, names in os.walk(top) for name in names]
found = [os.path.join(folder, name) for folder, name in files if unwanted.fullmatch(name)]
assert files and not found, found
"""
ROUND_TRIP = """
import pathlib, sys, torch, relive
from relive import _native
assert relive.__file__.startswith(sys.prefix), relive.__file__
assert torch.__version__.split("+")[0] == sys.argv[1], torch.__version__
stacks = torch.randint(4, (204, 84, 84), dtype=torch.uint8).unfold(0, 4, 1).movedim(-1, 1)
held = {}
for codec in ("zstd", None):
    buffer = relive.ReplayBuffer(relive.FrameStorage(200, codec=codec))
    buffer.extend({"observation": stacks[:-1], "next": {"observation": stacks[1:]}})
    assert torch.equal(buffer[:]["observation"], stacks[:-1])
    assert torch.equal(buffer[:]["next"]["observation"], stacks[1:])
    held[codec] = buffer.stats()["bytes_held"]
assert held["zstd"] < 0.6 * held[None], held
assert "libzstd" not in pathlib.Path("/proc/self/maps").read_text()
try:
    _native.draw_uniform(-1, 1, 0)
except ValueError:  # thrown through the C++ runtime that the module was linked with
    pass
else:
    sys.exit("a negative count was accepted")
"""

Command = list[str | Path]


def run(*command: str | Path, cwd: Path, **variables: str | Path) -> None:
    environ = os.environ | {name: str(value) for name, value in variables.items()}
    subprocess.run(command, cwd=cwd, env=environ, check=True)


def environment(folder: Path, *packages: str) -> Path:
    if not folder.exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        run(*create, "--prefix", folder, *packages, cwd=folder.parent)
    return folder


def python_with_torch(home: Path, version: str) -> Path:
    torch = f"pytorch-cpu={TORCH_OF_PYTHON[version]}"
    folder = environment(
        home / f"python-{version}-torch-{TORCH_OF_PYTHON[version]}",
        f"python={version}",
        torch,
        "pip",
    )
    # conda's Python brings a linker, and the linker brings zstd.
    linkers = [path for path in folder.rglob("*ld") if path.name.split("-")[-1] == "ld"]
    for unwanted in [*linkers, *folder.glob("lib/libzstd*")]:
        unwanted.unlink()
    return folder / "bin" / "python"


def check_contents(clone: Path, wheel: Path, sdist: Path) -> None:
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        in_wheel, in_sdist = zipped.namelist(), tarred.getnames()
    if packed := [name for name in in_wheel + in_sdist if "stray" in name]:
        sys.exit(f"stray files were packed: {packed}")
    tracked = subprocess.check_output(["git", "ls-files"], cwd=clone / "src", text=True)
    if missing := set(tracked.splitlines()) - set(in_wheel):
        sys.exit(f"the wheel lacks {sorted(missing)}; see sdist.include in pyproject.toml")
    licences = {name.partition(".dist-info/licenses/")[2] for name in in_wheel}
    libraries = [path.name for path in (clone / "third_party").iterdir() if path.is_dir()]
    if missing := {"LICENSE", *(f"third_party/{name}/LICENSE" for name in libraries)} - licences:
        sys.exit(f"the wheel lacks the licences {sorted(missing)}")
    if grafted := [name for name in in_wheel if name.startswith("relive.libs/")]:
        sys.exit(f"the native module needs more than the C library: {grafted}")


def build_sdist(clone: Path, tools: Path) -> Path:
    """Among stray files, which must stay out of it and of the wheels."""
    for stray in STRAYS:
        (clone / stray).parent.mkdir(parents=True, exist_ok=True)
        (clone / stray).touch()
    run(tools / "bin" / "python", "-m", "build", "--quiet", "--sdist", cwd=clone)
    [sdist] = clone.glob("dist/*.tar.gz")
    return sdist


def build_wheel(clone: Path, tools: Path, python: Path) -> Path:
    """Against an old C library, and with the C++ runtime inside, as old systems lack a new one."""
    programs, earlier = tools / "bin", set(clone.glob("dist/*.whl"))
    with tempfile.TemporaryDirectory() as raw:
        run(
            *(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", raw, "."),
            cwd=clone,
            CC=programs / f"{TRIPLE}-gcc",
            CXX=programs / f"{TRIPLE}-g++",
            LDFLAGS="-static-libstdc++",
        )
        # This compiler adds its own folder to the places where libraries are looked for.
        wheel_tool = programs / "wheel"
        [built] = Path(raw).glob("*.whl")
        run(wheel_tool, "unpack", built, cwd=built.parent)
        [module] = Path(raw).glob("*/relive/_native*.so")
        run(programs / "patchelf", "--remove-rpath", module, cwd=built.parent)
        run(wheel_tool, "pack", module.parent.parent, cwd=built.parent)
        policy = f"manylinux_{BUILD_GLIBC.replace('.', '_')}_{MACHINE}"
        run(
            *(programs / "auditwheel", "repair", "--plat", policy, "--wheel-dir", "dist"),
            built,
            cwd=clone,
            PATH=f"{programs}:{os.environ['PATH']}",
        )
    [wheel] = set(clone.glob("dist/*.whl")) - earlier
    return wheel


def bare_system(home: Path, tools: Path, python: Path, wheel: Path) -> Command:
    """Runs a command where there is only an old C library, this Python's folder and the wheel."""
    glibc = environment(home / f"glibc-{RUN_GLIBC}", f"sysroot_{CONDA_PLATFORM}={RUN_GLIBC}")
    libraries, prefix = glibc / TRIPLE / "sysroot" / "lib64", python.parent.parent
    return [
        *(tools / "bin" / "bwrap", "--unshare-all", "--die-with-parent", "--clearenv"),
        *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/tmp"),
        *("--setenv", "HOME", "/tmp", "--setenv", "USER", "user"),
        *("--ro-bind", libraries, "/lib64", "--symlink", "lib64", "/lib"),
        *("--bind", prefix, prefix, "--ro-bind", wheel, wheel),
    ]


def check(python: Path, torch: str, source: str | Path, within: Command) -> None:
    with tempfile.TemporaryDirectory() as name:
        empty = Path(name)
        run(*within, python, "-I", "-c", IS_ABSENT, cwd=empty)
        run(*within, python, "-m", "pip", "install", "--quiet", source, cwd=empty)
        try:
            train = ["train", "dqn", "CartPole-v1", "total_frames=1500", "--out", "run"]
            run(*within, python, "-I", python.with_name("relive"), *train, cwd=empty)
            run(*within, python, "-I", "-c", ROUND_TRIP, torch, cwd=empty)
        finally:
            run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "relive", cwd=empty)
    print(f"passed on torch {torch}: {source}", flush=True)


def check_wheel(python: Path, torch: str, wheel: Path, bare: Command) -> None:
    # The bare system has no network, so the dependencies go in first. Unpinned, the newest
    # tensordict would replace an old torch.
    run(python, "-m", "pip", "install", "--quiet", wheel, f"torch=={torch}", cwd=wheel.parent)
    run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "relive", cwd=wheel.parent)
    run(*bare, python, "-I", "-c", IS_BARE, RUN_GLIBC, cwd=wheel.parent)
    check(python, torch, wheel, bare)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--environments", type=Path, help="keep the environments in this folder, and reuse them"
    )
    parser.add_argument("--python", nargs="+", choices=TORCH_OF_PYTHON, default=TORCH_OF_PYTHON)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="relive-packages-") as name:
        scratch = Path(name)
        home = (arguments.environments or scratch).resolve()
        home.mkdir(parents=True, exist_ok=True)
        clone = scratch / "clone"
        run("git", "clone", "--quiet", ROOT, clone, cwd=scratch)
        tools = environment(
            home / "tools",
            *(f"gxx_{CONDA_PLATFORM}=14", f"sysroot_{CONDA_PLATFORM}={BUILD_GLIBC}"),
            *("auditwheel", "bubblewrap", "patchelf", "python-build", "wheel"),
        )
        sdist = build_sdist(clone, tools)
        for version in arguments.python:
            python, torch = python_with_torch(home, version), TORCH_OF_PYTHON[version]
            wheel = build_wheel(clone, tools, python)
            check_contents(clone, wheel, sdist)
            check_wheel(python, torch, wheel, bare_system(home, tools, python, wheel))
        for source in (sdist, f"git+{clone.as_uri()}"):  # with this system's own compiler
            check(python, torch, source, [])
        shutil.copytree(sdist.parent, ROOT / "dist", dirs_exist_ok=True)


if __name__ == "__main__":
    main()

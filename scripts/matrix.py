"""Installs Relive into each supported stack, tests it there, and exchanges checkpoints."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = ("atari", "minari", "ray", "robots", "sb3", "tensorboard")
TEST_TOOLS = ("hypothesis", "omegaconf", "pytest>=9", "pytest-timeout", "pytest-xdist", "scipy")

SELECTIONS = {
    "all": ["tests", "src"],
    "replay": [
        *("tests/buffers", "tests/checkpoints", "tests/ensembles", "tests/frames"),
        *("tests/processes", "tests/rollouts", "tests/trajectories", "tests/versions"),
        *("tests/fields", "tests/native/test_fused.py", "tests/resident"),
    ],
    # What leans most on torch, tensordict and Gymnasium.
    "short": [
        *("tests/buffers", "tests/rollouts", "tests/versions"),
        *("tests/checkpoints/test_format_1.py", "tests/checkpoints/test_saved_values.py"),
        *("tests/checkpoints/test_format_2.py", "tests/fields/test_against_plain.py"),
        *("tests/fields/test_variable.py", "tests/fields/test_variable_buffers.py"),
        *("tests/checkpoints/test_round_trip.py", "tests/native/test_fused.py"),
        *("tests/training/test_runs_of_format_1.py", "tests/training/test_vector_collector.py"),
        "tests/resident/test_compiled.py::test_a_step_is_one_graph_as_the_buffer_fills_and_wraps",
    ],
}


@dataclass(frozen=True)
class Stack:
    """What a user has before installing Relive, and how much is tested there."""

    conda: str
    pypi: str
    tests: str = "short"
    extras: tuple[str, ...] = ()
    installer: str = "pip"


def floors(*extras: str) -> str:
    """The least version of each dependency that `pyproject.toml` admits."""
    optional = [each for extra in extras for each in PROJECT["optional-dependencies"][extra]]
    return " ".join(each.replace(">=", "==") for each in PROJECT["dependencies"] + optional)


STACKS = {
    "oldest": Stack(
        "python=3.10 pytorch-cpu=2.6.0 numpy=1.26.0", floors(*EXTRAS), tests="all", extras=EXTRAS
    ),
    "torch-2.7": Stack(
        "python=3.11 pytorch-cpu=2.7.1 numpy=1.26", "tensordict==0.8.3 gymnasium==0.29.1"
    ),
    "torch-2.8": Stack(
        "python=3.11 pytorch-cpu=2.8.0 numpy=1.26", "tensordict==0.9.1 gymnasium==1.0.0"
    ),
    "torch-2.9": Stack(
        "python=3.13 pytorch-cpu=2.9.1 numpy=2.2", "tensordict==0.12.4 gymnasium==1.2.0"
    ),
    "torch-2.11": Stack("python=3.12", "torch==2.11.0 numpy tensordict==0.10.0 gymnasium==1.1.0"),
    "newest": Stack(
        "python=3.13", "torch numpy tensordict gymnasium", "all", EXTRAS, installer="uv"
    ),
}


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def packages(python: Path) -> dict[str, str]:
    listing = [python, "-m", "pip", "list", "--format=json", "--exclude=relive"]
    found = json.loads(subprocess.check_output(listing))
    return {re.sub(r"[-_.]+", "-", each["name"]).lower(): each["version"] for each in found}


def install(python: Path, installer: str, *requirements: str) -> None:
    if installer == "uv":
        run(python.with_name("uv"), "pip", "install", "-q", "--python", python, *requirements)
    else:
        run(python, "-m", "pip", "install", "-q", "--root-user-action=ignore", *requirements)


def create(folder: Path, stack: Stack) -> None:
    """Makes the stack, unless `folder` holds it from an earlier run."""
    stamp, wanted = folder / "stack.txt", f"{stack.conda}\n{stack.pypi}\n"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not shutil.which("micromamba"):
        sys.exit(
            "the stacks come from conda-forge; install micromamba: https://mamba.readthedocs.io"
        )
    from_conda_forge = ("--override-channels", "-c", "conda-forge", "pip", "uv")
    run("micromamba", "create", "-qy", "-p", folder, *from_conda_forge, *stack.conda.split())
    install(folder / "bin" / "python", "uv", *stack.pypi.split())
    stamp.write_text(wanted)


def install_relive(python: Path, stack: Stack) -> None:
    before = packages(python)
    extras = f"[{','.join(stack.extras)}]" if stack.extras else ""
    install(python, stack.installer, "--editable", f".{extras}")
    install(python, "uv", *TEST_TOOLS)
    after = packages(python)
    if changed := {name: (old, after.get(name)) for name, old in before.items() - after.items()}:
        (python.parent.parent / "stack.txt").unlink()  # or the next run would start from the change
        sys.exit(f"installing changed the stack's packages: {changed}")


def test(python: Path, selection: str, jobs: int) -> tuple[bool, str]:
    """Whether the tests passed, and pytest's last line."""
    options = ["-q", "-p", "no:cacheprovider", "-n", str(jobs), "--dist", "loadgroup"]
    command = [python, "-m", "pytest", *options, *SELECTIONS[selection]]
    active = os.environ | {"CONDA_PREFIX": str(python.parents[1])}  # conda's torch compiles by it
    with subprocess.Popen(
        command, cwd=ROOT, env=active, stdout=subprocess.PIPE, text=True
    ) as pytest:
        line = ""
        for line in pytest.stdout or ():
            print(line, end="", flush=True)
    return pytest.returncode == 0, re.sub(r", \d+ warnings?| in [\d.]+s.*", "", line.strip())


def exchange(pythons: dict[str, Path], jobs: int) -> None:
    """Each stack opens what every stack saved."""

    def step(stack: str, verb: str, *folders: Path) -> None:
        command = [pythons[stack], "tests/versions/exchange.py", verb, *folders]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stdout}{done.stderr}{stack} failed to {verb} checkpoints")

    with tempfile.TemporaryDirectory(prefix="relive-") as name, ThreadPoolExecutor(jobs) as pool:
        folders = {stack: Path(name, stack) for stack in pythons}
        list(pool.map(lambda stack: step(stack, "save", folders[stack]), pythons))
        list(pool.map(lambda stack: step(stack, "open", *folders.values()), pythons))


def versions(python: Path) -> list[str]:
    own = subprocess.check_output([python, "--version"], text=True).split()[1]
    found = packages(python)
    return [own, *(found[name] for name in ("torch", "tensordict", "numpy", "gymnasium"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stacks", nargs="*", help=f"some of {', '.join(STACKS)}; by default all")
    parser.add_argument(
        "--environments", type=Path, default=ROOT / "build" / "stacks", help="where they are kept"
    )
    parser.add_argument("--tests", choices=[*SELECTIONS, "none"], help="in place of each stack's")
    parser.add_argument("--jobs", type=int, default=2, help="processes that run the tests")
    given = parser.parse_args()
    if unknown := set(given.stacks) - STACKS.keys():
        parser.error(f"no such stacks: {sorted(unknown)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles torch anew
    os.environ.pop("PYTHONPATH", None)
    os.environ["PYTHONNOUSERSITE"] = "1"  # a stack sees only its own packages

    start, pythons, rows, failed = time.monotonic(), {}, [], []
    for name in given.stacks or STACKS:
        print(f"== {name}", flush=True)
        stack, folder = STACKS[name], given.environments.resolve() / name
        pythons[name] = python = folder / "bin" / "python"
        create(folder, stack)
        install_relive(python, stack)
        if (selection := given.tests or stack.tests) != "none":
            passed, counts = test(python, selection, given.jobs)
            rows.append([name, *versions(python), f"{selection}: {counts}"])
            failed += [] if passed else [name]

    print("\n| Stack | Python | torch | tensordict | NumPy | Gymnasium | Tests |")
    for row in [["---"] * 7, *rows]:
        print(f"| {' | '.join(row)} |", flush=True)
    if len(pythons) > 1 and given.tests != "none":
        exchange(pythons, given.jobs)
        print("Each stack opened the checkpoints of every stack.")
    print(f"It took {(time.monotonic() - start) / 60:.0f} minutes.")
    if failed:
        sys.exit(f"tests failed on {', '.join(failed)}")


if __name__ == "__main__":
    main()

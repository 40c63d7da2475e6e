"""Builds the committed HEAD, then installs and runs it as a wheel, an sdist and a git URL."""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_TORCH, NEWEST_TORCH = "2.13.0", "2.14.1"

# What a developer's checkout gathers, whether git ignores it or not.
STRAYS = [
    ".venv/lib/stray.py",
    ".venv-bench/lib/stray.py",
    "native/stray.o",
    "runs/stray.pt",
    "src/relive/__pycache__/stray.pyc",
    "src/relive/_native.stray.so",
    "src/relive/stray.log",
    "stray.txt",
]
IS_ABSENT = "import importlib.util; assert importlib.util.find_spec('relive') is None"
ROUND_TRIP = """
import sys, torch, relive
assert relive.__file__.startswith(sys.prefix), relive.__file__
assert torch.__version__.split("+")[0] == sys.argv[1], torch.__version__
stacks = torch.randint(4, (24, 84, 84), dtype=torch.uint8).unfold(0, 4, 1).movedim(-1, 1)
buffer = relive.ReplayBuffer(relive.FrameStorage(100))
buffer.extend({"observation": stacks[:-1], "next": {"observation": stacks[1:]}})
assert torch.equal(buffer[:]["observation"], stacks[:-1])
assert torch.equal(buffer[:]["next"]["observation"], stacks[1:])
"""


def run(*command: str | Path, cwd: Path) -> None:
    subprocess.run(command, cwd=cwd, check=True)


def environment(folder: Path, *requirements: str) -> Path:
    """The interpreter of a virtual environment that has these packages."""
    python = folder / "bin" / "python"
    if not python.exists():
        run(sys.executable, "-m", "venv", folder, cwd=folder.parent)
    run(python, "-m", "pip", "install", "--quiet", *requirements, cwd=folder)
    return python


def check_contents(clone: Path, wheel: Path, sdist: Path) -> None:
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        in_wheel, in_sdist = zipped.namelist(), tarred.getnames()
    if packed := [name for name in in_wheel + in_sdist if "stray" in name]:
        sys.exit(f"stray files were packed: {packed}")
    tracked = subprocess.check_output(["git", "ls-files"], cwd=clone / "src", text=True)
    if missing := set(tracked.splitlines()) - set(in_wheel):
        sys.exit(f"the wheel lacks {sorted(missing)}; see sdist.include in pyproject.toml")


def build(clone: Path, tools: Path) -> tuple[Path, Path]:
    """A wheel and an sdist, built among stray files that must stay out of both."""
    for stray in STRAYS:
        (clone / stray).parent.mkdir(parents=True, exist_ok=True)
        (clone / stray).touch()
    run(tools, "-m", "build", "--quiet", "--sdist", "--wheel", cwd=clone)
    [wheel], [sdist] = clone.glob("dist/*.whl"), clone.glob("dist/*.tar.gz")
    check_contents(clone, wheel, sdist)
    run(tools, "-m", "auditwheel", "show", wheel, cwd=clone)
    return wheel, sdist


def check(python: Path, torch: str, source: str | Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        empty = Path(name)
        run(python, "-I", "-c", IS_ABSENT, cwd=empty)
        run(python, "-m", "pip", "install", "--quiet", source, cwd=empty)
        try:
            train = ["train", "dqn", "CartPole-v1", "total_frames=1500", "--out", "run"]
            run(python, "-I", python.with_name("relive"), *train, cwd=empty)
            run(python, "-I", "-c", ROUND_TRIP, torch, cwd=empty)
        finally:
            run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "relive", cwd=empty)
    print(f"passed on torch {torch}: {source}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--environments", type=Path, help="keep the environments in this folder, and reuse them"
    )
    kept = parser.parse_args().environments
    with tempfile.TemporaryDirectory(prefix="relive-packages-") as name:
        scratch = Path(name)
        home = (kept or scratch).resolve()
        home.mkdir(parents=True, exist_ok=True)
        clone = scratch / "clone"
        run("git", "clone", "--quiet", ROOT, clone, cwd=scratch)
        wheel, sdist = build(clone, environment(home / "tools", "build", "auditwheel"))
        installs: dict[str, list[str | Path]] = {
            NEWEST_TORCH: [wheel],
            OLDEST_TORCH: [wheel, sdist, f"git+{clone.as_uri()}"],
        }
        for torch, sources in installs.items():
            python = environment(home / f"torch-{torch}", f"torch=={torch}")
            for source in sources:
                check(python, torch, source)
        shutil.copytree(wheel.parent, ROOT / "dist", dirs_exist_ok=True)


if __name__ == "__main__":
    main()

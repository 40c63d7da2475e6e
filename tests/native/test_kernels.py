"""Kernels are plain C++, so that they can call each other and run without the GIL."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_the_kernels_compile_without_python():
    kernels = sorted((ROOT / "native/kernels").iterdir())
    for path in kernels:
        assert not any(word in path.read_text() for word in ("bindings/", "<dlpack")), path
    # One unit of all headers, and each source: neither can see Python's or nanobind's.
    headers = "".join(f'#include "{path}"\n' for path in kernels if path.suffix == ".hpp")
    sources = [path for path in kernels if path.suffix == ".cpp"]
    folders = [f"-I{ROOT / name}" for name in ("native", "third_party", "third_party/zstd")]
    command = ["c++", "-std=c++17", "-fsyntax-only", *folders, *sources, "-xc++", "-"]
    subprocess.run(command, input=headers, text=True, check=True)

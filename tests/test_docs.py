"""Each page's Python examples run, in order, as one program."""

import multiprocessing
import os
import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from relive.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUARD = 'if __name__ == "__main__":'


def program_of(page):
    """Workers import it, so the examples after the last that starts some go under a guard too."""
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    last = max((n for n, block in enumerate(blocks) if GUARD in block), default=len(blocks))
    later = [f"{GUARD}\n{textwrap.indent(block, '    ')}" for block in blocks[last + 1 :]]
    return "\n".join(blocks[: last + 1] + later)


EXAMPLES = {str(page.relative_to(ROOT)): code for page in PAGES if (code := program_of(page))}


def run_page(folder, code):
    os.chdir(folder)
    multiprocessing.set_start_method(None, force=True)  # as a script has it
    if run := re.search(r'load_policy\("(runs/[^"/]+)', code):
        assert main(["train", "dqn", "CartPole-v1", "total_frames=250", "--out", run[1]]) == 0
    runpy.run_path(str(folder / "example.py"), run_name="__main__")


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text(code := EXAMPLES[page])
    if "import ray" in code:  # its cluster ends with the interpreter
        subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True, timeout=150)
        return
    # The fork server has imported torch already.
    process = multiprocessing.get_context("forkserver").Process(
        target=run_page, args=(tmp_path, code)
    )
    process.start()
    process.join(150)
    process.kill()
    assert process.exitcode == 0

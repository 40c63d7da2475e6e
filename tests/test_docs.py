"""Each page's Python examples run, in order, as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: code
    for page in PAGES
    if (code := "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path):
    if run := re.search(r'load_policy\("(runs/[^"/]+)', EXAMPLES[page]):
        train = ["train", "dqn", "CartPole-v1", "total_frames=250", "--out", run[1]]
        subprocess.run([sys.executable, "-m", "relive", *train], cwd=tmp_path, check=True)
    (tmp_path / "example.py").write_text(EXAMPLES[page])
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True, timeout=150)

"""Each example, at a small size, shows the result that it is about and draws it."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path):
    def run(name, arguments):
        plot = tmp_path / "plot.png"
        main = runpy.run_path(str(EXAMPLES / name))["main"]
        results = main([*arguments.split(), "--out", str(plot)])
        assert imread(plot).std() > 0
        return results

    return run


def test_priorities_save_updates_on_the_cliffwalk_and_more_so_on_a_longer_one(run):
    results = run("blind_cliffwalk.py", "--sizes 3 8 --seeds 5")
    short, long = np.median(results["uniform"], 1) / np.median(results["prioritized"], 1)
    assert long > 4
    assert long > short > 1


def test_bits_are_flipped_to_the_goal_only_with_hindsight(run):
    results = run("bit_flipping.py", "--bits 14 --frames 12000 --seeds 1")
    success = {name: curve[-1][1] for name, (curve,) in results.items()}
    assert success["DQN with hindsight"] > 0.8
    assert success["DQN"] < 0.1

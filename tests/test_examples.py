"""Each example, at a small size, shows the result that it is about and draws it."""

import multiprocessing
import re
import runpy
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from matplotlib.image import imread

import relive

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(folder, name, arguments):
    plot = folder / "plot.png"
    main = runpy.run_path(str(EXAMPLES / name))["main"]
    results = main([*arguments.split(), "--out", str(plot)])
    assert imread(plot).std() > 0
    return results


@pytest.fixture
def run(tmp_path):
    return partial(run_example, tmp_path)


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


def grpo_that_leaves_no_queue(folder, arguments):
    spy = mock.patch.object(relive, "attach", wraps=relive.attach)
    with open(folder / "output", "a", buffering=1) as file, redirect_stdout(file), spy as attach:
        try:
            return run_example(folder, "rollout_queue.py", arguments)
        finally:
            assert not relive.unlink(*attach.call_args.args)


@pytest.fixture
def run_grpo(tmp_path):
    """The example forks. Where there is a GPU, autograd fails in a fork of one that has used it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        yield lambda options: process.submit(grpo_that_leaves_no_queue, tmp_path, options).result()


def test_grpo_learns_across_a_kill_of_its_trainer_and_trains_on_each_group_once(run_grpo, tmp_path):
    results = run_grpo("--letters 2 --target 0.8 --checkpoint-every 7 --timeout 120")
    pattern = r"killed the trainer at step (\d+).*resumes at step (\d+)"
    killed, resumed = map(int, re.search(pattern, (tmp_path / "output").read_text(), re.S).groups())
    stats, history = results["stats"], results["history"]
    assert 0 < resumed <= killed <= resumed + 7
    assert killed < len(history) == stats["policy_version"]

    groups = [group for step in history for group in step]
    assert 8 * len(set(groups)) == 8 * len(groups) == stats["done"]
    assert stats["put"] == stats["done"] + stats["dropped"] + stats["stale"]
    assert stats["dropped"] > 0

    seconds, rewards = np.transpose(results["curve"])
    assert rewards[0] < 0.4
    assert rewards[seconds > results["killed_at"]].max() >= 0.8


def test_a_grpo_run_that_fails_removes_its_queue(run_grpo):
    with pytest.raises(RuntimeError, match="--timeout passed"):
        run_grpo("--timeout 0")


def test_pusht_records_a_dataset_and_goes_on_with_half_of_each_batch_from_it(tmp_path):
    for module in ("gym_pusht", "av", "pyarrow", "simplejpeg"):
        pytest.importorskip(module)
    main = runpy.run_path(str(EXAMPLES / "pusht.py"))["main"]
    train = main.__globals__["train"] = mock.Mock(wraps=main.__globals__["train"])
    sizes = "--demonstrations 1 --rounds 1 --updates 2 --corrections 1 --evaluations 1"
    coverage = main([*sizes.split(), "--dataset", str(tmp_path / "pusht")])
    assert coverage["scripted"] > 0.9 and coverage["untrained"] < 0.1
    demonstrations, mix = (call.args[2] for call in train.call_args_list)
    assert (demonstrations.format, len(demonstrations.episodes)) == ("lerobot", 1)
    batch = mix.sample(8, keys=["action", "episode_index"])
    assert (batch["episode_index"] == 0).tolist() == [True] * 4 + [False] * 4
    assert batch["action"].shape == (8, 8, 2)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fast_td3_swings_pendulums_up_and_holds_them(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    main = runpy.run_path(str(EXAMPLES / "fast_td3.py"))["main"]
    returns = main(f"--device {device} --envs 64 --steps 700 --batch-size 256".split())
    assert returns[0] < 100
    assert returns[-1] > 170

"""Run folders of format 1, which every later version must open and go on with.

After adding an algorithm, run this file as a script; it never replaces a file.
"""

import csv
import json
import shutil
import tempfile
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict

from relive.cli import main
from relive.training import load_policy
from relive.training.algorithms import ALGORITHMS

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1" / "runs"
TINY = "total_frames=64 frames_per_batch=32 eval_interval=32 eval_episodes=1 eval_max_steps=9"
OFF_POLICY = "buffer_size=48 init_random_frames=32 optim_steps_per_batch=2"


def train(algorithm, folder):
    env = "CartPole-v1" if algorithm == "dqn" else "Pendulum-v1"
    words = f"{TINY} hidden_sizes=8 batch_size=8 {'' if algorithm == 'ppo' else OFF_POLICY}"
    assert main(["train", algorithm, env, *words.split(), "--out", folder]) == 0
    space = gym.make(env).observation_space
    observations = 3 * torch.randn(16, *space.shape, generator=torch.Generator().manual_seed(0))
    behaviour = {"observation": observations.tolist(), "action": act(folder, observations).tolist()}
    Path(folder, "behaviour.json").write_text(json.dumps(behaviour))
    Path(folder, "curve.png").unlink()  # large, and drawn again from the metrics


def act(folder, observations):
    steps = TensorDict(observation=observations, batch_size=len(observations))
    return load_policy(folder)(steps)["action"].detach()


def metrics(folder):
    with (folder / "metrics.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(params=ALGORITHMS)
def run(request, tmp_path):
    shutil.unpack_archive(FIXTURES / f"{request.param}.zip", tmp_path)
    threads = torch.get_num_threads()
    yield tmp_path
    torch.set_num_threads(threads)


def test_its_policy_acts_as_it_did(run):
    saved = json.loads((run / "behaviour.json").read_text())
    actions = act(run, torch.tensor(saved["observation"]))
    torch.testing.assert_close(actions, torch.tensor(saved["action"]))


def test_it_goes_on(run):
    before = metrics(run)
    assert main(["train", "--resume", str(run), "total_frames=96"]) == 0
    *kept, new = metrics(run)
    # The earlier lines are blank in columns that came later.
    assert kept == [dict.fromkeys(new, "") | line for line in before]
    first, second, third = (float(line["optim_steps"]) for line in (*kept, new))
    assert (float(new["frames"]), third - second) == (96, second - first)


if __name__ == "__main__":
    for name in ALGORITHMS:
        if not (FIXTURES / f"{name}.zip").exists():
            with tempfile.TemporaryDirectory() as directory:
                train(name, directory)
                shutil.make_archive(FIXTURES / name, "zip", directory)

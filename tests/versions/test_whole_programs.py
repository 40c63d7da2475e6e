"""Programs that must run on every supported stack."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from episode_buffer import HORIZON, SLICES, episode, make_buffer, sample

import relive
from relive.training import AsyncCollector


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_loop_in_the_shape_of_td_mpc2():
    buffer, seen = make_buffer(200), set()
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for number in range(40):  # which goes round the storage twice
        buffer.extend(episode(number, 2 if number % 5 == 4 else 8 + number % 9))
        for _ in range(5):
            batch = sample(buffer).select("obs", "action", "reward").to("cpu", non_blocking=True)
            assert batch.shape == (HORIZON + 1, SLICES)
            episodes, ages, lengths = batch["obs"].unbind(-1)
            assert (episodes == episodes[0]).all() and (ages.diff(dim=0) == 1).all()
            assert (lengths > HORIZON).all()
            action, reward = batch["action"][1:], batch["reward"][1:].unsqueeze(-1)
            assert torch.equal(reward[..., 0], ages[1:] / 2)
            seen.update(episodes[0].tolist())
            loss = (model(action) - reward).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    assert seen == {number for number in range(40) if number % 5 != 4}
    assert loss < 0.05


def test_what_one_process_saves_another_opens_and_goes_on_with(tmp_path):
    for verb in ("save", "open"):
        script = Path(__file__).with_name("exchange.py")
        subprocess.run([sys.executable, script, verb, tmp_path], check=True, timeout=150)


def test_the_command_trains(tmp_path):
    settings = "total_frames=1500 eval_episodes=1 --out run"
    command = [sys.executable, "-m", "relive", "train", "dqn", "CartPole-v1", *settings.split()]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=150)
    last = (tmp_path / "run" / "metrics.csv").read_text().splitlines()[-1]
    assert float(last.split(",")[0]) >= 1500


def test_a_background_collector_fills_a_buffer():
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(1000))
    makers = [lambda: gym.make("CartPole-v1")]
    options = {"frames_per_batch": 50, "total_frames": 200, "replay_buffer": buffer}
    with AsyncCollector(makers, None, **options) as collector:
        assert len(list(collector)) == 4
    steps = buffer[:]
    going_on = ~steps["next", "done"][:-1, 0]
    assert len(steps) == 200 and not going_on.all()
    assert torch.equal(
        steps["next", "observation"][:-1][going_on], steps["observation"][1:][going_on]
    )

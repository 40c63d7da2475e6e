import csv
import subprocess
import sys

import gymnasium as gym
import pytest
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict

from relive.cli import main
from relive.training import evaluate, load_policy

BRIEF = [
    "total_frames=250",
    "frames_per_batch=50",
    "init_random_frames=50",
    "optim_steps_per_batch=2",
    "eval_interval=100",
    "eval_episodes=2",
    "eval_max_steps=30",
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def train(*words, env="CartPole-v1"):
    return main(["train", "dqn", env, *BRIEF, *words])


def read_column(folder, name):
    with (folder / "metrics.csv").open(newline="") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def test_dqn_learns_and_its_best_policy_is_the_one_saved(tmp_path):
    command = "train dqn CartPole-v1 total_frames=8000 eval_interval=500 eval_episodes=3 --out run"
    assert main(command.split()) == 0
    folder = tmp_path / "run"
    scores = zip(read_column(folder, "eval_return"), read_column(folder, "frames"), strict=True)
    best, frames = max(scores)
    policy, env = load_policy(folder), gym.make("CartPole-v1")
    assert evaluate(policy, env, episodes=3, seed=int(frames)).mean() == pytest.approx(best)
    assert evaluate(policy, env, episodes=10, seed=10**6).mean() > 100  # random play gets about 22


def test_a_run_writes_its_files(tmp_path, capsys):
    assert train() == 0
    folder = tmp_path / "runs" / "dqn-CartPole-v1-1"
    names = {path.name for path in folder.iterdir()}
    assert names == {"config.yaml", "metrics.csv", "curve.png", "policy.safetensors"}
    assert read_column(folder, "frames") == [100, 200, 250]
    assert all(1 <= score <= 30 for score in read_column(folder, "eval_return"))
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert "250/250" in capsys.readouterr().err
    steps = TensorDict(observation=torch.zeros(5, 4), batch_size=[5])
    assert load_policy(folder / "policy.safetensors")(steps)["action"].shape == (5,)


def test_a_seed_repeats_a_run_in_a_new_folder(tmp_path):
    assert [train(f"seed={seed}") for seed in (1, 1, 2)] == [0, 0, 0]
    first, same, other = (read_column(run, "loss") for run in sorted(tmp_path.glob("runs/*")))
    assert first == same != other


def test_values_are_read_as_people_write_them(tmp_path):
    words = "buffer_size=1e6 --out run annealing_frames=1_000_000 double_dqn=False lr=1e-4"
    assert train(*words.split(), "hidden_sizes=[8, 4]") == 0
    config = OmegaConf.load(tmp_path / "run" / "config.yaml")
    assert (config.buffer_size, config.annealing_frames) == (10**6, 10**6)
    assert (config.double_dqn, config.lr, config.hidden_sizes) == (False, 1e-4, [8, 4])


@pytest.mark.parametrize("env", ["FrozenLake-v1", "Blackjack-v1"])
def test_discrete_observations_are_flattened(env):
    assert train("--out", "run", env=env) == 0
    flat = gym.wrappers.FlattenObservation(gym.make(env))
    assert evaluate(load_policy("run"), flat, episodes=2).abs().max() <= 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dqn CartPole-v1 total_frame=5", "did you mean 'total_frames'"),
        ("dqn CartPole-v1 zzz=5", "choose from seed, total_frames"),
        ("dqn CartPole-v1 seed", "expected key=value"),
        ("dqn CartPole-v1 lr=fast", "lr must be a number"),
        ("dqn CartPole-v1 lr=nan", "lr must be a finite number"),
        ("dqn CartPole-v1 gamma=1.5", "gamma must be between 0 and 1"),
        ("dqn CartPole-v1 batch_size=2.5", "batch_size must be a 64-bit integer"),
        ("dqn CartPole-v1 seed=1e999999", "seed must be a 64-bit integer"),
        ("dqn CartPole-v1 batch_size=0", "batch_size must be an integer of at least 1"),
        ("dqn CartPole-v1 double_dqn=maybe", "double_dqn must be true or false"),
        ("dqn CartPole-v1 hidden_sizes=8,-1", "hidden_sizes"),
        ("dqn CartPole-v1 hidden_sizes=1e15", "cannot set up the run"),
        ("dqn CartPole-v1 threads=1e12", "threads must be at most"),
        ("dqn CartPole-v1 loss_function=l3", "unknown loss_function"),
        ("dqn CartPole-v1 --output run", "unrecognized arguments: --output"),
        ("dqm CartPole-v1", "did you mean 'dqn'"),
        ("dqn CartPol-v1", "CartPole"),
        ("dqn Pendulum-v1", "needs a Discrete action space"),
        ("dqn", "required: ENV"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_files(words, message, tmp_path, capsys):
    assert main(["train", *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_folder_in_use_is_left_alone(tmp_path, capsys):
    (tmp_path / "metrics.csv").write_text("mine")
    assert train("--out", str(tmp_path)) == 2
    assert "already exists" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_nan_loss_stops_the_run_and_keeps_the_best_policy(capsys):
    assert train("--out", "run", "init_random_frames=150", "lr=1e30") == 1
    assert "training stopped: 'loss' is" in capsys.readouterr().err.splitlines()[-1]
    assert all(weight.abs().max() < 10 for weight in load_policy("run").parameters())


def test_loading_something_else_says_so(tmp_path):
    with pytest.raises(FileNotFoundError, match="no saved policy"):
        load_policy(tmp_path)
    (tmp_path / "policy.safetensors").write_text("not a policy")
    with pytest.raises(ValueError, match="not a policy saved by relive train"):
        load_policy(tmp_path)


def test_help_does_not_wait_for_torch():
    command = [sys.executable, "-X", "importtime", "-m", "relive", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "key=value" in result.stdout
    assert "torch" not in {line.split()[-1] for line in result.stderr.splitlines()}

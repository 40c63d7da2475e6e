import csv
import json
import os
import re
import signal
import subprocess
import sys
import time

import gymnasium as gym
import pytest
import torch
from helpers import start_process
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
    assert names == {"config.yaml", "metrics.csv", "curve.png", "policy.safetensors", "checkpoint"}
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
        ("dqn CartPole-v1 --output run", "unknown key 'output'"),
        ("dqn CartPole-v1 -o run", "unrecognized arguments: -o"),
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
    assert train("--out", "run", "init_random_frames=150", "lr=1e30", "checkpoint_interval=50") == 1
    assert "training stopped: 'loss' is" in capsys.readouterr().err.splitlines()[-1]
    assert all(weight.abs().max() < 10 for weight in load_policy("run").parameters())
    assert main(["train", "--resume", "run"]) == 1
    assert "from frame 100" in capsys.readouterr().out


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


@pytest.mark.parametrize(
    "data",
    [
        b"buffer_size: 1e6\ndouble_dqn: True\nlr: 1e-4\nhidden_sizes: [8, 4]\nseed: 1",
        b"\xef\xbb\xbf---\r\n# mine\r\nbuffer_size:\t1_000_000  # rows\r\ndouble_dqn: yes\r\n"
        b"lr: '0.0001'\r\nhidden_sizes:\r\n  - 8\r\n  - 4\r\n\r\n",
        "{buffer_size: 1.0E+6, lr: .0001, hidden_sizes: '8,4'}".encode("utf-16"),
    ],
)
def test_config_files_are_read_as_people_save_them(data, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(data)
    assert train("seed=7", "--config", "mine.yaml", "--out", "run") == 0
    config = OmegaConf.load("run/config.yaml")
    assert (config.buffer_size, config.double_dqn, config.lr) == (10**6, True, 1e-4)
    assert (config.hidden_sizes, config.seed) == ([8, 4], 7)


def test_the_config_of_a_run_repeats_it(tmp_path):
    assert train("--out", "first", "hidden_sizes=[]") == 0
    assert main(["train", "--config", "first/config.yaml", "--out", "again"]) == 0
    assert read_column(tmp_path / "first", "loss") == read_column(tmp_path / "again", "loss")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"#" * 70_000, "larger than the 65,536 bytes"),
        (b"a: " + b"[" * 60_000, "nest"),
        (b"a: [[1]]", "line 1: too deeply nested"),
        (b"a: &a " + b"x" * 30_000 + b"\nb: [" + b"*a," * 9000 + b"]", "too long"),
        (b"a: &a [1]\nb: [*a, *a]", "line 2: settings are not nested"),
        (b"seed: 1\ntrainer:\n  lr: 1", "line 2: settings are not nested"),
        (b"seed: 1\nseed: 2", "line 2: 'seed' is set twice"),
        (b"seed=1", "key: value"),
        (b"seed: [1", "mine.yaml, line"),
        (b"lr: \xff", "not UTF-8"),
        (b"lr: 0,001", "lr must be a number"),
        (b"lr:", "lr must be a number"),
        (b"batchsize: 3", "did you mean 'batch_size'"),
        (b"loss_function: ${oc.env:HOME}", "unknown loss_function '${oc.env:HOME}'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_file_gets_one_line(data, message, tmp_path, capsys):
    (tmp_path / "mine.yaml").write_bytes(data)
    assert train("--config", "mine.yaml") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "runs").exists()


def train_and_exit(*words):
    sys.exit(train(*words))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_and_finishes(number, tmp_path, capsys):
    words = ("--out", "run", "total_frames=3000", "checkpoint_interval=300", "hidden_sizes=8")
    metrics = tmp_path / "run" / "metrics.csv"
    # Once autograd has started a device's threads, a fork of this process cannot use it.
    process = start_process(train_and_exit, *words, method="forkserver")
    while not metrics.exists() or "\n500," not in metrics.read_text():
        assert process.is_alive()
        time.sleep(0.002)
    os.kill(process.pid, signal.SIGSTOP)
    assert main(["train", "--resume", "run"]) == 2
    assert "still going" in capsys.readouterr().err
    os.kill(process.pid, number)
    os.kill(process.pid, signal.SIGCONT)
    process.join(100)
    assert process.exitcode == (-number if number == signal.SIGKILL else 128 + number)

    assert train(*words, "--resume", "eval_episodes=1") == 0
    start = int(re.search(r"from frame ([\d,]+)", capsys.readouterr().out)[1].replace(",", ""))
    assert 500 <= start < 3000
    assert read_column(metrics.parent, "frames") == list(range(100, 3001, 100))
    assert read_column(metrics.parent, "optim_steps") == list(range(4, 121, 4))
    best, logged = (read_column(metrics.parent, name) for name in ("best_return", "eval_return"))
    assert best == sorted(best)
    assert best[-1] == max(logged)


def test_a_finished_run_is_extended_and_remembers_its_new_settings(tmp_path):
    assert train("--out", "run") == 0
    assert main(["train", "--resume", "run", "total_frames=400", "eval_episodes=1"]) == 0
    assert read_column(tmp_path / "run", "frames") == [100, 200, 250, 300, 400]
    assert read_column(tmp_path / "run", "optim_steps") == [4, 8, 10, 12, 16]
    config = OmegaConf.load("run/config.yaml")
    assert (config.total_frames, config.eval_episodes) == (400, 1)
    assert main(["train", "--out", "run", "--resume", "dqn", "CartPole-v1"]) == 0


def test_a_run_resumes_on_a_machine_with_fewer_cpus(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    assert train("--out", "run", "threads=2", "total_frames=50") == 0
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    assert main(["train", "--resume", "run"]) == 2
    assert main(["train", "--resume", "run", "threads=1"]) == 0


def test_a_resume_that_cannot_be_changes_nothing(tmp_path, capsys):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    assert train("--out", "run") == 0
    (tmp_path / "run" / "checkpoint" / "manifest.json").write_text("{")
    before = files()
    for words, message in [
        ("--resume run", "manifest.json is damaged"),
        ("--resume run lr=1", "the run has lr="),
        ("--resume run total_frames=200", "can only raise total_frames"),
        ("--resume run total_frames=500", "manifest.json is damaged"),
        ("dqn Acrobot-v1 --resume run", "has env CartPole-v1, not Acrobot-v1"),
        ("--resume nowhere", "not the folder of a run"),
        ("--resume", "needs the run's folder"),
        ("--resume run --out other", "its own folder"),
    ]:
        capsys.readouterr()
        assert main(["train", *words.split()]) == 2
        assert message in capsys.readouterr().err
    assert files() == before


def test_eval_scores_the_saved_policy(capsys):
    assert train("--out", "run") == 0
    capsys.readouterr()
    assert main(["eval", "run", "--episodes", "3", "--seed", "5", "--json"]) == 0
    expected = evaluate(
        load_policy("run"), gym.make("CartPole-v1"), episodes=3, max_steps=30, seed=5
    )
    assert json.loads(capsys.readouterr().out)["returns"] == expected.tolist()
    assert main(["eval", "run"]) == 0
    assert "over 20 episodes" in capsys.readouterr().out
    assert main(["eval", "nowhere"]) == main(["eval", "run", "--episodes", "0"]) == 2

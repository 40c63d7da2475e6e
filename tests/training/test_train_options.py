"""`relive train` beyond one stock environment: its options, batch jobs, and `relive eval`."""

import csv
import dataclasses
import multiprocessing
import os
import signal
import sys
import textwrap
import time
from pathlib import Path

import gymnasium as gym
import pytest
import torch
import yaml

import relive
from relive.cli import main
from relive.training.algorithms import ALGORITHMS

BRIEF = "total_frames=48 frames_per_batch=12 eval_interval=24 eval_episodes=1 hidden_sizes=8"
OFF_POLICY = "init_random_frames=12 optim_steps_per_batch=2 batch_size=8"
MODULE = """
    import gymnasium as gym
    import numpy as np

    class Corridor(gym.Env):
        "Pays `pay` for each of `length` steps, and shows how many have passed."

        metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 10}
        observation_space = gym.spaces.Box(0, 100, (1,))
        made_with, shown = [], []

        def __init__(self, length=5, pay=1, box=False, render_mode=None, **others):
            self.length, self.pay, self.render_mode = length, pay, render_mode
            self.action_space = gym.spaces.Box(-1, 1, (1,)) if box else gym.spaces.Discrete(2)
            self.made_with.append(others)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.steps = 0
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.steps += 1
            self.shown.append(self.render_mode)
            return np.float32([self.steps]), self.pay, self.steps == self.length, False, {}

        def render(self):
            return np.full((31, 45, 3), 40 * self.steps, np.uint8)

    class Bonus(gym.RewardWrapper):
        def __init__(self, env, times=1, plus=0):
            super().__init__(env)
            self.reward = lambda reward: reward * times + plus

    gym.register("Short-v0", Corridor, max_episode_steps=2)
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_a_module(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(textwrap.dedent(MODULE))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    sys.modules.pop("mine", None)
    gym.registry.pop("Short-v0", None)


def train(*words, algorithm="dqn", env="mine:Corridor"):
    usual = f"{BRIEF} {'' if algorithm == 'ppo' else OFF_POLICY} --out run"
    return main(["train", algorithm, env, *usual.split(), *words])


def column(name):
    with open("run/metrics.csv", newline="") as file:
        return [float(row[name]) if row[name] else None for row in csv.DictReader(file)]


def config():
    return yaml.safe_load(Path("run/config.yaml").read_text())


def stored_steps():
    return relive.load("run/checkpoint", member="replay_buffer")


def test_the_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"relive {relive.__version__}\n"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_help_lists_an_algorithms_settings(name, capsys):
    with pytest.raises(SystemExit):
        main(["train", name, "--help"])
    text = capsys.readouterr().out
    defaults = ALGORITHMS[name].config_class()
    assert all(f"\n  {key}=" in text for key in dataclasses.asdict(defaults))
    assert f"lr={defaults.lr} " in text
    assert ("temperature=" in text) == (name == "sac")


def test_options_and_sb3s_names_lead_to_our_settings():
    Path("mine.yaml").write_text("lr: 1\nlearning_rate: 2\nnet_arch: [3]\nmax_grad_norm: 7")
    words = "--config mine.yaml --seed 3 --dueling --total-timesteps=24 --noisy lr=0.5 n_steps=2"
    assert train(*words.split(), "--env.pay", "-2") == 0
    wanted = {"seed": 3, "dueling": True, "noisy": True, "total_frames": 24, "lr": 0.5, "n_step": 2}
    assert config().items() >= (wanted | {"clip_norm": 7, "hidden_sizes": [8]}).items()
    assert column("eval_return") == [-10]
    assert main(["train", "--res", "run", "--learning-rate", "0.5"]) == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dqn CartPole-v1 train_freq=4", "set both frames_per_batch"),
        ("dqn CartPole-v1 exploration_fraction=0.1", "set annealing_frames"),
        ("sac Pendulum-v1 ent_coef=auto", "set temperature"),
        ("ppo CartPole-v1 n_steps=128", "to n_steps times num_envs"),
        ("dqn CartPole-v1 clip_range=0.1", "unknown key 'clip_range'"),
        ("dqn CartPole-v1 --sed 3", "did you mean 'seed'"),
        ("sca --help", "unknown algorithm 'sca'"),
        ("dqn CartPole-v1 device=cuda:99", "device is 'cuda:99'"),
        ("dqn CartPole-v1 env.colour=red", "unexpected keyword argument 'colour'"),
        ("dqn CartPole-v1 wrappers=TimeLimt", "did you mean 'TimeLimit'"),
        ("dqn CartPole-v1 wrappers=mine.Bonus(minus=1)", "cannot apply the wrapper mine.Bonus"),
        ("dqn CartPole-v1 wrappers=mine.Malus", "mine has no such class"),
        ("dqn CartPole-v1 wrappers=mine.Bonus(open('made','w'))", "plain values"),
        ("dqn CartPole-v1 wrappers=builtins.print", "not a subclass of gymnasium.Wrapper"),
        ("dqn os:mkdir env.path=made", "not a subclass of gymnasium.Env"),
        ("dqn yours:Corridor", "No module named 'yours'"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_files(words, message, capsys):
    assert main(["train", *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert set(os.listdir()) <= {"mine.py", "__pycache__"}


def test_a_module_may_register_the_id():
    assert train(env="mine:Short-v0") == 0
    assert column("episode_length") == [2, 2]


def test_arguments_and_wrappers_serve_training_evaluation_and_a_resume(capsys):
    values = {
        "1e-3": 1e-3,
        "True": True,
        "8x8": "8x8",
        "[a, 2]": ["a", 2],
        "'5'": "5",
        "a/b": "a/b",
    }
    arguments = [f"env.v{n}={text}" for n, text in enumerate(values)]
    wrappers = "wrappers=mine.Bonus(plus=1), mine.Bonus(3, plus=0),TimeLimit(max_episode_steps=4)"
    assert train("env.pay=2", wrappers, *arguments) == 0
    assert main(["train", "--resume", "run", "total_frames=72", "env.pay=2.0"]) == 0
    assert column("eval_return") == column("train_return") == [36, 36, 36]
    assert main(["eval", "run", "--episodes", "1"]) == 0
    assert "mean return 36.0 ±" in capsys.readouterr().out
    assert main(["train", "--config", "run/config.yaml", "total_frames=12", "--out", "again"]) == 0
    made_with = sys.modules["mine"].Corridor.made_with
    assert [list(each.values()) for each in made_with] == [list(values.values())] * 7
    assert main(["train", "--resume", "run", "env.pay=3"]) == 2
    assert main(["train", "--resume", "run", "wrappers="]) == 2


def test_a_wrapper_whose_state_is_not_saved_gets_a_warning(capsys):
    assert train("wrappers=NormalizeObservation") == 0
    assert "its own statistics for NormalizeObservation" in capsys.readouterr().err


def test_the_metrics_have_the_true_returns_of_the_episodes_since_the_last_line():
    assert train("env.length=30", "env.pay=2", "clip_rewards=true", "total_frames=120") == 0
    assert column("train_return") == [None, 60, 60, 60, 60]
    assert column("episode_length") == [None, 30, 30, 30, 30]
    assert main(["train", "--resume", "run", "total_frames=144"]) == 0
    assert column("train_return")[-1] is None


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_several_environments_train_resume_and_grow(algorithm):
    box = f"env.box={algorithm not in ('dqn', 'ppo')}"
    assert train("num_envs=5", box, "env.length=2", algorithm=algorithm) == 0
    assert (config()["frames_per_batch"], config()["total_frames"]) == (15, 50)
    assert main(["train", "--resume", "run", "total_frames=79"]) == 0
    assert (column("frames"), column("train_return")) == ([30, 50, 80], [2, 2, 2])
    if algorithm != "ppo":
        counts = stored_steps()[:]["next", "observation"]
        assert counts.shape[:2] in ((5, 16), (16, 5))
        assert sorted(counts.flatten().tolist()) == [1] * 40 + [2] * 40


def test_n_step_returns_go_on_across_batches_of_one_step():
    words = "num_envs=12 n_step=3 gamma=1 env.length=99 prioritized=true batch_size=200"
    assert train(*words.split()) == 0
    assert set(stored_steps().sample()["next", "reward"].flatten().tolist()) == {1, 2, 3}


def train_in_a_group(*words):
    os.setpgid(0, 0)
    multiprocessing.set_start_method(None, force=True)  # as a script has it
    sys.exit(train(*words))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_environments_in_processes_outlast_a_signal_to_them_all(number):
    words = "num_envs=2 async_envs=true total_frames=1e6 eval_interval=24"
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=train_in_a_group, args=words.split())  # no daemon has children
    process.start()
    while (
        not os.path.exists("run/metrics.csv") or "\n24," not in Path("run/metrics.csv").read_text()
    ):
        assert process.is_alive()
        time.sleep(0.002)
    os.killpg(process.pid, number)
    process.join(100)
    assert process.exitcode == 128 + number
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert len(stored_steps()) >= 24


def test_one_command_starts_a_job_or_goes_on_with_it(capsys):
    assert train("--resume") == 0
    out, err = capsys.readouterr()
    assert [line.split()[0] for line in err.splitlines()] == [f"{n}/48" for n in range(0, 49, 12)]
    assert "train_return 5  episode_length 5  eval_return 5" in err.splitlines()[-1]
    assert out.splitlines() == [
        "Training dqn on mine:Corridor into run",
        "Last evaluation: mean return 5.0 over 1 episodes at frame 48",
        "Best policy: mean return 5.0 over 1 episodes at frame 48, saved in run",
        "Learning curve: run/curve.png",
    ]
    assert train("--resume") == 0
    assert "from frame 48" in capsys.readouterr().out
    assert column("frames") == [24, 48]


def test_tensorboard_gets_the_metrics_across_a_resume():
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    assert train("--tensorboard") == 0
    assert main(["train", "--resume", "run", "total_frames=72"]) == 0
    scalars = events.EventAccumulator("run/tensorboard").Reload().Scalars("train_return")
    assert [(each.step, each.value) for each in scalars] == [(24, 5), (48, 5), (72, 5)]


def test_eval_renders(capsys):
    assert train() == 0
    assert main(["eval", "run", "--episodes", "1", "--render"]) == 0
    assert sys.modules["mine"].Corridor.shown[-6:] == [None, *["human"] * 5]


def test_eval_records_a_video(capsys):
    av = pytest.importorskip("av")
    assert train() == 0
    assert main(["eval", "run", "--episodes", "2", "--video", "films/best.mp4"]) == 0
    with av.open("films/best.mp4") as film:
        assert film.streams.video[0].average_rate == 10
        frames = [frame.to_ndarray(format="rgb24") for frame in film.decode(video=0)]
    assert frames[0].shape == (32, 46, 3)
    assert [frame.mean() for frame in frames] == pytest.approx([*range(0, 201, 40)] * 2, abs=4)
    for name, message in [("films/best.mp4", "already exists"), ("best.gif", "end in .mp4")]:
        assert main(["eval", "run", "--video", name]) == 2
        assert message in capsys.readouterr().err

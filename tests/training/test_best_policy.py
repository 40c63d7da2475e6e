"""A resume keeps the best policy, wherever the kill fell."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

from relive.cli import main
from relive.training import CSVLogger, Trainer, load_policy
from relive.training.command import run as run_module

WORDS = (
    "sac Fading-v0 total_frames=40 frames_per_batch=10 eval_interval=10 eval_episodes=1 "
    "init_random_frames=0 optim_steps_per_batch=1 hidden_sizes=4 batch_size=4 --out run"
)


class Killed(BaseException):
    pass


class Fading(gym.Env):
    """Pays about ``pay[frame]`` a step in the evaluation at that frame, which its seed tells."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))
    pay = None

    def reset(self, *, seed=None, options=None):
        self.frame, self.age = seed, 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.age += 1
        reward = self.pay.get(self.frame, 0.0) + 1e-3 * float(action[0])  # no two policies tie
        return np.ones(1, np.float32), reward, self.age == 4, False, {}


@pytest.fixture(autouse=True)
def pay(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Fading-v0", Fading, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    monkeypatch.setattr(Fading, "pay", {10: 1.0, 20: 9.0, 30: 2.0, 40: 3.0})
    monkeypatch.setattr(run_module, "draw_curve", lambda *_: None)  # slower than all the rest
    monkeypatch.chdir(tmp_path)
    return Fading.pay


def train_until(owner, method, frames):
    """A run that ends just before its first call of ``method`` at that frame."""
    original = getattr(owner, method)

    def dying(self, *arguments, **options):
        if options.get("step", getattr(self, "collected_frames", None)) == frames:
            raise Killed
        return original(self, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, method, dying)
        main(["train", *WORDS.split()])


def weights():
    return {name: value.tolist() for name, value in load_policy("run").state_dict().items()}


def column(name):
    with Path("run/metrics.csv").open(newline="") as file:
        return [round(float(line[name])) for line in csv.DictReader(file)]


def forget_the_score():
    """Make the policy's file one of release 1."""
    file = "run/policy.safetensors"
    with safetensors.safe_open(file, framework="pt") as saved:
        recipe = json.loads(saved.metadata()["relive.policy"])
    del recipe["evaluation"]
    tensors = safetensors.torch.load(Path(file).read_bytes())
    safetensors.torch.save_file(tensors, file, {"relive.policy": json.dumps(recipe)})


def test_each_evaluation_has_a_checkpoint_and_its_line(capsys):
    train_until(CSVLogger, "log_scalar", 20)
    assert column("frames") == [10]
    best = weights()
    assert main(["train", "--resume", "run"]) == 0
    assert "from frame 20" in capsys.readouterr().out
    assert (column("frames"), column("eval_return")) == ([10, 20, 30, 40], [4, 36, 8, 12])
    assert weights() == best


@pytest.mark.parametrize("scored", [True, False])
@pytest.mark.parametrize("checkpoint", ["behind", "missing"])
@pytest.mark.parametrize("logged", [True, False])
def test_a_policy_that_is_ahead_of_the_checkpoint_stays(pay, logged, checkpoint, scored):
    train_until(Trainer, "save_trainer", 20)
    best = weights()
    if logged:  # as release 1 did before it saved
        CSVLogger("run", ".", resume_at=10).log_scalar("eval_return", 36.0, step=20)
    if checkpoint == "missing":
        shutil.rmtree("run/checkpoint")
    if not scored:
        forget_the_score()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Trainer, "train", lambda _: (_ for _ in ()).throw(Killed))
        main(["train", "--resume", "run"])  # which drops lines, and is killed in its turn
    pay[20] = 0.0
    assert main(["train", "--resume", "run"]) == 0
    assert weights() == best
    assert column("best_return")[-1] == 36


def test_a_logged_score_counts_where_episodes_do_not_repeat(pay):
    train_until(Trainer, "save_trainer", 30)
    best = weights()
    shutil.rmtree("run/checkpoint")
    forget_the_score()
    pay[20] = 0.0
    assert main(["train", "--resume", "run"]) == 0
    assert weights() == best


def test_a_better_policy_still_takes_the_place_of_a_kept_one(pay):
    train_until(Trainer, "save_trainer", 20)
    kept = weights()
    pay[40] = 10.0
    assert main(["train", "--resume", "run"]) == 0
    assert weights() != kept
    assert column("best_return") == [4, 36, 36, 40]


def test_a_damaged_policy_comes_back_from_the_checkpoint():
    train_until(CSVLogger, "log_scalar", 20)
    best = weights()
    Path("run/policy.safetensors").write_bytes(b"")
    assert main(["train", "--resume", "run"]) == 0
    assert weights() == best


def test_longer_evaluations_do_not_favour_later_policies():
    assert main(["train", *WORDS.split(), "eval_max_steps=1", "total_frames=20"]) == 0
    best = weights()
    assert main(["train", "--resume", "run", "eval_max_steps=4", "total_frames=40"]) == 0
    assert (column("eval_return"), column("best_return")) == ([1, 9, 8, 12], [1, 9, 36, 36])
    assert weights() == best


def test_a_policy_loaded_in_any_mode_can_be_trained():
    assert main(["train", *WORDS.split(), "total_frames=10"]) == 0
    with torch.inference_mode(), torch.device("meta"):
        policy = load_policy("run")
    assert all(p.is_cpu and not p.is_inference() for p in policy.parameters())

"""An exception at any line reaches the caller, and leaves no lock, mode or half-made state."""

import csv
import itertools
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from interrupting import sweep
from tensordict import TensorDict
from tensordict.nn.probabilistic import interaction_type
from torch import nn
from vector_envs import VectorWrapper, family, in_mode, needs_same_step

import relive
from relive import training
from relive.training.algorithms import dqn
from relive.training.command.policy_file import save_policy


class Count(gym.Env):
    observation_space = action_space = gym.spaces.Box(0, 9, (1,))

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.float32([0]), {}

    def step(self, action):
        self.age += 1
        return np.float32([self.age]), 1.0, self.age == 3, False, {}


def policy(step):
    return step.set("action", step["observation"]).set("saw", step["observation"])


def modes():
    devices = torch.empty(0).device
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), interaction_type(), devices


def sweep_modes(make, act, check, **options):
    """Modes belong to a thread, so they are looked at in this one, before the next trial."""
    before = modes()

    def make_next():
        assert modes() == before
        return make()

    sweep(make_next, act, check, **options)
    assert modes() == before


@pytest.mark.parametrize(
    "make_env",
    [
        Count,
        pytest.param(
            lambda: family.SyncVectorEnv([Count] * 2, **in_mode("SameStep")), marks=needs_same_step
        ),
        lambda: VectorWrapper(family.SyncVectorEnv([Count] * 2)),
    ],
)
def test_a_collector_goes_on_with_true_steps(make_env):
    def make():
        collector = training.Collector(make_env, policy, frames_per_batch=2, total_frames=10)
        next(iter(collector))
        return collector

    def check(collector):
        steps = torch.cat(list(collector), -1)
        assert collector.collected_frames == 10
        assert torch.equal(steps["next", "observation"], steps["observation"] + 1)
        assert torch.equal(steps["saw"], steps["observation"])

    sweep_modes(make, lambda collector: next(iter(collector)), check, sample=40)


def test_a_collector_counts_the_steps_that_it_stored():
    class Interrupted(relive.TensorDictReplayBuffer):
        def extend(self, steps):
            super().extend(steps)
            raise TimeoutError

    buffer = Interrupted(storage=relive.LazyTensorStorage(9))
    collector = training.Collector(Count, frames_per_batch=2, total_frames=4, replay_buffer=buffer)
    with pytest.raises(TimeoutError):
        next(iter(collector))
    assert collector.collected_frames == len(buffer) == 2


class Critic(nn.Bilinear):
    def __init__(self):
        super().__init__(1, 1, 1)


def test_training_leaves_every_weight_learning():
    batch = next(iter(training.Collector(Count, frames_per_batch=2, total_frames=2)))

    def make():
        loss = training.DDPGLoss(nn.Linear(1, 1), Critic())
        trainer = training.Trainer(
            collector=[batch],
            total_frames=2,
            optim_steps_per_batch=1,
            loss_module=loss,
            optimizer=torch.optim.SGD(loss.actor_network.parameters()),
            progress_bar=False,
        )
        trainer.register_op("post_optim", training.SoftUpdate(loss, tau=0.5).step)
        return trainer

    def check(trainer):
        assert all(p.requires_grad for p in trainer.loss_module.value_network.parameters())

    sweep_modes(make, training.Trainer.train, check, sample=40)


@pytest.mark.parametrize("name", ["old", "new"])
def test_a_logged_value_is_whole_or_absent(tmp_path, name):
    names = map(str, itertools.count())

    def make():
        logger = training.CSVLogger(next(names), tmp_path)
        logger.log_scalar("old", 1, step=1)
        return logger

    def check(logger):
        logger.log_scalar("old", 3, step=3)
        with logger.path.open(newline="") as file:
            lines = [{k: v for k, v in line.items() if v} for line in csv.DictReader(file)]
        first, last = {"frames": "1", "old": "1"}, {"frames": "3", "old": "3"}
        assert lines in ([first, last], [first, {"frames": "2", name: "22222"}, last])

    sweep(make, lambda logger: logger.log_scalar(name, 22222, step=2), check, sample=30)


def test_loading_a_policy_does_not_blame_the_file(tmp_path):
    shape = {"observation_shape": [1], "hidden_sizes": [], "action_count": 2}
    shape |= {"dueling": False, "noisy": False}
    file, actor = tmp_path / "policy.safetensors", dqn.make_policy(**shape)
    save_policy(file, actor.state_dict(), {"algorithm": "dqn", "architecture": shape})

    def check(file):
        step = TensorDict(observation=torch.ones(1))
        assert training.load_policy(file)(step.clone())["action"] == actor(step)["action"]

    sweep_modes(lambda: file, training.load_policy, check)


def test_a_handlers_runtime_error_is_not_taken_for_a_policy_that_cannot_be_copied():
    errors = [RuntimeError("preempted")]

    class Policy:
        def __call__(self, step):
            return step

        def __reduce__(self):
            if errors:
                raise errors.pop()
            return SimpleNamespace, ()

    with pytest.raises(RuntimeError, match="preempted"):
        background(Policy()).start()


def background(policy=None):
    return training.AsyncCollector(
        lambda: gym.make("CartPole-v1"),
        policy,
        replay_buffer=relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(100)),
        frames_per_batch=2,
        total_frames=-1,
        max_batches_ahead=1,
        start_method="forkserver",
    )


def test_background_workers_go_on():
    def act(collector):
        next(iter(collector))
        collector.update_policy_weights_()
        collector.state_dict()

    def check(collector):
        assert len(list(itertools.islice(collector, 3))) == 3
        assert collector.state_dict()["collected_frames"] == collector.replay_buffer.write_count

    with background(training.QValueActor(nn.Linear(4, 2))) as collector:
        sweep(lambda: collector, act, check, sample=60)


SCRIPT = """
import gymnasium as gym
from relive import training

if __name__ == "__main__":
    buffer = training.make_replay_buffer("cpu", {"buffer_size": 1000, "batch_size": 8})
    collector = training.AsyncCollector(
        lambda: gym.make("CartPole-v1"), replay_buffer=buffer, frames_per_batch=5, total_frames=-1
    )
    collector.wait(20)
    buffer.sample()
"""


def test_a_script_may_end_while_its_workers_run(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=150)
    assert (result.returncode, result.stderr) == (0, "")

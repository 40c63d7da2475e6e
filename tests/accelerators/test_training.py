"""`relive train` with its networks on an accelerator."""

import os

import gymnasium as gym
import pytest
import torch

from relive.cli import main
from relive.training import load_policy

BRIEF = "total_frames=32 frames_per_batch=16 eval_episodes=1 eval_max_steps=5 hidden_sizes=8"
OFF_POLICY = "init_random_frames=16 optim_steps_per_batch=2 prioritized=true"


def train_there_and_resume_on_the_cpu(device, folder, algorithm, env, words):
    out, seen, threads = os.fspath(folder), set(), torch.get_num_threads()
    hook = torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: seen.update(weight.device for weight in module.parameters())
    )
    try:
        words = f"{BRIEF} {'epochs=1' if algorithm == 'ppo' else OFF_POLICY} {words} device=auto"
        assert main(["train", algorithm, env, *words.split(), "--out", out]) == 0
        assert seen == {device}
        assert main(["train", "--resume", out, "total_frames=48", "device=cpu"]) == 0
        assert main(["train", "--resume", out, "total_frames=64", f"device={device}"]) == 0
        assert main(["train", "--resume", out, f"device={device.type}:99"]) == 2
    finally:
        hook.remove()
        torch.set_num_threads(threads)
    plain = gym.make(env)
    observation, _ = plain.reset(seed=0)
    assert plain.action_space.contains(load_policy(out, device=device).predict(observation))


@pytest.mark.parametrize(
    ("algorithm", "env", "words"),
    [
        ("dqn", "CartPole-v1", "num_envs=2"),
        ("dqn", "CartPole-v1", "noisy=true"),
        ("ddpg", "Pendulum-v1", ""),
        ("td3", "Pendulum-v1", ""),
        ("sac", "Pendulum-v1", "num_envs=2"),
        ("ppo", "Pendulum-v1", "num_envs=2"),
        ("ppo", "CartPole-v1", ""),
    ],
)
def test_a_run_moves_between_devices(run, tmp_path, algorithm, env, words):
    run(train_there_and_resume_on_the_cpu, tmp_path, algorithm, env, words)

"""Scores a policy on whole episodes."""

import itertools

import torch
from tensordict.nn import InteractionType

from relive.training.checks import check_count
from relive.training.collecting.spaces import ObservationReader
from relive.training.collecting.stepping import Env, Policy, PolicyRunner, check_single_env
from relive.training.modes import acting


def evaluate(
    policy: Policy,
    env: Env,
    *,
    episodes: int,
    max_steps: int | None = None,
    seed: int | None = None,
    exploration_type: InteractionType = InteractionType.DETERMINISTIC,
) -> torch.Tensor:
    """Play ``episodes`` episodes and return their undiscounted returns, float64 ``[episodes]``.

    Args:
        max_steps: cuts each episode short; needed where an episode might never end.
        seed: seeds the first reset. Without it the environment's random stream carries on.
        exploration_type: exploration is off unless this is ``InteractionType.RANDOM``.
    """
    check_single_env(env)
    check_count("episodes", episodes)
    if max_steps is not None:
        check_count("max_steps", max_steps)
    runner = PolicyRunner(policy, env)
    with acting(exploration_type):
        returns = [
            _play_episode(runner, env, max_steps, seed if episode == 0 else None)
            for episode in range(episodes)
        ]
    return torch.tensor(returns, dtype=torch.float64, device="cpu")


def _play_episode(runner: PolicyRunner, env: Env, max_steps: int | None, seed: int | None) -> float:
    reader = ObservationReader(env.observation_space)
    observation, _ = env.reset(seed=seed)
    total = 0.0
    for _step in itertools.islice(itertools.count(), max_steps):
        action, _ = runner(reader.read(observation))
        observation, reward, terminated, truncated, _ = env.step(action)
        total += float(reward)
        if terminated or truncated:
            break
    return total

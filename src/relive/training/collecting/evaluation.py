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
    """Play whole episodes with a policy, without gradients, and return their returns.

    Args:
        policy: takes a TensorDict with the observation, and returns one with ``action``.
        env: a single Gymnasium environment. It is reset for each episode, and left open.
        episodes: how many to play.
        max_steps: cuts each episode short after this many steps. ``None`` sets no limit, so give
            one where an episode might never end.
        seed: seeds the first reset. With ``None`` the environment's random stream carries on.
        exploration_type: the policy explores only if this is ``InteractionType.RANDOM``.

    Returns:
        The undiscounted return of each episode: a float64 tensor of shape ``[episodes]``.

    Raises:
        TypeError: ``env`` is a vector environment, or has a space that is not supported.
        ValueError: a count is below 1, or the policy's action does not fit the action space.

    Examples:
        >>> import gymnasium as gym
        >>> def push_left(step):
        ...     return step.set("action", torch.tensor(0))
        >>> evaluate(push_left, gym.make("CartPole-v1"), episodes=2, max_steps=5)
        tensor([5., 5.], dtype=torch.float64)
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

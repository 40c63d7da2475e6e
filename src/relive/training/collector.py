"""Runs a policy in an environment and yields its steps in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import InteractionType, set_interaction_type

from relive.training.checks import check_count
from relive.training.stepping import Env, Policy, PolicyRunner, check_env, empty_rows

if TYPE_CHECKING:
    from relive import ReplayBuffer


class Collector:
    """An iterable of ``[frames_per_batch]`` TensorDicts of consecutive steps.

    A step holds ``observation``, ``action``, ``("collector", "traj_ids")``, any other key that
    the policy wrote, and under ``next``: ``observation``, ``reward``, ``done``, ``terminated``
    and ``truncated``. An episode's last step keeps its true final observation. Episodes run on
    from one batch into the next, and every batch owns its memory.

    Args:
        env_maker: returns the Gymnasium environment. ``shutdown`` closes it.
        policy: takes a TensorDict with ``observation`` and returns one with ``action``. It runs
            without gradients, with exploration on. ``None`` acts at random.
        frames_per_batch: steps in a batch. The last is shorter if ``total_frames`` requires it.
        total_frames: steps in all, or -1 for no end.
        replay_buffer: is extended with each batch before the batch is yielded.
        init_random_frames: batches that start before this many steps use random actions.
        seed: seeds the environment and the random actions.

    >>> import gymnasium as gym
    >>> collector = Collector(lambda: gym.make("CartPole-v1"), frames_per_batch=8, total_frames=20)
    >>> [len(batch) for batch in collector]
    [8, 8, 4]
    """

    def __init__(
        self,
        env_maker: Callable[[], Env],
        policy: Policy | None = None,
        *,
        frames_per_batch: int,
        total_frames: int,
        replay_buffer: ReplayBuffer | None = None,
        init_random_frames: int = 0,
        seed: int | None = None,
    ) -> None:
        if not callable(env_maker):
            raise TypeError(
                "env_maker must be a function that returns an environment, such as "
                f"lambda: gymnasium.make(...), got {type(env_maker).__name__}"
            )
        self.frames_per_batch = check_count("frames_per_batch", frames_per_batch)
        self.total_frames = -1 if total_frames == -1 else check_count("total_frames", total_frames)
        self.init_random_frames = check_count("init_random_frames", init_random_frames, minimum=0)
        self.replay_buffer = replay_buffer
        self.collected_frames = 0
        seed = None if seed is None else check_count("seed", seed, minimum=0)

        self.env = env_maker()
        try:
            check_env(self.env)
            self._runner = None if policy is None else PolicyRunner(policy, self.env)
        except TypeError:
            if hasattr(self.env, "close"):
                self.env.close()  # an async vector environment has workers to stop
            raise
        if seed is not None:
            self.env.action_space.seed(seed)
        self._reset_seed = seed
        self._observation: Any = None  # None between episodes
        self._trajectory = -1
        self._closed = False

    def __iter__(self) -> Iterator[TensorDictBase]:
        while self.collected_frames != self.total_frames:
            if self._closed:
                raise RuntimeError("this collector has been shut down")
            steps = self.frames_per_batch
            if self.total_frames != -1:
                steps = min(steps, self.total_frames - self.collected_frames)
            with torch.no_grad(), set_interaction_type(InteractionType.RANDOM):
                batch = self._roll_out(steps)
            if self.replay_buffer is not None:
                self.replay_buffer.extend(batch)
            self.collected_frames += steps
            yield batch

    def shutdown(self) -> None:
        """Close the environment. Calling it again does nothing."""
        if not self._closed:
            self._closed = True
            self.env.close()

    def _roll_out(self, steps: int) -> TensorDictBase:
        env = self.env
        runner = self._runner if self.collected_frames >= self.init_random_frames else None
        # NumPy rows, turned into tensors once a batch: a tensor write costs many times more.
        observations = empty_rows(env.observation_space, steps)
        next_observations = empty_rows(env.observation_space, steps)
        actions = empty_rows(env.action_space, steps)
        rewards = np.empty((steps, 1), np.float32)
        terminations = np.empty((steps, 1), np.bool_)
        truncations = np.empty((steps, 1), np.bool_)
        trajectories = np.empty(steps, np.int64)
        policy_outputs = []

        for step in range(steps):
            if self._observation is None:
                self._start_episode()
            observations[step] = self._observation
            if runner is None:
                action = env.action_space.sample()
            else:
                action, output = runner(self._observation)
                policy_outputs.append(output)
            actions[step] = action
            observation, reward, terminated, truncated, _ = env.step(action)
            next_observations[step] = observation
            rewards[step] = reward
            terminations[step] = terminated
            truncations[step] = truncated
            trajectories[step] = self._trajectory
            self._observation = None if terminated or truncated else observation

        fields = {
            "observation": torch.from_numpy(observations),
            "action": torch.from_numpy(actions),
            "next": {
                "observation": torch.from_numpy(next_observations),
                "reward": torch.from_numpy(rewards),
                "done": torch.from_numpy(terminations | truncations),
                "terminated": torch.from_numpy(terminations),
                "truncated": torch.from_numpy(truncations),
            },
            "collector": {"traj_ids": torch.from_numpy(trajectories)},
        }
        batch = TensorDict(fields, batch_size=[steps])
        _add_policy_keys(batch, policy_outputs)
        return batch

    def _start_episode(self) -> None:
        self._observation, _ = self.env.reset(seed=self._reset_seed)
        self._reset_seed = None  # seeding again would replay the same episode
        self._trajectory += 1


def _add_policy_keys(batch: TensorDictBase, outputs: list[TensorDictBase]) -> None:
    """Keep what the policy wrote besides its action, such as log-probabilities."""
    if not outputs:
        return
    for key in outputs[0].keys(include_nested=True, leaves_only=True):
        if batch.get(key, None) is None:
            batch.set(key, torch.stack([output[key] for output in outputs]))

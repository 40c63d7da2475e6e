"""Runs a policy in an environment and yields its steps in batches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import InteractionType, set_interaction_type
from torch import nn

from relive.training.checks import check_count, check_total_frames
from relive.training.collecting.autoreset import VectorStepper, make_stepper
from relive.training.collecting.backlog import Backlog
from relive.training.collecting.seeding import derived_seed, root_seed
from relive.training.collecting.spaces import as_tensors, empty_rows
from relive.training.collecting.stepping import (
    Env,
    Policy,
    PolicyRunner,
    VectorEnv,
    check_env,
    lane_shape,
    observation_fields,
)
from relive.training.collecting.storing import store_steps
from relive.training.collecting.trajectory_ids import TrajectoryIds

if TYPE_CHECKING:
    from relive import ReplayBuffer


class Collector:
    """An iterable of consecutive steps: ``[T]`` TensorDicts, or ``[envs, T]`` from a vector env.

    A step holds ``observation``, ``action``, ``("collector", "traj_ids")``, any other key that
    the policy wrote, and under ``next``: ``observation``, ``reward``, ``done``, ``terminated``
    and ``truncated``. The entries of a ``Dict`` observation take the place of ``observation``.
    An episode's last step keeps its true final observation, and a reset is never a step. Episodes
    run on from one batch into the next, and every batch owns its memory. Trajectory ids differ
    between lanes, collectors and processes, whatever their seeds.

    Args:
        env_maker: returns the Gymnasium environment, or a vector environment in any autoreset
            mode. ``shutdown`` closes it.
        policy: takes a TensorDict with the observation, of shape ``[]`` or ``[envs]``, and returns
            one with ``action``. It runs without gradients, with exploration on. ``None`` acts at
            random.
        frames_per_batch: steps in a batch, over all lanes. The last batch is shorter if
            ``total_frames`` requires it. Both must be multiples of the number of lanes.
        total_frames: steps in all, or -1 for no end.
        replay_buffer: is extended with each batch before the batch is yielded; lane after lane
            if its storage has ``ndim=1``.
        init_random_frames: batches that start before this many steps use random actions.
        seed: seeds the environment and the random actions.

    >>> import gymnasium as gym
    >>> collector = Collector(lambda: gym.make("CartPole-v1"), frames_per_batch=8, total_frames=20)
    >>> [len(batch) for batch in collector]
    [8, 8, 4]
    """

    def __init__(
        self,
        env_maker: Callable[[], Env | VectorEnv],
        policy: Policy | None = None,
        *,
        frames_per_batch: int,
        total_frames: int,
        replay_buffer: ReplayBuffer | None = None,
        init_random_frames: int = 0,
        seed: int | None = None,
    ) -> None:
        check_env_maker(env_maker)
        self.frames_per_batch = check_count("frames_per_batch", frames_per_batch)
        self.total_frames = check_total_frames(total_frames)
        self.init_random_frames = check_count("init_random_frames", init_random_frames, minimum=0)
        self.replay_buffer = replay_buffer
        self.collected_frames = 0
        self.policy = policy
        self._root_seed = root_seed(seed)
        seed = None if seed is None else self._root_seed

        self.env = env_maker()
        try:
            check_env(self.env)
            self._lane_shape = lane_shape(self.env)
            self._lanes = math.prod(self._lane_shape)
            _check_whole_steps("frames_per_batch", self.frames_per_batch, self._lanes)
            if self.total_frames != -1:
                _check_whole_steps("total_frames", self.total_frames, self._lanes)
            self._stepper = make_stepper(self.env, seed)
            self._runner = None if policy is None else PolicyRunner(policy, self.env)
        except (TypeError, ValueError):
            if hasattr(self.env, "close"):
                self.env.close()  # an async vector environment has workers to stop
            raise
        if seed is not None:
            self.env.action_space.seed(seed)
        self._backlog = Backlog(self._lanes)
        self._trajectory_ids = TrajectoryIds(self._lanes)
        self._closed = False

    def __iter__(self) -> Iterator[TensorDictBase]:
        while self.total_frames == -1 or self.collected_frames < self.total_frames:
            if self._closed:
                raise RuntimeError("this collector has been shut down")
            frames = self.frames_per_batch
            if self.total_frames != -1:
                frames = min(frames, self.total_frames - self.collected_frames)
            try:
                with torch.no_grad(), set_interaction_type(InteractionType.RANDOM):
                    batch = self._collect(frames // self._lanes)
                self._label(batch)
                if self.replay_buffer is not None:
                    store_steps(self.replay_buffer, batch)
            except BaseException:
                self._break_trajectories()
                raise
            self.collected_frames += frames
            yield batch

    def update_policy_weights_(
        self, policy_or_weights: nn.Module | Mapping[str, Any] | None = None
    ) -> None:
        """Load a module's weights, or a state dict, into the policy.

        With neither there is nothing to do: the collector runs the very policy that it was given.
        """
        if policy_or_weights is not None:
            load_weights(self.policy, policy_or_weights)

    def state_dict(self) -> dict[str, Any]:
        """The frames collected, and the seed from which a resumed run's random streams follow."""
        return {"collected_frames": self.collected_frames, "seed": self._root_seed}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carry on from a saved count, with new episodes that the state alone decides.

        An environment cannot be saved in mid-episode, so every lane is reset and gets a new
        trajectory id. The policy is not part of the state.
        """
        frames = check_count("collected_frames", state_dict["collected_frames"], minimum=0)
        root = check_count("seed", state_dict["seed"], minimum=0)
        _check_whole_steps("collected_frames", frames, self._lanes)
        self.collected_frames, self._root_seed = frames, root
        seed = derived_seed(root, frames)
        self._stepper.restart(seed)
        self.env.action_space.seed(seed)
        self._break_trajectories()

    def shutdown(self) -> None:
        """Close the environment. Calling it again does nothing."""
        if not self._closed:
            self._closed = True
            self.env.close()

    def _break_trajectories(self) -> None:
        """Steps were lost, so later ones must not pass for the earlier ones' sequel."""
        self._backlog.clear()
        self._trajectory_ids.renew()

    def _collect(self, steps: int) -> TensorDictBase:
        """The next ``steps`` real steps of every lane, with time last."""
        stepper = self._stepper
        if not isinstance(stepper, VectorStepper):
            return self._roll_out(steps)
        if not stepper.has_reset_steps:
            return self._roll_out(steps).transpose(0, 1).contiguous()
        while (missing := steps - self._backlog.shortest()) > 0:
            ended_before = stepper.ended
            taken = self._roll_out(missing)
            is_reset = np.vstack([ended_before, taken["next", "done"].numpy()[:-1, :, 0]])
            self._backlog.push(taken, keep=~is_reset)
        return self._backlog.pop(steps)

    def _roll_out(self, steps: int) -> TensorDictBase:
        """Step the environment ``steps`` times, and return what happened with time first."""
        env, stepper = self.env, self._stepper
        runner = self._runner if self.collected_frames >= self.init_random_frames else None
        shape = (steps, *self._lane_shape)
        # NumPy rows, turned into tensors once a batch: a tensor write costs many times more.
        observations = empty_rows(env.observation_space, steps)
        next_observations = empty_rows(env.observation_space, steps)
        actions = empty_rows(env.action_space, steps)
        rewards = np.empty((steps, self._lanes), np.float32)  # takes a one-element array too
        terminations = np.empty(shape, np.bool_)
        truncations = np.empty(shape, np.bool_)
        policy_outputs = []

        for step in range(steps):
            observations[step] = observation = stepper.observe()
            if runner is None:
                action = env.action_space.sample()
            else:
                action, output = runner(observation)
                policy_outputs.append(output)
            actions[step] = action
            reward, terminated, truncated = stepper.step(action, next_observations, step)
            rewards[step] = reward
            terminations[step] = terminated
            truncations[step] = truncated

        fields = {
            **observation_fields(as_tensors(observations)),
            "action": as_tensors(actions),
            "next": {
                **observation_fields(as_tensors(next_observations)),
                "reward": torch.from_numpy(rewards.reshape(*shape, 1)),
                "done": torch.from_numpy((terminations | truncations).reshape(*shape, 1)),
                "terminated": torch.from_numpy(terminations.reshape(*shape, 1)),
                "truncated": torch.from_numpy(truncations.reshape(*shape, 1)),
            },
        }
        batch = TensorDict(fields, batch_size=shape)
        _add_policy_keys(batch, policy_outputs)
        return batch

    def _label(self, batch: TensorDictBase) -> None:
        done = batch.get(("next", "done")).numpy()
        ids = self._trajectory_ids.label(done.reshape(self._lanes, -1))
        batch.set(("collector", "traj_ids"), torch.from_numpy(ids.reshape(done.shape[:-1])))


def check_env_maker(env_maker: Callable[[], Env | VectorEnv]) -> Callable[[], Env | VectorEnv]:
    if not callable(env_maker):
        raise TypeError(
            "env_maker must be a function that returns an environment, such as "
            f"lambda: gymnasium.make(...), got {type(env_maker).__name__}"
        )
    return env_maker


def load_weights(policy: Policy | None, source: nn.Module | Mapping[str, Any]) -> None:
    if not isinstance(policy, nn.Module):
        raise TypeError(
            f"only a policy that is an nn.Module can be given weights, not {type(policy).__name__}"
        )
    policy.load_state_dict(source.state_dict() if isinstance(source, nn.Module) else source)


def _check_whole_steps(name: str, frames: int, lanes: int) -> None:
    if frames % lanes:
        raise ValueError(
            f"{name} counts the steps of all {lanes} environments, so it must be a multiple of "
            f"{lanes}, such as {frames + -frames % lanes}; got {frames}"
        )


def _add_policy_keys(batch: TensorDictBase, outputs: list[TensorDictBase]) -> None:
    """Keep what the policy wrote besides its action, such as log-probabilities."""
    if not outputs:
        return
    for key in outputs[0].keys(include_nested=True, leaves_only=True):
        if batch.get(key, None) is None:
            batch.set(key, torch.stack([output[key] for output in outputs]))

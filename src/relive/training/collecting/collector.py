"""Runs a policy in an environment and yields its steps in batches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from tensordict import TensorDictBase
from tensordict.nn import InteractionType
from torch import nn

from relive.runtime.interrupts import finish
from relive.training.checks import check_count, check_total_frames
from relive.training.collecting.autoreset import VectorStepper, make_stepper
from relive.training.collecting.casting import EXACT_DTYPE, narrow_rewards
from relive.training.collecting.columns import Columns, as_batch, with_time_last
from relive.training.collecting.policy_keys import PolicyKeys
from relive.training.collecting.seeding import derived_seed, root_seed
from relive.training.collecting.spaces import Path, Rows, arrays_of, empty_rows
from relive.training.collecting.step_queue import StepQueue
from relive.training.collecting.stepping import (
    Env,
    Policy,
    PolicyRunner,
    VectorEnv,
    check_env,
    lane_shape,
)
from relive.training.collecting.storing import store_steps
from relive.training.collecting.trajectory_ids import TrajectoryIds
from relive.training.modes import acting

if TYPE_CHECKING:
    from relive import ReplayBuffer

_DONE = ("next", "done")


class Collector:
    """Runs a policy in a Gymnasium environment, and yields its steps in batches.

    A batch is a TensorDict of shape ``[T]``, or ``[envs, T]`` from a vector environment. A step
    holds ``observation``, ``action``, ``("collector", "traj_ids")``, any other key that the policy
    wrote, and under ``next``: ``observation``, ``reward``, ``done``, ``terminated`` and
    ``truncated``. The entries of a ``Dict`` observation take the place of ``observation``.
    An episode's last step keeps its true final observation, and a reset is never a step. Episodes
    run on from one batch into the next, and every batch owns its memory. Trajectory ids differ
    between environments, collectors and processes, whatever their seeds.

    The policy's keys are copied at each step, so it may change a hidden state in place. Text and
    other objects become a ``NonTensorStack``. Where the policy leaves a key out, a step has zeros,
    or ``None`` for objects, with a warning. A key that changes its shape raises ``ValueError``.
    The policy cannot replace the observation, or the step's own keys under ``next`` and
    ``collector``.

    Observations and actions are cast to their space's dtype. That may round a float; any other
    change of a value raises ``ValueError``, as does an action outside a discrete space. Rewards
    are float32. Batches are ordinary tensors even under ``inference_mode``, and under autocast
    the policy's 16-bit floats are stored as float32.

    Args:
        env_maker: returns the Gymnasium environment, or a vector environment in any autoreset
            mode. ``shutdown`` closes it.
        policy: takes a TensorDict with the observation, of shape ``[]`` or ``[envs]``, and returns
            one with ``action``. It runs without gradients, with exploration on. ``None`` acts at
            random.
        frames_per_batch: steps in a batch, over all environments, so a multiple of their number.
            The last batch is shorter if ``total_frames`` requires it.
        total_frames: steps in all, also a multiple of the number of environments; or -1 for no end.
        replay_buffer: is extended with each batch before the batch is yielded; one environment
            after another if its storage has ``ndim=1``. ``None`` stores nothing.
        init_random_frames: batches that start before this many steps use random actions.
        seed: seeds the environment and the random actions. ``None`` leaves them unseeded.

    Attributes:
        collected_frames: the steps collected so far.

    Raises:
        TypeError: ``env_maker`` does not return a Gymnasium environment, a space is not supported,
            or ``policy`` is not callable.
        ValueError: a frame count is out of range, or no multiple of the number of environments.

    Examples:
        >>> import gymnasium as gym
        >>> steps = Collector(lambda: gym.make("CartPole-v1"), frames_per_batch=8, total_frames=20)
        >>> [len(batch) for batch in steps]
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
        self._root_seed = root_seed(seed)
        seed = None if seed is None else self._root_seed

        self._env = env = env_maker()
        try:
            check_env(env)
            self._lane_shape = lane_shape(env)
            self._lanes = math.prod(self._lane_shape)
            self._check_sizes()
            self._stepper = make_stepper(env, seed)
            self.policy = policy
        except BaseException:
            if hasattr(env, "close"):
                env.close()  # an async vector environment has workers to stop
            raise
        if seed is not None:
            env.action_space.seed(seed)
        self._step_queue = StepQueue(self._lanes)
        self._trajectory_ids = TrajectoryIds(self._lanes)
        self._closed = False

    @property
    def env(self) -> Env | VectorEnv:
        """The environment that ``env_maker`` returned. It cannot be replaced."""
        return self._env

    @env.setter
    def env(self, env: Env | VectorEnv) -> None:
        if "_stepper" in vars(self) and env is not self._env:
            raise AttributeError("env cannot be set, since its episodes are under way")
        self._env = env

    @property
    def policy(self) -> Policy | None:
        """The policy, or ``None`` for random actions. A new one acts from the next batch on."""
        return self._policy

    @policy.setter
    def policy(self, policy: Policy | None) -> None:
        if "_stepper" not in vars(self):  # set by a subclass before `__init__`
            self._policy = policy
            return
        runner = None if policy is None else PolicyRunner(policy, self._env)
        keys = PolicyKeys(self._lane_shape)
        self._policy, self._runner, self._policy_keys = policy, runner, keys

    def __iter__(self) -> Iterator[TensorDictBase]:
        while self.total_frames == -1 or self.collected_frames < self.total_frames:
            if self._closed:
                raise RuntimeError("this collector has been shut down")
            frames = self.frames_per_batch
            if self.total_frames != -1:
                frames = min(frames, self.total_frames - self.collected_frames)
            if frames < 1 or frames % self._lanes:  # the user has changed the sizes
                self._check_sizes()
            try:
                with acting(InteractionType.RANDOM):
                    columns = self._collect(frames // self._lanes)
                batch = self._make_batch(columns)
                self._store_and_count(batch, frames)
            except BaseException:
                self._stepper.abandon_episodes()
                self._start_new_trajectories()
                raise
            yield batch

    def update_policy_weights_(
        self, policy_or_weights: nn.Module | Mapping[str, Any] | None = None
    ) -> None:
        """Load weights into the policy.

        Args:
            policy_or_weights: a module or a state dict. With ``None`` there is nothing to do,
                since the collector runs the policy that it was given, not a copy.

        Raises:
            TypeError: weights are given, but the policy is not an ``nn.Module``.
        """
        if policy_or_weights is not None:
            load_weights(self.policy, policy_or_weights)

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume collecting. It includes no environment and no policy.

        Returns:
            A dict with ``collected_frames``, and the ``seed`` that a resumed run derives from.
        """
        return {"collected_frames": self.collected_frames, "seed": self._root_seed}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved frame count, with new episodes.

        An environment cannot be saved in mid-episode, so each one is reset, with a seed derived
        from the state, and gets a new trajectory id.

        Args:
            state_dict: what ``state_dict`` returned.

        Raises:
            ValueError: the saved count is no multiple of the number of environments.
        """
        frames = check_count("collected_frames", state_dict["collected_frames"], minimum=0)
        root = check_count("seed", state_dict["seed"], minimum=0)
        _check_multiple("collected_frames", frames, self._lanes)
        finish(self._resume, frames, root)

    def shutdown(self) -> None:
        """Close the environment. Calling it again does nothing."""
        finish(self._close)

    def _close(self) -> None:
        if not self._closed:
            self._env.close()
            self._closed = True

    def _check_sizes(self) -> None:
        per_batch = check_count("frames_per_batch", self.frames_per_batch)
        _check_multiple("frames_per_batch", per_batch, self._lanes)
        _check_multiple("collected_frames", self.collected_frames, self._lanes)
        if self.total_frames != -1:
            _check_multiple("total_frames", self.total_frames, self._lanes)

    def _resume(self, frames: int, root: int) -> None:
        self.collected_frames, self._root_seed = frames, root
        seed = derived_seed(root, frames)
        self._stepper.restart(seed)
        self._env.action_space.seed(seed)
        self._start_new_trajectories()

    def _start_new_trajectories(self) -> None:
        """After lost steps, new ids keep later steps from being joined to earlier ones."""
        self._step_queue.clear()
        self._trajectory_ids.renew()

    def _collect(self, steps: int) -> Columns:
        """The next ``steps`` real steps of every lane, with time last."""
        stepper = self._stepper
        if not isinstance(stepper, VectorStepper):
            return self._roll_out(steps)
        if not stepper.has_reset_steps:
            return with_time_last(self._roll_out(steps))
        while (missing := steps - self._step_queue.shortest()) > 0:
            ended_before = stepper.ended
            new_steps = self._roll_out(missing)
            is_reset = np.vstack([ended_before, new_steps[_DONE][:-1, :, 0]])
            self._step_queue.push(new_steps, keep=~is_reset)
        return self._step_queue.pop(steps)

    def _roll_out(self, steps: int) -> Columns:
        """Step the environment ``steps`` times, and return what happened with time first."""
        env, stepper, policy_keys = self._env, self._stepper, self._policy_keys
        runner = self._runner if self.collected_frames >= self.init_random_frames else None
        shape = (steps, *self._lane_shape)
        # NumPy rows, turned into tensors once a batch: a tensor write costs many times more.
        observations = empty_rows(env.observation_space, steps)
        next_observations = empty_rows(env.observation_space, steps)
        actions = empty_rows(env.action_space, steps)
        rewards = np.empty((steps, self._lanes), EXACT_DTYPE)  # takes a one-element array too
        terminations = np.empty(shape, np.bool_)
        truncations = np.empty(shape, np.bool_)
        columns: Columns = {
            **_observation_columns(observations, ()),
            **arrays_of(actions, ("action",)),
            **_observation_columns(next_observations, ("next",)),
            ("next", "reward"): rewards.reshape(*shape, 1),
            _DONE: None,
            ("next", "terminated"): terminations.reshape(*shape, 1),
            ("next", "truncated"): truncations.reshape(*shape, 1),
        }
        policy_keys.begin(steps, columns)

        for step in range(steps):
            observations[step] = observation = stepper.observe()
            if runner is None:
                action = env.action_space.sample()
            else:
                action, output = runner(observation)
                policy_keys.record(step, output)
            actions[step] = action
            reward, terminated, truncated = stepper.step(action, next_observations, step)
            rewards[step] = reward
            terminations[step] = terminated
            truncations[step] = truncated

        columns[_DONE] = (terminations | truncations).reshape(*shape, 1)
        return columns | policy_keys.end()

    def _make_batch(self, columns: Columns) -> TensorDictBase:
        columns["next", "reward"] = narrow_rewards(columns["next", "reward"])
        done = columns[_DONE]
        ids = self._trajectory_ids.label(done.reshape(self._lanes, -1))
        columns["collector", "traj_ids"] = ids.reshape(done.shape[:-1])
        return as_batch(columns, done.shape[:-1])

    def _store_and_count(self, batch: TensorDictBase, frames: int) -> None:
        buffer, total = self.replay_buffer, self.collected_frames + frames
        written = getattr(buffer, "write_count", None)
        try:
            if buffer is not None:
                store_steps(buffer, batch)
            self.collected_frames = total
        except BaseException:
            # A signal handler may have raised after the write, which then still counts.
            if (
                written is not None
                and buffer is not None
                and buffer.write_count == written + frames
            ):
                self.collected_frames = total
            raise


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


def _check_multiple(name: str, frames: int, lanes: int) -> None:
    if frames % lanes:
        raise ValueError(
            f"{name} counts the steps of all {lanes} environments, so it must be a multiple of "
            f"{lanes}, such as {frames + -frames % lanes}; got {frames}"
        )


def _observation_columns(rows: Rows, path: Path) -> Columns:
    """A ``Dict`` observation's entries are keys of the step itself, as in TorchRL."""
    return arrays_of(rows, (*path, "observation") if isinstance(rows, np.ndarray) else path)

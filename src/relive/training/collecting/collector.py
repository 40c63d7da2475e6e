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
from relive.training.collecting.backlog import Backlog
from relive.training.collecting.casting import EXACT, narrow_rewards
from relive.training.collecting.columns import Columns, as_batch, with_time_last
from relive.training.collecting.policy_keys import PolicyKeys
from relive.training.collecting.seeding import derived_seed, root_seed
from relive.training.collecting.spaces import Path, Rows, arrays_of, empty_rows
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
    """An iterable of consecutive steps: ``[T]`` TensorDicts, or ``[envs, T]`` from a vector env.

    A step holds ``observation``, ``action``, ``("collector", "traj_ids")``, any other key that
    the policy wrote, and under ``next``: ``observation``, ``reward``, ``done``, ``terminated``
    and ``truncated``. The entries of a ``Dict`` observation take the place of ``observation``.
    An episode's last step keeps its true final observation, and a reset is never a step. Episodes
    run on from one batch into the next, and every batch owns its memory. Trajectory ids differ
    between lanes, collectors and processes, whatever their seeds.

    The policy's keys are copied at each step. Where it leaves one out, a step has zeros, or
    ``None`` in place of text and other objects.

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
        self._backlog = Backlog(self._lanes)
        self._trajectory_ids = TrajectoryIds(self._lanes)
        self._closed = False

    @property
    def env(self) -> Env | VectorEnv:
        return self._env

    @env.setter
    def env(self, env: Env | VectorEnv) -> None:
        if "_stepper" in vars(self) and env is not self._env:
            raise AttributeError("env cannot be set, since its episodes are under way")
        self._env = env

    @property
    def policy(self) -> Policy | None:
        """Setting it changes who acts from the next batch on."""
        return self._policy

    @policy.setter
    def policy(self, policy: Policy | None) -> None:
        if "_stepper" not in vars(self):  # a subclass, ahead of this class's constructor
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
            if frames < 1 or frames % self._lanes:  # the sizes were set since they were checked
                self._check_sizes()
            try:
                with acting(InteractionType.RANDOM):
                    columns = self._collect(frames // self._lanes)
                batch = self._finish(columns)
                self._store_and_count(batch, frames)
            except BaseException:
                self._stepper.give_up()
                self._break_trajectories()
                raise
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
        _check_whole_steps("frames_per_batch", per_batch, self._lanes)
        _check_whole_steps("collected_frames", self.collected_frames, self._lanes)
        if self.total_frames != -1:
            _check_whole_steps("total_frames", self.total_frames, self._lanes)

    def _resume(self, frames: int, root: int) -> None:
        self.collected_frames, self._root_seed = frames, root
        seed = derived_seed(root, frames)
        self._stepper.restart(seed)
        self._env.action_space.seed(seed)
        self._break_trajectories()

    def _break_trajectories(self) -> None:
        """Steps were lost, so later ones must not pass for the earlier ones' sequel."""
        self._backlog.clear()
        self._trajectory_ids.renew()

    def _collect(self, steps: int) -> Columns:
        """The next ``steps`` real steps of every lane, with time last."""
        stepper = self._stepper
        if not isinstance(stepper, VectorStepper):
            return self._roll_out(steps)
        if not stepper.has_reset_steps:
            return with_time_last(self._roll_out(steps))
        while (missing := steps - self._backlog.shortest()) > 0:
            ended_before = stepper.ended
            taken = self._roll_out(missing)
            is_reset = np.vstack([ended_before, taken[_DONE][:-1, :, 0]])
            self._backlog.push(taken, keep=~is_reset)
        return self._backlog.pop(steps)

    def _roll_out(self, steps: int) -> Columns:
        """Step the environment ``steps`` times, and return what happened with time first."""
        env, stepper, policy_keys = self._env, self._stepper, self._policy_keys
        runner = self._runner if self.collected_frames >= self.init_random_frames else None
        shape = (steps, *self._lane_shape)
        # NumPy rows, turned into tensors once a batch: a tensor write costs many times more.
        observations = empty_rows(env.observation_space, steps)
        next_observations = empty_rows(env.observation_space, steps)
        actions = empty_rows(env.action_space, steps)
        rewards = np.empty((steps, self._lanes), EXACT)  # takes a one-element array too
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

    def _finish(self, columns: Columns) -> TensorDictBase:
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
            # A handler's exception may have come after the write.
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


def _check_whole_steps(name: str, frames: int, lanes: int) -> None:
    if frames % lanes:
        raise ValueError(
            f"{name} counts the steps of all {lanes} environments, so it must be a multiple of "
            f"{lanes}, such as {frames + -frames % lanes}; got {frames}"
        )


def _observation_columns(rows: Rows, path: Path) -> Columns:
    """A ``Dict`` observation's entries are keys of the step itself, as in TorchRL."""
    return arrays_of(rows, (*path, "observation") if isinstance(rows, np.ndarray) else path)

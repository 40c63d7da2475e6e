"""A `replay_buffer_class` for Stable-Baselines3."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import torch
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import NDArray
from torch import Tensor
from torch.compiler import is_dynamo_compiling

import relive
from relive.runtime import callers

try:
    from stable_baselines3.common import buffers, preprocessing
    from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
    from stable_baselines3.common.vec_env import VecNormalize
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"relive.sb3 needs Stable-Baselines3; install the extra relive[sb3] ({error})",
        name=error.name,
    ) from error

__all__ = ["ReplayBuffer"]

_MOST_STACKED_PLANES = 32
_FORMAT_VERSION = 1  # of what `save_replay_buffer` pickles
_BUILT = (
    "_n_step",
    "_observation",
    "_action",
    "_reward",
    "_done",
    "_usual_shapes",
    "_usual_dtypes",
    "_buffer",
)
_COLUMN = np.s_[:, None]
_FIXED = (
    *("buffer_size", "n_envs", "observation_space", "action_space", "obs_shape", "action_dim"),
    *("n_steps", "gamma", "compress_images"),
)
_ARRAYS = ("observations", "next_observations", "actions", "rewards", "timeouts")

Method = TypeVar("Method", bound=Callable[..., Any])


def _outside_compile(method: Method) -> Method:
    """`torch.compile` would emulate NumPy's casts, and cannot trace a buffer's views."""
    return cast(Method, torch.compiler.disable(method))  # type: ignore[no-untyped-call]


class ReplayBuffer(buffers.ReplayBuffer):
    """Stands in for Stable-Baselines3's `ReplayBuffer`, `DictReplayBuffer` and `NStepReplayBuffer`.

    Give it to DQN, SAC, TD3 or DDPG as `replay_buffer_class`. The algorithm passes the arguments up
    to `optimize_memory_usage`; pass the others in its `replay_buffer_kwargs`. It does not stand in
    for `HerReplayBuffer`.

    It has no arrays such as `observations` or `rewards`: read and edit the steps through `buffer`.
    Setting `pos` or `full` works as in Stable-Baselines3, and costs a copy of the buffer.

    Args:
        buffer_size: the most steps that it holds, of all environments together.
        observation_space: that of one environment. It may be a Dict, though not a nested one.
        action_space: that of one environment.
        device: where batches go. The steps stay on the CPU. "auto" chooses a GPU if there is one.
        n_envs: how many environments each `add` has a step of.
        optimize_memory_usage: accepted, and has no effect. Images are kept once anyway.
        handle_timeout_termination: bootstrap from a step that a time limit cut off.
        n_steps: the most steps in a sampled transition. Give it here, since the algorithm does not
            pass on its own.
        gamma: the algorithm's discount, which is needed if `n_steps` is more than 1.
        compress_images: keep image observations in a `FrameStorage`. False is faster, and takes
            more memory.

    Raises:
        ValueError: if `n_steps` is more than 1 and `gamma` is None, or the observation is a nested
            Dict.

    Examples:
        >>> from stable_baselines3 import DQN
        >>> model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=ReplayBuffer).learn(20)
        >>> model.replay_buffer.sample(8).observations.shape
        torch.Size([8, 4])
    """

    _moved_to: tuple[int, bool] | None = None  # `pos` and `full`, if they were set since last used
    _ends: NDArray[np.bool_] | None = None  # as added, once there is a view that can edit them
    _ends_written = 0  # the steps that it is up to date with

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float | None = None,
        compress_images: bool = True,
    ) -> None:
        if n_steps != 1 and gamma is None:
            raise ValueError(
                f"n_steps={n_steps} needs the algorithm's gamma in replay_buffer_kwargs too"
            )
        # The parent's own constructor would allocate its arrays.
        buffers.BaseBuffer.__init__(
            self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs
        )
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self._options = {"n_steps": n_steps, "gamma": gamma, "compress_images": compress_images}
        self._build(n_steps, gamma, compress_images)

    @property
    def buffer(self) -> relive.ReplayBuffer:
        """The `relive.ReplayBuffer` that holds the steps, as `[envs, steps]`."""
        if self._moved_to is not None:
            self._move(*self._moved_to)
        return self._buffer

    @buffer.setter
    def buffer(self, buffer: relive.ReplayBuffer) -> None:
        vars(self).update(_buffer=buffer, _moved_to=None, _ends=None)

    @property
    def pos(self) -> int:
        """Where the next step goes. Unless the buffer is `full`, lowering it forgets steps."""
        return self._position()[0]

    @pos.setter
    def pos(self, pos: int) -> None:
        if "_buffer" not in vars(self):  # the parent's constructor
            return
        pos, stored = operator.index(pos), self._stored()
        last = min(stored, self.buffer_size - 1)
        if not 0 <= pos <= last:
            raise ValueError(f"pos must be from 0 to {last}, with {stored} steps stored; got {pos}")
        self._moved_to = pos, self.full

    @property
    def full(self) -> bool:
        """Whether every place holds a step. Clearing it forgets those from `pos` on."""
        return self._position()[1]

    @full.setter
    def full(self, full: bool) -> None:
        if "_buffer" not in vars(self):
            return
        if full and (stored := self._stored()) < self.buffer_size:
            raise ValueError(f"it cannot be full: it has {stored} of {self.buffer_size} steps")
        self._moved_to = self.pos, bool(full)

    def size(self) -> int:
        """Count the stored steps.

        Returns:
            How many steps of each environment can be sampled.
        """
        pos, full = self._position()
        return self.buffer_size if full else pos

    def add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[Any]
    ) -> None:
        """Write one step of every environment. Each array's first dimension counts those.

        Args:
            obs: the observations before the step: an array, or a dict of them.
            next_obs: the observations after it, in the same form.
            action: the actions that were taken.
            reward: the rewards for them.
            done: whether each episode ended, by a time limit too.
            infos: each environment's info, whose "TimeLimit.truncated" marks a time limit.

        Raises:
            ValueError: if an array has the wrong shape, or a value that an integer or boolean space
                cannot hold.
        """
        if is_dynamo_compiling():  # asking costs far less than the decorator would on each step
            _add_outside_compile(self, obs, next_obs, action, reward, done, infos)
            return
        if type(obs) is type(next_obs) is type(action) is type(reward) is type(
            done
        ) is ndarray and (
            (obs.shape, next_obs.shape, action.shape, reward.shape, done.shape)
            == self._usual_shapes
            and (obs.dtype, next_obs.dtype, action.dtype, reward.dtype, done.dtype)
            == self._usual_dtypes
        ):
            reward, done = reward[_COLUMN], done[_COLUMN]
            if action.ndim == 1:
                action = action[_COLUMN]
        else:
            obs, next_obs, action, reward, done = self._fitted(obs, next_obs, action, reward, done)
        terminated = done
        if self.handle_timeout_termination and done.tobytes().strip(b"\0"):  # quicker than `any`
            terminated = self._terminated(done, infos)
        after = {"observation": next_obs, "reward": reward, "done": done, "terminated": terminated}
        buffer = self._buffer if self._moved_to is None else self.buffer
        buffer.add({"observation": obs, "action": action, "next": after})
        if self._ends is not None:
            self._note_ends()

    @_outside_compile
    def sample(  # type: ignore[override]
        self, batch_size: int, env: VecNormalize | None = None
    ) -> ReplayBufferSamples | DictReplayBufferSamples:
        """Draw transitions uniformly, with torch's global generator.

        Args:
            batch_size: how many to draw.
            env: the wrapper whose present statistics normalize observations and rewards. None
                leaves them as they are stored.

        Returns:
            Stable-Baselines3's named tuple of tensors on `device`. It has `discounts` if `gamma`
            was given.

        Raises:
            RuntimeError: if the buffer is empty.
        """
        buffer = self._buffer if self._moved_to is None else self.buffer
        if self._n_step is None and self._ends is None:
            batch, info = buffer.sample(batch_size), {}
        else:
            batch, info = buffer.sample(batch_size, return_info=True)
        after = batch["next"]
        rewards = after["reward"]
        if env is not None and env.norm_reward:
            rewards = self._normalized_rewards(rewards, info, env)
        dones = after["terminated"] if self._ends is None else self._edited_dones(after, info)
        is_dict = isinstance(self._observation, _Fields)
        return (DictReplayBufferSamples if is_dict else ReplayBufferSamples)(
            observations=self._serve_observation(batch["observation"], env),
            actions=batch["action"].to(self.device),
            next_observations=self._serve_observation(after["observation"], env),
            dones=dones.to(self.device, torch.float32),
            rewards=rewards.to(self.device),
            discounts=None if self._n_step is None else info["gamma"][:, None].to(self.device),
        )

    def reset(self) -> None:
        """Forget every step."""
        self._moved_to = 0, False
        self._move(0, False)

    @property
    @_outside_compile
    def dones(self) -> Tensor:  # type: ignore[override]
        """A `[steps, envs]` view of the episodes' ends, whose edits reach the samples."""
        ends: Tensor = self.buffer["next", "done"]
        self._note_ends()
        return ends[..., 0].T

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = type(self) is ReplayBuffer  # a subclass may have its own use for a name
        if is_ours and name in _ARRAYS:
            raise AttributeError(
                f"there is no array {name}; edit the steps in the attribute buffer"
            )
        if is_ours and name in _FIXED and "_buffer" in vars(self):
            present = self._options[name] if name in self._options else getattr(self, name)
            if value != present:
                raise AttributeError(f"{name} is fixed when the buffer is made; make another")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """Plain values only, so that a saved file names none of Relive's internal classes."""
        saved = self.buffer.state_dict()
        attributes = {name: value for name, value in vars(self).items() if name not in _BUILT}
        return {
            "version": _FORMAT_VERSION,
            "options": attributes.pop("_options"),
            "attributes": attributes,
            "buffer": saved,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.get("version")) != _FORMAT_VERSION:
            raise ValueError(
                f"the saved buffer has format version {version!r}, but this Relive reads only "
                f"{_FORMAT_VERSION}; upgrade it"
            )
        vars(self).update(state["attributes"], _options=state["options"])
        for name in ("pos", "full"):  # release 1 saved them, though they follow from the steps
            vars(self).pop(name, None)
        self._build(**state["options"])
        self._buffer.load_state_dict(state["buffer"])

    @_outside_compile
    def _fitted(self, *step: Any) -> list[Any]:
        fields = self._observation, self._observation, self._action, self._reward, self._done
        return [field.fit(value) for field, value in zip(fields, step, strict=True)]

    @_outside_compile
    def _terminated(self, done: NDArray[np.bool_], infos: list[Any]) -> NDArray[np.bool_]:
        timeouts = self._done.fit([info.get("TimeLimit.truncated", False) for info in infos])
        terminated: NDArray[np.bool_] = done & ~timeouts
        return terminated

    @_outside_compile
    def _stored(self) -> int:
        return len(self._buffer) // self.n_envs

    def _position(self) -> tuple[int, bool]:
        return self._moved_to or self._stored_position()

    @_outside_compile
    def _stored_position(self) -> tuple[int, bool]:
        if (stored := self._stored()) < self.buffer_size:
            return stored, False
        return self._buffer.write_count % self.buffer_size, True

    @_outside_compile
    def _move(self, pos: int, full: bool) -> None:
        """Only at the next use, so that `pos` and `full` can be set in either order."""
        if (pos, full) == (0, False):
            self._buffer.empty()
        elif (pos, full) != self._stored_position():
            state = self._buffer.state_dict()
            steps, head = state["_storage"], pos + full * self.buffer_size
            steps.update(head=head, write_count=head)
            steps["fields"] = [field[:head] for field in steps["fields"]]
            self._buffer.load_state_dict(state)
        vars(self).update(_moved_to=None, _ends_written=self._buffer.write_count)

    def _note_ends(self) -> NDArray[np.bool_]:
        """Copy the end flags of the steps that were added since the last call."""
        written, stored = self._buffer.write_count, self._stored()
        ends, new = self._ends, written - self._ends_written
        if ends is None or new < 0:
            ends, new = np.zeros((self.n_envs, self.buffer_size), np.bool_), stored
        if new:
            rows = np.arange(written - min(new, stored), written) % self.buffer_size
            ends[:, rows] = self._buffer["next", "done"].numpy()[:, rows, 0]
        vars(self).update(_ends=ends, _ends_written=written)
        return ends

    def _edited_dones(self, after: Any, info: Any) -> Tensor:
        """Stable-Baselines3 takes an end that was set by hand for a termination."""
        row, lane = (part.numpy() for part in info["index"])
        if self._n_step is not None:
            row = (row + info["steps_to_next_obs"].numpy() - 1) % self.size()
        as_added = torch.from_numpy(self._note_ends()[lane, row, None])
        dones: Tensor = after["terminated"].where(after["done"] == as_added, after["done"])
        return dones

    def _build(self, n_steps: int, gamma: float | None, compress_images: bool) -> None:
        """Sets the attributes in `_BUILT`."""
        observation_space, action_space = self.observation_space, self.action_space
        n_envs = self.n_envs
        self._n_step = None if gamma is None else relive.NStep(n_steps, gamma)
        entries: dict[tuple[str, ...], spaces.Space[Any]] = {("observation",): observation_space}
        self._observation: _Field | _Fields
        if isinstance(observation_space, spaces.Dict):
            entries = {("observation", key): space for key, space in observation_space.items()}
            self._observation = _Fields(observation_space, n_envs)
        else:
            self._observation = _Field.observed("observation", observation_space, n_envs)
        dtype = np.float32 if action_space.dtype == np.float64 else action_space.dtype
        self._action = _Field("action", (n_envs, self.action_dim), dtype, any_shape=True)
        self._reward = _Field("reward", (n_envs, 1), np.float32, any_shape=True)
        self._done = _Field("done", (n_envs, 1), np.bool_, any_shape=True)
        # How a vector environment and an algorithm give a step, which then needs no converting.
        self._usual_shapes: tuple[tuple[int, ...], ...] = ()
        self._usual_dtypes: tuple[np.dtype[Any], ...] = ()
        if isinstance(seen := self._observation, _Field):
            flat = (n_envs,)
            action = flat if isinstance(action_space, spaces.Discrete) else self._action.shape
            self._usual_shapes = seen.shape, seen.shape, action, flat, flat
            fields = seen, seen, self._action, self._reward, self._done
            self._usual_dtypes = tuple(field.dtype for field in fields)
        self._buffer = relive.ReplayBuffer(
            _storage(self.buffer_size * n_envs, entries if compress_images else {}),
            sample_unit=self._n_step,
        )

    def _serve_observation(self, stored: Any, env: VecNormalize | None) -> Any:
        if isinstance(stored, Tensor):
            observation = stored if env is None else env.normalize_obs(stored.numpy())
            return torch.as_tensor(observation, device=self.device)
        if env is not None:
            stored = env.normalize_obs({key: value.numpy() for key, value in stored.items()})
        return {key: torch.as_tensor(value, device=self.device) for key, value in stored.items()}

    def _normalized_rewards(self, rewards: Tensor, info: Any, env: VecNormalize) -> Tensor:
        if self._n_step is None:
            return torch.as_tensor(env.normalize_reward(rewards.numpy()), device="cpu").float()
        # Normalizing clips, so it has to come before the sum.
        first, lane = (part[:, None] for part in info["index"])
        ahead = torch.arange(self._n_step.n, device="cpu")
        each = self.buffer["next", "reward"][lane, (first + ahead) % self.size(), 0]
        normalized = torch.as_tensor(env.normalize_reward(each.numpy()), device="cpu")
        terms = normalized * self._n_step.gamma**ahead
        taken = ahead < info["steps_to_next_obs"][:, None]
        return terms.where(taken, 0).sum(1, keepdim=True).float()


_add_outside_compile = _outside_compile(ReplayBuffer.add)


class _Field:
    """Gives a value the stored dtype and shape, which keeps its write in native code."""

    def __init__(self, name: str, shape: tuple[int, ...], dtype: Any, *, any_shape: bool) -> None:
        self.name, self.shape, self.dtype, self.any_shape = name, shape, np.dtype(dtype), any_shape
        self.size, self.may_round = int(np.prod(shape)), self.dtype.kind == "f"

    @classmethod
    def observed(cls, name: str, space: spaces.Space[Any], n_envs: int) -> _Field:
        shape = preprocessing.get_obs_shape(space)
        if isinstance(shape, dict):
            raise ValueError(f"{name} is a nested Dict, which Stable-Baselines3 does not take")
        any_shape = isinstance(space, spaces.Discrete)
        return cls(name, (n_envs, *shape), space.dtype, any_shape=any_shape)

    def fit(self, value: Any) -> NDArray[Any]:
        array = np.ascontiguousarray(value, self.dtype)
        if (
            array is not value
            and not self.may_round
            and not np.array_equal(array.ravel(), np.ravel(value))
        ):
            lost = np.ravel(value)[array.ravel() != np.ravel(value)][0]
            raise ValueError(
                f"{self.name} is stored as {self.dtype}, which cannot represent {lost}"
            )
        if array.shape == self.shape:
            return array
        if array.size == self.size and (self.any_shape or array.shape == self.shape[1:]):
            return array.reshape(self.shape)
        raise ValueError(f"{self.name} must have the shape {self.shape}; got {array.shape}")


class _Fields:
    """The same for each entry of a Dict observation."""

    def __init__(self, space: spaces.Dict, n_envs: int) -> None:
        self.fields = {
            key: _Field.observed(f"observation {key!r}", entry, n_envs)
            for key, entry in space.items()
        }

    def fit(self, observation: Any) -> dict[str, NDArray[Any]]:
        if len(observation) > len(self.fields):
            extra = sorted(observation.keys() - self.fields.keys())
            callers.warn(f"{extra} are not in the observation space, so not stored")
        return {key: field.fit(observation[key]) for key, field in self.fields.items()}


def _storage(
    size: int, entries: dict[tuple[str, ...], spaces.Space[Any]]
) -> relive.LazyTensorStorage:
    images = {
        key: space.shape
        for key, space in entries.items()
        if space.shape and preprocessing.is_image_space(space)
    }
    if not images:
        return relive.LazyTensorStorage(size, ndim=2)
    stack_dim = _channel_dim(list(images.values()))
    return relive.FrameStorage(size, frame_key=list(images), stack_dim=stack_dim, ndim=2)


def _channel_dim(shapes: list[tuple[int, ...]]) -> int | None:
    """Each channel counts as a frame, so stacks need no telling apart from colours."""
    for dim in (0, -1):
        if all(shape[dim] <= min(*shape, _MOST_STACKED_PLANES) for shape in shapes):
            return dim
    return None

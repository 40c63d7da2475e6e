"""A `replay_buffer_class` for Stable-Baselines3."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

import relive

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
_BUILT = ("_n_step", "_observation", "_action", "_reward", "_done", "buffer")


class ReplayBuffer(buffers.ReplayBuffer):
    """Stands in for Stable-Baselines3's `ReplayBuffer`, `DictReplayBuffer` and `NStepReplayBuffer`.

    The algorithm passes the arguments up to `optimize_memory_usage`, which changes nothing here.
    Pass the others in its `replay_buffer_kwargs`.

    Args:
        handle_timeout_termination: bootstrap from a step that a time limit cut off.
        n_steps: the most steps in a sampled transition.
        gamma: the algorithm's discount; needed if `n_steps` is more than 1.
        compress_images: keep image observations in a `FrameStorage`.

    Attributes:
        buffer: the `relive.ReplayBuffer` that holds the steps, as `[envs, steps]`.

    >>> from stable_baselines3 import DQN
    >>> model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=ReplayBuffer).learn(20)
    >>> model.replay_buffer.sample(8).observations.shape
    torch.Size([8, 4])
    """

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

    def add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[Any]
    ) -> None:
        """Writes one step of every environment."""
        terminated = done = self._done.fit(done)
        if self.handle_timeout_termination and np.count_nonzero(done):
            timeouts = [info.get("TimeLimit.truncated", False) for info in infos]
            terminated = done & ~self._done.fit(timeouts)
        self.buffer.add(
            {
                "observation": self._fit_observation(obs),
                "action": self._action.fit(action),
                "next": {
                    "observation": self._fit_observation(next_obs),
                    "reward": self._reward.fit(reward),
                    "done": done,
                    "terminated": terminated,
                },
            }
        )
        self.pos += 1
        if self.pos == self.buffer_size:
            self.pos, self.full = 0, True

    def sample(  # type: ignore[override]
        self, batch_size: int, env: VecNormalize | None = None
    ) -> ReplayBufferSamples | DictReplayBufferSamples:
        """Uniform transitions on `device`, normalized by `env`'s present statistics."""
        if self._n_step is None:
            batch, info = self.buffer.sample(batch_size), {}
        else:
            batch, info = self.buffer.sample(batch_size, return_info=True)
        after = batch["next"]
        rewards = after["reward"]
        if env is not None and env.norm_reward:
            rewards = self._normalized_rewards(rewards, info, env)
        is_dict = isinstance(self._observation, dict)
        return (DictReplayBufferSamples if is_dict else ReplayBufferSamples)(
            observations=self._serve_observation(batch["observation"], env),
            actions=batch["action"].to(self.device),
            next_observations=self._serve_observation(after["observation"], env),
            dones=after["terminated"].to(self.device, torch.float32),
            rewards=rewards.to(self.device),
            discounts=None if self._n_step is None else info["gamma"][:, None].to(self.device),
        )

    def reset(self) -> None:
        """Forgets every step."""
        self.buffer.empty()
        super().reset()

    @property
    def dones(self) -> Tensor:  # type: ignore[override]
        """A `[steps, envs]` view of the episodes' ends, which `learn` may set when it restarts."""
        ends: Tensor = self.buffer["next", "done"]
        return ends[..., 0].T

    def __getstate__(self) -> dict[str, Any]:
        """Plain values only, so that a saved file names none of Relive's internal classes."""
        attributes = {name: value for name, value in vars(self).items() if name not in _BUILT}
        return {
            "version": _FORMAT_VERSION,
            "options": attributes.pop("_options"),
            "attributes": attributes,
            "buffer": self.buffer.state_dict(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.get("version")) != _FORMAT_VERSION:
            raise ValueError(
                f"the saved buffer has format version {version!r}, but this Relive reads only "
                f"{_FORMAT_VERSION}; upgrade it"
            )
        vars(self).update(state["attributes"], _options=state["options"])
        self._build(**state["options"])
        self.buffer.load_state_dict(state["buffer"])

    def _build(self, n_steps: int, gamma: float | None, compress_images: bool) -> None:
        """Sets the attributes in `_BUILT`."""
        observation_space, action_space = self.observation_space, self.action_space
        n_envs = self.n_envs
        self._n_step = None if gamma is None else relive.NStep(n_steps, gamma)
        entries: dict[tuple[str, ...], spaces.Space[Any]] = {("observation",): observation_space}
        self._observation: _Field | dict[str, _Field]
        if isinstance(observation_space, spaces.Dict):
            entries = {("observation", key): space for key, space in observation_space.items()}
            self._observation = {
                key: _Field.observed(f"observation {key!r}", space, n_envs)
                for key, space in observation_space.items()
            }
        else:
            self._observation = _Field.observed("observation", observation_space, n_envs)
        dtype = np.float32 if action_space.dtype == np.float64 else action_space.dtype
        self._action = _Field("action", (n_envs, self.action_dim), dtype, any_shape=True)
        self._reward = _Field("reward", (n_envs, 1), np.float32, any_shape=True)
        self._done = _Field("done", (n_envs, 1), np.bool_, any_shape=True)
        self.buffer = relive.ReplayBuffer(
            _storage(self.buffer_size * n_envs, entries if compress_images else {}),
            sample_unit=self._n_step,
        )

    def _fit_observation(self, observation: Any) -> Any:
        if isinstance(self._observation, dict):
            return {key: field.fit(observation[key]) for key, field in self._observation.items()}
        return self._observation.fit(observation)

    def _serve_observation(self, stored: Any, env: VecNormalize | None) -> Any:
        if isinstance(stored, Tensor):
            observation = stored if env is None else env.normalize_obs(stored.numpy())
            return torch.as_tensor(observation, device=self.device)
        if env is not None:
            stored = env.normalize_obs({key: value.numpy() for key, value in stored.items()})
        return {key: torch.as_tensor(value, device=self.device) for key, value in stored.items()}

    def _normalized_rewards(self, rewards: Tensor, info: Any, env: VecNormalize) -> Tensor:
        if self._n_step is None:
            return torch.as_tensor(env.normalize_reward(rewards.numpy()), dtype=torch.float32)
        # Normalizing clips, so it has to come before the sum.
        first, lane = (part[:, None] for part in info["index"])
        ahead = torch.arange(self._n_step.n)
        each = self.buffer["next", "reward"][lane, (first + ahead) % self.size(), 0]
        terms = torch.as_tensor(env.normalize_reward(each.numpy())) * self._n_step.gamma**ahead
        taken = ahead < info["steps_to_next_obs"][:, None]
        return terms.where(taken, 0).sum(1, keepdim=True).float()


class _Field:
    """Gives a value the stored dtype and shape, which keeps its write in native code."""

    def __init__(self, name: str, shape: tuple[int, ...], dtype: Any, *, any_shape: bool) -> None:
        self.name, self.shape, self.dtype, self.any_shape = name, shape, np.dtype(dtype), any_shape
        self.size = int(np.prod(shape))

    @classmethod
    def observed(cls, name: str, space: spaces.Space[Any], n_envs: int) -> _Field:
        shape = preprocessing.get_obs_shape(space)
        if isinstance(shape, dict):
            raise ValueError(f"{name} is a nested Dict, which Stable-Baselines3 does not take")
        any_shape = isinstance(space, spaces.Discrete)
        return cls(name, (n_envs, *shape), space.dtype, any_shape=any_shape)

    def fit(self, value: Any) -> NDArray[Any]:
        array = np.ascontiguousarray(value, self.dtype)
        if array.shape == self.shape:
            return array
        if array.size == self.size and (self.any_shape or array.shape == self.shape[1:]):
            return array.reshape(self.shape)
        raise ValueError(f"{self.name} must have the shape {self.shape}; got {array.shape}")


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

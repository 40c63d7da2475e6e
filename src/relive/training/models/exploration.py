"""Modules that follow a policy and perturb its action."""

from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor, nn

from relive.training.checks import check_count, check_finite, check_fraction, check_not_negative
from relive.training.models.bounds import bounds_of, is_real_box


def is_exploring(by_default: bool = True) -> bool:
    """Whether the collection or evaluation under way explores; outside those, ``by_default``."""
    kind = interaction_type()
    return by_default if kind is None else kind == InteractionType.RANDOM


class Exploration(nn.Module):
    """Counts frames, over which the amount of exploration changes linearly."""

    def __init__(self, annealing_num_steps: int) -> None:
        super().__init__()
        self.annealing_num_steps = check_count("annealing_num_steps", annealing_num_steps)
        self._frames = 0

    def step(self, frames: int = 1) -> None:
        self._frames += check_count("frames", frames, minimum=0)

    def get_extra_state(self) -> int:
        return self._frames

    def set_extra_state(self, state: int) -> None:
        self._frames = state

    def _annealed(self, first: float, last: float) -> float:
        return last + (first - last) * max(0.0, 1 - self._frames / self.annealing_num_steps)


class EGreedyModule(Exploration):
    """Replaces each ``action`` by a uniformly random one with probability ``eps``.

    ``eps`` goes linearly from ``eps_init`` to ``eps_end`` over ``annealing_num_steps`` frames,
    counted by ``step``. The module does nothing during an evaluation.

    Args:
        spec: the environment's ``Discrete`` action space.
    """

    def __init__(
        self,
        spec: gym.Space[Any],
        eps_init: float = 1.0,
        eps_end: float = 0.1,
        annealing_num_steps: int = 1000,
    ) -> None:
        super().__init__(annealing_num_steps)
        if not isinstance(spec, gym.spaces.Discrete):
            raise TypeError(f"epsilon-greedy needs a Discrete action space, got {spec!r}")
        self.eps_init = check_fraction("eps_init", eps_init)
        self.eps_end = check_fraction("eps_end", eps_end)
        self._low, self._high = int(spec.start), int(spec.start) + int(spec.n)

    @property
    def eps(self) -> float:
        return self._annealed(self.eps_init, self.eps_end)

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        if not is_exploring():
            return step
        action = step["action"]
        if self._low and ((action < self._low) | (action >= self._high)).any():
            raise ValueError(
                f"the policy's action is {action.tolist()}, but the space has {self._low} to "
                f"{self._high - 1}; add its start to an index, as QValueActor.for_space does"
            )
        if action.ndim == 0:
            # A collector's single action: one draw usually settles it.
            if torch.rand((), device="cpu").item() < self.eps:
                step.set("action", torch.randint_like(action, self._low, self._high))
            return step
        explore = torch.rand(action.shape, device=action.device) < self.eps
        random = torch.randint_like(action, self._low, self._high)
        return step.set("action", torch.where(explore, random, action))


class AdditiveGaussianModule(Exploration):
    """Adds ``sigma * Normal(mean, std)`` to ``action``, and clamps the sum to the space's bounds.

    ``sigma`` goes linearly from ``sigma_init`` to ``sigma_end`` over ``annealing_num_steps``
    frames, counted by ``step``. The module does nothing during an evaluation.

    Args:
        spec: the ``Box`` action space of one environment.
        std: in the action's own units: a number, or a tensor with one for each entry.
    """

    std: Tensor

    def __init__(
        self,
        spec: gym.Space[Any],
        sigma_init: float = 1.0,
        sigma_end: float = 0.1,
        annealing_num_steps: int = 1000,
        mean: float = 0.0,
        std: float | Tensor = 1.0,
        *,
        action_key: str | tuple[str, ...] = "action",
    ) -> None:
        super().__init__(annealing_num_steps)
        if not is_real_box(spec):
            raise TypeError(f"Gaussian noise needs a Box action space of floats, got {spec!r}")
        self.sigma_init = check_not_negative("sigma_init", sigma_init)
        self.sigma_end = check_not_negative("sigma_end", sigma_end)
        self.mean = check_finite("mean", mean)
        self.action_key = action_key
        self.bounds = bounds_of(spec)
        std = torch.as_tensor(std, dtype=torch.float32).clone()
        if std.shape not in ((), spec.shape) or not (std.isfinite() & (std >= 0)).all():
            raise ValueError(
                f"std must be finite, at least 0, and of shape () or {spec.shape}, got {std}"
            )
        self.register_buffer("std", std)

    @property
    def sigma(self) -> float:
        return self._annealed(self.sigma_init, self.sigma_end)

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        if not is_exploring():
            return step
        action = step[self.action_key]
        noise = torch.randn_like(action).mul_(self.std).add_(self.mean)
        return step.set(self.action_key, self.bounds.clamp(action.add(noise, alpha=self.sigma)))

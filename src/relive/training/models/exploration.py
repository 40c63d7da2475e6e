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
        """Advance the schedule of exploration. Call it after each collected batch.

        Args:
            frames: how many frames were collected since the last call.

        Raises:
            ValueError: if ``frames`` is not an integer of at least 0.
        """
        self._frames += check_count("frames", frames, minimum=0)

    def get_extra_state(self) -> int:
        """Give ``state_dict`` the schedule's position.

        Returns:
            The number of frames counted so far.
        """
        return self._frames

    def set_extra_state(self, state: int) -> None:
        """Restore the schedule's position, for ``load_state_dict``.

        Args:
            state: what ``get_extra_state`` returned.
        """
        self._frames = state

    def _annealed(self, first: float, last: float) -> float:
        return last + (first - last) * max(0.0, 1 - self._frames / self.annealing_num_steps)


class EGreedyModule(Exploration):
    """Epsilon-greedy exploration: replaces each action by a random one with probability ``eps``.

    Call it on a step after the policy. It does nothing during an evaluation.

    Args:
        spec: the ``Discrete`` action space of one environment.
        eps_init: the probability at first.
        eps_end: the probability once annealing is over.
        annealing_num_steps: the number of frames, counted by ``step``, over which the probability
            goes linearly from the one to the other.

    Raises:
        TypeError: if ``spec`` is not a ``Discrete`` space.
        ValueError: if a probability is not between 0 and 1, or ``annealing_num_steps`` is below 1.

    Examples:
        >>> explore = EGreedyModule(gym.spaces.Discrete(4), 1.0, 0.0, annealing_num_steps=100)
        >>> explore.step(75)
        >>> explore.eps
        0.25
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
        """The present probability of a random action."""
        return self._annealed(self.eps_init, self.eps_end)

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        """Replace some of the policy's actions by uniformly random ones.

        Args:
            step: one step or a batch of them, with the policy's ``action``.

        Returns:
            ``step`` itself, with the new ``action``.

        Raises:
            ValueError: if the space does not start at 0, and an action lies outside it.
        """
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
    """Gaussian exploration: adds ``sigma * Normal(mean, std)`` to each action, within its bounds.

    Call it on a step after the policy. It does nothing during an evaluation.

    Args:
        spec: the ``Box`` action space of one environment, to whose bounds the sum is clamped.
        sigma_init: the scale ``sigma`` at first.
        sigma_end: the scale once annealing is over.
        annealing_num_steps: the number of frames, counted by ``step``, over which the scale goes
            linearly from the one to the other.
        mean: the noise's mean before scaling, in the action's own units.
        std: its standard deviation before scaling, in the action's own units: a number, or a
            tensor of the action's shape.
        action_key: where a step has the action.

    Raises:
        TypeError: if ``spec`` is not a ``Box`` of floats.
        ValueError: if a number is out of range, or ``std`` has another shape.

    Examples:
        >>> from tensordict import TensorDict
        >>> explore = AdditiveGaussianModule(gym.spaces.Box(-1, 1, (2,)), std=0.3)
        >>> explore(TensorDict(action=torch.zeros(2)))["action"].abs().max() <= 1
        tensor(True)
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
        """The present scale of the noise."""
        return self._annealed(self.sigma_init, self.sigma_end)

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        """Add noise to the policy's actions.

        Args:
            step: one step or a batch of them, with the policy's action at ``action_key``.

        Returns:
            ``step`` itself, with the new action.
        """
        if not is_exploring():
            return step
        action = step[self.action_key]
        noise = torch.randn_like(action).mul_(self.std).add_(self.mean)
        return step.set(self.action_key, self.bounds.clamp(action.add(noise, alpha=self.sigma)))

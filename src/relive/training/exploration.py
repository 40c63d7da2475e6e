"""Modules that follow a policy and perturb its action."""

from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType, interaction_type
from torch import nn

from relive.training.checks import check_count, check_fraction


class EGreedyModule(nn.Module):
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
        super().__init__()
        if not isinstance(spec, gym.spaces.Discrete):
            raise TypeError(f"epsilon-greedy needs a Discrete action space, got {spec!r}")
        self.eps_init = check_fraction("eps_init", eps_init)
        self.eps_end = check_fraction("eps_end", eps_end)
        self.annealing_num_steps = check_count("annealing_num_steps", annealing_num_steps)
        self._low, self._high = int(spec.start), int(spec.start + spec.n)
        self._frames = 0

    @property
    def eps(self) -> float:
        remaining = max(0.0, 1 - self._frames / self.annealing_num_steps)
        return self.eps_end + (self.eps_init - self.eps_end) * remaining

    def step(self, frames: int = 1) -> None:
        self._frames += check_count("frames", frames, minimum=0)

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        if interaction_type() not in (None, InteractionType.RANDOM):
            return step
        action = step["action"]
        if action.ndim == 0:
            # A collector's single action: one draw usually settles it.
            if torch.rand(()).item() < self.eps:
                step.set("action", torch.randint_like(action, self._low, self._high))
            return step
        explore = torch.rand(action.shape, device=action.device) < self.eps
        random = torch.randint_like(action, self._low, self._high)
        return step.set("action", torch.where(explore, random, action))

    def get_extra_state(self) -> int:
        return self._frames

    def set_extra_state(self, state: int) -> None:
        self._frames = state

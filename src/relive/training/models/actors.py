"""Networks from observations to actions or their distributions, and the policies around them."""

from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution
from typing_extensions import Self

from relive.training.models.bounds import ActionBounds
from relive.training.models.distributions import ClippedNormal, TanhNormal
from relive.training.models.exploration import is_exploring

_LOG_SCALE_RANGE = (-20.0, 2.0)


class Actor(nn.Module):
    """Writes ``action``: what ``module`` returns for ``observation``.

    If that is a distribution, the action is a sample while exploring, and else the mode. It is
    always the mode in ``eval`` mode, as for a loaded policy, unless an evaluation asks to explore.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        action = self.module(step["observation"])
        if isinstance(action, Distribution):
            action = action.sample() if is_exploring(by_default=self.training) else action.mode
        return step.set("action", action)


class QValueActor(nn.Module):
    """The greedy policy of a Q-network: writes the best action to ``action``.

    Args:
        module: maps observations ``[..., *observation_shape]`` to values ``[..., actions]``.

    Attributes:
        first_action: the action of the first value; 0 unless it comes from ``for_space``.
    """

    _first_action = 0

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    @classmethod
    def for_space(cls, module: nn.Module, spec: gym.Space[Any]) -> Self:
        """An actor whose actions count from the ``start`` of ``spec``, a ``Discrete`` space."""
        if not isinstance(spec, gym.spaces.Discrete):
            raise TypeError(f"spec must be a Discrete action space, got {spec!r}")
        actor = cls(module)
        actor._first_action = int(spec.start)
        return actor

    @property
    def first_action(self) -> int:
        return self._first_action

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        best = self.module(step["observation"]).argmax(-1)
        return step.set("action", best + self._first_action if self._first_action else best)


class CategoricalHead(nn.Module):
    """Takes ``body``'s outputs as the logits of discrete actions."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, observation: Tensor) -> Categorical:
        return Categorical(logits=self.body(observation), validate_args=False)


class _BoxHead(nn.Module):
    def __init__(self, body: nn.Module, bounds: ActionBounds) -> None:
        super().__init__()
        self.body = body
        self.bounds = bounds


class TanhHead(_BoxHead):
    """Squashes ``body``'s outputs into the bounds."""

    def forward(self, observation: Tensor) -> Tensor:
        return self.bounds.from_unit(self.body(observation).tanh())


class TanhNormalHead(_BoxHead):
    """Takes ``body``'s outputs as the means, then the log scales, of a ``TanhNormal``."""

    def forward(self, observation: Tensor) -> TanhNormal:
        loc, log_scale = self.body(observation).chunk(2, -1)
        return TanhNormal(loc, nn.functional.hardtanh(log_scale, *_LOG_SCALE_RANGE), self.bounds)


class ClippedNormalHead(_BoxHead):
    """Takes ``body``'s outputs as the means of a ``ClippedNormal``, whose scales are learnt."""

    def __init__(self, body: nn.Module, bounds: ActionBounds) -> None:
        super().__init__(body, bounds)
        self.log_scale = nn.Parameter(torch.zeros(bounds.size))

    def forward(self, observation: Tensor) -> ClippedNormal:
        return ClippedNormal(self.body(observation), self.log_scale, self.bounds)

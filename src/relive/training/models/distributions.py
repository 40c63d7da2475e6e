"""Distributions of actions in a ``Box``.

Their parameters and densities are in the units of [-1, 1], so one setting of the entropy suits
any bounds. They skip torch's checks of arguments, which cost more than their arithmetic.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn import functional

from relive.training.models.bounds import ActionBounds

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class _BoxNormal(Distribution):
    def __init__(self, loc: Tensor, log_scale: Tensor, bounds: ActionBounds) -> None:
        super().__init__(loc.shape[:-1], torch.Size(bounds.shape), validate_args=False)
        self._loc, self._log_scale, self._bounds = loc, log_scale, bounds

    def _draw(self, sample_shape: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Standard noise, and the Gaussian sample that it gives."""
        loc = self._loc
        noise = torch.randn((*sample_shape, *loc.shape), dtype=loc.dtype, device=loc.device)
        return noise, loc.addcmul(self._log_scale.exp(), noise)

    def _standardize(self, gaussian: Tensor) -> Tensor:
        return (gaussian - self._loc) / self._log_scale.exp()

    def _gaussian_log_density(self, noise: Tensor) -> Tensor:
        return (-0.5 * noise * noise - _LOG_ROOT_TWO_PI) - self._log_scale


class TanhNormal(_BoxNormal):
    """A Gaussian squashed into the bounds by tanh."""

    has_rsample = True
    _last: tuple[Tensor, Tensor, Tensor] | None = None

    @property
    def mode(self) -> Tensor:
        """The squashed mean, which is the usual greedy action."""
        return self._bounds.from_unit(self._loc.tanh())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise, gaussian = self._draw(sample_shape)
        action = self._bounds.from_unit(gaussian.tanh())
        self._last = action, noise, gaussian  # tanh cannot be undone once it rounds to 1
        return action

    def log_prob(self, value: Tensor) -> Tensor:
        if self._last is not None and value is self._last[0]:
            _, noise, gaussian = self._last
        else:
            gaussian = self._bounds.to_unit(value).clamp(-1 + 1e-6, 1 - 1e-6).atanh()
            noise = self._standardize(gaussian)
        # Half of log(1 - tanh(x)^2), in a form that stays finite.
        half_log_slope = math.log(2) - gaussian - functional.softplus(-2 * gaussian)
        return self._gaussian_log_density(noise).sub(half_log_slope, alpha=2).sum(-1)


class ClippedNormal(_BoxNormal):
    """A Gaussian clamped to the bounds, where it has its tails' mass (Fujita and Maeda 2018).

    So the action that the environment got is also the one that a policy gradient needs.
    """

    @property
    def mode(self) -> Tensor:
        return self._bounds.clamp(self._bounds.from_unit(self._loc))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        _, gaussian = self._draw(sample_shape)
        return self._bounds.clamp(self._bounds.from_unit(gaussian.detach()))

    def log_prob(self, value: Tensor) -> Tensor:
        bounds = self._bounds
        noise = self._standardize(bounds.to_unit(value))
        at_low, at_high = bounds.flatten(value <= bounds.low), bounds.flatten(value >= bounds.high)
        tail = torch.special.log_ndtr(torch.where(at_low, noise, -noise))
        return torch.where(at_low | at_high, tail, self._gaussian_log_density(noise)).sum(-1)

    def entropy(self) -> Tensor:
        """That of the Gaussian before clamping."""
        return (self._log_scale + (0.5 + _LOG_ROOT_TWO_PI)).expand_as(self._loc).sum(-1)

"""N-step returns, computed when sampled."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from relive import _native
from relive.engine import boundaries
from relive.engine.devices import send
from relive.engine.episodes import Episodes
from relive.engine.items import stack
from relive.engine.tensordicts import replace_entry
from relive.parts import whole_number
from relive.positions import Info
from relive.units.base import EpisodeUnit, Expansion

_REWARD = ("next", "reward")
_MOST_STEPS = 10_000
_NATIVE_DTYPES = (torch.float32, torch.float64)


class NStep(EpisodeUnit):
    """Turns each sampled step into a transition over up to `n` steps of its episode.

    All under "next" is that of the last step taken, except that its reward is the discounted sum.
    `steps_to_next_obs` counts the steps, and `gamma` is the discount to that power, so the target
    is `reward + gamma * ~terminated * value(next observation)`. Fewer steps are taken at the end
    of an episode or of what is written.

    >>> from relive import LazyTensorStorage, SamplerWithoutReplacement, TensorDictReplayBuffer
    >>> buffer = TensorDictReplayBuffer(
    ...     storage=LazyTensorStorage(9),
    ...     sampler=SamplerWithoutReplacement(shuffle=False),
    ...     sample_unit=NStep(2, gamma=0.5),
    ... )
    >>> _ = buffer.extend({"next": {"reward": torch.ones(3), "done": torch.zeros(3) > 0}})
    >>> batch = buffer.sample(3)
    >>> batch["next", "reward"], batch["gamma"]
    (tensor([1.5000, 1.5000, 1.0000]), tensor([0.2500, 0.2500, 0.5000]))
    """

    def __init__(self, n: int, gamma: float) -> None:
        self.n, self.gamma = whole_number("n", n), float(gamma)
        if not 0 <= self.gamma <= 1 or self.n > _MOST_STEPS:
            raise ValueError(
                f"gamma must be from 0 to 1, and n at most {_MOST_STEPS}; got {gamma}, {n}"
            )

    def _state_config(self) -> dict[str, Any]:
        return boundaries.unit_rule(boundaries.DONE)

    def _within(self, episodes: Episodes, anchors: Tensor, info: Info) -> Expansion:
        runs = episodes.runs
        slots, _, _, real = runs.lay_out(runs.starting_at(anchors, self.n), self.n)
        rewards = episodes.columns.read_key(_REWARD, slots)
        if rewards is None:
            raise boundaries.MissingKey(f"NStep needs the rewards under {_REWARD}")
        if type(rewards) is not Tensor:
            rewards = torch.as_tensor(stack(rewards) if isinstance(rewards, list) else rewards)
        if not rewards.is_floating_point():
            rewards = rewards.to(torch.get_default_dtype())
        is_native = rewards.is_cpu and rewards.dtype in _NATIVE_DTYPES
        returns, gamma, steps, last = (_native.discount if is_native else _discount)(
            rewards.contiguous(), slots, real, self.n, self.gamma
        )
        return Expansion(
            anchors, info | {"steps_to_next_obs": steps, "gamma": gamma}, slots, last, returns
        )

    def _finish(self, data: Any, extra: Tensor) -> Any:
        replace_entry(data, _REWARD, extra)
        return data


def _discount(
    rewards: Tensor, slots: Tensor, real: Tensor, n: int, gamma: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`_native.discount` for any float dtype, leaving the rewards on their device."""
    real, windows = real.view(-1, n), rewards.view(len(slots) // n, n, *rewards.shape[1:])
    steps, spread = real.sum(1), (-1, n, *[1] * (rewards.ndim - 1))
    powers = gamma ** torch.arange(n + 1, dtype=torch.float64)
    precise = torch.promote_types(rewards.dtype, torch.float32)
    weights = send(powers[:n].to(precise), rewards.device).view(spread)
    # Padding repeats the last reward, which a weight of zero would not cancel if it is infinite.
    terms = torch.where(send(real, rewards.device).view(spread), windows * weights, 0)
    returns, discounts = terms.sum(1).to(rewards.dtype), powers[steps].to(rewards.dtype)
    return returns, discounts, steps, slots[n - 1 :: n].contiguous()

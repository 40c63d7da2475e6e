"""N-step returns, computed when sampled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from relive import _native
from relive.api.parts import setting
from relive.api.units.agents import Group, group_of, groups_in
from relive.api.units.base import EpisodeUnit, Expansion
from relive.engine.positions import Info
from relive.fields.entries import as_tensor
from relive.indexes import boundaries
from relive.indexes.episodes import AGENTS, Episodes
from relive.records.structure import NestedKey, Path, as_path
from relive.records.tensordicts import replace_entry
from relive.runtime.devices import CPU, send
from relive.runtime.numbers import whole_number

_KEYS = ("reward_key", "reward_keys", "done_key", "done_keys")
_MOST_STEPS = 10_000
_SUMMED_DTYPES = (torch.float32, torch.float64)


class NStep(EpisodeUnit):
    """Turns each sampled step into a transition over up to `n` steps of its episode.

    All under "next" is that of the last step taken, except that its reward is the discounted sum.
    `steps_to_next_obs` counts the steps, and `gamma` is the discount to that power, so the target
    is `reward + gamma * ~terminated * value(next observation)`. Fewer steps are taken at the end
    of an episode or of what is written.

    Where each agent has its own flags, its return stops at the first that is set, and its entries
    under "next" are those of that step. Its own `gamma` and `steps_to_next_obs` lie beside them.

    Args:
        reward_key, reward_keys: the entries to sum; by default "reward".
        done_key: the flag that ends an episode; by default "done". So do `terminated` and
            `truncated` beside it, and the usual flags of a reward's group and of enclosing ones.
        done_keys: further flags that do, if they are stored.

    Keys are under "next", whether or not they start with it.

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

    n: int = setting()
    gamma: float = setting()
    reward_key: NestedKey | None = setting(replaces="reward_keys")
    reward_keys: Sequence[NestedKey] | None = setting(replaces="reward_key")
    done_key: NestedKey | None = setting()
    done_keys: Sequence[NestedKey] | None = setting()

    def __init__(
        self,
        n: int,
        gamma: float,
        *,
        reward_key: NestedKey | None = None,
        reward_keys: Sequence[NestedKey] | None = None,
        done_key: NestedKey | None = None,
        done_keys: Sequence[NestedKey] | None = None,
    ) -> None:
        self.n, self.gamma = n, gamma
        self.reward_key, self.reward_keys = reward_key, reward_keys
        self.done_key, self.done_keys = done_key, done_keys
        self._configure()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(dict.fromkeys(_KEYS) | state)  # a pickle from release 1 names no keys
        NStep._configure(self)

    def _configure(self) -> None:
        self._normalize(n=whole_number("n", self.n), gamma=float(self.gamma))
        if not 0 <= self.gamma <= 1 or self.n > _MOST_STEPS:
            raise ValueError(
                f"gamma must be from 0 to 1, and n at most {_MOST_STEPS}; "
                f"got {self.gamma}, {self.n}"
            )
        if self.reward_keys is not None and (self.reward_key is not None or not self.reward_keys):
            raise ValueError("give reward_key, or else at least one key in reward_keys")
        self._rewards = _under_next(self.reward_keys or [self.reward_key or "reward"])
        (self._done,) = _under_next([self.done_key or "done"])
        own = [boundaries.sibling(path, "done") for path in self._rewards if len(path) > 2]
        around = (path for done in (self._done, *own) for path in boundaries.flags_around(done))
        self._flags = _under_next([*around, *_under_next(self.done_keys or [])])

    def _state_config(self) -> dict[str, Any]:
        return boundaries.unit_rule(self._done) | {"ends": [*map(list, self._flags)]}

    def _within(self, episodes: Episodes, anchors: Tensor, info: Info) -> Expansion:
        runs, columns, n = episodes.runs, episodes.columns, self.n
        slots, _, _, real = runs.lay_out(runs.starting_at(anchors, n), n)
        if (
            self._done != boundaries.DONE
            and columns.entries([self._done], slots[:1])[self._done] is None
        ):
            raise boundaries.MissingKey(f"NStep needs the flags under {self._done}; check done_key")
        groups: list[Group] = []
        if episodes.status[0] & AGENTS and len(anchors):
            groups = groups_in(columns, self._flags, slots.view(-1, n), real.view(-1, n).sum(1))
        entries = {}
        for path in self._rewards:
            rewards = columns.read_key(path, slots)
            if type(rewards) is not Tensor or rewards.dtype not in _SUMMED_DTYPES:
                rewards = _summable(rewards, path)
            if groups and (group := group_of(groups, path, rewards)):
                rewards = group.until_done(rewards, n)
            entries[path], gamma, steps, last = (_native.discount if rewards.is_cpu else _discount)(
                rewards.contiguous(), slots, real, n, self.gamma
            )
        for group in groups:
            device, own = entries[path].device, (self.gamma ** group.steps.double()).to(gamma.dtype)
            entries[(*group.parent, "gamma")] = send(own, device)
            entries[(*group.parent, "steps_to_next_obs")] = send(group.steps, device)
        info = info | {"steps_to_next_obs": steps, "gamma": gamma}
        return Expansion(anchors, info, slots, last, (entries, groups))

    def _finish(self, data: Any, extra: tuple[dict[Path, Tensor], list[Group]]) -> Any:
        entries, groups = extra
        for group in groups:
            group.stop_early(data)
        for path in entries:
            replace_entry(data, path, entries[path])
        return data


def _under_next(keys: Sequence[NestedKey]) -> list[Path]:
    paths = map(as_path, [keys] if isinstance(keys, str) else keys)
    return list(dict.fromkeys(path if path[0] == "next" else ("next", *path) for path in paths))


def _summable(values: Any, path: Path) -> Tensor:
    """Half precision would overflow in a sum, and round a discount such as 0.999 to 1."""
    if values is None:
        raise boundaries.MissingKey(f"NStep needs the rewards under {path}; see reward_keys")
    rewards = as_tensor(values, path)
    if rewards.is_complex():
        raise TypeError(f"the rewards under {path} must be real numbers")
    if rewards.is_floating_point():
        return rewards if rewards.dtype in _SUMMED_DTYPES else rewards.float()
    rounded = rewards.float()
    # Looking at values on an accelerator would wait for it.
    return rewards.double() if rewards.is_cpu and (rounded.abs() >= 2**24).any() else rounded


def _discount(
    rewards: Tensor, slots: Tensor, real: Tensor, n: int, gamma: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`_native.discount`, leaving the rewards on their device."""
    real, windows = real.view(-1, n), rewards.view(len(slots) // n, n, *rewards.shape[1:])
    steps, spread = real.sum(1), (-1, n, *[1] * (rewards.ndim - 1))
    powers = gamma ** torch.arange(n + 1, dtype=torch.float64, device=CPU)
    weights = send(powers[:n].to(rewards.dtype), rewards.device).view(spread)
    # Padding repeats the last reward, which a weight of zero would not cancel if it is infinite.
    terms = torch.where(send(real, rewards.device).view(spread), windows * weights, 0)
    returns, discounts = terms.sum(1), powers[steps].to(rewards.dtype)
    return returns, discounts, steps, slots[n - 1 :: n].contiguous()

"""N-step returns, computed when sampled."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from relive import _native
from relive.engine import boundaries
from relive.engine.ring import VIEWED
from relive.fields.entries import as_tensor
from relive.indexes.episodes import AGENTS, Episodes
from relive.pipeline.base import Data
from relive.pipeline.expanders.agents import Group, group_of, groups_in
from relive.pipeline.expanders.episodes import EpisodeRule, Expansion, Finisher
from relive.records.structure import Path
from relive.records.tensordicts import replace_entry
from relive.runtime.devices import CPU, send
from relive.runtime.seeds import Seeds
from relive.selectors.base import Selection

STEPS_KEY, GAMMA_KEY = "steps_to_next_obs", "gamma"
_SUMMED_DTYPES = (torch.float32, torch.float64)


@dataclass(frozen=True)
class NStepRule(EpisodeRule):
    """See `NStep`."""

    n: int
    gamma: float
    rewards: list[Path]
    done: Path
    flags: list[Path]  # all that can end an episode, or an agent's part in it

    def adds(self, key: Path) -> bool:
        return key[-1] in (STEPS_KEY, GAMMA_KEY)  # a group of agents has its own

    def expand(self, episodes: Episodes, anchors: Selection, seeds: Seeds) -> Expansion:
        runs, columns, n = episodes.runs, episodes.columns, self.n
        if (
            self.done != boundaries.DONE
            and columns.entries([self.done], anchors.slots[:1])[self.done] is None
        ):
            raise lacking(f"the flags under {self.done}; check done_key")
        if (column := self.summed_in_place(episodes)) is not None:
            sums, gamma, steps, last = _native.n_step_returns(
                runs, columns.table, column, anchors.slots, n, self.gamma
            )
            return _selection(anchors, {self.rewards[0]: sums}, [], gamma, steps, last), []
        slots, _, _, real = runs.lay_out(runs.starting_at(anchors.slots, n), n)
        groups: list[Group] = []
        if episodes.status[0] & AGENTS and len(anchors.slots):
            groups = groups_in(columns, self.flags, slots.view(-1, n), real.view(-1, n).sum(1))
        entries = {}
        for path in self.rewards:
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
            entries[(*group.parent, GAMMA_KEY)] = send(own, device)
            entries[(*group.parent, STEPS_KEY)] = send(group.steps, device)
        return _selection(anchors, entries, groups, gamma, steps, last), [slots]

    def summed_in_place(self, episodes: Episodes) -> int | None:
        """Held. The column of the rewards, if one native call can sum them where they lie."""
        columns, (path, *others) = episodes.columns, self.rewards
        if others or episodes.status[0] & AGENTS or episodes.ring.counters[VIEWED]:
            return None
        column = columns.native_columns.get(path)
        return column if column is not None and _native.can_sum(columns.table, column) else None


def _selection(
    anchors: Selection,
    entries: dict[Path, Tensor],
    groups: list[Group],
    gamma: Tensor,
    steps: Tensor,
    last: Tensor,
) -> Selection:
    info = anchors.info | {STEPS_KEY: steps, GAMMA_KEY: gamma}
    finish = Finisher(partial(_put_returns, entries, groups), None if groups else (*entries,))
    return Selection(anchors.slots, info, False, {("next",): last}, finish)


def _put_returns(entries: dict[Path, Tensor], groups: list[Group], data: Data) -> None:
    for group in groups:
        group.stop_early(data)
    for path, values in entries.items():
        replace_entry(data, path, values)


def lacking(what: str) -> boundaries.MissingKey:
    return boundaries.MissingKey(
        f"NStep needs {what}. LeRobot's keys have no next observation, so with those use "
        'Window({"next.reward": range(n), "observation.state": [0, n]})'
    )


def _summable(values: object, path: Path) -> Tensor:
    """Half precision would overflow in a sum, and round a discount such as 0.999 to 1."""
    if values is None:
        raise lacking(f"the rewards under {path}; see reward_keys")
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

"""N-step returns and windows, as `pipeline/expanders` defines them."""

from __future__ import annotations

import torch
from torch import Tensor

from relive.device.edits import take
from relive.device.episodes import Episodes
from relive.device.table import Table, Values
from relive.engine import boundaries
from relive.engine.positions import PAD_KEY
from relive.pipeline.expanders.n_step import GAMMA_KEY, STEPS_KEY, NStepRule, lacking
from relive.pipeline.expanders.windows import WindowRule
from relive.records.structure import Path
from relive.runtime.tracing import fixed
from relive.selectors.base import Selection


def n_steps(rule: NStepRule, episodes: Episodes, table: Table, anchors: Selection) -> Selection:
    """Its `extra` has the returns, by their keys."""
    if rule.done != boundaries.DONE and not table.has(rule.done):
        raise lacking(f"the flags under {rule.done}; check done_key")
    ring, slots = episodes.ring, anchors.slots
    last = episodes.around(slots)[1].clamp_max(rule.n - 1).unsqueeze(1)
    place = ring.arange(rule.n)
    window, is_real = ring.moved(slots.unsqueeze(1), torch.minimum(place, last)), place <= last
    powers = rule.gamma ** torch.arange(rule.n + 1, dtype=torch.float64, device=ring.device)
    returns: Values = {}
    for path in rule.rewards:
        rewards = _summable(table.read_key(path, window), path)
        discounts = powers.to(rewards.dtype)
        within = [1] * (rewards.ndim - 2)
        terms = rewards * discounts[:-1].view(-1, *within)
        # Padding repeats the last reward, which a weight of zero would not cancel if infinite.
        returns[path] = torch.where(is_real.view(*is_real.shape, *within), terms, 0).sum(1)
    steps = last.squeeze(1) + 1
    info = {**anchors.info, STEPS_KEY: steps, GAMMA_KEY: take(discounts, steps)}
    return Selection(slots, info, False, {("next",): window[:, -1]}, returns)


def _summable(rewards: Tensor | None, path: Path) -> Tensor:
    if rewards is None:
        raise lacking(f"the rewards under {path}; see reward_keys")
    if rewards.dtype.is_complex:
        raise TypeError(f"the rewards under {path} must be real numbers")
    return rewards if rewards.dtype == torch.float64 else rewards.float()


def windows(rule: WindowRule, episodes: Episodes, table: Table, anchors: Selection) -> Selection:
    ring, slots, sources = episodes.ring, anchors.slots, {}
    before, after = episodes.around(slots)
    info = {key: value for key, value in anchors.info.items() if not rule.covers(key)}
    for path, steps in rule.steps.items():
        wanted = ring.offsets(fixed(steps))
        offsets = wanted.clamp(-before.unsqueeze(-1), after.unsqueeze(-1))
        sources[path] = ring.moved(slots.unsqueeze(-1), offsets)
        info[(PAD_KEY, *path)] = offsets != wanted
    return Selection(slots, info, False, sources)

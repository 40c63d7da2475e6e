"""The slots of a batch. Where there can be none, they are all `blank`, and a fault is noted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from relive.device import tree
from relive.device.edits import take
from relive.device.episodes import Episodes
from relive.device.faults import both
from relive.device.priorities import Priorities, PrioritizedStarts
from relive.device.random import RandomState
from relive.device.store import DeviceStore
from relive.engine.positions import GENERATION_KEY, WEIGHT_KEY, Info
from relive.selectors.base import Selection
from relive.selectors.prioritized import NO_PRIORITY
from relive.selectors.slices import SliceSettings


class DeviceLink(Protocol):
    """A part at work on a resident storage, as `Link` is on an ordinary one."""

    store: DeviceStore

    @property
    def settings(self) -> Any: ...
    @property
    def index(self) -> Callable[[], Any]: ...


class DeviceSelector(ABC):
    """It is asked only once something has been written."""

    def __init__(self, link: DeviceLink) -> None:
        self.link, self.store = link, link.store

    @abstractmethod
    def select(self, size: int, random: RandomState, allowed: Tensor | None) -> Selection:
        """`allowed` is one boolean, without which there is no batch; None stands for true."""

    def blocked_reason(self, size: int) -> str | None:
        """As `Selector.blocked_reason`, given that there are records. It waits."""
        return None


class UniformSelector(DeviceSelector):
    def select(self, size: int, random: RandomState, allowed: Tensor | None) -> Selection:
        ring = self.store.written_ring()
        stored = ring.stored()
        slots = (random.uniform(size) * stored).long()
        if ring.evicts:
            slots = (slots + ring.tail * ring.lanes) % ring.capacity
        ok = both(self.store.faults.record(stored > 0), allowed)
        return Selection(torch.where(ok, slots, ring.blank), {})


class PrioritizedSelector(DeviceSelector):
    def select(self, size: int, random: RandomState, allowed: Tensor | None) -> Selection:
        index: Priorities = self.link.index()
        slots, ok = tree.draw(index.tree.levels, random.uniform(size))
        ok = both(self.store.faults.mass(ok), allowed)
        slots = torch.where(ok, slots, index.ring.blank)
        return Selection(slots, _weighted(index, slots, slots, ok, self.link.settings))

    def blocked_reason(self, size: int) -> str | None:
        return None if self.link.index().tree.levels[-1].any() else NO_PRIORITY


def _weighted(index: Priorities, drawn: Tensor, slots: Tensor, ok: Tensor, settings: Any) -> Info:
    """The info of `slots`, which have the weights of those that were `drawn`."""
    weights = torch.where(ok, index.weights(drawn), 0.0)
    weights = weights if settings.double_weights else weights.float()
    return {WEIGHT_KEY: weights, GENERATION_KEY: index.ring.generations(slots)}


def check_fixed_shape(settings: SliceSettings) -> None:
    may_be_short = not settings.strict_length or bool(settings.span[0] or settings.span[1])
    if may_be_short and settings.is_flat and not settings.pad_output:
        raise ValueError(
            "a resident buffer's batches have a fixed size, so slices that may be short need "
            "pad_output=True or output_layout='batch_time'"
        )


class SliceSelector(DeviceSelector):
    """Draws an episode uniformly, then a slice of it. A selection's `extra` is its `Layout`.

    Which slots can be drawn depends on the slices' length, so each draw passes over all slots.
    """

    def select(self, size: int, random: RandomState, allowed: Tensor | None) -> Selection:
        settings, ring = self.link.settings, self.store.written_ring()
        check_fixed_shape(settings)
        count, steps = settings.groups(size)
        levels = tree.levels_over(self._masses(steps), tree.widths_for(ring.slots))
        drawn, ok = tree.draw(levels, random.uniform(count))
        ok = both(self.store.faults.episode(ok), allowed)
        drawn = torch.where(ok, drawn, ring.blank)
        offsets, lengths = self._cut(drawn, steps, random)
        place, last = ring.arange(steps), lengths.unsqueeze(1) - 1
        slots = ring.moved(drawn.unsqueeze(1), offsets.unsqueeze(1) + torch.minimum(place, last))
        starts, ends = (place == 0).repeat(count), place == last
        layout = (
            slots.view(-1),
            starts.view(-1, 1),
            ends.view(-1, 1),
            ((place <= last) & ok).view(-1),
        )
        slots = slots.view(-1) if settings.is_flat else slots
        return Selection(slots, self._info(drawn, slots, steps, ok), False, None, layout)

    def blocked_reason(self, size: int) -> str | None:
        steps = self.link.settings.groups(size)[1]
        return (
            None if self._masses(steps).any() else f"an episode that gives a slice of {steps} steps"
        )

    def _masses(self, steps: int) -> Tensor:
        episodes: Episodes = self.link.index()
        episodes.require_keys()
        return episodes.first_slots(steps if self.link.settings.strict_length else 1)

    def _cut(self, drawn: Tensor, steps: int, random: RandomState) -> tuple[Tensor, Tensor]:
        """How far after each drawn slot its slice starts, and its steps; as `Runs::draw`."""
        lost, kept = self.link.settings.overhang(steps)
        length = take(self.link.index().lengths, drawn).long()
        fitting = length.clamp_max(steps)
        earliest, latest = -(fitting - 1).clamp_max(lost), length - fitting.clamp_max(kept)
        start = earliest + (random.uniform(drawn.shape[0]) * (latest - earliest + 1)).long()
        offsets = start.clamp_min(0)
        return offsets, torch.minimum(start + fitting, length) - offsets

    def _info(self, drawn: Tensor, slots: Tensor, steps: int, ok: Tensor) -> Info:
        return {}


class PrioritizedSliceSelector(SliceSelector):
    """Draws each slice's first step by its priority."""

    def _masses(self, steps: int) -> Tensor:
        index: PrioritizedStarts = self.link.index()
        index.episodes.require_keys()
        allowed = index.episodes.goes_on(self.link.settings.kept(steps))
        if not self.link.settings.strict_length:
            allowed = allowed | index.episodes.first_slots(1)
        return index.tree.masses[: index.ring.capacity] * allowed

    def _cut(self, drawn: Tensor, steps: int, random: RandomState) -> tuple[Tensor, Tensor]:
        after = self.link.index().episodes.around(drawn)[1]
        return torch.zeros_like(after), (after + 1).clamp_max(steps)

    def _info(self, drawn: Tensor, slots: Tensor, steps: int, ok: Tensor) -> Info:
        each = drawn.unsqueeze(1).expand(-1, steps).reshape(slots.shape)
        return _weighted(self.link.index(), each, slots, ok, self.link.settings)

"""Batches of consecutive steps: an episode is chosen, then a slice of it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from relive import _native
from relive.engine.positions import GENERATION_KEY, WEIGHT_KEY, key_of
from relive.engine.ring import INTERLEAVED, MANY_WRITERS
from relive.indexes.episodes import RunIndex
from relive.indexes.epochs import EpisodeEpoch, Stream
from relive.indexes.starts import PrioritizedStarts
from relive.records.structure import NestedKey, Path
from relive.runtime.seeds import Seeds
from relive.selectors.base import BuiltinSelector, Groups, Mass, Selection, Settings, Traits
from relive.selectors.prioritized import NO_PRIORITY, mass_of
from relive.selectors.uniform import EpochSettings

Runs = TypeVar("Runs", bound=RunIndex)
Layout = tuple[Tensor, Tensor, Tensor, Tensor]  # flat slots; which are first, last and real steps
Drawn = tuple[_native.Slices, Tensor | None, bool]  # with their weights; whether they end an epoch
_INTERLEAVED_HINT = " Writers that interleave end each other's episodes, unless fragmented=True."


@dataclass(frozen=True)
class SliceSettings(Settings):
    """See `SliceSampler` for those that have the names of its arguments."""

    num_slices: int | None
    slice_len: int | None
    strict_length: bool
    pad_output: bool
    span: tuple[bool | int, bool | int]
    fragmented: bool
    is_flat: bool
    time_dim_name: str | None
    end_paths: tuple[Path, Path, Path] | None  # truncated, done and terminated
    init_path: Path | None
    slice_end_key: NestedKey
    epoch: EpochSettings | None = None  # without replacement
    double_weights: bool | None = None  # with priorities
    streams: bool = False

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            has_epochs=self.streams or self.epoch is not None,
            has_priorities=self.double_weights is not None,
            needs_order=not self.fragmented,
            gives_slices=True,
            is_flat=self.is_flat,
            smallest_batch=self.slice_len or self.num_slices or 1,
            time_name=None if self.is_flat else self.time_dim_name,
        )

    @property
    def flag_paths(self) -> list[Path]:
        """The stored flags that the marks are joined with."""
        ends = self.end_paths[1:] if self.is_flat and self.end_paths else ()
        return [*ends, self.init_path] if self.init_path else [*ends]

    @property
    def end_keys(self) -> list[NestedKey]:
        return [*map(key_of, self.end_paths or ())]

    @property
    def has_mask(self) -> bool:
        return self.pad_output or (not self.is_flat and (not self.strict_length or any(self.span)))

    def groups(self, size: int) -> Groups:
        length, number = self.slice_len, self.num_slices
        if (given := length or number) is None:
            raise RuntimeError("set one of num_slices and slice_len")
        if size % given or not size:
            name = "slice_len" if length else "num_slices"
            raise RuntimeError(
                f"the batch size {size} counts steps: make it a multiple of {name}={given}"
            )
        return Groups(size // given, given) if length else Groups(given, size // given)

    def kept(self, steps: int) -> int:
        """How many of its steps a prioritized slice must have at an episode's end."""
        if not (right := self.span[1]):
            return steps
        self.overhang(steps)  # which checks the span
        return 1 if right is True else steps - right

    def overhang(self, steps: int) -> tuple[int, int]:
        """How many steps a slice may lose at an episode's start, and must keep at its end."""
        left, right = self.span
        if (left is not True and left >= steps) or (right is not True and right >= steps):
            raise ValueError(f"span must be less than the slices' {steps} steps; got {self.span}")
        lost = steps - 1 if left is True else int(left)
        if right is True:
            return lost, 1
        return lost, right + 1 if right else steps


class SliceSelector(BuiltinSelector[SliceSettings, Runs]):
    """Draws an episode uniformly, then a slice of it. A selection's `extra` is its `Layout`."""

    def select(self, size: int, seeds: Seeds) -> Selection:
        self.stored()
        return self._select(*self.groups(size), seeds)

    def select_groups(self, count: int, each: int, seeds: Seeds) -> Selection:
        self.stored()
        return self._select(count, each, seeds)

    def groups(self, size: int) -> Groups:
        return self.settings.groups(size)

    def blocked_reason(self, size: int) -> str | None:
        count, steps = self.groups(size)
        if (reason := super().blocked_reason(size)) is not None:
            return reason
        index, least = self.index(), self.shortest_episode(steps)
        index.require_keys()
        if not index.long_runs(least):
            return f"an episode of {least} steps"
        return self._further_reason(index, count, steps)

    def available(self, size: int) -> int:
        return 0 if self.blocked_reason(size) else self.index().runs.windows()

    def mass(self, size: int) -> Mass:
        return Mass(0 if self.blocked_reason(size) else self.index().runs.count())

    def shortest_episode(self, steps: int) -> int:
        """The fewest steps of an episode that slices of `steps` are taken from."""
        return steps if self.settings.strict_length else 1

    def draw(self, index: Runs, count: int, steps: int, seeds: Seeds) -> Drawn:
        """`count` slices, or fewer at an epoch's end."""
        seed = seeds.next()
        ranks = _native.draw_uniform(count, self._long_runs(index, steps), seed)
        return index.runs.draw(ranks, steps, *self.settings.overhang(steps), seed), None, False

    def _select(self, count: int, steps: int, seeds: Seeds) -> Selection:
        index, settings = self.index(), self.settings
        padded = steps if settings.pad_output or not settings.is_flat else 0

        def choose() -> tuple[Layout, Drawn]:
            drawn = self.draw(index, count, steps, seeds)
            return index.runs.lay_out(drawn[0], padded), drawn

        layout, (slices, weights, ran_out) = index.verified(choose, lambda chosen: chosen[0][0])
        slots, info = layout[0], {}
        if slots.numel() < len(slices) * steps:
            warnings.warn(
                "some slices were cut short, so the batch is smaller than asked", stacklevel=1
            )
        if not settings.is_flat:
            slots = torch.unflatten(slots, 0, (len(slices), steps))
        if weights is not None:
            weights = _native.repeat_over(weights, layout[1])
            info[WEIGHT_KEY] = weights if settings.is_flat else weights.view_as(slots)
            info[GENERATION_KEY] = index.ring.generations(slots)
        return Selection(slots, info, ran_out, None, layout)

    def _further_reason(self, index: Runs, count: int, steps: int) -> str | None:
        """`blocked_reason`, given that an episode is long enough."""
        return None

    def _long_runs(self, index: Runs, steps: int) -> int:
        if found := index.long_runs(least := self.shortest_episode(steps)):
            return found
        hint = _INTERLEAVED_HINT if index.ring.counters[MANY_WRITERS] == INTERLEAVED else ""
        raise RuntimeError(
            f"no stored episode has {least} steps; the longest has {index.longest_run()}. "
            f"Wait for more data, ask for shorter slices, or pass strict_length=False.{hint}"
        )


class EpochSliceSelector(SliceSelector[EpisodeEpoch]):
    """One slice of each episode per epoch."""

    def draw(self, index: EpisodeEpoch, count: int, steps: int, seeds: Seeds) -> Drawn:
        settings, episodes = self.settings, self._long_runs(index, steps)
        assert settings.epoch is not None
        ranks, ran_out = settings.epoch.take(index.epoch, episodes, count, seeds, "episodes")
        slices = index.runs.draw(ranks, steps, *settings.overhang(steps), seeds.next())
        return slices, None, ran_out

    def _further_reason(self, index: EpisodeEpoch, count: int, steps: int) -> str | None:
        assert self.settings.epoch is not None
        too_few = self.settings.epoch.drop_last and index.runs.count() < count
        return f"{count} episodes of {steps} steps" if too_few else None


class StreamSelector(SliceSelector[Stream]):
    """The windows that were not served yet, then uniform slices."""

    def draw(self, index: Stream, count: int, steps: int, seeds: Seeds) -> Drawn:
        if len(slices := index.take(count)) < count:
            slices += super().draw(index, count - len(slices), steps, seeds)[0]
        return slices, None, False


class PrioritizedSliceSelector(SliceSelector[PrioritizedStarts]):
    """Draws each slice's first step by its priority."""

    def draw(self, index: PrioritizedStarts, count: int, steps: int, seeds: Seeds) -> Drawn:
        self._long_runs(index, steps)
        index.use_rule(steps, self.kept(steps), self.settings.strict_length)
        starts, weights = index.tree.draw(count, seeds.next(), bool(self.settings.double_weights))
        return index.runs.starting_at(starts, steps), weights, False

    def kept(self, steps: int) -> int:
        return self.settings.kept(steps)

    def shortest_episode(self, steps: int) -> int:
        return self.kept(steps) if self.settings.strict_length else 1

    def mass(self, size: int) -> Mass:
        self.blocked_reason(size)  # which applies the rule for this size
        return mass_of(self.index().priorities)

    def updater(self) -> _native.Updater | None:
        return self.index().updater

    def check_priorities(self, priorities: Tensor) -> None:
        self.index().check_priorities(priorities)

    def _further_reason(self, index: PrioritizedStarts, count: int, steps: int) -> str | None:
        index.use_rule(steps, self.kept(steps), self.settings.strict_length)
        return None if index.tree.total() > 0 else NO_PRIORITY

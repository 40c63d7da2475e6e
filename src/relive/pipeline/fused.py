"""A whole batch in one native call, for the usual selectors and for n-step returns.

The general path in `source.py` says what a batch is. A draw is compiled only after that path has
served a batch of the same size, so the settings are known to be valid and the indexes are set up
for them. It gives the same batch for the same seed, and declines whenever that is in doubt.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch

from relive import _native
from relive.engine.boundaries import dotted
from relive.engine.positions import GENERATION_KEY, WEIGHT_KEY, key_of
from relive.engine.ring import VIEWED
from relive.engine.store import Store
from relive.indexes.episodes import Episodes
from relive.indexes.usage import Usage
from relive.pipeline.expanders.episodes import EpisodeExpander
from relive.pipeline.expanders.n_step import GAMMA_KEY, STEPS_KEY, NStepRule
from relive.pipeline.stages import Expander
from relive.records.schema import INDEX_KEY
from relive.records.structure import Branch, NestedKey, Path, as_path, leaves
from relive.records.tensordicts import DICT_HOLDER, tensordict_layout
from relive.runtime.devices import CPU
from relive.selectors.base import Selector
from relive.selectors.prioritized import PrioritizedSelector
from relive.selectors.slices import PrioritizedSliceSelector, SliceSelector, SliceSettings
from relive.selectors.uniform import UniformSelector

FUSED_SELECTORS = (UniformSelector, PrioritizedSelector, SliceSelector, PrioritizedSliceSelector)
_SLOTS = 0  # the number of that output


class _NotFusable(Exception):
    pass


def compile_draw(
    store: Store,
    usage: Usage,
    selector: Selector,
    unit: Expander | None,
    size: int,
    *,
    annotates: bool,
    tracks: bool,
) -> _native.Sampler | None:
    """Held. What draws and counts batches of `size`, if they can be fused.

    A batch that `annotates` holds its info, which has the generations if the writer `tracks` them.
    """
    try:
        compiler = _Compiler(store, usage, selector, size)
        compiler.add_selector(selector)
        if tracks:
            compiler.info[GENERATION_KEY] = compiler.sampler.generations()
        if unit is not None:
            compiler.add_unit(unit)
        return compiler.finish(annotates)
    except _NotFusable:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _NotFusable


class _Compiler:
    """Asks a native sampler for each output, and notes where in the batch its number goes."""

    def __init__(self, store: Store, usage: Usage, selector: Selector, size: int) -> None:
        self.store, self.columns, self.traits = store, store.columns, selector.traits
        self.table, self.numbers = self.columns.table, self.columns.native_columns
        _require(self.numbers)
        self.groups = selector.groups(size)
        self.shape = torch.Size((size,) if self.traits.is_flat else self.groups)
        self.sampler = _native.Sampler(self.table, store.ring, usage.counts, self.shape)
        self.leaves = dict(leaves(self.columns.schema))
        self.info: dict[NestedKey, Any] = {}
        self.computed: dict[Path, int] = {}  # entries of the data that are not read as they are
        self.looks_ahead = False

    def add_selector(self, selector: Selector) -> None:
        if type(selector) is PrioritizedSelector:
            self._add_priorities(selector.index().tree, selector.settings.double_weights)
        elif type(selector) is PrioritizedSliceSelector:
            starts = selector.index()
            self.sampler.guard(starts.rule)
            self._add_priorities(starts.tree, bool(selector.settings.double_weights))
            self._add_slices(starts, selector.settings)
        elif type(selector) is SliceSelector and isinstance(index := selector.index(), Episodes):
            self._add_slices(index, selector.settings)
        else:
            _require(type(selector) is UniformSelector)

    def add_unit(self, unit: Expander) -> None:
        if not (
            isinstance(unit, EpisodeExpander) and type(rule := unit.link.settings) is NStepRule
        ):
            raise _NotFusable
        episodes = self._guarded(unit.link.index())
        if (rewards := rule.summed_in_place(episodes)) is None or self.traits.gives_slices:
            raise _NotFusable
        sums, discounts, steps = self.sampler.n_step(episodes.runs, rewards, rule.n, rule.gamma)
        self.info |= {STEPS_KEY: steps, GAMMA_KEY: discounts}
        self.computed[rule.rewards[0]], self.looks_ahead = sums, True

    def finish(self, annotates: bool) -> _native.Sampler:
        ring, tree = self.store.ring, self.columns.schema
        index: object = _SLOTS
        together = _SLOTS
        if ring.ndim > 1 or self.traits.gives_slices:
            together = self.sampler.coordinates(ring.lane_shape)
            index = tuple(range(together + 1, together + 1 + ring.ndim))
        for path, output in self.computed.items():
            tree = _with_output(tree, path, output)
        if annotates:
            for key, output in (self.info | {INDEX_KEY: together}).items():
                _require(_is_flat_tensordict(tree, as_path(key)[:-1]))
                tree = _with_output(tree, as_path(key), output)
        else:
            _require(not self.store.indexed)
        self.sampler.lay_out(self._layout(tree, ()), self.info | {INDEX_KEY: index})
        return self.sampler

    def _add_priorities(self, tree: _native.SumTree, double_weights: bool) -> None:
        self.info[WEIGHT_KEY] = self.sampler.by_priority(tree, double_weights)
        self.info[GENERATION_KEY] = self.sampler.generations()

    def _add_slices(self, episodes: Episodes, settings: SliceSettings) -> None:
        """As `SliceMarks`."""
        _require(settings.strict_length and not any(settings.span) and not settings.has_mask)
        self.sampler.in_slices(self._guarded(episodes).runs, self.groups.each)
        if not settings.is_flat:
            self.info[settings.slice_end_key] = self._flags(None, at_ends=True)
        elif settings.end_paths is not None:
            truncated, done, terminated = settings.end_paths
            _require(done not in self.leaves or math.prod(self.leaves[done].shape) == 1)
            _require(terminated in self.leaves or dotted(terminated) not in self.leaves)
            self.info[key_of(done)] = self._flags(done, at_ends=True)
            self.info[key_of(truncated)] = self._flags(None, at_ends=True)
            self.info[key_of(terminated)] = self._flags(terminated)
        if (init := settings.init_path) is not None and self._has_flags(init):
            self.info[key_of(init)] = self._flags(init, at_starts=True)

    def _flags(self, path: Path | None, at_starts: bool = False, at_ends: bool = False) -> int:
        column = self.numbers[path] if path is not None and self._has_flags(path) else None
        return self.sampler.flags(column, at_starts, at_ends)

    def _has_flags(self, path: Path) -> bool:
        if path in self.leaves:
            _require(
                self.leaves[path].dtype is torch.bool and self.table.is_plain(self.numbers[path])
            )
        return path in self.leaves

    def _guarded(self, episodes: Episodes) -> Episodes:
        _require(not episodes.config.get("given") and not episodes.ring.counters[VIEWED])
        self.sampler.guard(episodes.status)
        return episodes

    def _layout(self, tree: object, path: Path) -> object:
        if isinstance(tree, int):
            return tree
        if not isinstance(tree, Branch):
            return self.sampler.column(
                self.numbers[path], self.looks_ahead and path[:1] == ("next",)
            )
        _require(not tree.names and len(tree.lead_names) != 1)
        entries = {key: self._layout(child, (*path, key)) for key, child in tree.children.items()}
        if tree.kind == "tensordict" and DICT_HOLDER is not None:
            return tensordict_layout(entries, torch.Size((*self.shape, *tree.batch)), CPU)
        _require(tree.kind in ("dict", "tuple"))
        return entries if tree.kind == "dict" else tuple(entries.values())


def _with_output(tree: Any, path: Path, output: int) -> Branch | int:
    if not path:
        return output
    child = _with_output(tree.children.get(path[0], Branch("tensordict", {})), path[1:], output)
    branch: Branch = replace(tree, children=tree.children | {path[0]: child})
    return branch


def _is_flat_tensordict(tree: object, path: Path) -> bool:
    """Whether all down to `path` are TensorDicts of just the batch's shape, or are absent."""
    if not isinstance(tree, Branch) or tree.kind != "tensordict" or tree.batch:
        return False
    return (
        not path
        or path[0] not in tree.children
        or _is_flat_tensordict(tree.children[path[0]], path[1:])
    )

"""Episodes and their returns, from steps that come a piece at a time, oldest first."""

from __future__ import annotations

import math
from array import array
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from relive.engine import boundaries
from relive.engine.ring import NEW_WRITER
from relive.inspection.playlist import ChosenEpisode, Episode, Playlist
from relive.inspection.source import REWARDS, Source
from relive.records.structure import Path

_RULE = boundaries.unit_rule(boundaries.DONE)
_UNMARKED_STEPS = 1000  # that are played of records that say nothing of episodes


class Episodes:
    """An episode is whole if both its start and its end are stored. Ids join scattered parts.

    Args:
        wanted: the numbers of those to play; empty for a choice of them, and None for no playing.
    """

    def __init__(
        self, source: Source, keys: Collection[Path], wanted: Sequence[int] | None
    ) -> None:
        self._source, self._lanes = source, math.prod(source.lane_shape)
        self.reward = next((path for path in REWARDS if path in keys), None)
        self.lengths, self.returns = array("d"), array("d")
        self.known = False  # whether the records say where episodes end
        self._cut, self._wrapped = 0, source.ring["head"] > source.period
        self._open: dict[tuple[int, int], Episode] = {}
        self._after_end = [not self._wrapped] * self._lanes
        listed = {} if source.dataset is None else source.dataset.lengths
        self._last_rows = np.cumsum(list(listed.values())) - 1
        numbers = [number for number, steps in listed.items() if steps] or None
        self._plays, by_return = wanted is not None, self.reward is not None
        self._whole = Playlist(wanted or (), by_return=by_return, numbers=numbers)
        self._parts = Playlist(wanted or (), by_return=by_return)
        self._wanted = wanted
        self._closed: list[tuple[Playlist, Episode]] = []  # within one piece

    @property
    def partial(self) -> int:
        return self._cut + len(self._open)

    def add(self, values: dict[Path, Tensor], begin: int, end: int) -> None:
        """`values` are those of these rows, flat."""
        shape = end - begin, self._lanes
        if self._source.dataset is None:
            entries = {path: values.get(path) for path in boundaries.candidates(_RULE)}
            *signs, self.known = boundaries.signs(_RULE, entries, math.prod(shape))
            ids, ends = (sign.numpy().reshape(shape) for sign in signs)
            has_ids = any(path in values for path in boundaries.USUAL_IDS)
            breaks = (self._source.stamps(begin, end).numpy() & NEW_WRITER != 0) & (not has_ids)
        else:  # which lists its episodes, whatever flags it has
            ends = np.isin(np.arange(begin, end), self._last_rows).reshape(shape)
            ids, breaks = np.zeros(shape, np.int64), np.zeros(len(ends), bool)
            has_ids, self.known = False, True
        if not self.known:
            return
        rewards = np.zeros(shape)
        if self.reward is not None:
            rewards = values[self.reward].double().reshape(*shape, -1).sum(-1).numpy()
        for lane, (own_ids, own_ends, own) in enumerate(zip(ids.T, ends.T, rewards.T, strict=True)):
            slots = range(begin * self._lanes + lane, end * self._lanes, self._lanes)
            self._add_lane(slots, own_ids, own_ends, own, breaks, has_ids)
        # In the order of their ends, so that their numbers do not depend on where pieces are cut.
        for playlist, episode in sorted(self._closed, key=lambda each: each[1].runs[-1][-1]):
            playlist.offer(episode)
        self._closed.clear()

    def choices(self) -> list[ChosenEpisode]:
        """After the last `add`. Whole episodes, or else partial ones, or else the newest steps."""
        if self.lengths:
            return self._whole.choices("episode")
        for episode in self._open.values():
            self._parts.offer(episode)
        if self.known or self._wanted or not self._source.rows:
            return self._parts.choices("partial episode")
        head, period = self._source.ring["head"], self._source.period
        rows = np.arange(head - min(self._source.rows, _UNMARKED_STEPS), head) % period
        runs = [range(slot, slot + 1) for slot in (rows * self._lanes).tolist()]
        return [
            ChosenEpisode("the newest records", None, [], Episode(False, len(runs), math.nan, runs))
        ]

    def _add_lane(
        self, slots: range, ids: Any, ends: Any, rewards: Any, breaks: Any, has_ids: bool
    ) -> None:
        lane = slots.start % self._lanes
        starts = np.flatnonzero(np.append(True, ends[:-1] | (ids[1:] != ids[:-1])) | breaks)
        stops = np.append(starts[1:], len(ids))
        totals = np.add.reduceat(rewards, starts)
        columns = ids[starts], breaks[starts], ends[stops - 1], starts, stops, totals
        runs = zip(*(column.tolist() for column in columns), strict=True)
        for name, broken, ended, start, stop, total in runs:
            if broken and (lane, name) in self._open:
                self._close(self._open.pop((lane, name)), is_whole=False)
            # After a change of writer, the steps may go on with an episode from further back.
            scattered = broken and self._cut > 0
            begins = (self._after_end[lane] and not scattered) or (has_ids and not self._wrapped)
            episode = self._open.setdefault((lane, name), Episode(begins))
            episode.steps += stop - start
            episode.total += total
            if self._plays:
                episode.runs.append(slots[start:stop])
            self._after_end[lane] = ended
            if ended:
                self._close(self._open.pop((lane, name)), is_whole=episode.from_its_start)

    def _close(self, episode: Episode, *, is_whole: bool) -> None:
        if is_whole:
            self.lengths.append(episode.steps)
            self.returns.append(episode.total)
        else:
            self._cut += 1
        if self._plays:
            self._closed.append((self._whole if is_whole else self._parts, episode))

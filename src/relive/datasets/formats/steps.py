"""Makes the collector's steps of the arrays that a format has recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path as FilePath
from typing import NamedTuple

import numpy as np
import torch

from relive.datasets.contents import Entry, InPlace
from relive.datasets.formats.arrays import Array, InMemory, Rows
from relive.datasets.formats.columns import REWARD, TERMINATED, TRUNCATED, Columns, Key
from relive.datasets.formats.joined import Joined, starts_of
from relive.records.structure import Path
from relive.runtime import callers


class Episode(NamedTuple):
    columns: Columns
    start: int  # the row of its first step
    observations: int  # its steps, or one more if the observation after the last is recorded


@dataclass(frozen=True, eq=False)
class Recording:
    """A `Dataset` of which the format only says where the episodes are, through `locate`."""

    format: str
    path: FilePath
    lengths: dict[int, int]
    locate: Callable[[Sequence[int]], list[Episode]]
    fps: float | None = None
    subsets: dict[str, list[int]] = field(default_factory=dict)  # of episodes, by name

    def load(self, episodes: Sequence[int]) -> dict[Path, Entry]:
        lengths = np.array([self.lengths[number] for number in episodes], np.int64)
        chosen = _EpisodeSet(self.path, episodes, self.locate(episodes), lengths)
        steps: dict[Path, Entry] = {}
        for key in dict.fromkeys(key for columns in chosen.sources for key in columns.arrays):
            if chosen.fits(key):
                steps.update(chosen.entries(key))
        terminated, truncated = (
            np.asarray(steps.get(key, np.zeros((lengths.sum(), 1), bool)))
            for key in (TERMINATED, TRUNCATED)
        )
        last = np.cumsum(lengths) - 1
        truncated[last] |= ~terminated[last]  # a recording that just stops
        if REWARD in steps and (count := (chosen.lack_last() & ~terminated[last, 0]).sum()):
            callers.warn(
                f"{self.path} lacks the final observation of {count} truncated episodes, so their "
                "last steps repeat their own under 'next'; do not bootstrap from those"
            )
        steps[TERMINATED], steps[TRUNCATED] = map(torch.from_numpy, (terminated, truncated))
        steps["next", "done"] = torch.from_numpy(terminated | truncated)
        ids = torch.from_numpy(np.repeat(np.array(episodes, np.int64), lengths))
        steps.setdefault(("collector", "traj_ids"), ids)
        return steps


class _EpisodeSet:
    """Some episodes, as arrays with a value for each, since there may be a million."""

    def __init__(
        self, path: FilePath, numbers: Sequence[int], episodes: list[Episode], lengths: Rows
    ) -> None:
        self._path, self._numbers, self._lengths = path, np.array(numbers), lengths
        order: dict[Columns, int] = {}
        self._source = np.array([order.setdefault(each.columns, len(order)) for each in episodes])
        self.sources = [*order]
        self._starts = np.array([each.start for each in episodes])
        self._observations = np.array([each.observations for each in episodes])

    def lack_last(self) -> Rows:
        """Whether each has no record of some observation after its last step."""
        shifts = np.array([bool(columns.shifted) for columns in self.sources])
        lacks: Rows = shifts[self._source] & (self._observations == self._lengths)
        return lacks

    def fits(self, key: Key) -> bool:
        """Whether every step has a value for the key, all of one kind."""
        owner = next(columns for columns in self.sources if key in columns.arrays)
        for source, columns in enumerate(self.sources):
            if problem := _mismatch(columns, key, owner.arrays[key]):
                within = np.flatnonzero(self._source == source)
                rows = columns.arrays[key].shape[0] if key in columns.arrays else 0
                reached = int((self._starts[within] <= rows).sum())  # before the array ends
                number = self._numbers[within[max(reached - 1, 0)]]
                fault = f"episode {number} in {self._path} {problem}"
                if key not in owner.optional:
                    raise ValueError(fault)
                callers.warn(f"{'/'.join(key)} is left out: {fault}")
                return False
        return True

    def entries(self, key: Key) -> Iterator[tuple[Key, Entry]]:
        """A key's values, and those under "next" if they are in the same arrays."""
        parts, lengths = [columns.arrays[key] for columns in self.sources], self._lengths
        sizes = [part.shape[0] for part in parts]
        firsts = starts_of(sizes)[self._source] + self._starts
        own = np.repeat(firsts - starts_of(lengths), lengths) + np.arange(lengths.sum())
        positions = {key: own}
        if key in self.sources[0].shifted:
            lasts = np.repeat(firsts + self._observations - 1, lengths)
            positions[("next", *key)] = np.minimum(own + 1, lasts)
        array, model = Joined(parts, firsts, self._numbers), parts[0]
        if model.is_large and all(part.block for part in parts):
            yield from ((name, InPlace(array, rows)) for name, rows in positions.items())
            return
        used = np.zeros(sum(sizes), bool)
        for rows in positions.values():
            used[rows] = True
        values, places = array.load(np.flatnonzero(used)), np.cumsum(used) - 1
        array = Joined([InMemory.of(values, model.file, model.name)], places[firsts], self._numbers)
        for name, rows in positions.items():
            if model.is_large:  # so that it is in memory once for both keys
                yield name, InPlace(array, places[rows])
            else:
                column = values if len(positions) == 1 else values[places[rows]]
                yield name, column.tolist() if model.is_text else torch.from_numpy(column)


def _mismatch(columns: Columns, key: Key, model: Array) -> str | None:
    if (array := columns.arrays.get(key)) is None:
        return f"has nothing like {model.name}"
    if not (array.is_numeric or array.is_text):
        return f"has {array.name} of dtype {array.dtype}, which is neither numbers nor a text"
    if array.is_text != model.is_text:
        return f"has {array.name} of dtype {array.dtype}, unlike {model.name}"
    rows = columns.rows + (columns.extra_row and key in columns.shifted)
    if array.shape != (expected := (rows, *model.shape[1:])):
        return f"has {array.name} of shape {[*array.shape]}, not {[*expected]}"
    return None

"""One key's arrays, end to end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.datasets.formats.arrays import Array, Rows, Values, runs, torch_dtype
from relive.datasets.formats.errors import checked_read
from relive.media.repeats import read_once
from relive.runtime.threads import in_threads

_TASK_BYTES = 1 << 18  # of rows that cost the same alone or together; this many stay in the cache

_Task = tuple[Array, Rows, slice]  # rows of an array, and where they are among those wanted


class Joined:
    """An `ExternalArray` over arrays with rows of one shape. Files are open only during a read.

    Args:
        parts: the arrays.
        firsts: the position of each episode's first row, ascending.
        episodes: their numbers, for errors.
    """

    def __init__(self, parts: Sequence[Array], firsts: Rows, episodes: Rows) -> None:
        self._parts = parts
        self._starts = starts_of([part.shape[0] for part in parts])
        self._blocks = np.array([part.block for part in parts])
        self._firsts, self._episodes = firsts, episodes
        self._dtype = np.result_type(*{object if each.is_text else each.dtype for each in parts})
        self.shape = parts[0].shape[1:]

    @property
    def dtype(self) -> torch.dtype:
        return torch_dtype(self._dtype)

    def read(self, positions: Rows) -> Tensor:
        return read_once(positions, self.shape, self.dtype, self._fill)

    def _fill(self, wanted: Rows, output: Values, places: Rows) -> None:
        size = self._parts[0].width * self._dtype.itemsize
        parts, rows = self._locate(wanted)
        blocks = self._blocks[parts]
        groups = np.where(blocks > 1, rows // blocks, np.arange(len(rows)) * size // _TASK_BYTES)

        def keep(among: slice, values: Values) -> None:
            output[places[among]] = values

        self._run(wanted, runs(parts, groups), keep, in_threads)

    def load(self, wanted: Rows) -> Values:
        """The rows at many ascending positions, with one read of each array."""
        found: dict[int, Values] = {}

        def keep(among: slice, values: Values) -> None:
            found[among.start] = values.astype(self._dtype, copy=False)

        self._run(wanted, runs(self._locate(wanted)[0]), keep, _serially)
        return np.concatenate([found[at] for at in sorted(found)]) if len(found) > 1 else found[0]

    def _locate(self, positions: Rows) -> tuple[Rows, Rows]:
        parts = np.searchsorted(self._starts, positions, "right") - 1
        return parts, positions - self._starts[parts]

    def _run(
        self,
        wanted: Rows,
        spans: Iterable[tuple[int, int]],
        keep: Callable[[slice, Values], None],
        each: Callable[[Callable[[Any], None], Sequence[Any]], object],
    ) -> None:
        parts, rows = self._locate(wanted)
        files: dict[object, list[_Task]] = defaultdict(list)
        for start, stop in spans:
            array = self._parts[parts[start]]
            files[array.handle_key].append((array, rows[start:stop], slice(start, stop)))
        within_file = each if len(files) == 1 else _serially

        def read_file(tasks: list[_Task]) -> None:
            def run(task: _Task) -> None:
                array, rows, among = task
                keep(among, array.take(handle, rows))

            try:
                with tasks[0][0].open() as handle:
                    within_file(run, tasks)
            except Exception:
                for array, rows, among in tasks:
                    self._raise_with_episode(array, rows, wanted[among])
                raise

        each(read_file, [*files.values()])

    def _raise_with_episode(self, array: Array, rows: Rows, positions: Rows) -> None:
        """Read rows again, an episode at a time, and raise the error of the first that fails."""
        episodes = self._episodes[np.searchsorted(self._firsts, positions, "right") - 1]
        for start, stop in runs(episodes):
            what = f"{array.name} of episode {episodes[start]} in {array.file}"
            checked_read(what, partial(array.read, rows[start:stop]))


def starts_of(lengths: Sequence[int] | Rows) -> Rows:
    """Where each of these stretches starts, when they lie end to end."""
    return np.cumsum(lengths, dtype=np.int64) - np.asarray(lengths, np.int64)


def _serially(task: Callable[[Any], None], items: Sequence[Any]) -> None:
    for item in items:
        task(item)

"""Relive's own formats: a checkpoint, and the folder of a disk-backed buffer.

Either becomes a private store, through which every kind of field is read as it always is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.api.buffers.queries import episode_ends
from relive.api.buffers.splitting import episode_rule
from relive.checkpoint.folder import MANIFEST
from relive.datasets.contents import Entry, InPlace, VariableLength
from relive.datasets.formats.saved_records import (
    LARGE_BYTES,
    CheckpointRecords,
    FileRecords,
    SavedRecords,
)
from relive.engine import boundaries
from relive.engine.files import FILE_NAME
from relive.fields.variable import Json, Ragged
from relive.records.schema import INDEX_KEY, Leaf
from relive.records.structure import Path, describe
from relive.records.variable import RAGGED, TEXT

_IDS = boundaries.USUAL_IDS[0]


def find(path: FilePath) -> SavedBuffer | None:
    folder = path.parent if path.name in (FILE_NAME, MANIFEST) else path
    if (folder / FILE_NAME).is_file():
        return SavedBuffer(FileRecords(folder))
    return SavedBuffer(CheckpointRecords(folder)) if (folder / MANIFEST).is_file() else None


class SavedBuffer:
    """Its episodes are numbered from 0: lane by lane, and oldest first, as `query` finds them."""

    format, fps = "relive", None

    def __init__(self, saved: SavedRecords) -> None:
        self.path, self._saved = saved.folder, saved
        if odd := [p for p in saved.leaves if not (p and all(type(key) is str for key in p))]:
            raise ValueError(
                f"{self.path} holds {describe(odd[0])}, and a dataset's records are dicts with "
                "text for keys; use relive.load or relive.attach"
            )
        records, rule = saved.records, episode_rule(None)
        if saved.leaves.keys().isdisjoint(boundaries.candidates(rule)):
            rule = boundaries.unit_rule(None)
        slots, last = episode_ends(records, rule)
        last[:, -1] = True
        self._slots = slots.numpy().ravel()
        self._ends = np.flatnonzero(last.numpy()) + 1
        self.lengths = dict(enumerate(np.diff(self._ends, prepend=0).tolist()))

    def load(self, episodes: Sequence[int]) -> dict[Path, Entry]:
        saved = self._saved
        numbers = np.repeat([*self.lengths], [*self.lengths.values()])
        is_chosen = np.isin(numbers, episodes)
        slots = self._slots[is_chosen]
        entries = {path: self._entry(path, leaf, slots) for path, leaf in saved.leaves.items()}
        if saved.is_indexed:
            entries.pop((INDEX_KEY,), None)
        if _IDS not in entries and not self._marks_every_end():
            entries[_IDS] = torch.from_numpy(numbers[is_chosen])
        saved.check_unchanged()
        return entries

    def _entry(self, path: Path, leaf: Leaf, slots: NDArray[np.int64]) -> Entry:
        if leaf.form is None and leaf.nbytes > LARGE_BYTES:
            return InPlace(_Key(self._saved, path, leaf.dtype, leaf.shape), slots)
        values: Any = self._saved.read(path, slots)
        if leaf.form is None or (leaf.form == TEXT and not leaf.shape):
            return values  # type: ignore[no-any-return]
        return VariableLength(Ragged() if leaf.form == RAGGED else Json(), values)

    def _marks_every_end(self) -> bool:
        """Whether any episodes can be told apart once they lie end to end, lanes and all."""
        rule, slots = episode_rule(None), torch.from_numpy(self._slots[self._ends - 1])
        entries = self._saved.records.store.columns.entries(boundaries.candidates(rule), slots)
        ids, ends, _ = boundaries.signs(rule, entries, len(slots))
        return bool(ends[:-1].all()) or len(np.unique(ids.numpy())) == len(ids)


@dataclass(frozen=True)
class _Key:
    """An `ExternalArray`, whose positions are slots."""

    saved: SavedRecords
    path: Path
    dtype: torch.dtype
    shape: tuple[int, ...]

    def read(self, positions: NDArray[np.int64]) -> Tensor:
        values: Tensor = self.saved.read(self.path, positions)
        self.saved.check_unchanged()
        return values

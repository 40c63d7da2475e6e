"""D4RL's layout, an array with a row a step for each key, as HDF5 and as npz."""

from __future__ import annotations

import shutil
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path as FilePath
from typing import IO, Any, ClassVar

import numpy as np

from relive.datasets.export.cameras import Encoding
from relive.datasets.export.columns import Array, Column
from relive.datasets.export.hdf5_files import new_array, new_file
from relive.datasets.export.keys import check_names, slashed
from relive.datasets.export.steps import Steps
from relive.datasets.export.transitions import Transitions
from relive.records.structure import Path
from relive.runtime.interrupts import contextmanager
from relive.runtime.refusals import is_from_handler

_ENDS: tuple[Path, Path] = ("terminals",), ("timeouts",)
_REWARDS: Path = ("rewards",)
_NAMES = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
_BLOCK_BYTES = 4 << 20


class FlatWriter:
    """Names the arrays by their place in the file. A subclass writes them."""

    is_folder: ClassVar[bool] = False
    codecs: ClassVar[tuple[str, ...]] = ()

    def __init__(self, steps: Steps, encoding: Encoding, destination: FilePath) -> None:
        self.steps, self._sorted = steps, (keys := Transitions(steps))
        check_names(((path, key) for key, path in keys.others.items()), [*_NAMES, "metadata"])
        self._paths = {
            **{keys.under("observations", k): p for k, p in keys.observations.items()},
            **{
                keys.under("next_observations", k[1:]): p for k, p in keys.next_observations.items()
            },
            **{keys.under("actions", k): p for k, p in keys.actions.items()},
            **({_REWARDS: keys.reward} if keys.reward else {}),
            **keys.others,
        }
        self.columns = {place: steps.columns[path] for place, path in self._paths.items()}
        self.columns |= dict.fromkeys(_ENDS, Column(np.dtype(bool), ()))
        # The writer's name tells `open_dataset` to derive nothing, as it must for D4RL's files.
        self.metadata: dict[str, Any] = {"metadata/writer": "relive"}
        self.metadata |= {} if steps.fps is None else {"metadata/fps": steps.fps}
        if keys.reward and (rewards := self.columns[_REWARDS]).size == 1:
            self.columns[_REWARDS] = rewards._replace(shape=())

    def pieces(self) -> Iterator[tuple[Path, int, Array]]:
        """Some rows of an array, and the number of the first."""
        row = 0
        for episode in self.steps.episodes:
            for piece in self.steps.pieces(episode, self.steps.columns):
                count = piece.stop - piece.start
                for place, path in self._paths.items():
                    yield place, row, piece.values[path].reshape(count, *self.columns[place].shape)
                for place, flags in zip(_ENDS, self._sorted.ends(piece), strict=True):
                    yield place, row, flags
                row += count


class HDF5Writer(FlatWriter):
    def write(self, path: FilePath) -> None:
        steps, columns = self.steps, self.columns
        with new_file(path) as file:
            arrays = {place: new_array(file, place, c, steps.total) for place, c in columns.items()}
            for place, row, values in self.pieces():
                arrays[place][row : row + len(values)] = values
            file.update(self.metadata)


class NpzWriter(FlatWriter):
    """An archive takes one member at a time, so each array first goes to a file of its own."""

    def write(self, path: FilePath) -> None:
        steps, columns = self.steps, self.columns
        spools = {place: path.with_name(str(number)) for number, place in enumerate(columns)}
        texts: dict[Path, list[str]] = {place: [] for place, c in columns.items() if c.is_text}
        for place, _, values in self.pieces():
            if place in texts:
                texts[place] += map(sys.intern, map(str, values))
                continue
            with spools[place].open("ab") as spool:
                spool.write(np.ascontiguousarray(values).data)
        with _new_archive(path) as archive:
            for place, column in columns.items():
                with archive.open(f"{slashed(place)}.npy", "w", force_zip64=True) as npy:
                    if place in texts:
                        _write_texts(npy, texts[place])
                        continue
                    _write_header(npy, column, steps.total)
                    with spools[place].open("rb") as rows:
                        shutil.copyfileobj(rows, npy, _BLOCK_BYTES)
                    spools[place].unlink()
            for name, value in self.metadata.items():
                with archive.open(f"{name}.npy", "w") as npy:
                    np.save(npy, value)


@contextmanager
def _new_archive(path: FilePath) -> Iterator[zipfile.ZipFile]:
    archive = zipfile.ZipFile(path, "x")
    try:
        yield archive
    except BaseException:
        try:
            archive.close()
        except ValueError as error:  # of a member that an interrupt left open, which it would hide
            if is_from_handler(error):
                raise
        raise
    archive.close()


def _write_header(file: IO[bytes], column: Column, rows: int) -> None:
    header = {"descr": column.dtype.str, "fortran_order": False, "shape": (rows, *column.shape)}
    np.lib.format.write_array_header_1_0(file, header)


def _write_texts(file: IO[bytes], texts: list[str]) -> None:
    """With a fixed width, since an array of objects would be pickled."""
    dtype = np.dtype(f"<U{max(1, *map(len, set(texts)))}")
    _write_header(file, Column(dtype, ()), len(texts))
    count = max(_BLOCK_BYTES // dtype.itemsize, 1)
    for start in range(0, len(texts), count):
        file.write(np.array(texts[start : start + count], dtype).tobytes())

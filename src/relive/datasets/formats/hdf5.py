"""HDF5 files: D4RL's, robomimic's and those that we export."""

from __future__ import annotations

from pathlib import Path

from relive.datasets.formats import flat, robomimic
from relive.datasets.formats.columns import Arrays
from relive.datasets.formats.errors import checked_read
from relive.datasets.formats.hdf5_arrays import arrays_in, descend, open_file
from relive.datasets.formats.steps import Recording

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def find(path: Path) -> Recording | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE and path.suffix not in (".h5", ".hdf5"):
            return None
    if demonstrations := robomimic.find(path):
        return demonstrations

    def arrays() -> Arrays:
        with open_file(path) as file:
            return arrays_in(descend(file.id, "/"))

    return flat.recording_of(path, checked_read(str(path), arrays), "hdf5")

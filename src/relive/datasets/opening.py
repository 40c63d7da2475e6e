"""Finding out which format a dataset has."""

from __future__ import annotations

import os
import re
from pathlib import Path

from relive.checkpoint.folder import PathLike, full_path
from relive.datasets.contents import Dataset

MINARI_PREFIX = "minari:"
_KNOWN = (
    "a LeRobot dataset, D4RL or robomimic HDF5, a diffusion-policy zarr, an OGBench npz, a Minari "
    "dataset, a Relive checkpoint and the folder of a disk-backed buffer"
)


def find_dataset(path: PathLike) -> Dataset | None:
    """None if no reader knows the format. One that is known but broken raises."""
    # Only here, since `relive.load` imports this module.
    from relive.datasets.formats import hdf5, lerobot, minari, npz, saved, zarr

    for reader in lerobot, minari, zarr, hdf5, npz, saved:
        dataset: Dataset | None = reader.find(full_path(path))
        if dataset is not None:
            return dataset
    return None


def minari_root() -> Path:
    return full_path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")


def dataset_at(name: PathLike) -> Dataset:
    """The dataset with this path, or with a name of the form "minari:ID"."""
    expected = f'a dataset is given by its path or as "minari:ID"; got {name!r}'
    if not isinstance(name, str | os.PathLike):
        raise TypeError(expected)
    path, hint = full_path(name), "Relive reads local files and downloads nothing"
    if isinstance(name, str) and name.startswith(MINARI_PREFIX):
        path = minari_root() / name.removeprefix(MINARI_PREFIX)
        hint = "Relive downloads nothing, so fetch it first with `minari download`"
    elif isinstance(name, str) and re.match(r"\w+:", name) and not path.exists():
        raise ValueError(expected)
    if not path.exists():
        raise FileNotFoundError(f"no dataset at {path}; {hint}")
    if (dataset := find_dataset(path)) is None:
        raise ValueError(f"{path} has no format that Relive reads. Those are {_KNOWN}")
    return dataset

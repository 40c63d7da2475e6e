"""Finding out which format a dataset has."""

from __future__ import annotations

import importlib
import os
from pathlib import Path

from relive.checkpoint.folder import PathLike, full_path
from relive.datasets.contents import Dataset

_MINARI_PREFIX = "minari:"
_KNOWN = (
    "a LeRobot dataset, D4RL or robomimic HDF5, a diffusion-policy zarr, an OGBench npz, a Minari "
    "dataset, a Relive checkpoint and the folder of a disk-backed buffer"
)


def find_dataset(path: PathLike) -> Dataset | None:
    """None if no reader knows the format. One that is known but broken raises."""
    for name in ("lerobot", "minari", "zarr", "hdf5", "npz"):
        try:
            find = importlib.import_module(f"relive.datasets.formats.{name}").find
        except (ModuleNotFoundError, AttributeError):
            continue
        if (dataset := find(full_path(path))) is not None:
            return dataset
    return None


def dataset_at(name: PathLike) -> Dataset:
    """The dataset with this path, or with a name of the form "minari:ID"."""
    if not isinstance(name, str | os.PathLike):
        raise TypeError(f'a dataset is given by its path or as "minari:ID"; got {name!r}')
    path, hint = full_path(name), "Relive reads local files and downloads nothing"
    if isinstance(name, str) and name.startswith(_MINARI_PREFIX):
        root = os.environ.get("MINARI_DATASETS_PATH") or Path("~", ".minari", "datasets")
        path = full_path(root) / name.removeprefix(_MINARI_PREFIX)
        hint = "Relive downloads nothing, so fetch it first with `minari download`"
    if not path.exists():
        raise FileNotFoundError(f"no dataset at {path}; {hint}")
    if (dataset := find_dataset(path)) is None:
        raise ValueError(f"{path} has no format that Relive reads. Those are {_KNOWN}")
    return dataset

"""What a path from the command line holds."""

import os
from pathlib import Path

from relive.checkpoint.folder import CHUNK_NAME, MANIFEST
from relive.datasets.contents import Dataset
from relive.datasets.opening import MINARI_PREFIX, dataset_at, find_dataset
from relive.engine.files import FILE_NAME
from relive.engine.names import is_shm_name, shm_folder

POLICY_FILE, _CONFIG_FILE, _RUN_CHECKPOINT = "policy.safetensors", "config.yaml", "checkpoint"


def live_buffer_in(path: Path) -> Path | None:
    """The directory of a disk-backed buffer. A checkpoint beside its file comes first."""
    if is_shm_name(str(path)) and ((folder := shm_folder(str(path))) / FILE_NAME).exists():
        return folder
    if path.name == FILE_NAME and path.is_file():
        return path.parent
    saved = (path / MANIFEST).exists() or (is_run(path) and (path / _RUN_CHECKPOINT).exists())
    return path if (path / FILE_NAME).exists() and not saved else None


def is_run(path: Path) -> bool:
    """Whether `relive train` made this folder."""
    return (path / _CONFIG_FILE).is_file() and not (path / MANIFEST).exists()


def find_checkpoint(path: Path) -> Path | None:
    if path.name == MANIFEST and path.is_file():
        return path.parent
    for folder in (path, path / _RUN_CHECKPOINT):
        names = os.listdir(folder) if folder.is_dir() else []
        if MANIFEST in names or any(map(CHUNK_NAME.fullmatch, names)):
            return folder
    return None


def dataset_in(path: Path) -> Dataset | None:
    """One in another's format. Whatever is Relive's own comes first."""
    if str(path).startswith(MINARI_PREFIX):
        return dataset_at(str(path))
    is_ours = find_checkpoint(path) or is_run(path) or live_buffer_in(path)
    return None if is_ours or not path.exists() else find_dataset(path)


def checkpoint_in(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if (folder := find_checkpoint(path)) is not None:
        return folder
    if is_run(path):
        raise ValueError(f"the run in {path} has not saved a checkpoint yet")
    if path.name == FILE_NAME or (path / FILE_NAME).exists():
        raise ValueError(
            f"{path} is a disk-backed buffer, whose file has no checksums; "
            "save it with dumps to get a checkpoint"
        )
    raise ValueError(f"{path} is not a dataset, nor the folder of a Relive checkpoint or run")

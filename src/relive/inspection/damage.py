"""Finding every damaged file of a checkpoint or a dataset."""

import fcntl
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from relive.checkpoint.descriptors import locked
from relive.checkpoint.folder import CheckpointError, FolderReader
from relive.datasets.contents import Dataset, InPlace
from relive.datasets.formats.errors import DamageWarning
from relive.inspection.datasets import groups_of
from relive.inspection.paths import POLICY_FILE, checkpoint_in, dataset_in, find_checkpoint, is_run
from relive.inspection.source import Track
from relive.runtime.refusals import is_from_handler


class DamageReport(NamedTuple):
    checked: int
    damage: list[str]  # a line for each that failed
    unit: str = "files"


def find_damage(path: Path, track: Track) -> DamageReport:
    """Holds one chunk of a checkpoint at a time."""
    try:
        dataset = dataset_in(path)
    except (FileNotFoundError, ValueError) as error:
        if isinstance(error, FileNotFoundError) and not (error.errno or path.exists()):
            raise  # a Minari id that names nothing
        return DamageReport(1, [str(error)])  # its format is known, but its metadata cannot be read
    if dataset is not None:
        lines = [
            line for group in track(groups_of(dataset), "checking") for line in _of(dataset, group)
        ]
        return DamageReport(len(dataset.lengths), lines, "episodes")
    if not (is_run(path) and (policy := path / POLICY_FILE).exists()):
        return DamageReport(*_of_checkpoint(checkpoint_in(path), track))
    folder = find_checkpoint(path)
    files, damage = (0, []) if folder is None else _of_checkpoint(folder, track)
    return DamageReport(files + 1, damage + _of_policy(policy))


def _of(dataset: Dataset, episodes: list[int]) -> list[str]:
    """A line for each of them that is damaged."""
    if not (faults := _errors_in(dataset, episodes)):
        return []
    if not (half := len(episodes) // 2):
        return ["; ".join(dict.fromkeys(faults))]
    return _of(dataset, episodes[:half]) + _of(dataset, episodes[half:])


def _errors_in(dataset: Dataset, episodes: list[int]) -> list[str]:
    """Datasets have no checksums. A missing or cut file shows at one end of an episode."""
    lengths = np.array([dataset.lengths[number] for number in episodes])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")  # the others are about what was recorded
        warnings.simplefilter("always", DamageWarning)
        try:
            for entry in dataset.load(episodes).values():
                if isinstance(entry, InPlace):
                    for end, steps in zip(lengths.cumsum(), lengths, strict=True):
                        entry.array.read(entry.positions[[end - steps, end - 1]])
        except (ValueError, OSError) as error:
            if is_from_handler(error):
                raise
            return [str(error)]
    return [str(warning.message) for warning in caught]


def _of_policy(file: Path) -> list[str]:
    """It has no checksum, so only its header and its length can be checked."""
    try:
        safetensors.deserialize(file.read_bytes())  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        return [f"{file} is truncated or damaged: {error}"]
    return []


def _of_checkpoint(folder: Path, track: Track) -> tuple[int, list[str]]:
    with locked(folder, fcntl.LOCK_SH):  # `reading` would stop at the first wrong size
        try:
            reader = FolderReader(folder)
        except CheckpointError as error:
            return 1, [f"{error}; without it the chunks cannot be checked"]
        damage = []
        for name in track(list(reader.chunks), "checking"):
            try:
                reader.chunk(name)
            except CheckpointError as error:
                damage.append(str(error))
            except OSError as error:
                if error.errno is None:  # a signal handler's
                    raise
                damage.append(f"{folder / name} cannot be read: {error.strerror}")
        return len(reader.chunks) + 1, damage

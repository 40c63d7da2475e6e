"""Writing a buffer's episodes as a dataset."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import ClassVar, Protocol

from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.checkpoint.folder import PathLike, full_path
from relive.datasets.export.cameras import CODECS, Encoding
from relive.datasets.export.checkpoint import CheckpointWriter
from relive.datasets.export.flat import HDF5Writer, NpzWriter
from relive.datasets.export.lerobot import LeRobotWriter
from relive.datasets.export.minari import MinariWriter
from relive.datasets.export.staging import check_free, publish, staging
from relive.datasets.export.steps import ExportOptions, Overwritten, Steps, local_backends
from relive.datasets.progress import progress_bar
from relive.engine.store import Store
from relive.records.structure import NestedKey, as_path
from relive.runtime import callers
from relive.runtime.numbers import whole_number


class Writer(Protocol):
    """Making one refuses, or warns of, the keys that its format cannot hold."""

    is_folder: ClassVar[bool]
    codecs: ClassVar[tuple[str, ...]]

    def __init__(self, steps: Steps, encoding: Encoding, destination: Path) -> None: ...

    def write(self, path: Path) -> None:
        """Make the dataset at `path`, whose parent is an empty folder that it may use."""


_WRITERS: dict[str, type[Writer]] = {
    "lerobot": LeRobotWriter,
    "minari": MinariWriter,
    "hdf5": HDF5Writer,
    "npz": NpzWriter,
    "relive": CheckpointWriter,
}
_FORMAT_OF_SUFFIX = {".h5": "hdf5", ".hdf5": "hdf5", ".npz": "npz"}


def export_dataset(
    buffer: ReplayBuffer,
    path: PathLike,
    format: str | None = None,
    *,
    codec: str | None = None,
    quality: int | None = None,
    fps: float | None = None,
    task: str | None = None,
    episodes: Iterable[int] | None = None,
    exclude: Iterable[NestedKey] = (),
    rename: Mapping[NestedKey, NestedKey] | None = None,
    trajectory_key: NestedKey | None = None,
    progress: bool | None = None,
) -> int:
    """Write the episodes of a buffer as a dataset.

    The records are written as they are stored, without transforms, and oldest first. The dataset
    appears whole or not at all. A warning names whatever its format cannot hold.

    Args:
        buffer: any replay buffer, such as what `open_dataset` returned. It may be in use.
        path: a new file, or a new or empty folder.
        format: `"lerobot"`, `"minari"`, `"hdf5"`, `"npz"`, or `"relive"` for a checkpoint. None
            means HDF5 or npz if `path` ends in `.hdf5`, `.h5` or `.npz`, and else LeRobot.
        codec: `"jpeg"`, `"h264"` or `"av1"`, to compress cameras with loss. Minari takes only
            JPEG, and HDF5 and npz none. None keeps every pixel.
        quality: that of the codec, from 1 to 100; higher is better. None means 84 for JPEG and 70
            for video.
        fps: the steps in a second. None means the source's, or that of an evenly spaced
            `"timestamp"` in seconds. If there is neither, LeRobot gets 30.
        task: the text to write under `"task"` in every step. None keeps what is stored. If nothing
            is, LeRobot gets Minari's `("info", "task")`, or else an empty text.
        episodes: the numbers of the episodes to write: a dataset's own, or for another buffer
            counted from 0. None writes all. The result is numbered from 0.
        exclude: keys to leave out. The same keys under `"next"` go too.
        rename: a new name for each of some keys, also under `"next"`. It applies before the keys
            are given the format's names.
        trajectory_key: an id that changes between episodes. None looks for the usual ones, such as
            `("collector", "traj_ids")` and `"episode_index"`.
        progress: whether to show a progress bar. None shows one if stderr is a terminal.

    Returns:
        The number of steps written.

    Raises:
        FileExistsError: something is at `path`, or another export is writing there.
        KeyError: the records lack a key in `exclude` or `rename`, or have no id or flag that tells
            episodes apart.
        ValueError: the format cannot hold the records or does not take the codec; there are no
            steps, or one of `episodes` is unknown; or the buffer consumes its records or has a
            max-value writer.
        ImportError: the format needs `pip install "relive[robots]"`.

    Examples:
        >>> import tempfile
        >>> import torch
        >>> from relive import LazyTensorStorage
        >>> buffer = ReplayBuffer(storage=LazyTensorStorage(100))
        >>> _ = buffer.extend({"action": torch.ones(4, 2), "episode": torch.tensor([0, 0, 0, 1])})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     export_dataset(buffer, f"{folder}/first.npz", episodes=[0])
        3
    """
    if not isinstance(buffer, ReplayBuffer):
        raise TypeError(f"buffer must be a replay buffer; got {type(buffer).__name__}")
    destination = full_path(path).resolve()
    format = format_of(destination, "lerobot") if format is None else format
    encoding = check_target(destination, format, codec, quality)
    if fps is not None and not (isinstance(fps, Real) and 0 < fps < math.inf):
        raise ValueError(f"fps must be a positive number; got {fps!r}")
    if not isinstance(task, str | None):
        raise TypeError(f"task must be text; got {type(task).__name__}")
    options = ExportOptions(
        None if episodes is None else [whole_number("an episode", each, 0) for each in episodes],
        tuple(map(as_path, [exclude] if isinstance(exclude, str) else exclude)),
        {as_path(old): as_path(new) for old, new in (rename or {}).items()},
        None if trajectory_key is None else as_path(trajectory_key),
        task,
        None if fps is None else float(fps),
    )
    notes: dict[str, bool] = {}  # whether each was shown

    def show_notes() -> None:
        for note in [note for note, was_shown in notes.items() if not was_shown]:
            notes[note] = True
            callers.warn(note)

    def attempt() -> int:
        steps = Steps(buffer, options, lambda note: notes.setdefault(note, False))
        if codec is not None and not steps.cameras:
            raise ValueError(f"codec={codec!r} is for cameras, and the records have none")
        writer = _WRITERS[format](steps, encoding, destination)
        show_notes()
        with staging(destination) as folder:
            with progress_bar(destination.name, steps.total, progress) as steps.advance:
                writer.write(folder / "dataset")
            show_notes()
            publish(folder / "dataset", destination)
        return steps.total

    try:
        return attempt()
    except Overwritten:
        pass
    with Store.all_held([backend.store for backend in local_backends(buffer, options.id_key)]):
        return attempt()


def format_of(path: Path, default: str) -> str:
    return _FORMAT_OF_SUFFIX.get(path.suffix.lower(), default)


def check_target(path: Path, format: str, codec: str | None, quality: int | None) -> Encoding:
    """All that can be refused without a look at the records."""
    if (kind := _WRITERS.get(format)) is None:
        raise ValueError(f"format must be one of {', '.join(_WRITERS)}; got {format!r}")
    if codec is not None and codec not in CODECS:
        raise ValueError(f"codec must be one of {', '.join(CODECS)}, or none; got {codec!r}")
    if codec is not None and codec not in kind.codecs:
        kept = " or ".join(["as they are", *(f"as {each}" for each in kind.codecs)])
        raise ValueError(f"{format} keeps cameras {kept}; got codec={codec!r}")
    if quality is not None and codec is None:
        raise ValueError(f"quality={quality!r} needs a codec: {', '.join(CODECS)}")
    if quality is not None and (quality := whole_number("quality", quality)) > 100:
        raise ValueError(f"quality must be from 1 to 100; got {quality}")
    check_free(path, is_folder=kind.is_folder)
    return Encoding(codec, quality)

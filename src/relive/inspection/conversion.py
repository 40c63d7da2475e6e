"""Turning what a path holds into a checkpoint, or a dataset of another format."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import relive
from relive.checkpoint.folder import full_path, reading
from relive.checkpoint.folder_writer import is_free
from relive.checkpoint.saves import kind_of_member, loading
from relive.checkpoint.torchrl_state import is_torchrl_checkpoint
from relive.datasets.export import check_target, format_of
from relive.datasets.opening import MINARI_PREFIX, find_dataset, minari_root
from relive.inspection.paths import checkpoint_in, find_checkpoint, is_run

Busy = Callable[[str], AbstractContextManager[Any]]


def convert(source: str, destination: Path, busy: Busy, options: dict[str, Any]) -> int:
    """Return the number of records written. The `options` are those given of `export_dataset`."""
    path, theirs = full_path(source), is_torchrl_checkpoint(source)
    ours = not theirs and (find_checkpoint(path) is not None or is_run(path))
    is_id = not (theirs or ours) and _is_minari_id(source)
    format = options.get("format") or format_of(destination, "relive")
    if format == "relive" and options.keys() <= {"format"}:
        _check_free(destination)
        if ours:
            raise ValueError(
                f"{source} is Relive's own: a Relive checkpoint needs no converting, "
                "unless you name another --format"
            )
        if theirs or is_id or getattr(find_dataset(path), "format", None) == "minari":
            return _save_whole(source, destination, busy, is_torchrl=theirs)
    options = options | {"format": format}
    check_target(destination, format, options.get("codec"), options.get("quality"))
    with busy("reading"):
        if theirs or ours:
            buffer = relive.load(source) if theirs else _buffer_in(checkpoint_in(path))
        else:
            name = MINARI_PREFIX + source if is_id else source
            buffer = relive.open_dataset(name, episodes=options.pop("episodes", None))
    return relive.export_dataset(buffer, destination, **options)


def _buffer_in(checkpoint: Path) -> Any:
    """Its buffer, or that of its group, as a run saves one."""
    with reading(checkpoint) as folder:
        is_group = folder.body["kind"] == "group"
    if not is_group:
        return relive.load(checkpoint)
    with loading(checkpoint, "group", allow_pickle=False) as members:
        names = [name for name, state in members.items() if kind_of_member(state) == "buffer"]
        if len(names) != 1:
            raise ValueError(f"its group has {len(names)} buffers, and a dataset is made of one")
    return relive.load(checkpoint, member=names[0])


def _is_minari_id(source: str) -> bool:
    """One that is not on this machine counts too, so that the error says how to fetch it."""
    if Path(source).is_absolute() or source.startswith((MINARI_PREFIX, ".")):
        return False
    is_missing = re.search(r"-v\d+$", source) and not full_path(source).exists()
    return bool(is_missing) or (minari_root() / source).is_dir()


def _save_whole(source: str, destination: Path, busy: Busy, *, is_torchrl: bool) -> int:
    """With its priorities, and whether or not its records make episodes."""
    if is_torchrl:
        with busy("reading"):
            buffer = relive.load(source)
    else:
        buffer = relive.load_minari(source)  # which shows its own progress
    _check_free(destination)  # loading may have taken minutes
    with busy("writing"):
        buffer.dumps(destination, allow_pickle=False)
    return len(buffer)


def _check_free(destination: Path) -> None:
    if destination.exists() and not (destination.is_dir() and is_free(destination)):
        raise ValueError(f"{destination} is in use; name a new or empty folder")

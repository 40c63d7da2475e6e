"""Reads local Minari datasets into buffers."""

from __future__ import annotations

import os
import secrets
import warnings
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from tensordict import NonTensorStack, TensorDict

from relive.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.storages.lists import ListStorage
from relive.storages.tensors import LazyTensorStorage

_INSTALL = 'pip install "relive[minari]"'
_STEP_KEYS = {"action", "collector", "done", "next", "reward", "terminated", "truncated"}


def load_minari(
    dataset: Any,
    buffer: Any = None,
    *,
    exclude: Iterable[str] = (),
    progress: bool | None = None,
) -> Any:
    """Write the episodes of a local Minari dataset to `buffer`, one at a time, and return it.

    Steps are laid out as a `Collector` lays them out. Nothing is ever downloaded.

    Args:
        dataset: an id under `MINARI_DATASETS_PATH`, a dataset's folder, or a `MinariDataset`,
            which may be filtered.
        buffer: anything with `extend`; by default a `TensorDictReplayBuffer` that just fits.
        exclude: entries of a `Dict` observation to leave out.
        progress: whether to show a progress bar; by default, if stderr is a terminal.

    Raises:
        FileNotFoundError: there is no such dataset on this machine.
        ValueError: it is malformed. The episodes before a malformed one stay in the buffer.
    """
    if buffer is not None and not hasattr(buffer, "extend"):
        raise TypeError(f"buffer must be a replay buffer; got {type(buffer).__name__}")
    source = _open(dataset)
    name = f"the Minari dataset {source.id}"
    with _reading(name):
        total_steps = int(source.total_steps)
    excluded = {exclude} if isinstance(exclude, str) else set(exclude)
    _check_entries(source.observation_space, excluded)
    if buffer is None:
        has_text = _has_text(source.observation_space, excluded) or _has_text(source.action_space)
        kind = ListStorage if has_text else LazyTensorStorage
        buffer = TensorDictReplayBuffer(storage=kind(max(total_steps, 1)))
    storage = getattr(buffer, "storage", None)
    if (room := getattr(storage, "max_size", total_steps)) < total_steps:
        warnings.warn(f"{name} has {total_steps} steps; the buffer keeps {room}", stacklevel=2)
    # Random, as a collector's are, so that ids from different sources do not meet.
    first_id = secrets.randbits(62)
    with _progress_bar(source.id, total_steps, progress) as advance:
        for position, number in enumerate(source.episode_indices):
            with _reading(f"episode {number} of {name}"):
                steps = _read_episode(source, int(number), excluded)
            if length := len(steps):
                steps["collector", "traj_ids"] = torch.full((length,), first_id + position)
                if (ndim := getattr(storage, "ndim", 1)) > 1:
                    lane = [length if dim == buffer.dim_extend else 1 for dim in range(ndim)]
                    steps = steps.reshape(lane)
                buffer.extend(steps)
                advance(length)
    return buffer


def _open(dataset: Any) -> Any:
    try:
        from minari import MinariDataset
        from minari.storage import get_dataset_path
    except ImportError as error:
        raise ImportError(f"reading Minari datasets needs Minari: {_INSTALL}") from error
    if isinstance(dataset, MinariDataset):
        return dataset
    if not isinstance(dataset, str | os.PathLike):
        raise TypeError(
            f"dataset must be an id, a path or a MinariDataset; got {type(dataset).__name__}"
        )
    places = [Path(dataset).expanduser().absolute()]
    if isinstance(dataset, str) and not os.path.isabs(dataset):
        places.insert(0, get_dataset_path(dataset))
    for place in places:
        folder = place / "data" if (place / "data").is_dir() else place
        if (folder / "metadata.json").is_file():
            with _reading(f"the Minari dataset in {folder}"):
                return MinariDataset(folder)
    if found := [place for place in places if place.is_dir()]:
        raise ValueError(f"{found[0]} is not a Minari dataset: it lacks data/metadata.json")
    raise FileNotFoundError(
        f"no Minari dataset at {' or '.join(map(str, places))}; "
        "Relive downloads nothing, so fetch it first with `minari download`"
    )


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """Minari and its file formats fail in many ways, few of which say where."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"cannot read {what}: {error}; try {_INSTALL}") from error
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot read {what}: {cause}") from error


@contextmanager
def _progress_bar(label: str, total: int, shown: bool | None) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    hidden = not (console.is_terminal if shown is None else shown)
    with Progress(*columns, console=console, disable=hidden) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps: bar.advance(task, steps)


def _check_entries(space: Any, excluded: set[str]) -> None:
    from gymnasium import spaces

    entries = set(space.spaces) if isinstance(space, spaces.Dict) else set()
    if unknown := excluded - entries:
        raise ValueError(
            f"cannot exclude {sorted(unknown)}: the observation's entries are {sorted(entries)}"
        )
    if taken := (entries - excluded) & _STEP_KEYS:
        raise ValueError(
            f"a step uses the observation's keys {sorted(taken)} for something else; "
            "pass them in exclude"
        )


def _has_text(space: Any, excluded: Container[str] = ()) -> bool:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return any(_has_text(part) for key, part in space.spaces.items() if key not in excluded)
    if isinstance(space, spaces.Tuple):
        return any(map(_has_text, space.spaces))
    return isinstance(space, spaces.Text)


def _read_episode(source: Any, number: int, excluded: set[str]) -> Any:
    from gymnasium import spaces

    (episode,) = source.iterate_episodes([number])
    (metadata,) = source.storage.get_episode_metadata([number])
    length = int(metadata.get("total_steps", len(episode.rewards)))
    space = source.observation_space
    if isinstance(space, spaces.Dict):
        entries = {
            key: _convert(episode.observations[key], entry, length + 1, f"observations[{key!r}]")
            for key, entry in space.spaces.items()
            if key not in excluded
        }
    else:
        entries = {"observation": _convert(episode.observations, space, length + 1, "observations")}
    observations = TensorDict(entries, [length + 1])
    reward = _column(episode.rewards, np.float32, length, "rewards")
    terminated = _column(episode.terminations, np.bool_, length, "terminations")
    truncated = _column(episode.truncations, np.bool_, length, "truncations")
    truncated[-1:] |= ~terminated[-1:]  # a recording that just stops must not run into the next
    steps = observations[:-1]
    steps["action"] = _convert(episode.actions, source.action_space, length, "actions")
    steps["next"] = observations[1:].update(
        {
            "reward": reward,
            "done": terminated | truncated,
            "terminated": terminated,
            "truncated": truncated,
        }
    )
    return steps


def _convert(values: Any, space: Any, rows: int, name: str) -> Any:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        entries = {
            str(key): _convert(values[key], part, rows, f"{name}[{key!r}]") for key, part in parts
        }
        return TensorDict(entries, [rows])
    if isinstance(space, spaces.Text):
        _check_shape((len(values),), (rows,), name)
        return NonTensorStack(*values)
    array = np.array(values, dtype=space.dtype)
    _check_shape(array.shape, (rows, *space.shape), name)
    return torch.from_numpy(array)


def _column(values: Any, dtype: type[np.generic], rows: int, name: str) -> torch.Tensor:
    array = np.array(values, dtype=dtype).reshape(-1)
    _check_shape(array.shape, (rows,), name)
    return torch.from_numpy(array).unsqueeze(-1)


def _check_shape(found: tuple[int, ...], expected: tuple[int, ...], name: str) -> None:
    if found != expected:
        raise ValueError(f"its {name} have shape {[*found]}, not {[*expected]}")

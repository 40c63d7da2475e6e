"""Reads local Minari datasets into buffers."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from tensordict import NonTensorStack, TensorDict

from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.storages.tensors import LazyTensorStorage
from relive.datasets.formats.arrays import torch_dtype
from relive.datasets.formats.columns import STEP_KEYS
from relive.datasets.formats.errors import checked_read
from relive.datasets.formats.minari import to_space
from relive.datasets.progress import progress_bar
from relive.records.convert import cast, to_tensor
from relive.runtime import callers
from relive.runtime.devices import CPU

T = TypeVar("T")

_INSTALL = 'pip install "relive[minari]"'


def load_minari(
    dataset: Any,
    buffer: Any = None,
    *,
    exclude: Iterable[str] = (),
    progress: bool | None = None,
) -> Any:
    """Copy a local Minari dataset into a buffer, one episode at a time.

    It reads through the `minari` package. `open_dataset` reads the same files in place, without it.
    Steps are laid out as a `Collector` lays them out, with a new random trajectory id for each
    episode. Rewards are float32, and observations and actions have the dtypes of their spaces.
    Infos are left out.

    Args:
        dataset: an id under `MINARI_DATASETS_PATH`, a dataset's folder, or a `MinariDataset`,
            which may be filtered. Nothing is downloaded.
        buffer: where to write: anything with `extend`. A storage with `ndim=2` gets the steps as
            one lane. None makes a `TensorDictReplayBuffer` that just fits.
        exclude: the entries of a `Dict` observation to leave out.
        progress: whether to show a progress bar. None shows one if stderr is a terminal.

    Returns:
        The buffer that holds the steps.

    Raises:
        FileNotFoundError: there is no such dataset on this machine.
        ValueError: `exclude` names an unknown entry; or an episode is malformed, or holds a value
            that the dtype of its space cannot. The episodes before that one stay in the buffer.
        ImportError: it needs `pip install "relive[minari]"`.
    """
    if buffer is not None and not hasattr(buffer, "extend"):
        raise TypeError(f"buffer must be a replay buffer; got {type(buffer).__name__}")
    source = _open(dataset)
    name = f"the Minari dataset {source.id}"
    total_steps = _read(name, lambda: int(source.total_steps))
    excluded = {exclude} if isinstance(exclude, str) else set(exclude)
    _check_entries(source.observation_space, excluded)
    if buffer is None:
        buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(max(total_steps, 1)))
    storage = getattr(buffer, "storage", None)
    if (room := getattr(storage, "max_size", total_steps)) < total_steps:
        callers.warn(f"{name} has {total_steps} steps; the buffer keeps {room}")
    # Random, as a collector's are, so that ids from different sources do not meet.
    first_id = secrets.randbits(62)
    rounded: set[str] = set()
    with progress_bar(source.id, total_steps, progress) as advance:
        for position, number in enumerate(source.episode_indices):
            read = partial(_read_episode, source, int(number), excluded, rounded)
            steps = _read(f"episode {number} of {name}", read)
            if length := len(steps):
                steps["collector", "traj_ids"] = torch.full(
                    (length,), first_id + position, device=CPU
                )
                if (ndim := getattr(storage, "ndim", 1)) > 1:
                    lane = [length if dim == buffer.dim_extend else 1 for dim in range(ndim)]
                    steps = steps.reshape(lane)
                buffer.extend(steps)
                advance(length)
    if rounded:
        callers.warn(
            f"{name} has more precise values than its spaces declare; "
            f"these were rounded: {', '.join(sorted(rounded))}"
        )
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
            return _read(f"the Minari dataset in {folder}", partial(MinariDataset, folder))
    if found := [place for place in places if place.is_dir()]:
        raise ValueError(f"{found[0]} is not a Minari dataset: it lacks data/metadata.json")
    raise FileNotFoundError(
        f"no Minari dataset at {' or '.join(map(str, places))}; "
        "Relive downloads nothing, so fetch it first with `minari download`"
    )


def _read(what: str, read: Callable[[], T]) -> T:
    return checked_read(what, read, f"; try {_INSTALL}")


def _check_entries(space: Any, excluded: set[str]) -> None:
    from gymnasium import spaces

    entries = set(space.spaces) if isinstance(space, spaces.Dict) else set()
    if unknown := excluded - entries:
        raise ValueError(
            f"cannot exclude {sorted(unknown)}: the observation's entries are {sorted(entries)}"
        )
    if taken := (entries - excluded) & STEP_KEYS:
        raise ValueError(
            f"a step uses the observation's keys {sorted(taken)} for something else; "
            "pass them in exclude"
        )


def _read_episode(source: Any, number: int, excluded: set[str], rounded: set[str]) -> Any:
    from gymnasium import spaces

    (episode,) = source.iterate_episodes([number])
    (metadata,) = source.storage.get_episode_metadata([number])
    length = int(metadata.get("total_steps", len(episode.rewards)))
    space = source.observation_space
    if isinstance(space, spaces.Dict):
        _check_parts(episode.observations, space, "observations")
        entries = {
            key: _convert(
                episode.observations[key], entry, length + 1, f"observations[{key!r}]", rounded
            )
            for key, entry in space.spaces.items()
            if key not in excluded
        }
    else:
        entries = {
            "observation": _convert(
                episode.observations, space, length + 1, "observations", rounded
            )
        }
    observations = TensorDict(entries, [length + 1])
    reward = _column(episode.rewards, torch.float32, length, "rewards")
    terminated = _column(episode.terminations, torch.bool, length, "terminations")
    truncated = _column(episode.truncations, torch.bool, length, "truncations")
    truncated[-1:] |= ~terminated[-1:]  # a recording that just stops must not run into the next
    steps = observations[:-1]
    steps["action"] = _convert(episode.actions, source.action_space, length, "actions", rounded)
    steps["next"] = observations[1:].update(
        {
            "reward": reward,
            "done": terminated | truncated,
            "terminated": terminated,
            "truncated": truncated,
        }
    )
    return steps


def _convert(values: Any, space: Any, rows: int, name: str, rounded: set[str]) -> Any:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        _check_parts(values, space, name)
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        entries = {
            str(key): _convert(values[key], part, rows, f"{name}[{key!r}]", rounded)
            for key, part in parts
        }
        return TensorDict(entries, [rows])
    if isinstance(space, spaces.Text):
        _check_shape((len(values),), (rows,), name)
        return NonTensorStack(*values)
    recorded = to_tensor(np.array(values), (name,))
    _check_shape(recorded.shape, (rows, *space.shape), name)
    converted, inexact = to_space(recorded, torch_dtype(space.dtype), name)
    if inexact:
        rounded.add(name)
    return converted


def _column(values: Any, dtype: torch.dtype, rows: int, name: str) -> torch.Tensor:
    recorded = to_tensor(np.array(values).reshape(-1), (name,))
    _check_shape(recorded.shape, (rows,), name)
    return cast(recorded, dtype, (name,)).unsqueeze(-1)


def _check_parts(values: Any, space: Any, name: str) -> None:
    if len(values) > len(space.spaces):
        raise ValueError(
            f"its {name} have {len(values)} entries, and their space only {len(space.spaces)}"
        )


def _check_shape(found: tuple[int, ...], expected: tuple[int, ...], name: str) -> None:
    if found != expected:
        raise ValueError(f"its {name} have shape {[*found]}, not {[*expected]}")

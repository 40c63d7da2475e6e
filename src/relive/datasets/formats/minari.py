"""Minari's datasets, read without Minari. No environment is made."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from relive.datasets.formats.arrays import TEXT, Array, Values, torch_dtype, view
from relive.datasets.formats.columns import (
    ACTION,
    REWARD,
    TERMINATED,
    TRUNCATED,
    Arrays,
    Key,
    columns_of,
)
from relive.datasets.formats.errors import checked_read
from relive.datasets.formats.minari_storages import MAIN_FILE, ArrowStorage, Hdf5Storage, Storage
from relive.datasets.formats.steps import Episode, Recording
from relive.media import jpeg
from relive.records.convert import cast, dtype_name, to_tensor

T = TypeVar("T")

_NAMES = {
    "actions": ACTION,
    "rewards": REWARD,
    "terminations": TERMINATED,
    "truncations": TRUNCATED,
}


class _Space(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def find(path: Path) -> Recording | None:
    folder = path / "data" if (path / "data").is_dir() else path
    file = folder / "metadata.json"
    described = file.is_file() and b'"total_episodes"' in file.read_bytes()
    if not (described or (folder / MAIN_FILE).exists() or any(folder.glob("0/part-0.*"))):
        return None
    storage, count, spaces, fps = checked_read(str(file), partial(_read_metadata, file))

    def each(read: Callable[[Any, int], T], episodes: Sequence[int]) -> list[T]:
        def what(number: int) -> str:
            return f"episode {number} in {storage.file(number)}"

        with checked_read(what(episodes[0]), storage.open) as handle:
            return [
                checked_read(what(number), partial(read, handle, number)) for number in episodes
            ]

    def episode(handle: Any, number: int) -> Episode:
        return _episode(storage.arrays(handle, number), spaces, lengths[number])

    counted = enumerate(each(storage.length, range(count)) if count else ())
    lengths = {number: length for number, length in counted if length}
    return Recording("minari", path, lengths, partial(each, episode), fps)


def _read_metadata(file: Path) -> tuple[Storage, int, dict[Key, _Space], float | None]:
    metadata = json.loads(file.read_bytes())
    if (kind := metadata["data_format"]) not in ("hdf5", "arrow", "parquet"):
        raise ValueError(f"its data_format is {kind!r}, not hdf5, arrow or parquet")
    storage = Hdf5Storage(file.parent) if kind == "hdf5" else ArrowStorage(file.parent, kind)
    spaces: dict[Key, _Space] = {}
    for name in ("observation", "action"):
        if space := metadata.get(f"{name}_space"):
            spaces.update(_leaves(json.loads(space), (f"{name}s",)))
    fps = metadata.get("fps")
    return storage, int(metadata["total_episodes"]), spaces, None if fps is None else float(fps)


def _leaves(space: dict[str, Any], key: Key) -> Iterator[tuple[Key, _Space]]:
    match space["type"]:
        case "Dict" | "Tuple":
            parts = space["subspaces"]
            for name, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
                yield from _leaves(part, (*key, str(name)))
        case "Box":
            yield key, _Space(np.dtype(space["dtype"]), tuple(space["shape"]))
        case "Discrete" | "MultiDiscrete":
            yield key, _Space(np.dtype(space.get("dtype", "int64")), np.shape(space.get("nvec", 0)))
        case "MultiBinary":
            yield key, _Space(np.dtype(np.int8), tuple(np.atleast_1d(space["n"]).tolist()))
        case "Text":
            yield key, _Space(TEXT, ())
        case other:
            raise ValueError(f"the space of its {'/'.join(key)} is of the unknown type {other!r}")


def _episode(stored: Arrays, spaces: dict[Key, _Space], length: int) -> Episode:
    needed = [*spaces, ("rewards",), ("terminations",), ("truncations",)]
    if missing := [key for key in needed if key not in stored]:
        raise ValueError(f"it has no {'/'.join(missing[0])}")
    found: Arrays = {}
    for key, array in stored.items():
        if key[0] == "infos":  # those of resets were not always kept
            root = ("info",) if array.shape[0] > length else ("next", "info")
            found[(*root, *key[1:])] = array
        elif key in spaces:
            found[key] = _as_declared(array, spaces[key], "/".join(key))
        elif any(declared[0] == key[0] for declared in spaces):
            raise ValueError(f"its {'/'.join(key)} is not in the space of its {key[0]}")
        else:
            found[key] = array
    columns = columns_of(found, length, _NAMES, "observations")
    shifted = [*columns.shifted, *(key for key in found if key[0] == "info")]
    return Episode(replace(columns, shifted=shifted, extra_row=True), 0, length + 1)


def _as_declared(array: Array, space: _Space, name: str) -> Array:
    dtype, shape = space
    if (array.dtype, array.shape[1:]) == space or (dtype == TEXT and array.is_text):
        return array
    width = int(np.prod(shape))
    # HDF5 has JPEGs as plain rows of bytes if all are of one length.
    encoded = array.dtype.hasobject or (array.dtype == np.uint8 and array.width != width)
    if encoded and len(array.shape) <= 2 and dtype == np.uint8 and len(shape) in (2, 3):
        return view(array, dtype, shape, partial(_decode_images, shape))
    if array.shape[1:] not in (shape, (width,)) or not array.is_numeric or dtype == TEXT:
        raise ValueError(
            f"its {name} are {array.dtype} {[*array.shape[1:]]}, "
            f"and their space is {dtype} {[*shape]}"
        )
    return view(array, dtype, shape, partial(_cast, dtype, name))


def _decode_images(shape: tuple[int, ...], encoded: Values) -> Values:
    height, width, channels = (*shape, 1)[:3]
    return np.stack([jpeg.decode(data, (height, width, channels)) for data in encoded])


def _cast(dtype: np.dtype[Any], name: str, values: Values) -> Values:
    if values.dtype == dtype:
        return values
    converted, rounded = to_space(to_tensor(values, (name,)), torch_dtype(dtype), name)
    if rounded:
        warnings.warn(
            f"a Minari dataset has more precise values than its spaces declare; "
            f"these were rounded: {name}",
            stacklevel=1,
        )
    return converted.numpy()


def to_space(recorded: Tensor, dtype: torch.dtype, name: str) -> tuple[Tensor, bool]:
    """Values in the dtype of their space, and whether any float was rounded."""
    converted = cast(recorded, dtype, (name,))
    if dtype == recorded.dtype:
        return converted, False
    changed = (converted.to(recorded.dtype) != recorded) & (recorded == recorded)
    if changed.any() and not recorded.is_floating_point():
        raise ValueError(
            f"the space of its {name} is {dtype_name(dtype)}, "
            f"which cannot represent {recorded[changed][0].item()}"
        )
    return converted, bool(changed.any())

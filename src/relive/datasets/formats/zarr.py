"""Diffusion Policy's zarr layout: arrays in `data`, and `meta/episode_ends`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from relive.datasets.formats.archives import members_of
from relive.datasets.formats.arrays import Array, Rows
from relive.datasets.formats.columns import (
    ACTION,
    REWARD,
    STEP_KEYS,
    TERMINATED,
    Key,
    columns_of,
)
from relive.datasets.formats.errors import checked_read
from relive.datasets.formats.steps import Episode, Recording
from relive.datasets.formats.zarr_arrays import array_at
from relive.datasets.formats.zarr_stores import Archive, Folder, Store

_ENDS = "meta/episode_ends"
_ENDS_IN_ZIP = re.compile(rf"(?:(.*)/)?{_ENDS}/(?:\.zarray|zarr\.json)")
_NAMES = {"action": ACTION, "reward": REWARD, "terminated": TERMINATED}


def find(path: Path) -> Recording | None:
    if (store := _store_at(path)) is None:
        return None
    ends = checked_read(f"{_ENDS} in {path}", partial(_episode_ends, store, path))
    data = store.below("data")
    found = {
        key if key[0] in STEP_KEYS else ("observations", *key): array
        for key, array in _walk(data, path, ())
    }
    if not found:
        raise ValueError(f"{path} has no arrays in data")
    sizes = np.diff(ends, prepend=0)
    columns = columns_of(found, int(sizes.sum()), _NAMES, "observations")
    return Recording(
        "zarr",
        path,
        {number: size for number, size in enumerate(sizes.tolist()) if size},
        lambda numbers: [Episode(columns, ends[n] - sizes[n], sizes[n]) for n in numbers],
    )


def _store_at(path: Path) -> Store | None:
    if (path / _ENDS).is_dir():
        return Folder(path)
    members = members_of(path)
    roots = {match[1] or "" for name in members if (match := _ENDS_IN_ZIP.fullmatch(name))}
    if len(roots) > 1:
        raise ValueError(f"{path} holds several datasets, {sorted(roots)}; unzip it and open one")
    return Archive.of(path, members.values()).below(roots.pop()) if roots else None


def _episode_ends(store: Store, path: Path) -> Rows:
    if (array := array_at(store.below(_ENDS), path, _ENDS)) is None:
        raise ValueError("its metadata is missing")
    if array.dtype.kind not in "iu" or len(array.shape) != 1:
        raise ValueError(f"it is {array.dtype} {[*array.shape]}, not a list of integers")
    ends = replace(array, fill=None).read().astype(np.int64)  # none is zero, so no chunk is omitted
    if (backward := np.flatnonzero(np.diff(ends, prepend=0) < 0)).size:
        raise ValueError(f"episode {backward[0]} ends before it starts")
    return ends


def _walk(store: Store, path: Path, key: Key) -> Iterator[tuple[Key, Array]]:
    name = "/".join(("data", *key))
    what = f"{name} in {path}"
    if array := checked_read(what, partial(array_at, store, path, name)):
        yield key, array
    elif not key or store.get(".zgroup") or store.get("zarr.json"):
        for folder in checked_read(what, store.folders):
            if not folder.startswith("."):
                yield from _walk(store.below(folder), path, (*key, folder))
    else:
        raise ValueError(f"cannot read {what}: its metadata is missing")

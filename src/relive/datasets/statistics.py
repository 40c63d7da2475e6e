"""What normalising a dataset's keys needs."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.api.storages.records import StorageRecords
from relive.engine.columns import Keys
from relive.engine.positions import key_of
from relive.media.pixels import channel_dim, is_plane
from relive.records.schema import Leaf
from relive.records.structure import NestedKey, Path, describe, leaves, lookup
from relive.runtime.devices import CPU

Statistics = dict[NestedKey, dict[str, Tensor]]

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_NAMES = "mean", "std", "min", "max", *QUANTILES
_SAMPLE_BYTES = 128 << 20  # of a key that stays in its files
_FEWEST_STEPS, _MOST_FRAMES = 16, 1000
_BLOCK_VALUES = 1 << 20  # that are float64 at one time


def statistics_of(records: StorageRecords, keys: Keys | None) -> Statistics:
    """For each key of real numbers that is one of `keys` or under one; with None, for all."""
    every: dict[Path, Leaf] = dict(leaves(records.store.columns.schema))
    numeric = [p for p, leaf in every.items() if not (leaf.form or leaf.dtype.is_complex)]
    wanted = [] if keys else numeric
    for key in keys or ():
        if not any(path[: len(key)] == key for path in every):
            raise KeyError(f"the records have no {describe(key)}")
        if not (under := [path for path in numeric if path[: len(key)] == key]):
            raise TypeError(f"{describe(key)} holds no real numbers of one shape")
        wanted += under
    return {key_of(path): _of_key(records, path, every[path]) for path in wanted}


def _of_key(records: StorageRecords, path: Path, leaf: Leaf) -> dict[str, Tensor]:
    store, channel = records.store, channel_dim(leaf.shape)
    is_grey = leaf.dtype == torch.uint8 and is_plane(leaf.shape)
    if (values := store.atomically(store.columns.address, path)) is None:
        count = max(_SAMPLE_BYTES // max(leaf.nbytes, 1), _FEWEST_STEPS)
        count = min(count, records.length(), _MOST_FRAMES if channel or is_grey else count)
        # Not evenly spaced, which could meet every episode at the same step.
        slots = np.random.default_rng(0).choice(records.length(), count, replace=False)
        values = lookup(records.select(torch.from_numpy(np.sort(slots)), 0, (path,)), path)
    shape: tuple[int, ...]
    if is_grey:
        shape, rows = (1, 1), values.reshape(1, -1)
    elif channel is None:
        shape, rows = leaf.shape, values[..., None].flatten(1).T
    else:
        shape = (-1, 1, 1) if channel == -3 else (-1,)
        rows = values.movedim(channel, 0).flatten(1)
    blocks = rows.split(max(_BLOCK_VALUES // rows.shape[1], 1))
    summary = np.concatenate([*map(_summary, blocks)], axis=1)
    dtype = torch.float64 if leaf.dtype == torch.float64 else torch.float32
    tensors = (torch.from_numpy(each).to(dtype).reshape(shape) for each in summary)
    return dict(zip(_NAMES, tensors, strict=True), count=torch.tensor(len(values), device=CPU))


def _summary(rows: Tensor) -> NDArray[Any]:
    """`[len(_NAMES), len(rows)]`."""
    if rows.dtype == torch.uint8 and len(rows):
        return np.stack([_of_bytes(row.bincount().numpy()) for row in rows], axis=1)
    values = rows.to(torch.float64, memory_format=torch.contiguous_format, copy=True).numpy()
    moments = [values.mean(1), values.std(1), values.min(1), values.max(1)]
    quantiles = np.quantile(values, [*QUANTILES.values()], axis=1, overwrite_input=True)
    return np.vstack([*moments, quantiles])


def _of_bytes(counts: NDArray[np.int64]) -> NDArray[Any]:
    """The same from a histogram, since a camera's channel has many millions of values."""
    values, ends = np.arange(len(counts)), counts.cumsum()
    mean = np.average(values, weights=counts)
    std = np.average((values - mean) ** 2, weights=counts) ** 0.5
    ranks = np.array([0, 1, *QUANTILES.values()]) * (ends[-1] - 1)
    low, high = (ends.searchsorted(near(ranks), "right") for near in (np.floor, np.ceil))
    return np.array([mean, std, *(low + (high - low) * (ranks % 1))])

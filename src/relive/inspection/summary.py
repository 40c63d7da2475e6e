"""What a buffer holds, gathered in one pass over its pieces."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.engine.convert import dtype_name
from relive.engine.ring import NEW_WRITER
from relive.engine.schema import Field
from relive.engine.structure import Path, leaves
from relive.inspection.episodes import REWARD, Episodes
from relive.inspection.sources import Source, sources_in

Track = Callable[[list[Any], str], Iterable[Any]]

PICTURES = "pictures"  # a field's sample frames, which only the page shows
_BINS, _SAMPLED_VALUES, _PICTURES, _SMALLEST_SIDE = 32, 100_000, 8, 16


class _Values:
    """The exact range and counts of a field, and a random sample for its histogram."""

    def __init__(self, count: int) -> None:
        self._share, self._random = (
            min(_SAMPLED_VALUES / max(count, 1), 1),
            np.random.default_rng(0),
        )
        self._extremes: list[Any] = []
        self._sample: list[NDArray[Any]] = []
        self._nan = self._inf = 0

    def add(self, tensor: Tensor) -> None:
        if tensor.is_complex():
            tensor = tensor.to(torch.complex128).abs()
        elif tensor.is_floating_point() and tensor.itemsize < 4:
            tensor = tensor.float()
        values = tensor.numpy().ravel()
        if tensor.is_floating_point() and not (finite := np.isfinite(values)).all():
            self._nan += (nan := int(np.isnan(values).sum()))
            self._inf += int((~finite).sum()) - nan
            values = values[finite]
        if len(values):
            self._extremes += [values.min().item() + 0, values.max().item() + 0]
            if self._share < 1:
                values = values[
                    self._random.integers(len(values), size=math.ceil(self._share * len(values)))
                ]
            self._sample.append(values.astype(np.float64))

    def report(self) -> dict[str, Any]:
        low, high = min(self._extremes, default=None), max(self._extremes, default=None)
        counts = _histogram(np.concatenate(self._sample), low, high) if self._sample else None
        return {"min": low, "max": high, "nan": self._nan, "inf": self._inf, "histogram": counts}


def summarize(path: FilePath, track: Track) -> list[dict[str, Any]]:
    with sources_in(path) as sources:
        return [_summary(source, track) for source in sources]


def _summary(source: Source, track: Track) -> dict[str, Any]:
    lanes = math.prod(source.lane_shape)
    records, capacity = source.rows * lanes, source.period * lanes
    report = {
        "name": source.name,
        "storage": source.storage,
        "records": records,
        "capacity": capacity,
        "fill": records / capacity,
        "write_count": source.ring["write_count"],
        "priorities": None if source.priorities is None else _spread(source.priorities.numpy() + 0),
    }
    if source.schema is None:
        return report | {"bytes": None, "bytes_plain": None, "fields": [], "episodes": None}
    fields: dict[Path, Field] = dict(leaves(source.schema))
    seen = {path: _Values(records * math.prod(field.shape)) for path, field in fields.items()}
    pictures: dict[Path, list[Any]] = {path: [] for path in fields}
    episodes = Episodes(lanes, wrapped=source.ring["head"] > source.period)
    shown, row_bytes = np.unique(np.linspace(0, source.rows - 1, _PICTURES).astype(int)), 0
    for begin, end in track(source.oldest_first(), f"reading {source.name}"):
        columns = (column.flatten(0, len(source.lane_shape)) for column in source.read(begin, end))
        values = dict(zip(fields, columns, strict=True))
        row_bytes = sum(column[0].nbytes for column in values.values())
        episodes.add(values, source.ring["stamps"][begin:end].numpy() & NEW_WRITER != 0)
        for path, column in values.items():
            if path not in source.decoders:
                seen[path].add(column)
            for row in shown[(begin <= shown) & (shown < end)]:
                with suppress(ValueError):  # a live buffer may have evicted that frame since
                    pictures[path] += _pictures(
                        column[(row - begin) * lanes], source.decoders.get(path)
                    )
    return report | {
        "bytes": records * row_bytes + source.frame_bytes,
        "bytes_plain": records * sum(field.nbytes for field in fields.values()),
        "fields": [
            {
                "key": ".".join(map(str, path)) or "data",
                "dtype": dtype_name(field.dtype),
                "shape": list(field.shape),
                "bytes": records * field.nbytes,
                "frames": path in source.decoders,
                PICTURES: pictures[path],
            }
            | seen[path].report()
            for path, field in fields.items()
        ],
        "episodes": _episodes(episodes, REWARD in fields),
    }


def _episodes(episodes: Episodes, has_rewards: bool) -> dict[str, Any] | None:
    if not episodes.known:
        return None
    return {
        "whole": len(episodes.lengths),
        "partial": episodes.partial,
        "lengths": _spread(np.array(episodes.lengths, np.float64)),
        "returns": _spread(np.array(episodes.returns)) if has_rewards else None,
    }


def _spread(values: NDArray[Any]) -> dict[str, Any] | None:
    """Of the finite values."""
    if not len(values := values[np.isfinite(values)]):
        return None
    low, tenth, median, ninetieth, high = np.quantile(values, [0, 0.1, 0.5, 0.9, 1]).tolist()
    quantiles = {"min": low, "p10": tenth, "median": median, "p90": ninetieth, "max": high}
    mean = float((values / len(values)).sum())
    return quantiles | {"mean": mean, "histogram": _histogram(values, low, high)}


def _histogram(values: NDArray[Any], low: Any, high: Any) -> list[int]:
    """Equal bins from `low` to `high`; one for each value if those are a few integers."""
    span = high / 2 - low / 2  # halves, which cannot overflow
    bins = int(2 * span) + 1 if 2 * span < _BINS and (values % 1 == 0).all() else _BINS
    places = (values / 2 - low / 2) / span * bins if span else np.zeros(len(values))
    counts: list[int] = np.bincount(places.clip(0, bins - 1).astype(int), minlength=bins).tolist()
    return counts


def _pictures(value: Tensor, decode: Callable[[int], Tensor] | None) -> list[NDArray[Any]]:
    """A record's latest frame, as `[height, width]` or `[height, width, 3]`, if it is an image."""
    if decode is not None:
        value = decode(int(value.reshape(-1)[-1]))
    elif value.dtype != torch.uint8:
        return []
    image = (value if value.dtype == torch.uint8 else value.float()).numpy()
    while image.ndim > 3 or (image.ndim == 3 and min(image.shape[0], image.shape[2]) != 3):
        if not image.size:
            return []
        image = image[..., -1] if image.ndim == 3 and image.shape[2] < image.shape[0] else image[-1]
    if image.ndim == 3 and image.shape[2] != 3:
        image = np.moveaxis(image, 0, -1)
    return [image.copy()] if image.ndim >= 2 and min(image.shape[:2]) >= _SMALLEST_SIDE else []

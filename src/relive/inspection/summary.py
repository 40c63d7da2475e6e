"""What a buffer holds, gathered in one pass over its pieces."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.checkpoint.folder import reading
from relive.checkpoint.saves import as_checkpoint_error
from relive.engine.files import FILE_NAME
from relive.engine.ring import NEW_WRITER
from relive.heap.codec import MissingCodec
from relive.indexes.ledger import ENTRY_KEY, FATE, TALLIES, WAYS_TO_LEAVE, Fate
from relive.inspection.episodes import REWARD, Episodes
from relive.inspection.live import live_source
from relive.inspection.paths import checkpoint_in, live_buffer_in
from relive.inspection.saved import member_names, saved_sources
from relive.inspection.source import Source
from relive.inspection.spreads import Values, spread_of
from relive.inspection.variable import VariableValues
from relive.records.convert import dtype_name
from relive.records.schema import Leaf
from relive.records.structure import Path, leaves
from relive.runtime.refusals import is_refusal

Track = Callable[[list[Any], str], Iterable[Any]]

PICTURES = "pictures"  # a field's sample frames, which only the page shows
_PICTURE_COUNT = 8
_SMALLEST_SIDE = 16


def summarize(path: FilePath, track: Track) -> dict[str, Any]:
    """A report on each of the "buffers"; for a group or a run, the names of its "members" too."""
    if (directory := live_buffer_in(path)) is not None:
        with as_checkpoint_error(directory / FILE_NAME):
            source = live_source(directory)
        return {"buffers": [_summary(source, track)]}
    with reading(checkpoint_in(path)) as folder, as_checkpoint_error(folder.manifest):
        report = {"buffers": [_summary(source, track) for source in saved_sources(folder)]}
        return report if (names := member_names(folder)) is None else report | {"members": names}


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
        "priorities": None if source.priorities is None else spread_of(source.priorities.numpy()),
    }
    if source.schema is None:
        return report | {"bytes": None, "bytes_plain": None, "fields": [], "episodes": None}
    paths = [path for path, _ in leaves(source.schema)]
    fields: dict[Path, Leaf] = dict(leaves(source.schema))
    fates = None if fields.pop((ENTRY_KEY,), None) is None else np.zeros(len(Fate.ALL), np.int64)
    seen = {p: Values(records * math.prod(f.shape)) for p, f in fields.items() if not f.form}
    variable = {p: VariableValues(source, p, f) for p, f in fields.items() if f.form}
    pictures: dict[Path, list[Any]] = {path: [] for path in fields}
    episodes = Episodes(lanes, wrapped=source.ring["head"] > source.period)
    shown = np.unique(np.linspace(0, source.rows - 1, _PICTURE_COUNT).astype(int))
    for begin, end in track(source.oldest_first(), f"reading {source.name}"):
        columns = (column.flatten(0, len(source.lane_shape)) for column in source.read(begin, end))
        values = dict(zip(paths, columns, strict=True))
        slots = torch.arange(begin * lanes, end * lanes, device="cpu")
        if fates is not None:  # a queue's slots also hold the rollouts that have left
            entries = values.pop((ENTRY_KEY,))
            is_live = entries[:, FATE] == Fate.LIVE
            fates += entries[:, TALLIES:].sum(0).numpy()
            fates[Fate.LIVE] += int(is_live.sum())
            slots, values = slots[is_live], {path: each[is_live] for path, each in values.items()}
        for path, each in variable.items():
            each.add(values.pop(path), slots)
        if fates is None:
            episodes.add(values, source.stamps(begin, end).numpy() & NEW_WRITER != 0)
        for path, column in values.items():
            if path not in source.decoders:
                seen[path].add(column)
            for row in np.flatnonzero(np.isin(slots.numpy(), shown * lanes)).tolist():
                try:
                    pictures[path] += _pictures(column[row], source.decoders.get(path))
                except (ValueError, MissingCodec) as error:  # a live buffer may have evicted it
                    if not is_refusal(error):
                        raise
    if fates is not None:
        records, left = int(fates[Fate.LIVE]), {n: int(fates[f]) for n, f in WAYS_TO_LEAVE.items()}
        report |= {"storage": "RolloutQueue", "records": records, "fill": records / capacity}
        report |= {"name": _queue_name(source.name), "left": left}
    field_reports: list[dict[str, Any]] = [
        {
            "key": ".".join(map(str, path)) or "data",
            "dtype": dtype_name(field.dtype),
            "shape": list(field.shape),
            "bytes": records * field.nbytes,
            "frames": path in source.decoders,
            PICTURES: pictures[path],
        }
        | (variable[path] if field.form else seen[path]).report()
        for path, field in fields.items()
    ]
    return report | {
        "bytes": records * source.record_bytes + source.heap_bytes,
        "bytes_plain": sum(field["bytes"] for field in field_reports),
        "fields": field_reports,
        "episodes": _episodes(episodes, REWARD in seen),
    }


def _queue_name(found: str) -> str:
    """That of a group's member, without the key that its rollouts are saved under."""
    return found.rpartition("/")[0] or "queue"


def _episodes(episodes: Episodes, has_rewards: bool) -> dict[str, Any] | None:
    if not episodes.known:
        return None
    return {
        "whole": len(episodes.lengths),
        "partial": episodes.partial,
        "lengths": spread_of(np.asarray(episodes.lengths)),
        "returns": spread_of(np.asarray(episodes.returns)) if has_rewards else None,
    }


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

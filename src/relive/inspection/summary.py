"""What a buffer holds, gathered in one pass over its pieces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import torch

from relive.checkpoint.folder import reading
from relive.checkpoint.saves import as_checkpoint_error
from relive.datasets.contents import Dataset
from relive.engine.files import FILE_NAME
from relive.indexes.ledger import ENTRY_KEY, FATE, TALLIES, WAYS_TO_LEAVE, Fate
from relive.inspection.clips import PageMedia, fit_on_page, media_of
from relive.inspection.datasets import dataset_source
from relive.inspection.distributions import Values, distribution_of
from relive.inspection.episodes import Episodes
from relive.inspection.live import live_source
from relive.inspection.paths import checkpoint_in, dataset_in, live_buffer_in
from relive.inspection.pictures import is_image
from relive.inspection.saved import member_names, saved_sources
from relive.inspection.source import TASK, Source, Track, key_name
from relive.inspection.variable import VariableValues
from relive.records.convert import dtype_name
from relive.records.schema import Leaf
from relive.records.structure import Path, leaves

MEDIA = "media"  # the entry of a buffer's report that only the page shows
_STILLS = 8


def summarize(path: FilePath, track: Track, play: Sequence[int] | None = None) -> dict[str, Any]:
    """A report on each of the "buffers"; for a group or a run, the names of its "members" too.

    Args:
        play: for a page, the numbers of the episodes to play. If it is empty, a few are chosen.
    """
    report = _reports(path, track, play)
    all_media: list[PageMedia] = [each[MEDIA] for each in report["buffers"] if MEDIA in each]
    played = {clip.choice.number for media in all_media for clip in media.clips}
    if lacking := [number for number in play or () if number not in played]:
        raise ValueError(f"{path} has no episode {lacking[0]} with a camera, an action or a reward")
    fit_on_page(all_media)
    return report


def _reports(path: FilePath, track: Track, play: Sequence[int] | None) -> dict[str, Any]:
    if (directory := live_buffer_in(path)) is not None:
        with as_checkpoint_error(directory / FILE_NAME):
            source = live_source(directory)
        return {"buffers": [_summary(source, track, play)]}
    if (dataset := dataset_in(path)) is not None:
        source = dataset_source(dataset)
        return {"buffers": [_summary(source, track, play) | _of_dataset(dataset, source)]}
    with reading(checkpoint_in(path)) as folder, as_checkpoint_error(folder.manifest):
        report = {"buffers": [_summary(source, track, play) for source in saved_sources(folder)]}
        return report if (names := member_names(folder)) is None else report | {"members": names}


def _of_dataset(dataset: Dataset, source: Source) -> dict[str, Any]:
    """Once all of `source` has been read."""
    files = (each for each in (dataset.path, *dataset.path.rglob("*")) if each.is_file())
    return {
        "format": dataset.format,
        "fps": dataset.fps,
        "tasks": source.texts(TASK),
        "bytes": sum(file.stat().st_size for file in files),
    }


def _summary(source: Source, track: Track, play: Sequence[int] | None) -> dict[str, Any]:
    lanes, priorities = math.prod(source.lane_shape), source.priorities
    records, capacity = source.rows * lanes, source.period * lanes
    report = {
        "name": source.name,
        "storage": source.storage,
        "records": records,
        "capacity": capacity,
        "fill": records / capacity,
        "write_count": source.ring["write_count"],
        "priorities": None if priorities is None else distribution_of(priorities.numpy()),
    }
    if source.schema is None:
        unknown = {"bytes": None, "bytes_plain": None, "episodes": None}
        return report | unknown | {"fields": [], "cameras": []}
    fields: dict[Path, Leaf] = dict(leaves(source.schema))
    fates = None if fields.pop((ENTRY_KEY,), None) is None else np.zeros(len(Fate.ALL), np.int64)
    seen = {p: Values(records * math.prod(f.shape)) for p, f in fields.items() if not f.form}
    variable = {p: VariableValues(source, p, f) for p, f in fields.items() if f.form}
    episodes, stills = Episodes(source, seen.keys() - source.framed, play), []
    spread_out = np.linspace(0, source.rows - 1, _STILLS).astype(int) * lanes
    for begin, end in track(source.oldest_first(), f"reading {source.name}"):
        values = source.records(begin, end)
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
            episodes.add(values, begin, end)
        for path in values.keys() - source.framed:
            seen[path].add(values[path])
        stills += np.intersect1d(slots.numpy(), spread_out).tolist()
    if fates is not None:
        records, left = int(fates[Fate.LIVE]), {n: int(fates[f]) for n, f in WAYS_TO_LEAVE.items()}
        report |= {"storage": "RolloutQueue", "records": records, "fill": records / capacity}
        report |= {"name": _queue_name(source.name), "left": left}
    field_reports: list[dict[str, Any]] = [
        {
            "key": key_name(path),
            "dtype": dtype_name(field.dtype),
            "shape": list(field.shape),
            "bytes": records * field.nbytes,
            "frames": path in source.framed,
        }
        | (variable[path] if field.form else seen[path]).report()
        for path, field in fields.items()
    ]
    images = [path for path, leaf in fields.items() if is_image(path, leaf, path in source.framed)]
    cameras = [path for path in images if path[:1] != ("next",) or path[1:] not in images]
    if play is not None:
        choices = episodes.choices() if fates is None else []
        report[MEDIA] = media_of(source, fields, cameras, stills, choices, track)
    return report | {
        "cameras": [*map(key_name, cameras)],
        "bytes": records * source.record_bytes + source.heap_bytes,
        "bytes_plain": sum(field["bytes"] for field in field_reports),
        "fields": field_reports,
        "episodes": _episodes(episodes),
    }


def _queue_name(found: str) -> str:
    """That of a group's member, without the key that its rollouts are saved under."""
    return found.rpartition("/")[0] or "queue"


def _episodes(episodes: Episodes) -> dict[str, Any] | None:
    if not episodes.known:
        return None
    return {
        "whole": len(episodes.lengths),
        "partial": episodes.partial,
        "lengths": distribution_of(np.asarray(episodes.lengths)),
        "returns": distribution_of(np.asarray(episodes.returns)) if episodes.reward else None,
    }

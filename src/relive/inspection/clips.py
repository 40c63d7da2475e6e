"""What only the page shows of a buffer: some frames from all over it, and episodes to play."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.inspection import pictures
from relive.inspection.playlist import ChosenEpisode
from relive.inspection.source import PIECE_BYTES, REWARDS, TASK, Source, Track, key_name
from relive.records.schema import Leaf
from relive.records.structure import Path
from relive.records.variable import TEXT
from relive.runtime.refusals import is_refusal

_MOST_CAMERAS, _MOST_PLOTS, _MOST_LINES, _MOST_POINTS, _MOST_TASKS = 8, 6, 16, 2000, 50
_TASK_LENGTH = 500
_STILL_SIDE, _FRAME_SIDE = 160, 320
_FRAMES_OF_A_BUFFER = 2000  # in all its clips and cameras, which bounds the time to decode them
_BYTES_OF_A_PAGE = 12_000_000  # in all its clips' frames
_STATES = ("observation",), ("observation.state",), ("state",)


@dataclass
class Clip:
    """One episode. Each camera has a JPEG file for every `stride`-th step."""

    choice: ChosenEpisode
    stride: int
    plots: list[dict[str, Any]]
    tasks: list[tuple[int, str]]  # each from the step at which it starts
    frames: dict[str, list[bytes]] = field(default_factory=dict)


@dataclass
class PageMedia:
    stills: dict[str, list[bytes]] = field(default_factory=dict)  # PNG files, for each camera
    captions: dict[str, str] = field(default_factory=dict)
    clips: list[Clip] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # why a camera is not shown


def media_of(
    source: Source,
    fields: dict[Path, Leaf],
    cameras: list[Path],
    stills: list[int],
    choices: list[ChosenEpisode],
    track: Track,
) -> PageMedia:
    """`stills` are slots. A camera that cannot be read gets a note, and the rest is still shown."""
    media, shown = PageMedia(), cameras[:_MOST_CAMERAS] if stills else []
    media.notes = {key_name(path): "there are too many cameras" for path in cameras[_MOST_CAMERAS:]}
    plotted = _plotted(fields, cameras)
    room = max(_FRAMES_OF_A_BUFFER // max(len(choices) * len(shown), 1), 1)
    for choice in choices if shown or plotted else ():
        stride = math.ceil(choice.episode.steps / room)
        media.clips.append(Clip(choice, stride, *_plots_and_tasks(source, fields, plotted, choice)))
    for path in track(shown, "reading the cameras"):
        try:
            _add_camera(media, source, path, fields[path], torch.tensor(stills))
        except Exception as error:  # a codec may be missing, a file cut, or a live record evicted
            if not (is_refusal(error) or getattr(error, "errno", None)):
                raise
            media.notes[key_name(path)] = str(error)
    return media


def fit_on_page(all_media: list[PageMedia]) -> None:
    """Drop every other frame of the largest clips, until they all fit on a page."""

    def size(clip: Clip) -> int:
        return sum(len(frame) for frames in clip.frames.values() for frame in frames[1:])

    clips = [clip for media in all_media for clip in media.clips]
    while sum(map(size, clips)) > _BYTES_OF_A_PAGE:
        largest = max(clips, key=size)
        largest.frames = {key: frames[::2] for key, frames in largest.frames.items()}
        largest.stride *= 2


def _add_camera(media: PageMedia, source: Source, path: Path, leaf: Leaf, stills: Tensor) -> None:
    key, span = key_name(path), [0.0, 255.0]
    height, width = pictures.latest_frame(torch.empty(leaf.shape, device="meta")).shape[:2]
    caption = f"{width} \N{MULTIPLICATION SIGN} {height}"
    if max(height, width) > _FRAME_SIDE:
        caption += ", scaled down"
    if leaf.dtype != torch.uint8:  # one scale for all frames, so that they do not flicker
        ends = [e for f in _frames(source, path, leaf, stills) for e in pictures.finite_range(f)]
        span = [min(ends, default=0), max(ends, default=0)]
        caption += f"; {span[0]:.4g} is black and {span[1]:.4g} white"

    def files(slots: Tensor, side: int, format: str) -> list[bytes]:
        return [pictures.encode(f, span, side, format) for f in _frames(source, path, leaf, slots)]

    media.captions[key], media.stills[key] = caption, files(stills, _STILL_SIDE, "png")
    for clip in media.clips:
        clip.frames[key] = files(clip.choice.slots[:: clip.stride], _FRAME_SIDE, "jpeg")


def _frames(source: Source, path: Path, leaf: Leaf, slots: Tensor) -> Iterator[Tensor]:
    at_once = max(4 * PIECE_BYTES // leaf.nbytes, 1)
    if path in source.framed:
        parts = (part for run, _ in source.by_piece(slots) for part in torch.split(run, at_once))
        batches = (source.frames(path, part) for part in parts)
    else:
        batches = (values[path] for _, values in source.records_at(slots))
    return (pictures.latest_frame(image) for batch in batches for image in batch)


def _plotted(fields: dict[Path, Leaf], cameras: list[Path]) -> list[Path]:
    """Actions, then rewards, then the state; of each agent, if there are several."""

    def named(word: str) -> list[Path]:
        return [path for path in numbers if word in key_name(path).split(".")]

    numbers = [
        path
        for path, leaf in fields.items()
        if not (leaf.form or leaf.dtype.is_complex or path in cameras) and leaf.nbytes
    ]
    actions = [path for path in named("action") if path[0] != "next"]
    rewards = [path for path in REWARDS if path in numbers][:1] or named("reward")
    states = [path for path in _STATES if path in numbers and len(fields[path].shape) < 2]
    return [*actions[: _MOST_PLOTS - 2], *rewards, *states][:_MOST_PLOTS]


def _plots_and_tasks(
    source: Source, fields: dict[Path, Leaf], plotted: list[Path], choice: ChosenEpisode
) -> tuple[list[dict[str, Any]], list[tuple[int, str]]]:
    has_task = TASK in fields and (fields[TASK].form, fields[TASK].shape) == (TEXT, ())
    parts: dict[Path, list[Tensor]] = {path: [] for path in plotted}
    tasks: list[tuple[int, str]] = []
    step = 0
    for slots, values in source.records_at(choice.slots):
        for path, each in parts.items():
            each.append(values[path].reshape(len(slots), -1)[:, :_MOST_LINES].double())
        for at, task in enumerate(source.gather(TASK, slots, values[TASK]) if has_task else ()):
            text = task[:_TASK_LENGTH] if isinstance(task, str) else ""
            if len(tasks) < _MOST_TASKS and (not tasks or tasks[-1][1] != text):
                tasks.append((step + at, text))
        step += len(slots)
    return [_plot(path, fields[path], torch.cat(each)) for path, each in parts.items()], tasks


def _plot(path: Path, leaf: Leaf, values: Tensor) -> dict[str, Any]:
    """Too many steps are cut into stretches, each with its least and its greatest value."""
    # JSON has no infinity, to which the largest floats would be rounded.
    lines = values.clamp(-1e308, 1e308).where(values.isfinite(), torch.nan).numpy().T
    stretch = 1 if len(values) <= _MOST_POINTS else math.ceil(2 * len(values) / _MOST_POINTS)
    if stretch > 1:
        starts = np.arange(0, len(values), stretch)
        ends = [extreme.reduceat(lines, starts, axis=1) for extreme in (np.fmin, np.fmax)]
        lines = np.stack(ends, -1).reshape(len(lines), -1)
    return {
        "key": key_name(path),
        "size": math.prod(leaf.shape),
        "stretch": stretch,
        "lines": [[None if v != v else float(f"{v:.5g}") for v in line] for line in lines.tolist()],
    }

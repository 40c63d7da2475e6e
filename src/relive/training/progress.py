"""The trainer's progress: a bar on a terminal, and lines in a file."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from relive.runtime.interrupts import always, contextmanager

# A file gets a line for each such part of the run, and between those after so many seconds.
_PARTS, _SECONDS = 20, 60


@contextmanager
def frame_progress(
    total_frames: int, *, visible: bool
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Show progress on stderr, and yield a function that takes the frames done and the metrics."""
    if not visible:
        yield lambda frames, metrics: None
        return
    if not (console := Console(stderr=True)).is_terminal:
        yield _Lines(total_frames).show
        return
    progress = Progress(
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TextColumn("frames"),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
        console=console,
        refresh_per_second=2,  # drawing holds the GIL, which training needs
        redirect_stdout=False,
    )
    with always(progress.stop):
        progress.start()
        task = progress.add_task("", total=total_frames)

        def show(frames: int, metrics: Mapping[str, float]) -> None:
            progress.update(task, completed=frames, description=_describe(metrics))

        yield show


class _Lines:
    def __init__(self, total_frames: int) -> None:
        self._total = total_frames
        self._started = self._written = time.monotonic()
        self._part: int | None = None

    def show(self, frames: int, metrics: Mapping[str, float]) -> None:
        part, now = frames * _PARTS // self._total, time.monotonic()
        if part != self._part or now - self._written >= _SECONDS:
            self._part, self._written = part, now
            line = (
                f"{frames}/{self._total} frames  {now - self._started:.0f} s  {_describe(metrics)}"
            )
            print(line.rstrip(), file=sys.stderr, flush=True)


def _describe(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.5g}" for name, value in metrics.items())

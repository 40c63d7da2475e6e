"""The trainer's progress bar."""

from collections.abc import Callable, Iterator, Mapping

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from relive.runtime.interrupts import always, contextmanager


@contextmanager
def frame_progress(
    total_frames: int, *, visible: bool
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Show a bar on stderr, and yield a function that takes the frames done and the metrics."""
    if not visible:
        yield lambda frames, metrics: None
        return
    progress = Progress(
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TextColumn("frames"),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        refresh_per_second=2,  # drawing holds the GIL, which training needs
        redirect_stdout=False,
    )
    with always(progress.stop):
        progress.start()
        task = progress.add_task("", total=total_frames)

        def show(frames: int, metrics: Mapping[str, float]) -> None:
            text = "  ".join(f"{name} {value:.5g}" for name, value in metrics.items())
            progress.update(task, completed=frames, description=text)

        yield show

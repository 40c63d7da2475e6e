"""Draws a run's learning curve."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure


class Score(NamedTuple):
    """One evaluation: the mean and standard deviation of its episodes' returns."""

    frames: int
    mean: float
    std: float


def draw_curve(path: Path, title: str, scores: Sequence[Score], best: Score) -> None:
    # A bare Figure needs no display and leaves pyplot's global state alone.
    figure = Figure(figsize=(7, 4), dpi=150, layout="constrained")
    axes = figure.subplots()
    frames = [score.frames for score in scores]
    axes.plot(frames, [score.mean for score in scores], marker=".", label="mean")
    axes.fill_between(
        frames,
        [score.mean - score.std for score in scores],
        [score.mean + score.std for score in scores],
        alpha=0.2,
        linewidth=0,
        label="± 1 standard deviation",
    )
    axes.plot(best.frames, best.mean, "*", markersize=13, label=f"saved policy ({best.mean:.1f})")
    axes.set(title=title, xlabel="frames", ylabel="evaluation return", xlim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)

"""Draws the learning benchmark's curves, a panel for each algorithm."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure


class Panel(NamedTuple):
    title: str
    target: float
    curves: dict[str, list[list[tuple[int, float]]]]  # by library, then by seed


def draw_panels(path: Path, panels: list[Panel]) -> None:
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(4 * columns, 2.8 * rows + 0.4), dpi=120, layout="constrained")
    for number, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        for color, (library, curves) in enumerate(panel.curves.items()):
            frames, returns = np.array(curves).T
            style = {"color": f"C{color}", "zorder": 3 - color / 2}
            axes.plot(frames[:, 0], np.median(returns, 1), label=f"{library}, median", **style)
            axes.plot(frames, returns, linewidth=0.7, alpha=0.3, **style)
        axes.axhline(panel.target, color="0.3", linestyle=":", linewidth=1, label="target")
        axes.set(title=panel.title, xlabel="frames", xlim=(0, None))
        axes.set_ylabel("evaluation return" if number % columns == 0 else "")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params("x", nbins=4)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)

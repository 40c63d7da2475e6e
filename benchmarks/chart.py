"""Draws the speed-ups over TorchRL from the table in the manual, where the figures stand."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    lines = (DOCS / "benchmarks.md").read_text().splitlines()
    table = [re.sub("[`*]", "", line).split("|")[1:-1] for line in lines if line.count("|") == 8]
    rows = [
        (cells[0].strip(), *map(float, cells[3].split("/"))) for cells in table if "/" in cells[3]
    ]
    names, speedups, targets = zip(*reversed(rows), strict=True)
    figure = Figure(figsize=(8, 3.8), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.barh(names, speedups, color="#3b82c4")
    axes.plot(targets, names, "k|", markersize=14, label="target")
    for name, speedup, target in rows:
        axes.text(
            1.08 * max(speedup, target), name, f"{speedup:g}\N{MULTIPLICATION SIGN}", va="center"
        )
    axes.set(xscale="log", xlim=(1, 1000), xlabel="times as fast as TorchRL")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(DOCS / "images" / "speed.png")


if __name__ == "__main__":
    main()

"""Arrays with a row for each step of every episode: D4RL's, OGBench's and those that we export."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relive.datasets.formats.arrays import Array, Values
from relive.datasets.formats.columns import (
    ACTION,
    REWARD,
    TERMINATED,
    TRUNCATED,
    Arrays,
    Columns,
    columns_of,
)
from relive.datasets.formats.errors import checked_read
from relive.datasets.formats.steps import Episode, Recording
from relive.runtime import callers

_NAMES = {"actions": ACTION, "rewards": REWARD, "terminals": TERMINATED, "timeouts": TRUNCATED}
_WRITER, _FPS = ("metadata", "writer"), ("metadata", "fps")

Flags = NDArray[np.bool_]


def recording_of(path: Path, found: Arrays, container: str) -> Recording | None:
    """What the arrays of an "hdf5" or "npz" `container` record; None if they are not steps."""
    exported = _scalar(found.get(_WRITER)) in ("relive", b"relive")
    fps = _scalar(found.get(_FPS))
    found = {name: array for name, array in found.items() if name[0] != "metadata"}
    names = {name[0] for name in found}
    if not (exported or {"observations", "actions"} <= names):
        return None
    if not {("terminals",), ("timeouts",)} & found.keys():
        raise ValueError(f"{path} has neither terminals nor timeouts to say where episodes end")
    rows = max(array.shape[0] for name, array in found.items() if name[0] in _NAMES)
    columns = columns_of(
        found, rows, _NAMES, "observations", "next_observations", round_rewards=not exported
    )
    terminated, truncated = (
        _flags(columns.arrays.get(key), rows) for key in (TERMINATED, TRUNCATED)
    )
    ends = terminated | truncated
    # Where an episode's last row only holds the observation that follows its last step.
    final: Flags = np.zeros(rows, bool)
    if exported:
        format = container
    elif container == "npz" and not names & {"rewards", "timeouts", "next_observations"}:
        format, final = "ogbench", ~final
        del columns.arrays[TERMINATED]
    else:
        format = "d4rl"
        if "timeouts" not in names:
            ends |= _resets(path, columns)
        if columns.shifted and "rewards" in names:
            final = ~terminated
    ends[-1:] = True
    stops = np.flatnonzero(ends) + 1
    sizes = np.diff(stops, prepend=0)
    lengths = enumerate((sizes - final[stops - 1]).tolist())
    return Recording(
        format,
        path,
        {number: length for number, length in lengths if length},
        lambda numbers: [Episode(columns, stops[n] - sizes[n], sizes[n]) for n in numbers],
        float(fps) if isinstance(fps, int | float) else None,
    )


def _read(array: Array) -> Values:
    return checked_read(f"{array.name} in {array.file}", array.read)


def _scalar(array: Array | None) -> Any:
    if array is None or array.shape != (1,) or not (array.is_numeric or array.is_text):
        return None
    return _read(array).item()


def _flags(array: Array | None, rows: int) -> Flags:
    """An array that is too short, or not of numbers, is refused later, as any other is."""
    flags = np.zeros(rows, bool)
    if array is not None and array.is_numeric:
        flags[: array.shape[0]] = _read(array)[:, 0]
    return flags


def _resets(path: Path, columns: Columns) -> Flags:
    """The steps whose next observation is not the following step's observation."""
    resets = np.zeros(columns.rows, bool)
    pairs = [
        (array, following)
        for key, array in columns.arrays.items()
        if (following := columns.arrays.get(("next", *key))) is not None
        and array.shape == following.shape == (columns.rows, *array.shape[1:])
        and (array.is_numeric and following.is_numeric and not array.is_large)
    ]
    for array, following in pairs:
        seen, expected = _read(array)[1:], _read(following)[:-1]
        differs = (seen != expected) & (seen == seen)  # NaN is no sign of a reset
        resets[:-1] |= differs.any(tuple(range(1, differs.ndim)))
    if not pairs:
        callers.warn(
            f"{path} has neither timeouts nor small next_observations, so its episodes end only at "
            "terminals; if they had a time limit, add timeouts"
        )
    return resets

"""robomimic's HDF5 layout, which LIBERO and MimicGen use too: a group for each demonstration."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from relive.datasets.formats.arrays import InMemory
from relive.datasets.formats.columns import ACTION, REWARD, TERMINATED, columns_of
from relive.datasets.formats.errors import checked_read
from relive.datasets.formats.hdf5_arrays import (
    arrays_in,
    attribute,
    child,
    descend,
    names_in,
    open_file,
)
from relive.datasets.formats.steps import Episode, Recording

_DEMO = re.compile(r"demo_(\d+)", re.ASCII)
_NAMES = {"actions": ACTION, "rewards": REWARD}


def find(path: Path) -> Recording | None:
    """Of an HDF5 file."""
    with checked_read(str(path), partial(open_file, path)) as file:
        root = descend(file.id, "/")
        if not (names := checked_read(str(path), partial(_demos, root))):
            return None
        data = child(root, "data")
        lengths = {
            number: length
            for number, name in names.items()
            if (length := checked_read(f"episode {number} in {path}", partial(_length, data, name)))
        }
        numbers = {names[number]: number for number in lengths}
        subsets = checked_read(f"the masks in {path}", partial(_subsets, root, numbers))
        fps = checked_read(f"the env_args in {path}", partial(_fps, data))

    def locate(episodes: Sequence[int]) -> list[Episode]:
        with open_file(path) as file:
            return [
                checked_read(
                    f"episode {n} in {path}", partial(_episode, file, names[n], lengths[n])
                )
                for n in episodes
            ]

    return Recording("robomimic", path, lengths, locate, fps, subsets)


def _demos(root: Any) -> dict[int, str]:
    """In the order of their numbers, where HDF5 has demo_10 before demo_2."""
    names = names_in(child(root, "data")) if "data" in names_in(root) else []
    found = sorted((int(match[1]), name) for name in names if (match := _DEMO.fullmatch(name)))
    if len(dict(found)) < len(found):
        raise ValueError("two demonstrations have the same number")
    return dict(found)


def _length(data: Any, name: str) -> int:
    demo = child(data, name)
    return int(attribute(demo, "num_samples") or child(demo, "actions").shape[0])


def _subsets(root: Any, numbers: dict[str, int]) -> dict[str, list[int]]:
    masks = arrays_in(child(root, "mask")) if "mask" in names_in(root) else {}
    return {
        "/".join(key): sorted(numbers[name] for name in numbers.keys() & {*mask.read().astype(str)})
        for key, mask in masks.items()
    }


def _fps(data: Any) -> float | None:
    arguments = json.loads(attribute(data, "env_args") or "{}")
    rate = arguments.get("env_kwargs", {}).get("control_freq")
    return float(rate) if isinstance(rate, int | float) else None


def _episode(file: Any, name: str, length: int) -> Episode:
    found = arrays_in(descend(file.id, f"/data/{name}"))
    columns = columns_of(found, length, _NAMES, "obs", "next_obs")
    # `dones` is set at every step in a state of success, or at the last step of any demonstration,
    # or both. Success is rewarded, which tells them apart.
    terminated = np.zeros((length, 1), bool)
    if dones := found.get(("dones",)):
        signs = (dones, found.get(("rewards",), dones))
        terminated[-1] = all(array.read()[-1:].any() for array in signs)
    columns.arrays[TERMINATED] = InMemory.of(terminated, Path(file.filename), "dones")
    return Episode(columns, 0, length)

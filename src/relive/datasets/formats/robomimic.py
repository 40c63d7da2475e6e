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
from relive.datasets.formats.faults import reading
from relive.datasets.formats.hdf5_arrays import arrays_in, child, descend, h5py, open_file
from relive.datasets.formats.steps import Episode, Recording

_DEMO = re.compile(r"demo_(\d+)", re.ASCII)
_NAMES = {"actions": ACTION, "rewards": REWARD}


def find(path: Path) -> Recording | None:
    """Of an HDF5 file."""
    with reading(str(path), partial(open_file, path)) as file:
        if not (names := reading(str(path), partial(_demos, file))):
            return None
        lengths = {
            number: reading(f"episode {number} of {path}", partial(_length, file, name))
            for number, name in names.items()
        }
        lengths = {number: length for number, length in lengths.items() if length}
        numbers = {names[number]: number for number in lengths}
        subsets = reading(f"the masks in {path}", partial(_subsets, file, numbers))
        fps = reading(f"the env_args in {path}", partial(_fps, file))

    def locate(episodes: Sequence[int]) -> list[Episode]:
        with open_file(path) as file:
            return [
                reading(f"episode {n} of {path}", partial(_episode, file, names[n], lengths[n]))
                for n in episodes
            ]

    return Recording("robomimic", path, lengths, locate, fps, subsets)


def _demos(file: Any) -> dict[int, str]:
    """In the order of their numbers, where HDF5 has demo_10 before demo_2."""
    if "data" not in list(file) or not isinstance(data := child(file, "data"), h5py().Group):
        return {}
    found = sorted((int(match[1]), name) for name in data if (match := _DEMO.fullmatch(name)))
    if len(dict(found)) < len(found):
        raise ValueError("two demonstrations have the same number")
    return dict(found)


def _length(file: Any, name: str) -> int:
    demo = descend(file, f"data/{name}")
    return int(demo.attrs.get("num_samples") or len(child(demo, "actions")))


def _subsets(file: Any, numbers: dict[str, int]) -> dict[str, list[int]]:
    masks = arrays_in(child(file, "mask")) if "mask" in list(file) else {}
    return {
        "/".join(key): sorted(numbers[name] for name in numbers.keys() & {*mask.read().astype(str)})
        for key, mask in masks.items()
    }


def _fps(file: Any) -> float | None:
    arguments = json.loads(child(file, "data").attrs.get("env_args", "{}"))
    rate = arguments.get("env_kwargs", {}).get("control_freq")
    return float(rate) if isinstance(rate, int | float) else None


def _episode(file: Any, name: str, length: int) -> Episode:
    found = arrays_in(descend(file, f"data/{name}"))
    columns = columns_of(found, length, _NAMES, "obs", "next_obs")
    # `dones` is set at every step in a state of success, or at the last step of any demonstration,
    # or both. Success is rewarded, which tells them apart.
    terminated = np.zeros((length, 1), bool)
    if dones := found.get(("dones",)):
        signs = (dones, found.get(("rewards",), dones))
        terminated[-1] = all(array.read()[-1:].any() for array in signs)
    columns.arrays[TERMINATED] = InMemory.of(terminated, Path(file.filename), "dones")
    return Episode(columns, 0, length)

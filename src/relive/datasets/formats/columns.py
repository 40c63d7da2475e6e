"""Gives the arrays of a file their keys in the collector's steps."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from relive.datasets.formats.arrays import Array, Values, view
from relive.records.convert import cast, to_tensor

Key = tuple[str, ...]
Arrays = dict[Key, Array]

STEP_KEYS = frozenset({"action", "collector", "done", "next", "reward", "terminated", "truncated"})
ACTION, REWARD = ("action",), ("next", "reward")
TERMINATED, TRUNCATED = ("next", "terminated"), ("next", "truncated")


@dataclass(frozen=True, eq=False)
class Columns:
    """The arrays of one or more episodes, by their keys in a step."""

    arrays: Arrays
    rows: int  # that each must have
    shifted: Collection[Key]  # those whose following row is the value under "next"
    optional: Collection[Key]  # those that are left out if they do not fit
    extra_row: bool = False  # whether the shifted ones have one more


def columns_of(
    found: Arrays,
    rows: int,
    names: Mapping[str, Key],
    observations: str,
    next_observations: str | None = None,
    *,
    round_rewards: bool = True,
) -> Columns:
    """An array that is not named here keeps its name, and is optional.

    Args:
        found: the arrays, by their names in the file.
        rows: how many each must have.
        names: the keys of the actions, rewards and flags, by their names.
        observations: the name of the observation, or of a group whose entries go to the root.
        next_observations: the same for "next". One that is not there is the following row.
        round_rewards: whether to make them float32.
    """
    taken = STEP_KEYS | {path[0] for path in found} - {*names, observations, next_observations}
    arrays: Arrays = {}
    observed, optional = [], []
    for (name, *rest), array in found.items():
        if name in (observations, next_observations):
            entry, *rest = rest or ["observation"]
            key = (f"observation_{entry}" if entry in taken else entry, *rest)
            if name == observations:
                observed.append(key)
            else:
                key = ("next", *key)
        else:
            key = (*names.get(name, (name,)), *rest)
            if name not in names:
                optional.append(key)
        if key in arrays:
            raise ValueError(f"{array.file} has both {arrays[key].name} and {array.name}")
        arrays[key] = _converted(array, key, round_rewards)
    shifted = [key for key in observed if ("next", *key) not in arrays]
    return Columns(arrays, rows, shifted, optional)


def _converted(array: Array, key: Key, round_rewards: bool) -> Array:
    if key in (TERMINATED, TRUNCATED):
        return as_flags(array)
    if key == REWARD and array.is_numeric:
        dtype, convert = (np.float32, _to_float32) if round_rewards else (array.dtype, np.asarray)
        return view(array, dtype, array.shape[1:] or (1,), convert)
    return view(array, array.dtype, (), _to_text) if array.is_text else array


def as_flags(array: Array) -> Array:
    """Bool `[N, 1]`, though some files have floats."""
    return view(array, bool, (1,), _to_flags) if array.is_numeric else array


def _to_flags(values: Values) -> Values:
    flags = values.astype(bool)
    if (odd := values[flags != values]).size:
        raise ValueError(f"a flag is 0 or 1, so it cannot represent {odd[0]}")
    return flags


def _to_float32(values: Values) -> Values:
    return cast(to_tensor(values, REWARD), torch.float32, REWARD).numpy()


def _to_text(values: Values) -> Values:
    texts = values.reshape(-1).tolist()
    return np.array([each.decode() if type(each) is bytes else each for each in texts], object)

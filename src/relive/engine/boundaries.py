"""Which entries of the records tell where episodes end."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from relive.engine.structure import NestedKey, Path, as_path, describe

DONE: Path = ("next", "done")
USUAL_IDS: tuple[Path, ...] = (("collector", "traj_ids"), ("episode",))


class MissingKey(KeyError, RuntimeError):
    """The records lack an entry that sampling needs."""

    def __str__(self) -> str:
        return str(self.args[0])


def rule(
    ids: Iterable[NestedKey], ends: Iterable[NestedKey], *, ids_suffice: bool, hint: str
) -> dict[str, Any]:
    """A state's configuration: the first of `ids` that is stored, and all of `ends` that are.

    If `ids_suffice`, `ends` count only where no id is stored. `hint` is for when none is.
    """
    return {
        "ids": [list(as_path(key)) for key in ids],
        "ends": [list(as_path(key)) for key in ends],
        "ids_suffice": ids_suffice,
        "hint": hint,
    }


def unit_rule(done_key: NestedKey | None, option: str = "done_key") -> dict[str, Any]:
    """Every sign of an end: `done_key`, the flags beside it, and ids. With None, no sign."""
    if done_key is None:
        return rule([], [], ids_suffice=False, hint="")
    done = as_path(done_key)
    ends = dict.fromkeys([done, sibling(done, "terminated"), sibling(done, "truncated")])
    return rule(USUAL_IDS, ends, ids_suffice=False, hint=f"store one, or set {option}")


def sibling(path: Path, name: str) -> Path:
    return (*path[:-1], name)


def candidates(config: dict[str, Any]) -> list[Path]:
    return [tuple(path) for path in config["ids"] + config["ends"]]


def resolve(
    config: dict[str, Any], is_stored: Callable[[Path], bool]
) -> tuple[list[Path], list[Path]]:
    ids = [path for path in map(tuple, config["ids"]) if is_stored(path)][:1]
    if ids and config["ids_suffice"]:
        return ids, []
    return ids, [path for path in map(tuple, config["ends"]) if is_stored(path)]


def missing(config: dict[str, Any]) -> MissingKey:
    wanted = " or ".join(map(describe, candidates(config)))
    return MissingKey(f"to tell episodes apart the records need {wanted}; {config['hint']}")


def as_flags(values: Any) -> Tensor:
    """Whether any of each record's values is set."""
    if isinstance(values, list):
        return torch.tensor(
            [bool(torch.as_tensor(value).any()) for value in values], dtype=torch.bool
        )
    return (torch.as_tensor(values) != 0).reshape(len(values), -1).any(1).cpu()


def as_ids(values: Any) -> Tensor:
    """An int64 for each record: its value if that is one integer, and else a hash."""
    if (
        isinstance(values, Tensor)
        and values.numel() == len(values)
        and not values.is_floating_point()
    ):
        return values.reshape(-1).to("cpu", torch.int64).contiguous()
    return torch.from_numpy(np.array([_as_id(value) for value in values], np.int64))


def _as_id(value: Any) -> int:
    plain = np.asarray(value.tolist() if hasattr(value, "tolist") else value).ravel().tolist()
    if len(plain) == 1 and isinstance(plain[0], int) and abs(plain[0]) < 2**62:
        return plain[0]
    return xxhash.xxh3_64_intdigest(repr(plain).encode()) >> 2

"""Which entries of the records tell where episodes end."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import xxhash
from tensordict import is_non_tensor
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


def signs(
    config: dict[str, Any], entries: dict[Path, Any], count: int
) -> tuple[Tensor, Tensor, bool]:
    """Each record's id and end flag, and whether any had either. Records in a list may differ."""
    ids, has_id = torch.zeros(count, dtype=torch.int64), torch.zeros(count, dtype=torch.bool)
    for path in map(tuple, config["ids"]):
        if (values := entries[path]) is not None:
            first = _present(values, count) & ~has_id
            ids, has_id = torch.where(first, as_ids(values), ids), has_id | first
    ends, known = torch.zeros(count, dtype=torch.bool), bool(has_id.any())
    for path in map(tuple, config["ends"]):
        if (values := entries[path]) is not None:
            ends |= _as_flags(values)
            known |= bool(_present(values, count).any())
    return ids, ends & ~has_id if config["ids_suffice"] else ends, known


def _present(values: Any, count: int) -> Tensor:
    return torch.tensor(
        [value is not None for value in values] if isinstance(values, list) else [True] * count
    )


def _as_flags(values: Any) -> Tensor:
    if isinstance(values, list):
        return torch.tensor([any(_plain(value)) for value in values], dtype=torch.bool)
    return (torch.as_tensor(values) != 0).reshape(len(values), -1).any(1).cpu()


def as_ids(values: Any) -> Tensor:
    """An int64 for each record: its value if that is one integer, and else a hash."""
    if (
        isinstance(values, Tensor)
        and values.numel() == len(values)
        and not values.is_floating_point()
    ):
        return values.reshape(-1).to("cpu", torch.int64).contiguous()
    return torch.from_numpy(np.array([_as_id(_plain(value)) for value in values], np.int64))


def _as_id(plain: list[Any]) -> int:
    if len(plain) == 1 and isinstance(plain[0], int) and abs(plain[0]) < 2**62:
        return plain[0]
    return xxhash.xxh3_64_intdigest(repr(plain).encode(errors="replace")) >> 2


def _plain(value: Any) -> list[Any]:
    """The Python values within `value`, flattened."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return list(value.reshape(-1).tolist())
    if isinstance(value, list | tuple):
        return [part for item in value for part in _plain(item)]
    return [value.data if is_non_tensor(value) else value]

"""Which entries of the records tell where episodes end.

A flag may have a value for each agent. Flags under one parent key are a *group*, which is done
once each of its agents has one of them set; that ends the episode. But groups that lie side by side
with flags of the same name are *teams*, and the episode goes on until all of those are done.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import permutations
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from tensordict import is_non_tensor
from torch import Tensor

from relive.engine.index import Config
from relive.records.structure import NestedKey, Path, as_path, describe

DONE: Path = ("next", "done")
# LeRobot's id never suffices, so records that have it beside flags are still cut at those.
LEROBOT_ID: Path = ("episode_index",)
USUAL_IDS: tuple[Path, ...] = (("collector", "traj_ids"), ("episode",), LEROBOT_ID)
# A last resort, since some LeRobot datasets set these on more than an episode's last step.
LEROBOT_FLAGS: tuple[Path, ...] = (("next.done",), ("next.terminated",), ("next.truncated",))
SPARE_ID = 0x3A9F_27C4_51E8_D06B  # stands for the one int64 that an index keeps for itself
_FLAGS = ("done", "terminated", "truncated")

Flags = NDArray[np.bool_]
Values = Tensor | list[Any]  # one entry of some records; a list has None for those that lack it


class MissingKey(KeyError, RuntimeError):
    """The records lack an entry that sampling needs."""

    def __str__(self) -> str:
        return str(self.args[0])


def rule(
    ids: Iterable[NestedKey], ends: Iterable[NestedKey], *, ids_suffice: bool, hint: str
) -> Config:
    """An index's configuration: the first of `ids` that is stored, and all of `ends` that are.

    If `ids_suffice`, `ends` count only where no id is stored. `hint` is for when none is.
    A rule with `LEROBOT_ID` and `DONE` takes `LEROBOT_FLAGS` where none of its own keys is stored.
    """
    return {
        "ids": [list(as_path(key)) for key in ids],
        "ends": [list(as_path(key)) for key in ends],
        "ids_suffice": ids_suffice,
        "hint": hint,
    }


def unit_rule(done_key: NestedKey | None, option: str = "done_key") -> Config:
    """Every sign of an end: `done_key`, the flags around it, and ids. With None, no sign."""
    if done_key is None:
        return rule([], [], ids_suffice=False, hint="")
    ends = flags_around(as_path(done_key))
    return rule(USUAL_IDS, ends, ids_suffice=False, hint=f"store one, or set {option}")


def flags_around(done: Path) -> list[Path]:
    """`done`, the other flags beside it, and those of the groups that enclose its own."""
    beside = [sibling(done, name) for name in _FLAGS[1:]]
    above = [(*done[:depth], name) for depth in range(1, len(done) - 1) for name in _FLAGS]
    return list(dict.fromkeys([done, *beside, *above]))


def teams_of(flags: Collection[Path]) -> set[Path]:
    """The parent keys of those flags that are a team's."""
    inner = [path for path in flags if path[:-1] not in ((), ("next",))]
    return {
        path[:-1]
        for path, other in permutations(inner, 2)
        if path[:-2] == other[:-2] and path[-1] == other[-1] and path != other
    }


def group_numbers(flags: Sequence[Path]) -> list[int]:
    """For the native index, the number of each flag's group; a team's is negative."""
    parents, teams = [path[:-1] for path in flags], teams_of(flags)
    return [~parents.index(each) if each in teams else parents.index(each) for each in parents]


def has_agents(flags: dict[Path, Any]) -> bool:
    """Whether an agent can be done before its episode is, given the flags of some records."""
    stored = {path: values for path, values in flags.items() if is_stored(values)}
    return bool(teams_of(stored)) or any(
        len(_plain(value)) > 1
        for values in stored.values()
        for value in (values if isinstance(values, list) else values[:1])
    )


def sibling(path: Path, name: str) -> Path:
    return (*path[:-1], name)


def dotted(path: Path) -> Path:
    """The flat key that LeRobot has for a nested one."""
    return (".".join(map(str, path)),)


def end_flags(truncated: Path) -> tuple[Path, Path, Path]:
    return truncated, sibling(truncated, "done"), sibling(truncated, "terminated")


def candidates(config: Config) -> list[Path]:
    return [tuple(path) for path in config["ids"] + config["ends"]] + _last_resort(config)


def _last_resort(config: Config) -> list[Path]:
    is_usual = list(LEROBOT_ID) in config["ids"] and list(DONE) in config["ends"]
    return list(LEROBOT_FLAGS) if is_usual else []


def resolve(config: Config, is_stored: Callable[[Path], bool]) -> tuple[list[Path], list[Path]]:
    ids = [path for path in map(tuple, config["ids"]) if is_stored(path)][:1]
    if ids and config["ids_suffice"] and ids != [LEROBOT_ID]:
        return ids, []
    ends = [path for path in map(tuple, config["ends"]) if is_stored(path)]
    return ids, ends if ids or ends else [*filter(is_stored, _last_resort(config))]


def missing(config: Config) -> MissingKey:
    wanted = " or ".join(map(describe, candidates(config)))
    return MissingKey(f"to tell episodes apart the records need {wanted}; {config['hint']}")


def signs(config: Config, entries: dict[Path, Any], count: int) -> tuple[Tensor, Tensor, bool]:
    """Each record's id and end flag, and whether any had either. Records in a list may differ."""
    ids, has_id = np.zeros(count, np.int64), np.zeros(count, bool)
    suffices = np.zeros(count, bool)
    for path in map(tuple, config["ids"]):
        if (values := entries[path]) is not None:
            first = _present(values, count) & ~has_id
            ids, has_id = np.where(first, as_ids(values).numpy(), ids), has_id | first
            suffices |= first & (config["ids_suffice"] and path != LEROBOT_ID)
    flags, spare = (
        {path: entries[path] for path in paths if is_stored(entries[path])}
        for paths in (map(tuple, config["ends"]), _last_resort(config))
    )
    ends = _all_done(flags, count) & ~suffices
    if spare:
        has_sign = np.any([has_id, *(_present(values, count) for values in flags.values())], 0)
        ends |= _all_done(spare, count) & ~has_sign
    return torch.from_numpy(ids), torch.from_numpy(ends), bool(flags or spare or has_id.any())


def is_stored(values: object) -> bool:
    if isinstance(values, list):
        return any(value is not None for value in values)
    return values is not None


def _present(values: Values, count: int) -> Flags:
    if isinstance(values, list):
        return np.array([value is not None for value in values], bool)
    return np.ones(count, bool)


def _all_done(flags: dict[Path, Values], count: int) -> Flags:
    ends, teams = np.zeros(count, bool), teams_of(flags)
    teams_done = np.full(count, bool(teams))
    for parent in {path[:-1] for path in flags}:
        done = _group_done([values for path, values in flags.items() if path[:-1] == parent], count)
        if parent in teams:
            teams_done &= done
        else:
            ends |= done
    ends |= teams_done
    return ends


def _group_done(flags: list[Values], count: int) -> Flags:
    if any(isinstance(values, list) for values in flags):
        return np.array([_record_done(own) for own in zip(*flags, strict=True)], bool)
    by_agents: dict[int, Flags] = {}
    for values in flags:
        table = (
            (values != 0).cpu().numpy() if isinstance(values, Tensor) else np.asarray(values) != 0
        )
        if table.size:
            table = table.reshape(count, -1)
            by_agents[table.shape[1]] = table | by_agents.get(table.shape[1], False)
    done = np.zeros(count, bool)
    for table in by_agents.values():
        done |= table.all(1)
    return done


def _record_done(flags: Iterable[object]) -> bool:
    rows = [row for row in map(_plain, flags) if row]
    alike = ([row for row in rows if len(row) == agents] for agents in set(map(len, rows)))
    return any(all(map(any, zip(*same, strict=True))) for same in alike)


def as_ids(values: Values) -> Tensor:
    """An int64 for each record: its value if that is one integer, and else a hash."""
    if (
        isinstance(values, Tensor)
        and values.numel() == len(values)
        and not values.is_floating_point()
    ):
        return values.reshape(-1).to("cpu", torch.int64).contiguous()
    plain = [_plain(value) for value in values]
    if isinstance(values, list):  # whose records may spell one number in several ways
        plain = [
            [int(v) if isinstance(v, float) and v.is_integer() else v for v in p] for p in plain
        ]
    return torch.from_numpy(np.array([_as_id(each) for each in plain], np.int64))


def _as_id(plain: list[object]) -> int:
    if len(plain) == 1 and isinstance(plain[0], int) and abs(plain[0]) < 2**62:
        return plain[0]
    return xxhash.xxh3_64_intdigest(repr(plain).encode(errors="replace")) >> 2


def _plain(value: Any) -> list[object]:
    """The Python values within `value`, flattened."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return list(value.reshape(-1).tolist())
    if isinstance(value, list | tuple):
        return [part for item in value for part in _plain(item)]
    return [value.data if is_non_tensor(value) else value]

"""Which transforms of a chain some entries depend on, going by their `in_keys` and `out_keys`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from relive.api.adapters.transforms import Compose
from relive.pipeline.base import Transform
from relive.records.structure import Path, as_path, is_key
from relive.runtime.origins import is_torchrls


def split_chain(
    chain: Compose, paths: list[Path] | None
) -> tuple[list[Transform], list[Transform]]:
    """The steps that decide `paths`, or with None any entry, and those that can run after them."""
    steps = list(_steps_in(chain))
    first: list[Transform] = []
    rest: list[Transform] = []
    needed: list[Path] = paths or []
    changed: list[Path] = []  # by the first steps, which may also remove their inputs
    for position, step in reversed(list(enumerate(steps))):
        reads, writes = _declared(step, "in_keys"), _declared(step, "out_keys")
        if paths is None or not writes:
            return steps[: position + 1] + first, rest
        # It must also stay ahead of a step that changes what it reads.
        if _overlap(writes, needed + changed) or _overlap(reads, changed):
            first.insert(0, step)
            needed, changed = needed + reads, changed + reads + writes
        else:
            rest.insert(0, step)
    return first, rest


def _steps_in(step: Any) -> Iterator[Transform]:
    if type(step) is Compose:
        members = step._on_read
    elif is_torchrls(type(step)) and type(step).__name__ == "Compose":
        members = step.transforms
    else:
        yield step
        return
    for member in members:
        yield from _steps_in(member)


def _declared(step: Transform, name: str) -> list[Path]:
    """An environment's transform may treat a key under "next" too."""
    paths = [as_path(key) for key in getattr(step, name, None) or () if is_key(key)]
    return paths + [("next", *path) for path in paths]


def _overlap(some: list[Path], others: list[Path]) -> bool:
    return any(one[: len(other)] == other[: len(one)] for one in some for other in others)

"""What a queue is made with, and what a stage asks of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from relive.indexes.ledger import MOST_LEASES, MOST_STAGES
from relive.records.structure import NestedKey, Path, as_path
from relive.runtime.numbers import whole_number

ID, GROUP_NAME, VERSION = ("id",), ("group",), ("policy_version",)
Name = str | bytes | int  # of a rollout or a group


class QueueClosed(EOFError):
    """Raised by a `put` to a closed queue, and by a `take` once its stage has had all there is."""


class LeaseLost(RuntimeError):
    """Raised when a job ends after its rollouts were handed back. Nothing of it was committed.

    That happens when `lease_timeout` has passed, or when the queue was loaded from a checkpoint.
    """


LEASE_LOST = (
    "the job's rollouts were handed back, because lease_timeout had passed or the "
    "queue was loaded from a checkpoint, so nothing of it was committed"
)


@dataclass(frozen=True)
class Settings:
    """JSON, which a file or a checkpoint holds."""

    capacity: int
    stages: list[str]
    group_size: int
    max_staleness: int | None
    max_bytes: int | None
    max_tries: int | None
    lease_timeout: float | None

    @classmethod
    def given(
        cls,
        capacity: int,
        stages: Sequence[str],
        group_size: int,
        max_staleness: int | None,
        max_bytes: int | None,
        max_tries: int | None,
        lease_timeout: float | None,
    ) -> Settings:
        names = [stages] if isinstance(stages, str) else list(stages)
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"stages must be a list of names; got {stages!r}")
        if not 0 < len(set(names)) == len(names) <= MOST_STAGES:
            raise ValueError(f"stages must be from 1 to {MOST_STAGES} distinct names; got {names}")
        capacity, group_size = (
            whole_number("capacity", capacity),
            whole_number("group_size", group_size),
        )
        if group_size > capacity:
            raise ValueError(f"group_size is {group_size}, more than the capacity of {capacity}")
        if not (lease_timeout is None or (isinstance(lease_timeout, Real) and lease_timeout > 0)):
            raise ValueError(f"lease_timeout must be more than 0 seconds; got {lease_timeout!r}")
        return cls(
            capacity,
            names,
            group_size,
            _optional("max_staleness", max_staleness, 0),
            _optional("max_bytes", max_bytes),
            _optional("max_tries", max_tries),
            None if lease_timeout is None else float(lease_timeout),
        )

    @classmethod
    def saved(cls, saved: Mapping[str, Any]) -> Settings:
        """From the "_settings" of a queue's state, which has its fields' kinds too."""
        return cls(**{each.name: saved[each.name] for each in fields(cls)})

    def end_of(self, stage: int) -> QueueClosed:
        return QueueClosed(f"the queue is closed, and {self.stages[stage]!r} is done")

    def request(
        self,
        stage: str,
        keys: Iterable[NestedKey] | None,
        max_rows: int | None,
        min_rows: int,
        max_tokens: int | None,
        whole_groups: bool,
        rank: int,
        world_size: int,
    ) -> Request:
        """From the arguments of `take`."""
        if stage not in self.stages:
            raise ValueError(f"there is no stage {stage!r}; the stages are {self.stages}")
        request = Request(
            self.stages.index(stage),
            None
            if keys is None
            else tuple(map(as_path, [keys] if isinstance(keys, str) else keys)),
            _optional("max_rows", max_rows),
            whole_number("min_rows", min_rows),
            _optional("max_tokens", max_tokens),
            bool(whole_groups),
            whole_number("rank", rank, 0),
            whole_number("world_size", world_size),
        )
        unit, ranks = self.group_size if whole_groups else 1, request.world_size
        if not request.rank < ranks <= MOST_LEASES:
            raise ValueError(
                f"rank {rank} must be less than world_size {ranks}, at most {MOST_LEASES}"
            )
        if request.max_rows is not None and request.max_rows < max(unit, min_rows):
            least = f"min_rows={min_rows}" if min_rows > unit else f"a whole group of {unit}"
            raise ValueError(f"max_rows={max_rows} is less than {least}")
        if (needed := ranks * max(unit, min_rows)) > self.capacity:
            raise ValueError(f"a step needs {needed} rollouts, and the capacity is {self.capacity}")
        return request


@dataclass(frozen=True)
class Request:
    stage: int
    keys: tuple[Path, ...] | None
    max_rows: int | None
    min_rows: int
    max_tokens: int | None
    whole_groups: bool
    rank: int
    world_size: int


def _optional(name: str, value: int | None, least: int = 1) -> int | None:
    return None if value is None else whole_number(name, value, least)

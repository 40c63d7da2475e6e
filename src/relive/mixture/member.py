"""The interface of a buffer that is one of several.

"Held" marks a method that needs the member's store held, as by `all_held`. A `plan_` method checks
a change and returns the step that applies it, which cannot be refused and can be repeated.

A remote member has no store here and cannot be held. Its `plan_` methods and its `draft_load` make
their change at once, so nobody calls them with a lock held.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.checkpoint.saves import Save
from relive.engine.columns import Keys
from relive.engine.positions import ANCHOR_GENERATION_KEY, ANCHOR_KEY, GENERATION_KEY, Info
from relive.engine.store import Store
from relive.pipeline.reading import Pipeline
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, Path
from relive.runtime.interrupts import Outcome, finish
from relive.selectors.base import Traits

Step = Callable[[], None]
Plan = Callable[[], Step]  # a call of a `plan_` method
State = dict[str, Any]

# The entries of a batch that say where in one buffer its records are.
PLACE_KEYS = (INDEX_KEY, GENERATION_KEY, ANCHOR_KEY, ANCHOR_GENERATION_KEY)
SEQUENCE_KEY = "sequence_id"  # which counts from 0 in each member's part


class Drawn(NamedTuple):
    """One member's part of a batch."""

    data: Any
    info: Info
    shape: torch.Size  # of its slots
    anchors: int  # fewer than were asked for if an epoch ended
    ran_out: bool


class Deferred(NamedTuple):
    """A part whose records are chosen. They are read later, though before they change."""

    anchors: int
    ran_out: bool
    finish: Callable[[], Drawn]
    discard: Step


class Versions(NamedTuple):
    """The condition of an update that only applies to records which are not newer."""

    key: NestedKey | None = None
    values: Any = None
    require_newer: bool = False


class Member(Protocol):
    @property
    def store(self) -> Store | None:
        """What holds its records; None if they are in another process."""

    @property
    def pipeline(self) -> Pipeline | None:
        """What makes its batches, if that is in this process."""

    @property
    def traits(self) -> Traits: ...

    @property
    def runs_users_code(self) -> bool:
        """Whether finishing a part may draw random numbers."""

    @property
    def uses_up(self) -> bool:
        """Whether a batch that nobody takes costs records, or a budget."""

    def __len__(self) -> int: ...

    def check_alive(self) -> None:
        """Raise if it was shut down."""

    def times_cleared(self) -> int:
        """Grows whenever it is emptied or loaded."""

    def batches_served(self) -> int: ...

    def is_ready(self, size: int) -> bool:
        """Whether it can give a batch now."""

    def sleep_until_ready(self, size: int, seconds: float) -> None:
        """Or until that time has passed, or the call's wait has to end."""

    def available(self, size: int) -> int:
        """Among how many records or slices it would draw a batch; 0 if it cannot."""

    def draw(self, size: int, groups: int | None, keys: Keys | None) -> Drawn:
        """A batch; with `groups`, of that many slices or prompt groups whatever its settings."""

    def defer(self, size: int, groups: int | None, keys: Keys | None) -> Deferred: ...

    def prepare(self, records: Any) -> Any:
        """A batch after the member's transforms on write."""

    def encode(self, records: Any) -> object:
        """Without the lock: what spares `plan_write` its codecs' work, or None."""

    def plan_write(
        self,
        records: Any,
        prioritize: bool | None,
        written: Callable[[Tensor, Tensor], None],
        encoded: object = None,
    ) -> Step:
        """Held. The step passes the index and the generations of the records to `written`."""

    def plan_priorities(self, index: Tensor, priorities: Tensor | None) -> Step:
        """Held. None stands for the priority of new records."""

    def plan_batch_priorities(self, batch: TensorDictBase) -> Step:
        """Held. From a batch that holds the member's own `index`."""

    def plan_update(
        self, index: Tensor, generations: Tensor, entries: dict[Path, Any], versions: Versions
    ) -> tuple[Step, Tensor, Tensor | None]:
        """Held. With the step, which records it updates and which have a newer version."""

    def plan_entries(self, index: Tensor, entries: dict[Path, Any]) -> Step:
        """Held. New values for some entries of stored records."""

    def saved_store(self) -> Store | None:
        """The store whose rows a save may copy ahead, unless hooks or users' code change them."""

    def snapshot(self, save: Save | None) -> Any:
        """Within `quiesced`: its state, as views; with `save`, the rows are written there."""

    def draft_load(self, state: State, outcome: Outcome) -> None:
        """Held. Make a load part of `outcome`."""


def all_held(members: Iterable[Member]) -> AbstractContextManager[object]:
    return Store.all_held([member.store for member in members if member.store is not None])


def is_remote(member: Member) -> bool:
    return member.store is None


def at_one_instant(members: Sequence[Member]) -> AbstractContextManager[object]:
    """Holds them all; or none if one is remote, lest the others' users wait for a network."""
    return nullcontext() if any(map(is_remote, members)) else all_held(members)


def apply_together(members: Sequence[Member], plans: Sequence[tuple[Member, Plan]]) -> None:
    """With all members held, make every plan and then take every step, even if interrupted.

    Remote members change before that, once the local ones have found no fault.
    """
    local = [plan for member, plan in plans if not is_remote(member)]
    if len(local) < len(plans):
        with all_held(members):
            for plan in local:
                plan()
        for member, plan in plans:
            if is_remote(member):
                plan()
    with all_held(members):
        finish(_take, deque(plan() for plan in local))


def _take(steps: deque[Step]) -> None:
    while steps:
        steps[0]()
        steps.popleft()

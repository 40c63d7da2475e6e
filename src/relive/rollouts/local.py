"""The backend of a queue whose store is in this machine's memory or on its disk."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from relive.checkpoint.saves import Save
from relive.engine.columns import Encoded
from relive.engine.header import REPLACED
from relive.engine.store import Store, atomic
from relive.indexes.ledger import (
    ACKNOWLEDGED,
    CLOSED,
    ENDED_STAGES,
    FATE,
    GROUP,
    KEYS,
    POLICY_VERSION,
    Fate,
    Integers,
)
from relive.records.items import private_copy
from relive.rollouts import reports
from relive.rollouts.backend import State
from relive.rollouts.intake import Arrivals, hash_of, prepare
from relive.rollouts.leases import Leases
from relive.rollouts.resharding import states_for
from relive.rollouts.settings import (
    GROUP_NAME,
    ID,
    LEASE_LOST,
    LeaseLost,
    Name,
    QueueClosed,
    Request,
)
from relive.rollouts.shares import Units, deal, initial_count, is_enough, most_that_may_fit
from relive.rollouts.table import FORMAT, RolloutTable
from relive.runtime.interrupts import Expired

T = TypeVar("T")
P = ParamSpec("P")

_LEASE_CHECK_SHARE = 1 / 20  # the most of a process's time that goes to checking that holders live
_LONGEST_ID = 40  # UTF-16 units, in the list of those that failed


def _not_reentrant(
    method: Callable[Concatenate[LocalQueue, P], T],
) -> Callable[Concatenate[LocalQueue, P], T]:
    """Refuses a change by a signal handler that has interrupted another, which is half made."""

    @wraps(method)
    def run(self: LocalQueue, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self.store.is_held():
            raise RuntimeError(
                "cannot change a queue from inside one of its own calls; a signal handler may "
                "close it, read its stats, or set a flag"
            )
        return method(self, *args, **kwargs)

    return run


@dataclass
class Delivery:
    """A `put` that may take several attempts."""

    left: list[Arrivals]
    accepted: int = 0


@dataclass
class LocalQueue:
    """A `Backend`. An attempt gives None if it has to be made again later.

    Each write follows a `sweep`, which would not know afterwards what a killed process had left.
    """

    store: Store
    # By token, each job's lease and slots.
    jobs: dict[int, tuple[int, Integers]] = field(default_factory=dict)
    _next_lease_check: float = 0

    def __post_init__(self) -> None:
        self.table = RolloutTable(self.store)
        self.settings = self.table.settings

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalQueue, (self.store,)  # the jobs stay with this process

    def _wait(self, attempt: Callable[[], T | None], awaited: Callable[[], str]) -> T:
        results: list[T | None] = [None]

        def blocked_reason() -> str | None:
            results[0] = attempt()
            return "the queue" if results[0] is None else None

        try:
            self.store.when_ready(blocked_reason, lambda: None)
        except Expired as error:  # saying why reads every entry, so it is done only now
            limit, _, reason = str(error).partition(", waiting for ")
            reason = awaited() if reason == "the queue" else reason
            raise Expired(f"{limit}, waiting for {reason}") from None
        assert results[0] is not None
        return results[0]

    # Putting

    @_not_reentrant
    def put(self, rollouts: Any) -> int:
        delivery = self.delivery_of(rollouts)
        return self._wait(lambda: self.attempt_put(delivery), self.why_no_room)

    def delivery_of(self, rollouts: Any) -> Delivery:
        return Delivery(prepare(self.store, self.settings, rollouts))

    @atomic
    def attempt_put(self, delivery: Delivery) -> int | None:
        if self.is_closed():
            raise QueueClosed("the queue is closed, and takes no more rollouts")
        self.table.sweep()
        while delivery.left:
            if (accepted := self.table.admit(delivery.left[0])) is None:
                return None
            delivery.left, delivery.accepted = delivery.left[1:], delivery.accepted + accepted
            self.table.sweep()
        return delivery.accepted

    @atomic
    def why_no_room(self) -> str:
        return reports.why_no_room(
            self.table.ledger, self.settings, self.table.columns.heap_bytes()
        )

    # Taking

    @_not_reentrant
    def take(self, request: Request, token: int) -> Any:
        return self._wait(
            lambda: self.attempt_take(request, token), lambda: self.why_no_job(request)
        )()

    @atomic
    def attempt_take(self, request: Request, token: int) -> Callable[[], Any] | None:
        """What makes the batch."""
        self.recover()
        number = Leases(self.table.ledger).waiting_for(request)
        number = self._open_step(request) if number is None else self._renew(number, request)
        if number is None:
            return None
        leases = Leases(self.table.ledger)
        slots = leases.slots_of(number)
        self.jobs[token] = number, slots
        if not len(slots):  # it is served only once, since no try would count against it
            leases.begin(number)
        leases.claim(number, token, self.settings.lease_timeout)
        self.table.ledger.settings[ENDED_STAGES] &= ~(1 << request.stage)
        return self.table.read(slots, request.keys)

    @atomic
    def why_no_job(self, request: Request) -> str:
        ledger = self.table.ledger
        return reports.why_no_job(reports.progress_for(ledger, request), ledger.size, request)

    def _open_step(self, request: Request) -> int | None:
        """Held. The asking rank's lease in a new step."""
        ledger = self.table.ledger
        if (shares := self._plan(request, request.world_size)) is None:
            return None
        if not shares:
            if not reports.has_other_work(ledger, request):
                ledger.settings[ENDED_STAGES] |= 1 << request.stage
            self.store.wake()
            raise self.settings.end_of(request.stage)
        if (number := Leases(ledger).open_step(request, shares)) is not None:
            self.store.wake()  # the other ranks
        return number

    def _renew(self, number: int, request: Request) -> int | None:
        """Held. A lease that has waited for its rank, with other rollouts if its own do not suit.

        At the end of the queue it may have none, since the other ranks have had this step.
        """
        slots = self.free_rollouts(number)
        if not (len(slots) and self.matches(slots, request)):
            if len(slots):
                self.store.wake()
            if (shares := self._plan(request, 1)) is None:
                return None
            slots = shares[0] if shares else slots[:0]
        Leases(self.table.ledger).give(number, slots)
        return number

    def free_rollouts(self, number: int) -> Integers:
        """Held. Free a lease's rollouts. Returns those that are not stale."""
        leases = Leases(self.table.ledger)
        slots = leases.slots_of(number)
        leases.empty(number)
        self.table.sweep()  # which spares what is leased
        live: Integers = slots[self.table.ledger.entries[slots, FATE] == Fate.LIVE]
        return live

    def matches(self, slots: Integers, request: Request) -> bool:
        """Held. They were chosen for another call, which may have had other arguments."""
        ledger = self.table.ledger
        entries, units = ledger.entries[slots], len(slots)
        if request.whole_groups:
            members = ledger.native.groups_of(slots).numpy()
            due = ledger.entries[members, ACKNOWLEDGED] >> request.stage & 1 == 0
            if due.sum() > len(slots) or not ledger.native.are_complete(slots).all():
                return False
            units = len(np.unique(entries[:, GROUP]))
        if request.max_tokens:
            lengths = self.table.lengths(request.keys, slots)
            if lengths is None or lengths.sum() > request.max_tokens:
                return False
        return not (
            (np.array(ledger.mask_of(request.keys or ())) & ~entries[:, KEYS]).any()
            or len(slots) > (request.max_rows or len(slots))
            or (units > 1 and self.on_last_try(slots, request).any())
        )

    def _plan(self, asked: Request, ranks: int) -> list[Integers] | None:
        """Held. Shares for so many ranks, or an empty list if there will never be enough."""
        request = asked if ranks == asked.world_size else replace(asked, world_size=ranks)
        ledger, asked_for = self.table.ledger, initial_count(request, self.settings.group_size)
        while True:
            slots, rows = self.ready(request, asked_for)
            units = Units.of(slots, rows, self.lengths(request, slots))
            count = most_that_may_fit(units, self.on_last_try(slots, request), request)
            if count < asked_for:
                break
            asked_for *= 2
        if count < min(ranks, len(rows)):
            name = reports.name_of_unit(ledger, units.slots_of([count]), request)
            raise reports.too_large(name, units.tokens[count], request)
        if not (is_enough(units, count, request) or self.is_drained(asked)):
            return None
        return deal(units, count, request) if count >= ranks else []

    def ready(self, request: Request, count: int) -> tuple[Integers, Integers]:
        """Held. The slots of up to `count` of the oldest units, and how many each has."""
        ledger = self.table.ledger
        mask = ledger.mask_of(request.keys or ())
        found = ledger.update(ledger.native.ready, request.stage, request.whole_groups, mask, count)
        slots, ends = (tensor.numpy() for tensor in found)
        rows = ends.copy()
        rows[1:] -= ends[:-1]
        return slots, rows

    def lengths(self, request: Request, slots: Integers) -> Integers | None:
        """Held. Their tokens, if those matter."""
        if not (len(slots) and (request.max_tokens or request.world_size > 1)):
            return None
        if (lengths := self.table.lengths(request.keys, slots)) is None and request.max_tokens:
            raise ValueError("max_tokens counts a ragged key, and the rollouts have none")
        return lengths

    def on_last_try(self, slots: Integers, request: Request) -> NDArray[np.bool_]:
        last = (self.settings.max_tries or 1) - 1
        if not last:
            return np.zeros(len(slots), bool)
        flags: NDArray[np.bool_] = self.table.ledger.tries[request.stage, slots] >= last
        return flags

    def is_drained(self, request: Request) -> bool:
        """Held. Whether nothing more can become ready."""
        if not self.is_closed():
            return False
        ledger = self.table.ledger
        # A lone consumer's lease may come back for anyone, and a rank's only for that rank.
        may_return = request.world_size == 1 and Leases(ledger).has_rollouts(request.stage)
        return not (may_return or reports.may_be_filled(ledger, request))

    # Ending a job

    @_not_reentrant
    def acknowledge(self, token: int, fills: dict[Any, Any], dropped: list[int]) -> None:
        encoded = self.store.encode_records(fills, 1, partial=True) if fills else None
        self._acknowledge(token, encoded, dropped)
        del self.jobs[token]

    @atomic
    def _acknowledge(self, token: int, fills: Encoded | None, dropped: list[int]) -> None:
        self.table.sweep()
        table, leases = self.table, Leases(self.table.ledger)
        number, slots = self.jobs.get(token, (0, None))
        if slots is None or not leases.is_held(number, token):
            raise LeaseLost(LEASE_LOST)
        stage = leases.stage_of(number)
        leases.begin(number)
        if dropped:
            chosen = np.intersect1d(slots[dropped], leases.slots_of(number))
            table.drop(table.ledger.native.groups_of(chosen).numpy(), Fate.DROPPED)
        if len(slots):
            table.acknowledge(number, stage, slots, fills)
        Leases(table.ledger).end(number)
        table.sweep()

    @_not_reentrant
    @atomic
    def release(self, token: int, failed: bool) -> None:
        for number in Leases(self.table.ledger).with_token(token):
            self.requeue(number, failed=failed)
        self.jobs.pop(token, None)
        self.recover()

    def abandon(self, token: int) -> None:
        if token in self.jobs:
            self.release(token, False)

    def requeue(self, number: int, *, failed: bool) -> None:
        self.table.sweep()
        ledger = self.table.ledger
        leases = Leases(ledger)
        slots, tries = leases.slots_of(number), ledger.tries[leases.stage_of(number)]
        leases.unclaim(number)
        self.store.wake()
        tries[slots] += failed
        if (most := self.settings.max_tries) and len(spent := slots[tries[slots] >= most]):
            names = reports.names_in(ledger, spent, ID)
            groups = ledger.native.groups_of(spent).numpy()
            self.table.drop(groups, np.where(np.isin(groups, spent), Fate.FAILED, Fate.DROPPED))
            for name in names:
                self.table.ledger.failed_ids.add(_shortened(name))

    def recover(self) -> None:
        """Held. Take back the leases that have expired, and drop what is then stale."""
        if (started := time.monotonic()) >= self._next_lease_check:
            expired = Leases(self.table.ledger).expired()
            pause = (time.monotonic() - started) / _LEASE_CHECK_SHARE
            self._next_lease_check = started + min(pause, 0.1)
            for number in expired:
                self.requeue(number, failed=True)
        if Leases(self.table.ledger).end_idle():
            self.store.wake()
        self.table.sweep()

    # The whole queue

    @_not_reentrant
    @atomic
    def cancel(self, group: Name) -> int:
        self.table.sweep()
        native = self.table.ledger.native
        slots = native.named(hash_of(group, GROUP_NAME)).numpy()
        is_short = ~native.are_complete(slots).numpy()
        self.table.drop(slots := slots[is_short] if is_short.any() else slots, Fate.CANCELLED)
        return len(slots)

    @atomic
    def close(self) -> None:
        self.table.ledger.settings[CLOSED] = 1
        self.store.wake()

    @atomic
    def is_closed(self) -> bool:
        return bool(self.table.ledger.settings[CLOSED])

    def size(self) -> int:
        return self._read_updated(self.table.sweep, lambda: self.table.ledger.size)

    @atomic
    def policy_version(self) -> int:
        version: int = self.table.ledger.settings[POLICY_VERSION]
        return version

    @_not_reentrant
    @atomic
    def set_policy_version(self, version: int) -> None:
        self.table.ledger.settings[POLICY_VERSION] = version
        self.table.sweep()

    def stats(self) -> dict[str, Any]:
        def read() -> dict[str, Any]:
            heap = {"heap_bytes": self.table.columns.heap_bytes()}
            return heap | reports.stats_of(self.table.ledger, self.settings)

        return self._read_updated(self.recover, read)

    def _read_updated(self, update: Callable[[], None], read: Callable[[], T]) -> T:
        """`read`, after an `update` unless writes are refused, as in a signal handler."""
        is_nested = self.store.is_held()

        def update_and_read() -> T:
            if not (is_nested or self.store.arena.words[REPLACED]):
                update()
            return read()

        return self.store.atomically(update_and_read)

    @atomic
    def incomplete_groups(self) -> dict[Name, int]:
        return reports.incomplete_groups(self.table.ledger)

    # Saving

    def saved_store(self) -> None:
        return None  # most rows are edited while they would be copied

    @atomic
    def row_bytes(self) -> int:
        return self.table.columns.held_bytes()

    @atomic
    def state_dict(self) -> State:
        state: State = private_copy(self.table.snapshot())
        return state

    @atomic
    def save(self, save: Save) -> None:
        save_state(self.table.snapshot(), save)

    @_not_reentrant
    def load(self, state: State) -> None:
        self._restore(*states_for(state, self.settings, 1))

    @atomic
    def _restore(self, state: State) -> None:
        self.table.restore(state)
        self.table.ledger.unreleased[0] = 1  # it may have been saved just after a kill


def _shortened(name: object) -> object:
    if not isinstance(name, str | bytes):
        return name
    start = str(name).encode("utf-16-le", "surrogatepass")[: 2 * _LONGEST_ID]
    return start.decode("utf-16-le", "surrogatepass")


def save_state(state: State, save: Save) -> None:
    save.encode(with_rows_written(state, save))


def with_rows_written(state: State, save: Save) -> State:
    return state | {"_rollouts": save.with_rows_written(state["_rollouts"] | FORMAT)}

"""Who has which rollouts, and whether they are still there to finish.

A step has one lease for each rank. All are made at once, and each waits until its rank claims it.
Until one is acknowledged, the step lasts only while somebody holds a lease of it; afterwards, a
lease that comes back waits for the same rank, so that all ranks take equally many steps. It waits
even if its rollouts have left meanwhile, and then gets others.

Each word is written by itself, in an order that lets `end_idle` finish the change after a kill.
"""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Sequence

from relive.indexes.ledger import LEASE_WORDS, Integers, Ledger
from relive.rollouts.settings import Request
from relive.runtime.processes import start_of

# A lease is in use while it has a step, and held while it has a token.
_STEP, _STAGE, _RANK, _RANKS, _BEGUN, _TOKEN, _PID, _STARTED, _DEADLINE = range(LEASE_WORDS)
_SOME, _THIS = 1, 2  # as `_BEGUN`: which of the step's leases have begun to be acknowledged
_NEVER = 2**63 - 1


class Leases:
    """Held. A view of the ledger's table, in which a lease has a number."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._words = ledger, ledger.leases.reshape(LEASE_WORDS, -1)

    def in_use(self) -> dict[int, list[int]]:
        if not len(numbers := (self._words[_STEP] != 0).nonzero()[0]):
            return {}
        return dict(zip(numbers.tolist(), self._words[:, numbers].T.tolist(), strict=True))

    def is_held(self, number: int, token: int) -> bool:
        """By this process: a fork has its parent's tokens, but not its leases."""
        row = self._words[:, number].tolist()
        return bool(row[_STEP] and row[_TOKEN] == token and row[_PID] == os.getpid())

    def with_token(self, token: int) -> list[int]:
        (numbers,) = (self._words[_TOKEN] == token).nonzero()
        return [number for number in numbers.tolist() if self.is_held(number, token)]

    def has_rollouts(self, stage: int) -> bool:
        rows = self.in_use().items()
        return any(row[_STAGE] == stage and len(self.slots_of(number)) for number, row in rows)

    def stage_of(self, number: int) -> int:
        return int(self._words[_STAGE, number])

    def slots_of(self, number: int) -> Integers:
        """Those of its rollouts that have not left since."""
        return self._ledger.native.leased(number).numpy()

    def waiting_for(self, request: Request) -> int | None:
        """This rank's lease in the oldest step that it has yet to take, with the empty ones last.

        The steps of another number of ranks, as before a restart, are given up.
        """
        found = []
        for number, row in self.in_use().items():
            if row[_STAGE] != request.stage or row[_TOKEN]:
                continue
            if row[_RANKS] != request.world_size:
                self.end(number)
            elif row[_RANK] == request.rank:
                found.append((not len(self.slots_of(number)), row[_STEP], number))
        return min(found)[-1] if found else None

    def open_step(self, request: Request, shares: Sequence[Integers]) -> int | None:
        """Returns the asking rank's lease, or None if the table has no room."""
        steps = self._words[_STEP]
        numbers = (steps == 0).nonzero()[0][: len(shares)].tolist()
        if len(numbers) < len(shares):
            return None
        step = int(steps.max()) + 1
        for rank, (number, slots) in enumerate(zip(numbers, shares, strict=True)):
            self._words[_STAGE : _TOKEN + 1, number] = request.stage, rank, len(shares), 0, 0
            steps[number] = step
            self.give(number, slots)
        own: int = numbers[request.rank]
        return own

    def give(self, number: int, slots: Integers) -> None:
        self._ledger.update(self._ledger.native.lease, number, self.stage_of(number), slots)

    def empty(self, number: int) -> None:
        self._ledger.update(self._ledger.native.end_lease, number)

    def claim(self, number: int, token: int, seconds: float | None) -> None:
        limit = _NEVER if seconds is None else int(min(time.monotonic_ns() + seconds * 1e9, 2**62))
        self._words[_PID:, number] = os.getpid(), _start_of_this(os.getpid()), limit
        self._words[_TOKEN, number] = token

    def begin(self, number: int) -> None:
        """It is about to be acknowledged, so once it is empty its rank has had the step."""
        if self._words[_RANKS, number] > 1:
            begun, steps = self._words[_BEGUN], self._words[_STEP]
            begun[(steps == steps[number]) & (begun == 0)] = _SOME
            begun[number] = _THIS

    def unclaim(self, number: int) -> None:
        if self._words[_BEGUN, number] == _THIS and len(self.slots_of(number)):
            self._words[_BEGUN, number] = _SOME
        self._words[_TOKEN, number] = 0

    def end(self, number: int) -> None:
        self.empty(number)
        self._words[_STEP, number] = 0

    def expired(self) -> list[int]:
        """Those whose time is up, or whose holder is gone."""
        held = {number: row for number, row in self.in_use().items() if row[_TOKEN]}
        own, now = os.getpid(), time.monotonic_ns()
        pids = {row[_PID] for row in held.values()}
        starts = {pid: _start_of_this(own) if pid == own else start_of(pid) for pid in pids}
        return [
            number
            for number, row in held.items()
            if row[_DEADLINE] < now or starts[row[_PID]] != row[_STARTED]
        ]

    def end_idle(self) -> bool:
        """End the leases that wait for nobody. Returns whether there were any."""
        rows = self.in_use()
        lasting = {row[_STEP] for row in rows.values() if row[_TOKEN] or row[_BEGUN]}
        idle = [
            number
            for number, row in rows.items()
            if not row[_TOKEN] and (row[_STEP] not in lasting or row[_BEGUN] == _THIS)
        ]
        for number in idle:
            self.end(number)
        return bool(idle)


_start_of_this = functools.cache(start_of)

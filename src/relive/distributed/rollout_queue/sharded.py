"""The backend of a queue in several Ray actors.

Rollouts travel directly between a client and their shards. A change that spans shards is first
staged and validated in each. Then the client applies it if it is a put, and `rollouts/dealer.py`
does otherwise.
"""

from __future__ import annotations

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from relive.checkpoint.decoder import with_tables_read
from relive.checkpoint.saves import Save
from relive.distributed.monitoring.traffic import combined
from relive.distributed.rollout_queue.client import JobTracker, QueueClient, new_request_id
from relive.distributed.transport.columnar import packed
from relive.indexes.ledger import Integers
from relive.mixture.joining import Concatenation
from relive.records.structure import Path
from relive.rollouts import reports
from relive.rollouts.backend import State
from relive.rollouts.dealer import Grant
from relive.rollouts.intake import hash_of, runs_of
from relive.rollouts.local import with_rows_written
from relive.rollouts.resharding import sharded_state, states_for
from relive.rollouts.routing import owners_of, parts_by_owner, shard_of
from relive.rollouts.settings import GROUP_NAME, Name, Request, Settings
from relive.runtime.deadlines import patience
from relive.runtime.interrupts import all_or_none


class ShardedQueue:
    """A `Backend` whose calls go to several `QueueActor`s. Its settings are each one's."""

    def __init__(self, actors: QueueClient, settings: Settings, json_paths: list[Path]) -> None:
        self.actors, self.settings, self._jobs = actors, settings, JobTracker(actors)
        self._count, self._json_paths = len(actors.actors), json_paths
        self._grants: dict[int, Grant] = {}  # by token

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardedQueue, (self.actors, self.settings, self._json_paths)

    def put(self, rollouts: Any) -> int:
        runs, request_id, now = runs_of(rollouts), new_request_id(), time.time_ns()
        parts: dict[int, list[Any]] = defaultdict(list)
        times: dict[int, list[int]] = defaultdict(list)
        anywhere = secrets.randbelow(self._count)
        for run in runs:
            owners = owners_of(run, self._count, anywhere)
            for number, rows, part in parts_by_owner(run, owners, self._json_paths):
                parts[number].append(_sendable(part))
                times[number] += (now + rows).tolist()
            now += len(owners)
        if len(parts) < 2:
            number = next(iter(parts), 0)
            own = parts[number], times[number]
            count = self.actors.call(number, "put_whole", *own, request_id=request_id)
            if count is not None:
                return int(count)
        with all_or_none() as outcome:
            outcome.if_failed(self.actors.withdraw, [*parts], request_id)
            staged = {number: (own,) for number, own in parts.items()}
            self._stage("stage_put", staged, ([*map(_sendable, runs)], None), request_id)
            puts = {number: (own,) for number, own in times.items()}
            return sum(self.actors.call_each("put_staged", puts, request_id))

    def _stage(
        self,
        name: str,
        parts: Mapping[int, Sequence[object]],
        whole: Sequence[object],
        request_id: int = 0,
    ) -> None:
        """New keys get their dtypes from the `whole` data, as they would in one queue."""

        def staged(may_widen: bool) -> bool:
            arguments = {number: (*own, may_widen) for number, own in parts.items()}
            return all(self.actors.call_each(name, arguments, request_id))

        if not staged(False):
            self.actors.call(0, "dealer.admit_keys", *whole)
            staged(True)

    def take(self, request: Request, token: int) -> Any:
        while True:
            grant = self._grants[token] = self._jobs.take(request, token)
            builders = self.actors.call_each("fetch", dict.fromkeys(grant.shards, (grant.key,)))
            if None not in builders:
                break
            self.release(token, False)  # the lease expired, or a checkpoint was loaded
            patience("a lease that lasts until its rollouts have arrived")
        places = [f"in shard {number}" for number in grant.shards]
        order = grant.owners.argsort(kind="stable").argsort()
        return Concatenation(places, order).join([build() for build in builders])

    def acknowledge(self, token: int, fills: dict[Any, Any], dropped: list[int]) -> None:
        if fills or dropped:
            key, owners = self._grants[token]
            parts = {
                number: (key, part, _places_in(rows, dropped))
                for number, rows, part in parts_by_owner(fills, owners, self._json_paths)
            }
            self._stage("shard.stage_fills", parts, (None, fills))
        self._jobs.end("acknowledge", token)
        del self._grants[token]

    def release(self, token: int, failed: bool) -> None:
        self._grants.pop(token, None)
        self._jobs.end("release", token, failed)

    def abandon(self, token: int) -> None:
        self._grants.pop(token, None)
        self._jobs.abandon(token)

    def cancel(self, group: Name) -> int:
        number = shard_of(hash_of(group, GROUP_NAME), self._count)
        return int(self.actors.call(number, "cancel", group))

    def close(self) -> None:
        self.actors.call(0, "dealer.everywhere", "close")

    def is_closed(self) -> bool:
        return bool(self.actors.call(0, "is_closed"))

    def size(self) -> int:
        return sum(self.actors.call_all("size"))

    def policy_version(self) -> int:
        return int(self.actors.call(0, "policy_version"))

    def set_policy_version(self, version: int) -> None:
        self.actors.call(0, "dealer.everywhere", "set_policy_version", version)

    def stats(self) -> dict[str, Any]:
        answers = self.actors.call(0, "dealer.everywhere", "stats")
        total = reports.total_of([own for own, _ in answers])
        return total | combined({n: own | report for n, (own, report) in enumerate(answers)})

    def incomplete_groups(self) -> dict[Name, int]:
        shards = self.actors.call_all("incomplete_groups")
        return {name: count for own in shards for name, count in own.items()}

    # The state passes through the caller, so the checkpoint is on the caller's disk.

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        return sum(self.actors.call_all("row_bytes"))

    def state_dict(self) -> State:
        return self._state(lambda part: part)

    def save(self, save: Save) -> None:
        save.encode(self._state(partial(_written, save)))

    def _state(self, change: Callable[[State], object]) -> State:
        """The shards copy their parts between two jobs, and send them one at a time."""
        request_id, parts = new_request_id(), []
        with all_or_none() as outcome:
            outcome.if_failed(self.actors.withdraw, range(self._count), request_id)
            self.actors.call_all("shard.expect", request_id, request_id=request_id)
            self.actors.call(0, "dealer.everywhere", "shard.stage_own_state", request_id)
            for number in range(self._count):
                part = self.actors.call(number, "shard.unstage", request_id)
                settings = part["_settings"]
                parts.append(change(part))
        self.actors.withdraw(range(self._count), request_id)
        return sharded_state(settings, parts)

    def load(self, state: State) -> None:
        request_id = new_request_id()
        with all_or_none() as outcome:
            outcome.if_failed(self.actors.withdraw, range(self._count), request_id)
            for number, part in enumerate(states_for(state, self.settings, self._count)):
                own = request_id, with_tables_read(part)
                self.actors.call(number, "shard.stage_state", *own, request_id=request_id)
            self.actors.call(0, "dealer.load", request_id)
        self.actors.withdraw(range(self._count), request_id)


def _sendable(run: Any) -> Any:
    return packed(run) if isinstance(run, list) else run


def _places_in(rows: Integers, chosen: list[int]) -> list[int]:
    places: list[int] = np.flatnonzero(np.isin(rows, chosen)).tolist()
    return places


def _written(save: Save, part: State) -> object:
    return save.written(with_rows_written(part, save.of(None)))

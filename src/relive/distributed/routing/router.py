"""Routes a handle's calls to a single shard. `ShardedRouter` extends it to several."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from relive.distributed.monitoring import traffic
from relive.distributed.routing.connection import Connection, PendingRequest, gather_replies
from relive.distributed.server import waiters
from relive.distributed.server.config import ShardConfig
from relive.distributed.server.draws import Status
from relive.distributed.server.protocol import Reply
from relive.distributed.server.service import Failure
from relive.distributed.server.waiters import Condition
from relive.distributed.transport.encoded import can_decode, common_encodings, encode_write
from relive.engine.columns import ONE_STEP, Keys
from relive.engine.positions import MASK_KEY, VALID_KEY
from relive.mixture.member import PLACE_KEYS
from relive.records.tensordicts import DICT_HOLDER, entries_of_tensordict, new_tensordict
from relive.runtime.failures import unpack_error

SampleResult = tuple[Any, bool] | Exception  # a sample and whether it ended an epoch, or an error
Batches = list[SampleResult]


class BatchSpec(NamedTuple):
    size: int
    keys: Keys | None
    groups: int | None = None  # in place of the sampler's number of slices or prompt groups


class Write(NamedTuple):
    name: str  # "add" or "extend"
    data: Any
    options: dict[str, Any]


class _EncoderCaches(threading.local):
    def __init__(self) -> None:
        self.caches: dict[int, dict[Any, Any]] = {}  # by shard
        self.config: ShardConfig | None = None  # that the caches are valid for


class Router:
    def __init__(self, connections: list[Connection], config: ShardConfig | None = None) -> None:
        """Give `config` if the connections already have its hash; otherwise it is fetched."""
        self.connections = [
            replace(connection, is_lost=False, status_for=None, status=None)
            for connection in connections
        ]
        self._encoders = _EncoderCaches()
        if config is None:
            self.refresh()
        else:
            self._use(config)

    def __reduce__(self) -> tuple[Any, ...]:
        return Router, (self.connections, self.config)

    @property
    def live(self) -> list[Connection]:
        return [connection for connection in self.connections if not connection.is_lost]

    def refresh(self) -> None:
        """Fetch the shards' config, and drop the statuses cached under the old one."""
        for connection in self.connections:
            connection.status_for = connection.status = None
        first, *others = self.broadcast("config")
        if any((other.max_size, other.ndim) != (first.max_size, first.ndim) for other in others):
            for connection in self.connections:
                connection.config_hash = 0
            raise ValueError("the shards' storages differ in size, so their indices do not add up")
        encodings = common_encodings(config.encodings for config in (first, *others))
        self._use(first._replace(encodings=encodings))

    def _connection(self, number: int) -> Connection:
        """A handle in `buffer.shards` has a single connection, whatever its number."""
        return self.connections[0 if len(self.connections) == 1 else number]

    def _use(self, config: ShardConfig) -> None:
        self.config, decodes = config, can_decode(config.encodings)
        for connection in self.connections:
            connection.decodes = decodes

    # Calls

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Call one of `BUFFER_METHODS`."""
        if name == "stats":
            return self.stats(*arguments, **options)
        if name == "update_tensordict_priority" and arguments:
            arguments = (self._for_priorities(arguments[0]), *arguments[1:])
        if name not in ("add", "extend") or not arguments:
            return self.call_first(name, *arguments, **options)
        try:
            data = self.encoded(self.connections[0].number, name, arguments[0])
            return self.call_first(name, data, *arguments[1:], **options)
        except Exception:
            self.reset_encoders()
            raise

    def call_first(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Call a method in the first live shard."""
        while True:
            connection = self.live[0]
            if replies := self.gather_replies(
                {connection.number: connection.request(name, arguments, options)}
            ):
                return replies[connection.number].value

    def broadcast_by_shard(self, name: str, /, *arguments: Any, **options: Any) -> dict[int, Any]:
        """Call a method in every live shard, and return the results by shard number."""
        requests = {
            connection.number: connection.request(name, arguments, options)
            for connection in self.live
        }
        return {number: reply.value for number, reply in self.gather_replies(requests).items()}

    def broadcast(self, name: str, /, *arguments: Any, **options: Any) -> list[Any]:
        return [*self.broadcast_by_shard(name, *arguments, **options).values()]

    def gather_replies(self, requests: Mapping[int, PendingRequest]) -> dict[int, Reply]:
        return gather_replies(requests)

    def stats(self, *arguments: Any, **options: Any) -> Any:
        results = self.broadcast_by_shard("stats", *arguments, **options)
        whole = self._summed([own for own, _ in results.values()])
        if not isinstance(whole, dict):  # a subclass's `stats` may return anything
            return whole
        reports = {number: own | report for number, (own, report) in results.items()}
        return whole | traffic.combined(
            {connection.number: reports.get(connection.number) for connection in self.connections}
        )

    def _summed(self, each: list[Any]) -> Any:
        return each[0]

    # Writing

    def encoded(self, number: int, name: str, data: Any) -> object:
        """Encode a write of this thread's for shard `number`."""
        encoders, config = self._encoders, self.config
        if encoders.config is not config:
            encoders.caches, encoders.config = {}, config
        axis = ONE_STEP if name == "add" else config.dim_extend
        caches, call_shard = encoders.caches.setdefault(number, {}), partial(self._apply_in, number)
        return encode_write(config.encodings, data, axis, caches, call_shard)

    def _apply_in(self, number: int, function: Callable[[Any], Any]) -> Any:
        """Run `function` in a shard. A stale config is left for the write itself to detect."""
        request = self._connection(number).request("apply", (function,), {}, skip_config_check=True)
        return self.results({number: request}).get(number)

    def reset_encoders(self) -> None:
        """Call it after a failed write, whose frames the next one must not refer to."""
        self._encoders.caches = {}

    def try_write(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Write, or raise `Expired` with nothing written if a rate limit blocks writers."""
        return self.call(name, *arguments, **options, timeout=0)

    def single_shard_for(self, write: Write) -> int | None:
        """Assign a write that will be sent to one shard. None if it spans several."""
        return self.connections[0].number

    def start_writes(self, number: int, writes: list[Write]) -> PendingRequest:
        """Send `writes` in one request. Its result is how many succeeded, and the error."""
        given = [(name, self.encoded(number, name, data), rest) for name, data, rest in writes]
        return self._connection(number).send("write_all", given)

    def results(self, requests: Mapping[int, PendingRequest]) -> dict[int, Any]:
        """Wait for the results of mutations. A shard that is marked lost is left out."""
        return {number: reply.value for number, reply in self.gather_replies(requests).items()}

    # Sampling

    def request_batches(
        self, count: int, spec: BatchSpec, with_info: bool, options: dict[str, Any], *, ahead: bool
    ) -> Callable[[], Batches]:
        """Send the request, and return a function that waits for the batches.

        With `ahead` they are being prefetched, so a buffer that is not ready gives none, and no
        error.
        """
        if spec.keys is not None:
            options = options | {"keys": spec.keys}
        size, _, groups = spec
        request = self.connections[0].send(
            "batches", count, size, groups, with_info, options, ahead
        )
        return lambda: [
            unpack_error(made.error, f"shard {request.connection.number}")
            if isinstance(made, Failure)
            else made
            for made in request.result()
        ]

    def can_sample(self, size: int | None) -> bool:
        return any(self.broadcast("can_sample", size))

    def statuses(self, spec: BatchSpec) -> dict[int, Status]:
        found = self.broadcast_by_shard("status", spec.size, spec.groups)
        self.record_statuses(spec, found)
        return found

    def last_statuses(self, spec: BatchSpec) -> dict[int, Status]:
        """The cached statuses of all live shards, or none if any is missing."""
        live, status_for = self.live, (spec.size, spec.groups)
        known = {
            connection.number: connection.status
            for connection in live
            if connection.status and connection.status_for == status_for
        }
        return known if len(known) == len(live) else {}

    def record_statuses(self, spec: BatchSpec, found: Mapping[int, Status]) -> None:
        """Cache them. Every later reply updates them, so our own writes are included."""
        for connection in self.connections:
            connection.status_for, connection.status = (
                (spec.size, spec.groups),
                found.get(connection.number),
            )

    # The condition to wait for in each shard, after an attempt that was blocked

    def until_drawable(self, spec: BatchSpec) -> dict[int, Condition]:
        return self._in_each(Condition(waiters.can_draw, (spec.size,)))

    def until_sampleable(self, size: int | None) -> dict[int, Condition]:
        return self._in_each(Condition(waiters.can_sample, (size,)))

    def until_writable(self) -> dict[int, Condition]:
        return self._in_each(Condition(waiters.can_write))

    def _in_each(self, condition: Condition) -> dict[int, Condition]:
        return {connection.number: condition for connection in self.live}

    def _for_priorities(self, batch: Any) -> Any:
        """Only the keys that a priority update reads, so that no observations are sent."""
        if self.config.priority_key is None or self.config.custom_priority_update:
            return batch.copy()
        keys = self.config.priority_key, *PLACE_KEYS, VALID_KEY
        is_flat = type(batch) is DICT_HOLDER and type(keys[0]) is str  # which is much quicker
        if is_flat and MASK_KEY[0] not in (entries := entries_of_tensordict(batch)):
            kept = {key: entries[key] for key in keys if key in entries}
            return new_tensordict(kept, batch.batch_size, batch.device)
        return batch.select(*keys, MASK_KEY, strict=False)

"""The Ray actor that holds one buffer. It deduplicates requests, and recovers after a kill."""

from __future__ import annotations

import math
import os
import secrets
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
import xxhash

from relive import _native
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.distributed.cluster import load_ray
from relive.distributed.errors import ShardLost, StaleConfig
from relive.distributed.monitoring.traffic import TrafficStats
from relive.distributed.server import draws, recovery
from relive.distributed.server.dedup import DedupLog, RequestId
from relive.distributed.server.methods import DEFAULT, METHODS, Effect, Method
from relive.distributed.server.protocol import (
    CONCURRENCY_GROUPS,
    NEEDS_RECOVERY,
    RETURNED_SELF,
    CallerContext,
    Reply,
    Request,
    ShardId,
)
from relive.distributed.server.recovery import DEDUP_FILE, RecoveryDir
from relive.distributed.server.service import Service
from relive.distributed.server.waiters import Condition, Waiters
from relive.distributed.transport.encoded import with_plain_frames
from relive.distributed.transport.wire import Message, bytes_in, pack, unpack
from relive.engine.files import in_subfolder
from relive.runtime.compat import set_ray_group
from relive.runtime.failures import pack_error
from relive.runtime.interrupts import always, contextmanager


class _Started(NamedTuple):
    """In the dedup log: the request began at this write count, and has not finished."""

    write_count: int


class _Applied(NamedTuple):
    """In the dedup log: a write reached these slots, but the shard died before it replied."""

    slots: Any


class Shard:
    """It starts empty, also when Ray restarts it, until a "start" or a "recover" request."""

    _traffic: TrafficStats

    def __init__(self) -> None:
        self._service: Service | None = None
        self._recovery_dir: RecoveryDir | None = None
        self._dedup = DedupLog(None)
        self._shard_id, self._config_hash = ShardId("", 0, 1), 0
        self._node: str = load_ray().get_runtime_context().get_node_id()
        self._serving = threading.Lock()
        self._waiters = Waiters(self._serving)
        self._long_requests: list[None] = []
        self._long_request_ended = -math.inf

    def call(self, message: Message, may_borrow: bool = False) -> Message:
        """Serve one request. With `may_borrow`, its tensors may stay in the object store."""
        try:
            service = self._service
            borrows = may_borrow and service is not None and service.only_copies_writes()
            request = Request(*unpack(message, borrows=borrows))
            method = METHODS.get(request.name, DEFAULT)
            with self._serving:
                if method.ends_wait:
                    self._waiters.wake(request.caller)
                with always(self._wake_waiters, method):
                    if request.context is None:
                        return self._handle(request, method, bytes_in(message))
                    with _in_context(request.context):
                        return self._handle(request, method, 0)
        except Exception as error:
            return _packed(Reply(error=pack_error(error)))

    def run_concurrent(self, message: Message) -> Message:
        """Serve a long request, such as a save, while `call` goes on serving others."""
        try:
            function, *arguments = Request(*unpack(message)).arguments
            if self._service is None:
                return NEEDS_RECOVERY
            with self._long_request():
                return _packed(Reply(function(self._service, *arguments)))
        except Exception as error:
            return _packed(Reply(error=pack_error(error)))

    def idle_seconds(self) -> float:
        """The time since the last long request, which does not count against timeouts."""
        return 0.0 if self._long_requests else time.monotonic() - self._long_request_ended

    def sleep(self, message: Message) -> None:
        """Return when the caller's condition holds, or its time is up."""
        caller, label, config_hash, condition, seconds, to_write = unpack(message)
        if self._service is not None:
            started = time.monotonic()
            self._waiters.sleep(
                self._service,
                caller,
                Condition(*condition),
                seconds,
                lambda: config_hash != self._config_hash,
            )
            self._traffic.waited(label, time.monotonic() - started, to_write=to_write)

    def _wake_waiters(self, method: Method) -> None:
        if self._service is not None:
            self._waiters.wake_ready(self._service, everyone=method.effect is Effect.SETTING)

    @contextmanager
    def _long_request(self) -> Iterator[None]:
        self._long_requests.append(None)
        try:
            yield
        finally:
            self._long_request_ended = time.monotonic()
            self._long_requests.pop()

    def _handle(self, request: Request, method: Method, nbytes: int) -> Message:
        name, service = request.name, self._service
        if name in ("start", "recover"):
            with self._long_request():
                getattr(self, f"_{name}")(*request.arguments)
            self._update_config_hash()
            return _packed(Reply(node=self._node))
        if service is None:
            return NEEDS_RECOVERY
        if name == "config":
            config = service.config()
            return _packed(
                Reply(
                    config,
                    node=self._node,
                    recovery_dir=self._recovery_dir,
                    config_hash=self._config_hash,
                )
            )
        is_current = request.config_hash in (None, self._config_hash) or not method.checks_config
        if not is_current and not self._was_started(request):
            raise StaleConfig
        if name == "write_all":
            return self._write_all(service, request, nbytes)
        if request.number is not None:
            return self._run_once(service, request, nbytes)
        reply = self._run(service, request)
        if name == "stats":
            report = self._traffic.report() | {"node": self._node}
            reply = reply._replace(value=(reply.value, report))
        response = _packed(reply)
        if (served := service.take_served()) is not None:
            self._traffic.served(request.label, served.numel(), bytes_in(response), served)
        return response

    def _start(self, shard_id: ShardId, seed: int, make: Any) -> None:
        self._shard_id = shard_id
        torch.manual_seed(seed)
        with in_subfolder(f"shard-{shard_id.number}"):
            buffer = make()
        if not isinstance(buffer, ReplayBuffer):
            raise TypeError(
                f"replay_buffer_cls must make a ReplayBuffer; got {type(buffer).__name__}"
            )
        if shard_id.num_shards > 1:
            draws.check_empty(buffer.storage)
        self._serve(buffer)
        self._save_settings(buffer, None, None)

    def _recover(self, shard_id: ShardId, recovery_dir: RecoveryDir | None) -> None:
        if self._service is not None:  # another client has recovered it
            return
        if recovery_dir is None:
            raise ShardLost(
                f"shard {shard_id.number} was killed, and its records were only in its memory; "
                "with a LazyMemmapStorage that has a scratch_dir, it would have recovered"
            )
        try:
            recovery_dir, buffer, request_id, response = recovery.reopen(recovery_dir)
            dedup = DedupLog.reopen(recovery_dir.directory / DEDUP_FILE)
        except Exception as error:
            raise ShardLost(
                f"shard {shard_id.number} was killed, and cannot recover from "
                f"{recovery_dir.directory}: {error}"
            ) from error
        if (latest := dedup.latest()) is not None and isinstance(latest[1], _Started):
            slots = recovery.written_since(buffer, latest[1].write_count)
            applied = None if slots is None else _Applied(slots)
            dedup.record(latest[0], response if latest[0] == request_id else applied)
        self._shard_id, self._recovery_dir, self._dedup = shard_id, recovery_dir, dedup
        self._serve(buffer)

    def _serve(self, buffer: ReplayBuffer) -> None:
        service = Service(buffer, is_sharded=self._shard_id.num_shards > 1)
        self._traffic = TrafficStats(*self._shard_id[:2], service.member.store)
        self._service = service

    def _was_started(self, request: Request) -> bool:
        return request.number is not None and self._dedup.has_seen(_id_of(request))

    def _write_all(self, service: Service, request: Request, nbytes: int) -> Message:
        """Apply a batch of writes until one fails, and reply with how many succeeded.

        Their sequence numbers are consecutive. So when the batch is retried after a restart, those
        before the caller's latest number are known to be done.
        """
        (writes,), first = request.arguments, _id_of(request).number
        caught: tuple[tuple[str, type[Warning]], ...] = ()
        done, failure, highest = 0, None, None
        for name, data, options in writes:
            if not self._dedup.has_seen(RequestId(request.caller, first + done + 1)):
                own = request._replace(name=name, arguments=(data,), options=options)
                own = own._replace(number=first + done, status_for=None)
                try:
                    reply = Reply(*unpack(self._run_once(service, own, nbytes // len(writes))))
                except Exception as error:
                    failure = pack_error(error)
                    break
                caught, highest = caught + reply.warnings, reply.highest_priority or highest
            done += 1
        return _packed(Reply((done, failure), warnings=caught, highest_priority=highest))

    def _run_once(self, service: Service, request: Request, nbytes: int) -> Message:
        """Run a numbered request, or return the logged reply if it is a retry."""
        buffer, effect, request_id = service.buffer, METHODS[request.name].effect, _id_of(request)
        earlier = self._dedup.find(request_id)
        if isinstance(earlier, _Applied) and effect is Effect.WRITE:
            index = service.finish_write(
                request.name, earlier.slots, request.arguments[0], request.options
            )
            return _packed(Reply(index))
        if earlier is not None and not isinstance(earlier, _Applied | _Started):
            return earlier  # type: ignore[no-any-return]
        store = service.member.store
        self._dedup.record(request_id, _Started(store.atomically(recovery.write_count, store)))
        _native.name_writer(request_id.caller)  # so that two callers' steps are never one episode
        if effect is Effect.SETTING:
            long_request = (
                self._long_request() if request.name == "run_exclusive" else nullcontext()
            )
            with in_subfolder(f"shard-{self._shard_id.number}"), long_request:
                response = _packed(self._run(service, request))
            self._save_settings(buffer, request_id, response)
            self._update_config_hash()
            if service.member.store is not store:
                self._traffic = TrafficStats(*self._shard_id[:2], service.member.store)
        else:
            before = store.write_count()
            response = _packed(self._run(service, request))
            if effect is Effect.WRITE:
                self._traffic.wrote(request.label, store.write_count() - before, nbytes)
        self._dedup.record(request_id, response)
        return response

    def _run(self, service: Service, request: Request) -> Reply:
        name = request.name
        function = getattr(service if name in vars(Service) else service.buffer, name)
        function = function if request.decodes else partial(with_plain_frames, function)
        watched = self._shard_id.num_shards > 1 and METHODS.get(name, DEFAULT).sets_priorities
        before = service.highest_priority() if watched else 0.0
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            value = function(*request.arguments, **request.options)
        after = service.highest_priority() if watched else 0.0
        return Reply(
            RETURNED_SELF if value is service.buffer else value,
            None,
            tuple((str(warning.message), warning.category) for warning in caught),
            after if after > before else None,
            None if request.status_for is None else service.status_if_known(*request.status_for),
            self._node,
        )

    def _save_settings(
        self, buffer: ReplayBuffer, request_id: RequestId | None, response: Any
    ) -> None:
        directory, former = recovery.directory_of(buffer), self._recovery_dir
        if directory != (former and former.directory):
            self._recovery_dir = (
                None if directory is None else RecoveryDir(directory, secrets.token_bytes(16))
            )
            self._dedup = self._dedup.moved_to(directory and directory / DEDUP_FILE)
        if self._recovery_dir is not None:
            recovery.save_settings(self._recovery_dir, buffer, request_id, response)
        if former is not None and former != self._recovery_dir:
            recovery.redirect(former, self._recovery_dir)

    def _update_config_hash(self) -> None:
        """A hash rather than a counter, so that it is the same after a restart."""
        assert self._service is not None
        self._config_hash = xxhash.xxh3_64_intdigest(
            repr((self._service.config(), self._recovery_dir)).encode()
        )


for _name in CONCURRENCY_GROUPS:  # Ray Client refuses a group that is named at the call
    set_ray_group(getattr(Shard, _name), _name)


@contextmanager
def _in_context(context: CallerContext) -> Iterator[None]:
    torch.set_default_dtype(context.default_dtype)
    with always(os.chdir, os.getcwd()):
        if os.access(context.folder, os.X_OK):
            os.chdir(context.folder)
        yield


def _id_of(request: Request) -> RequestId:
    assert request.number is not None
    return RequestId(request.caller, request.number)


def _packed(reply: Reply) -> Message:
    return pack(tuple(reply))

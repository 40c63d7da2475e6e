"""The actor that holds one buffer, and answers each request once."""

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
from relive.distributed import draws, recovery
from relive.distributed.cluster import load_ray
from relive.distributed.encoded import with_plain_frames
from relive.distributed.meter import Meter
from relive.distributed.methods import EFFECTS, Effect, relies_on_facts
from relive.distributed.receipts import Receipts, Ticket
from relive.distributed.recovery import RECEIPTS_FILE, Home
from relive.distributed.service import Service
from relive.distributed.sleepers import Sleepers, Until
from relive.distributed.wire import Message, bytes_in, pack, unpack
from relive.engine.files import in_subfolder
from relive.runtime.compat import set_ray_group
from relive.runtime.failures import PackedError, Unreachable, pack_error
from relive.runtime.interrupts import always, contextmanager

RESTARTED = b""  # the answer of a shard that has yet to be told where its files are
# `call` has one thread, and keeps each caller's order. These are Ray's groups of further threads.
THREADS = {"sleep": 256, "work_beside": 4, "idle_seconds": 1}
_SETS_PRIORITIES = ("add", "extend", "update_priority", "update_tensordict_priority")


class ShardError(Unreachable):
    """A shard of a `RayReplayBuffer` is gone, has lost its records, or does not answer."""


class ShardLost(ShardError):
    """It will not come back."""


class Outdated(Exception):
    """Another handle changed the settings that this request was made for. It was not run."""


class Identity(NamedTuple):
    name: str  # the buffer's
    number: int
    shards: int


class CallerContext(NamedTuple):
    """What the caller's parts would depend on, had they been made in its process."""

    folder: str  # which relative paths start from, on a node that has it
    default_dtype: torch.dtype


class Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    caller: int
    label: str  # the caller, for people
    number: int | None  # among the caller's calls, if it must run once
    checksum: int | None  # of the facts that it relies on
    weigh: tuple[int, int | None] | None  # the size and groups for the reply's status
    context: CallerContext | None
    decodes: bool = True  # whether frames may come back encoded


class Reply(NamedTuple):
    value: Any = None
    error: PackedError | None = None
    warnings: tuple[tuple[str, type[Warning]], ...] = ()
    highest_priority: float | None = None  # if the call raised it, for the other shards
    status: draws.Status | None = None
    node: str = ""
    home: Home | None = None  # these two come with the facts
    checksum: int = 0


class _Begun(NamedTuple):
    write_count: int


class _Landed(NamedTuple):
    slots: Any


class Shard:
    """It starts empty, also when Ray restarts it, and then gets `start` or `recover`."""

    _meter: Meter

    def __init__(self) -> None:
        self._service: Service | None = None
        self._home: Home | None = None
        self._receipts = Receipts(None)
        self._identity, self._checksum = Identity("", 0, 1), 0
        self._node: str = load_ray().get_runtime_context().get_node_id()
        self._turn = threading.Lock()
        self._sleepers = Sleepers(self._turn)
        self._long_calls: list[None] = []
        self._worked_at = -math.inf

    def call(self, message: Message, only_writes: bool = False) -> Message:
        try:
            service = self._service
            borrows = only_writes and service is not None and service.only_copies_writes()
            call = Call(*unpack(message, borrows=borrows))
            with self._turn:
                if call.name != "count_waits":  # sent before a sleep, which may overtake it
                    self._sleepers.wake(call.caller)
                with always(self._wake_sleepers, call.name):
                    if call.context is None:
                        return self._answer(call, bytes_in(message))
                    with _as_in(call.context):
                        return self._answer(call, 0)
        except Exception as error:
            return _packed(Reply(error=pack_error(error)))

    def work_beside(self, message: Message) -> Message:
        """A long call, while `call` goes on."""
        try:
            function, *arguments = Call(*unpack(message)).arguments
            if self._service is None:
                return RESTARTED
            with self._working():
                return _packed(Reply(function(self._service, *arguments)))
        except Exception as error:
            return _packed(Reply(error=pack_error(error)))

    def idle_seconds(self) -> float:
        """Since the last long call, which may have held up the others."""
        return 0.0 if self._long_calls else time.monotonic() - self._worked_at

    def sleep(self, message: Message) -> None:
        caller, label, checksum, until, seconds, to_write = unpack(message)
        if self._service is not None:
            started = time.monotonic()
            self._sleepers.sleep(
                self._service, caller, Until(*until), seconds, lambda: checksum != self._checksum
            )
            self._meter.waited(label, time.monotonic() - started, to_write=to_write)

    def _wake_sleepers(self, name: str) -> None:
        if self._service is not None:
            self._sleepers.wake_due(self._service, everyone=EFFECTS.get(name) is Effect.SETTING)

    @contextmanager
    def _working(self) -> Iterator[None]:
        self._long_calls.append(None)
        try:
            yield
        finally:
            self._worked_at = time.monotonic()
            self._long_calls.pop()

    def _answer(self, call: Call, nbytes: int) -> Message:
        name, service = call.name, self._service
        if name in ("start", "recover"):
            with self._working():
                getattr(self, f"_{name}")(*call.arguments)
            self._update_checksum()
            return _packed(Reply(node=self._node))
        if service is None:
            return RESTARTED
        if name == "facts":
            facts = service.facts()
            return _packed(Reply(facts, node=self._node, home=self._home, checksum=self._checksum))
        is_current = call.checksum in (None, self._checksum) or not relies_on_facts(name)
        if not is_current and not self._was_begun(call):
            raise Outdated
        if name == "write_all":
            return self._write_all(service, call, nbytes)
        if call.number is not None:
            return self._run_once(service, call, nbytes)
        reply = self._run(service, call)
        if name == "stats":
            report = self._meter.report() | {"node": self._node}
            reply = reply._replace(value=(reply.value, report))
        answer = _packed(reply)
        if (served := service.take_served()) is not None:
            self._meter.served(call.label, served.numel(), bytes_in(answer), served)
        return answer

    def _start(self, identity: Identity, seed: int, make: Any) -> None:
        self._identity = identity
        torch.manual_seed(seed)
        with in_subfolder(f"shard-{identity.number}"):
            buffer = make()
        if not isinstance(buffer, ReplayBuffer):
            raise TypeError(
                f"replay_buffer_cls must make a ReplayBuffer; got {type(buffer).__name__}"
            )
        if identity.shards > 1:
            draws.check_empty(buffer.storage)
        self._serve(buffer)
        self._save_settings(buffer, None, None)

    def _recover(self, identity: Identity, home: Home | None) -> None:
        if self._service is not None:  # another caller was first
            return
        if home is None:
            raise ShardLost(
                f"shard {identity.number} was killed, and its records were only in its memory; "
                "with a LazyMemmapStorage that has a scratch_dir, it would have recovered"
            )
        try:
            home, buffer, ticket, answer = recovery.reopen(home)
            receipts = Receipts.reopen(home.directory / RECEIPTS_FILE)
        except Exception as error:
            raise ShardLost(
                f"shard {identity.number} was killed, and cannot recover from {home.directory}: "
                f"{error}"
            ) from error
        if (latest := receipts.latest()) is not None and isinstance(latest[1], _Begun):
            slots = recovery.written_since(buffer, latest[1].write_count)
            landed = None if slots is None else _Landed(slots)
            receipts.note(latest[0], answer if latest[0] == ticket else landed)
        self._identity, self._home, self._receipts = identity, home, receipts
        self._serve(buffer)

    def _serve(self, buffer: ReplayBuffer) -> None:
        service = Service(buffer, one_of_many=self._identity.shards > 1)
        self._meter = Meter(*self._identity[:2], service.member.store)
        self._service = service

    def _was_begun(self, call: Call) -> bool:
        return call.number is not None and self._receipts.has_reached(_ticket(call))

    def _write_all(self, service: Service, call: Call, nbytes: int) -> Message:
        """Writes with consecutive numbers, until one fails. The value is how many went through.

        So if they come again after a restart, all before the caller's latest are known to be done.
        """
        (writes,), first = call.arguments, _ticket(call).number
        caught: tuple[tuple[str, type[Warning]], ...] = ()
        done, failure, highest = 0, None, None
        for name, data, options in writes:
            if not self._receipts.has_reached(Ticket(call.caller, first + done + 1)):
                own = call._replace(name=name, arguments=(data,), options=options)
                own = own._replace(number=first + done, weigh=None)
                try:
                    reply = Reply(*unpack(self._run_once(service, own, nbytes // len(writes))))
                except Exception as error:
                    failure = pack_error(error)
                    break
                caught, highest = caught + reply.warnings, reply.highest_priority or highest
            done += 1
        return _packed(Reply((done, failure), warnings=caught, highest_priority=highest))

    def _run_once(self, service: Service, call: Call, nbytes: int) -> Message:
        buffer, effect, ticket = service.buffer, EFFECTS[call.name], _ticket(call)
        earlier = self._receipts.find(ticket)
        if isinstance(earlier, _Landed) and effect is Effect.WRITE:
            index = service.finish_write(call.name, earlier.slots, call.arguments[0], call.options)
            return _packed(Reply(index))
        if earlier is not None and not isinstance(earlier, _Landed | _Begun):
            return earlier  # type: ignore[no-any-return]
        store = service.member.store
        self._receipts.note(ticket, _Begun(store.atomically(recovery.write_count, store)))
        _native.name_writer(ticket.caller)  # so that two callers' steps are never one episode
        if effect is Effect.SETTING:
            working = self._working() if call.name == "work_alone" else nullcontext()
            with in_subfolder(f"shard-{self._identity.number}"), working:
                answer = _packed(self._run(service, call))
            self._save_settings(buffer, ticket, answer)
            self._update_checksum()
            if service.member.store is not store:
                self._meter = Meter(*self._identity[:2], service.member.store)
        else:
            before = store.write_count()
            answer = _packed(self._run(service, call))
            if effect is Effect.WRITE:
                self._meter.wrote(call.label, store.write_count() - before, nbytes)
        self._receipts.note(ticket, answer)
        return answer

    def _run(self, service: Service, call: Call) -> Reply:
        name = call.name
        method = getattr(service if name in vars(Service) else service.buffer, name)
        method = method if call.decodes else partial(with_plain_frames, method)
        watched = self._identity.shards > 1 and name in _SETS_PRIORITIES
        before = service.highest_priority() if watched else 0.0
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            value = method(*call.arguments, **call.options)
        after = service.highest_priority() if watched else 0.0
        return Reply(
            ITSELF if value is service.buffer else value,
            None,
            tuple((str(warning.message), warning.category) for warning in caught),
            after if after > before else None,
            None if call.weigh is None else service.status_if_known(*call.weigh),
            self._node,
        )

    def _save_settings(self, buffer: ReplayBuffer, ticket: Ticket | None, answer: Any) -> None:
        directory, former = recovery.directory_of(buffer), self._home
        if directory != (former and former.directory):
            self._home = None if directory is None else Home(directory, secrets.token_bytes(16))
            self._receipts = self._receipts.moved_to(directory and directory / RECEIPTS_FILE)
        if self._home is not None:
            recovery.save_settings(self._home, buffer, ticket, answer)
        if former is not None and former != self._home:
            recovery.leave(former, self._home)

    def _update_checksum(self) -> None:
        """Of the facts, and not a counter, so that it is the same after a restart."""
        assert self._service is not None
        self._checksum = xxhash.xxh3_64_intdigest(
            repr((self._service.facts(), self._home)).encode()
        )


for _name in THREADS:  # Ray Client refuses a group that is named at the call
    set_ray_group(getattr(Shard, _name), _name)


@contextmanager
def _as_in(context: CallerContext) -> Iterator[None]:
    torch.set_default_dtype(context.default_dtype)
    with always(os.chdir, os.getcwd()):
        if os.access(context.folder, os.X_OK):
            os.chdir(context.folder)
        yield


def _ticket(call: Call) -> Ticket:
    assert call.number is not None
    return Ticket(call.caller, call.number)


def _packed(reply: Reply) -> Message:
    return pack(tuple(reply))


ITSELF = ...  # as a reply's value: the method returned its buffer

"""The actor that holds one buffer, and answers each request once."""

from __future__ import annotations

import os
import secrets
import warnings
from typing import Any, NamedTuple

import torch
import xxhash

from relive import _native
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.distributed import draws, recovery
from relive.distributed.methods import EFFECTS, Effect, relies_on_facts
from relive.distributed.receipts import Receipts, Ticket
from relive.distributed.recovery import RECEIPTS_FILE, Home
from relive.distributed.service import Service
from relive.distributed.wire import Message, pack, unpack
from relive.engine.files import in_subfolder
from relive.runtime.failures import PackedError, pack_error
from relive.runtime.interrupts import always

RESTARTED = b""  # the answer of a shard that has yet to be told where its files are
_SETS_PRIORITIES = ("add", "extend", "update_priority", "update_tensordict_priority")


class ShardError(RuntimeError):
    """A shard of a `RayReplayBuffer` is gone, has lost its records, or does not answer."""


class Outdated(Exception):
    """Another handle changed the settings that this request was made for. It was not run."""


class Reply(NamedTuple):
    value: Any = None
    error: PackedError | None = None
    warnings: tuple[tuple[str, type[Warning]], ...] = ()
    highest_priority: float | None = None  # if the call raised it, for the other shards
    home: Home | None = None  # these two come with the facts
    checksum: int = 0


class CallerContext(NamedTuple):
    """What the caller's parts would depend on, had they been made in its process."""

    folder: str  # which relative paths start from, on a node that has it
    default_dtype: torch.dtype


class _Begun(NamedTuple):
    write_count: int


class _Landed(NamedTuple):
    slots: Any


class Shard:
    """It starts empty, also when Ray restarts it, and then gets `start` or `recover`."""

    def __init__(self) -> None:
        self._service: Service | None = None
        self._home: Home | None = None
        self._receipts = Receipts(None)
        self._number, self._count, self._checksum = 0, 1, 0

    def call(self, message: Message) -> Message:
        try:
            *request, context = unpack(message)
            if context is None:
                return self._answer(*request)
            torch.set_default_dtype(context.default_dtype)
            if not os.access(context.folder, os.X_OK):
                return self._answer(*request)
            with always(os.chdir, os.getcwd()):
                os.chdir(context.folder)
                return self._answer(*request)
        except Exception as error:
            return pack(tuple(Reply(error=pack_error(error))))

    def _answer(
        self, name: str, arguments: Any, options: Any, ticket: tuple[int, int] | None, checksum: int
    ) -> Message:
        if name in ("start", "recover"):
            getattr(self, f"_{name}")(*arguments)
            self._update_checksum()
            return pack(tuple(Reply(home=self._home)))
        if self._service is None:
            return RESTARTED
        if name == "facts":
            return pack(
                tuple(Reply(self._service.facts(), home=self._home, checksum=self._checksum))
            )
        repeated = ticket is not None and self._receipts.find(Ticket(*ticket)) is not None
        if checksum != self._checksum and relies_on_facts(name) and not repeated:
            raise Outdated
        if ticket is None:
            return pack(tuple(self._run(self._service, name, arguments, options)))
        return self._run_once(self._service, name, arguments, options, Ticket(*ticket))

    def _start(self, number: int, count: int, seed: int, make: Any) -> None:
        self._number, self._count = number, count
        torch.manual_seed(seed)
        with in_subfolder(f"shard-{number}"):
            buffer = make()
        if not isinstance(buffer, ReplayBuffer):
            raise TypeError(
                f"replay_buffer_cls must make a ReplayBuffer; got {type(buffer).__name__}"
            )
        if count > 1:
            draws.check_empty(buffer.storage)
        self._service = Service(buffer, one_of_many=count > 1)
        self._save_settings(buffer, None, None)

    def _recover(self, number: int, count: int, home: Home | None) -> None:
        if self._service is not None:  # another caller was first
            return
        if home is None:
            raise ShardError(
                f"shard {number} was killed, and its records were only in its memory; "
                "with a LazyMemmapStorage that has a scratch_dir, it would have recovered"
            )
        try:
            home, buffer, ticket, answer = recovery.reopen(home)
            receipts = Receipts.reopen(home.directory / RECEIPTS_FILE)
        except Exception as error:
            raise ShardError(
                f"shard {number} was killed, and cannot recover from {home.directory}: {error}"
            ) from error
        if (latest := receipts.latest()) is not None and isinstance(latest[1], _Begun):
            slots = recovery.written_since(buffer, latest[1].write_count)
            landed = None if slots is None else _Landed(slots)
            receipts.note(latest[0], answer if latest[0] == ticket else landed)
        self._number, self._count, self._home, self._receipts = number, count, home, receipts
        self._service = Service(buffer, one_of_many=count > 1)

    def _run_once(
        self, service: Service, name: str, arguments: Any, options: Any, ticket: Ticket
    ) -> Message:
        buffer, effect = service.buffer, EFFECTS[name]
        earlier = self._receipts.find(ticket)
        if isinstance(earlier, _Landed) and effect is Effect.WRITE:
            index = service.finish_write(name, earlier.slots, arguments[0], options)
            return pack(tuple(Reply(index)))
        if earlier is not None and not isinstance(earlier, _Landed | _Begun):
            return earlier  # type: ignore[no-any-return]
        store = service.member.store
        self._receipts.note(ticket, _Begun(store.atomically(recovery.write_count, store)))
        _native.name_writer(ticket.caller)  # so that two callers' steps are never one episode
        if effect is Effect.SETTING:
            with in_subfolder(f"shard-{self._number}"):
                answer = pack(tuple(self._run(service, name, arguments, options)))
            self._save_settings(buffer, ticket, answer)
            self._update_checksum()
        else:
            answer = pack(tuple(self._run(service, name, arguments, options)))
        self._receipts.note(ticket, answer)
        return answer

    def _run(self, service: Service, name: str, arguments: Any, options: Any) -> Reply:
        method = getattr(service if name in vars(Service) else service.buffer, name)
        watched = self._count > 1 and name in _SETS_PRIORITIES
        before = service.highest_priority() if watched else 0.0
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            value = method(*arguments, **options)
        after = service.highest_priority() if watched else 0.0
        return Reply(
            ITSELF if value is service.buffer else value,
            warnings=tuple((str(warning.message), warning.category) for warning in caught),
            highest_priority=after if after > before else None,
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


ITSELF = ...  # as a reply's value: the method returned its buffer

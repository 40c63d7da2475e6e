"""The files from which a killed shard recovers, kept beside its disk-backed buffer.

They serve only the run that wrote them: a client must give the random name that is in them.
"""

from __future__ import annotations

import io
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from torch import Tensor

from relive.api.adapters.buffers import local_backend_of
from relive.api.adapters.parts import check_shareable
from relive.api.adapters.reopening import reopen_storage
from relive.api.adapters.storages import records_of
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.distributed.server.dedup import RequestId, replace_file
from relive.engine.files import FILE_NAME
from relive.engine.memory import FileMemory
from relive.engine.ring import APPENDED, HEAD, WRITTEN
from relive.engine.store import Store

SETTINGS_FILE, DEDUP_FILE = "shard.pickle", "receipts.pickle"
_HERE, _MOVED = b"=", b">"


class RecoveryDir(NamedTuple):
    """Where a shard's files are, and a random name that tells them from an earlier run's."""

    directory: Path
    name: bytes


def directory_of(buffer: ReplayBuffer) -> Path | None:
    memory = local_backend_of(buffer).store.arena.memory
    named = isinstance(memory, FileMemory) and Path(memory.name).name == FILE_NAME
    return Path(memory.name).parent if named else None  # type: ignore[union-attr]


def save_settings(
    recovery_dir: RecoveryDir, buffer: ReplayBuffer, request_id: RequestId | None, reply: Any
) -> None:
    """Save the buffer without its store, with the request that last changed its settings."""
    store = local_backend_of(buffer).store

    class WithoutStore(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> str | None:
            return "store" if value is store else None

    file = io.BytesIO()
    WithoutStore(file).dump((buffer, request_id, reply))
    replace_file(
        recovery_dir.directory / SETTINGS_FILE, recovery_dir.name + _HERE + file.getvalue()
    )


def redirect(former: RecoveryDir, new: RecoveryDir | None) -> None:
    """Leave a pointer to the new folder, for clients that know only the former one."""
    replace_file(former.directory / SETTINGS_FILE, former.name + _MOVED + pickle.dumps(new))


def reopen(recovery_dir: RecoveryDir) -> tuple[RecoveryDir, ReplayBuffer, RequestId | None, Any]:
    with (recovery_dir.directory / SETTINGS_FILE).open("rb") as file:
        if file.read(len(recovery_dir.name)) != recovery_dir.name:
            raise ValueError(f"{recovery_dir.directory} now holds another buffer")
        if file.read(1) == _MOVED:
            if (new := pickle.load(file)) is None:
                raise ValueError("its storage was replaced by one in memory")
            return reopen(new)
        store = records_of(reopen_storage(recovery_dir.directory)).store

        class WithStore(pickle.Unpickler):
            def persistent_load(self, name: Any) -> Any:
                return store

        buffer, request_id, reply = WithStore(file).load()
    check_shareable(buffer.sampler, buffer.writer)  # the file does not hold their state
    if buffer.generator is not None:
        buffer.generator.seed()  # or it would repeat its draws since the settings were saved
    return recovery_dir, buffer, request_id, reply


def write_count(store: Store) -> int:
    """Held. Unlike the ring's other counters, this one is not changed by an eviction."""
    return int(store.ring.counters[WRITTEN])


def written_since(buffer: ReplayBuffer, count: int) -> Tensor | None:
    """The index of the write that a kill interrupted at write count `count`, if it was stored."""
    store = local_backend_of(buffer).store
    return store.atomically(_written_since, store, count)


def _written_since(store: Store, count: int) -> Tensor | None:
    ring = store.ring
    if (rows := write_count(store) - count) <= 0:
        return None
    if ring.counters[APPENDED]:
        return ring.coordinates(ring.slots_from((ring.counters[HEAD] - rows) % ring.period, rows))
    slots = store.journal.recall()[1]
    return None if slots is None else ring.coordinates(slots)

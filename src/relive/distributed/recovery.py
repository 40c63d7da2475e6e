"""What a shard leaves beside the file of a disk-backed buffer, to go on after a kill."""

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
from relive.distributed.receipts import Ticket, replace_file
from relive.engine.files import FILE_NAME
from relive.engine.memory import FileMemory
from relive.engine.ring import APPENDED, HEAD, WRITTEN
from relive.engine.store import Store

SETTINGS_FILE, RECEIPTS_FILE = "shard.pickle", "receipts.pickle"
_HERE, _MOVED = b"=", b">"


class Home(NamedTuple):
    """Where a shard's files are, and a random name that tells them from an earlier run's."""

    directory: Path
    name: bytes


def directory_of(buffer: ReplayBuffer) -> Path | None:
    memory = local_backend_of(buffer).store.arena.memory
    named = isinstance(memory, FileMemory) and Path(memory.name).name == FILE_NAME
    return Path(memory.name).parent if named else None  # type: ignore[union-attr]


def save_settings(home: Home, buffer: ReplayBuffer, ticket: Ticket | None, reply: Any) -> None:
    """The buffer without its store, and the request that made it so."""
    store = local_backend_of(buffer).store

    class WithoutStore(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> str | None:
            return "store" if value is store else None

    file = io.BytesIO()
    WithoutStore(file).dump((buffer, ticket, reply))
    replace_file(home.directory / SETTINGS_FILE, home.name + _HERE + file.getvalue())


def leave(former: Home, new: Home | None) -> None:
    """Handles that know only the former folder must not recover the storage that was replaced."""
    replace_file(former.directory / SETTINGS_FILE, former.name + _MOVED + pickle.dumps(new))


def reopen(home: Home) -> tuple[Home, ReplayBuffer, Ticket | None, Any]:
    with (home.directory / SETTINGS_FILE).open("rb") as file:
        if file.read(len(home.name)) != home.name:
            raise ValueError(f"{home.directory} now holds another buffer")
        if file.read(1) == _MOVED:
            if (new := pickle.load(file)) is None:
                raise ValueError("its storage was replaced by one in memory")
            return reopen(new)
        store = records_of(reopen_storage(home.directory)).store

        class WithStore(pickle.Unpickler):
            def persistent_load(self, name: Any) -> Any:
                return store

        buffer, ticket, reply = WithStore(file).load()
    check_shareable(buffer.sampler, buffer.writer)  # the file does not hold their state
    if buffer.generator is not None:
        buffer.generator.seed()  # or it would repeat its draws since the settings were saved
    return home, buffer, ticket, reply


def write_count(store: Store) -> int:
    """Held. Unlike the ring's other counters, an eviction leaves it as it is."""
    return int(store.ring.counters[WRITTEN])


def written_since(buffer: ReplayBuffer, count: int) -> Tensor | None:
    """The index of the one write that a kill interrupted after `write_count`, if it took effect."""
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

"""How a store reaches another process: as its file, which multiprocessing passes along."""

from __future__ import annotations

from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

from relive.engine.memory import FileMemory
from relive.engine.store import Store


def _for_another_process(store: Store) -> Any:
    with store.lock:
        memory, columns = store.arena.memory, store.columns
        if isinstance(memory, FileMemory):
            file = DupFd(memory.fd), memory.on_disk, memory.name
            return _join, (*file, columns.blank(), store.arena.held, store.home, columns.classes())
    return _keep_until_started(store.__reduce_ex__(4))


def _keep_until_started(value: Any) -> Any:
    """torch sends a tensor as a descriptor, which must stay open until the new process has it."""
    if (starting := get_spawning_popen()) is not None:
        vars(starting).setdefault("relive_keeps", []).append(value)
    return value


def _join(fd: Any, on_disk: bool, name: str, columns: Any, held: Any, home: int, _: Any) -> Store:
    store = Store.join(FileMemory(fd.detach(), on_disk=on_disk, name=name), columns, held)
    store.home = home
    return store


ForkingPickler.register(Store, _for_another_process)

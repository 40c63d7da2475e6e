"""How a store reaches another process: as its file, which multiprocessing passes along."""

from __future__ import annotations

import os
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
from torch import Tensor

from relive.engine.memory import FileMemory
from relive.engine.store import Store


class _Wrapped:
    """Arrives as the user's tensor; torch itself cannot send one that maps a named file."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        tensor, storage = self.tensor, self.tensor.untyped_storage()
        if storage.filename is None or not os.path.isfile(storage.filename):
            return torch.as_tensor, (tensor,)
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        return _map_file, (storage.filename, storage.nbytes(), tensor.dtype, layout)


def _map_file(name: str, nbytes: int, dtype: torch.dtype, layout: tuple[Any, ...]) -> Tensor:
    return torch.from_file(name, True, nbytes // dtype.itemsize, dtype=dtype).as_strided(*layout)


def _for_another_process(store: Store) -> Any:
    return store.atomically(_as_file, store) or _keep_until_started(store.__reduce_ex__(4))


def _as_file(store: Store) -> tuple[object, ...] | None:
    memory, columns = store.arena.memory, store.columns
    if not isinstance(memory, FileMemory):
        return None
    file = DupFd(memory.fd), memory.on_disk, memory.name
    held = {path: _Wrapped(tensor) for path, tensor in (store.arena.held or {}).items()}
    return _join, (*file, columns.blank(), held, store.home, columns.classes())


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

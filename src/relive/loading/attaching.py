"""Finding a buffer or a queue on this machine by its name, and making it if nobody has."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from relive.api.adapters.buffers import local_backend_of, made_again
from relive.api.adapters.parts import check_shareable
from relive.api.adapters.reopening import storage_on
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.checkpoint.descriptors import opened
from relive.checkpoint.folder import PathLike, full_path
from relive.checkpoint.saves import as_checkpoint_error
from relive.engine.files import FILE_NAME, creating, is_file_of, remove, remove_if_empty
from relive.engine.memory import FileMemory
from relive.engine.names import is_shm_name, shm_folder
from relive.engine.store import Store
from relive.fields.external import ReadOnlyColumns
from relive.fields.reopening import reopen_store
from relive.loading.rebuilding import Options, buffer_from_recipe
from relive.rollouts.queue import RolloutQueue, local_queue_of, queue_on
from relive.rollouts.table import ledger_name
from relive.runtime import callers
from relive.runtime.deadlines import retried
from relive.runtime.interrupts import Expired, always, contextmanager

_LOCK_NAME = f"{FILE_NAME}.lock"


class NotMadeYet(Expired, FileNotFoundError):
    pass


class _TimedOutInCreate(Exception):
    """Carries that timeout past the waiting for another maker, which would take it for its own."""


def attach(
    directory: PathLike,
    create: Callable[[], Any] | None = None,
    timeout: float | None = None,
    **options: Any,
) -> Any:
    """`relive.attach`, for a folder or "shm:NAME"."""
    if "storage" in options:
        raise TypeError("attach uses the storage in the directory")
    place = _Place(directory)
    make = None if create is None else partial(_created, copy_context(), create)
    try:
        return retried(partial(place.attempt, make, timeout is not None, options), timeout, None)
    except Expired as error:
        raise NotMadeYet(*error.args) from None
    except _TimedOutInCreate as carrier:
        (own,) = carrier.args
    raise own


def _created(context: Context, create: Callable[[], Any]) -> Any:
    """The caller's `context` lacks the timeout of `attach`, which is not for these waits."""
    try:
        return context.run(create)
    except Expired as error:
        raise _TimedOutInCreate(error) from None


def unlink(name: PathLike) -> bool:
    """`relive.unlink`, for a folder or "shm:NAME"."""
    place = _Place(name)
    if place.folder.is_dir():
        retried(place.check_no_maker, None, None)  # which also clears away a killed one's lock
    if not (place.folder / FILE_NAME).exists():
        if is_shm_name(name):
            remove_if_empty(place.folder)
        return False
    store = place.open()
    store.atomically(remove, place.folder, store)
    return True


def store_of(made: object) -> Store:
    """That of what `create` returned."""
    if isinstance(made, RolloutQueue):
        return local_queue_of(made).store
    if isinstance(made, ReplayBuffer):
        return local_backend_of(made).store
    raise TypeError(f"create must return a buffer or a queue; got {type(made).__name__}")


def file_on_disk(store: Store) -> FileMemory | None:
    """Its memory, if that is a file with a name."""
    memory = store.arena.memory
    if isinstance(memory, FileMemory) and memory.on_disk and os.fstat(memory.fd).st_nlink:
        return memory
    return None


def check_movable(store: Store) -> None:
    if store.columns.wraps:
        raise ValueError("a TensorStorage is in its user's tensors, so it cannot be attached")
    if isinstance(store.columns, ReadOnlyColumns):
        raise ValueError("a dataset cannot be attached; call open_dataset in each process")


class _Place:
    def __init__(self, name: PathLike) -> None:
        self.name = os.fspath(name)
        self.folder = shm_folder(self.name) if is_shm_name(name) else full_path(name)

    def open(self) -> Store:
        with as_checkpoint_error(self.folder / FILE_NAME, "open"):
            return reopen_store(self.folder)

    def attempt(self, create: Callable[[], Any] | None, waits: bool, options: Options) -> Any:
        """Raises `Expired` if another process has yet to make it."""
        if create is not None:
            with self._making():
                if (store := self._finished()) is None:
                    made = self._adopt(create())
                    if not options:
                        return made
                    store = self.open()
            return self._joined(store, options)
        self.check_no_maker()
        store = self._finished()
        self.check_no_maker()  # one may have begun meanwhile, and still be filling it
        if store is None and waits:
            raise self._not_yet()
        if store is None and not (self.folder / FILE_NAME).exists():
            raise FileNotFoundError(
                f"{self.name} holds no disk-backed buffer ({FILE_NAME}); pass create= to make "
                "one, or timeout= to wait for another process to"
            )
        return self._joined(store or self.open(), options)

    def check_no_maker(self) -> None:
        if (self.folder / _LOCK_NAME).exists():
            with self._making():
                pass

    def _not_yet(self) -> Expired:
        return Expired(f"timed out, waiting for another process to make {self.name}")

    @contextmanager
    def _making(self) -> Iterator[None]:
        """Keeps other makers out. The OS frees the lock of one that is killed."""
        path = self.folder / _LOCK_NAME
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with opened(path, os.O_RDWR | os.O_CREAT) as fd:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self._not_yet() from None
            if not is_file_of(fd, path):  # its last holder has removed it
                raise self._not_yet()
            with always(path.unlink, True):
                yield

    def _finished(self) -> Store | None:
        """None if there is no file, or only a storage that was never used."""
        if not (self.folder / FILE_NAME).exists():
            return None
        store = self.open()
        is_used = store.atomically(lambda: "recipe" in store.arena.meta or store.ring.rows)
        return store if is_used else None

    def _adopt(self, made: object) -> Any:
        store = store_of(made)
        if isinstance(made, ReplayBuffer):
            check_shareable(made.sampler, made.writer)
        if (memory := file_on_disk(store)) is not None:
            if is_file_of(memory.fd, self.folder / FILE_NAME):
                return made
            raise ValueError(f"create made a buffer in {memory.name}, and not in {self.name}")
        check_movable(store)
        with creating(self.folder, replace=True, is_finished=True) as file:
            store.move_to(file)
            if isinstance(made, ReplayBuffer):
                local_backend_of(made).leave_recipe()
        return made

    def _joined(self, store: Store, options: Options) -> Any:
        if ledger_name(store) is not None:
            if options:
                raise TypeError(f"{self.name} is a RolloutQueue, which takes no {min(options)}=")
            return queue_on(store)
        options = options | {"storage": storage_on(store, self.folder)}
        if (recipe := store.atomically(lambda: store.arena.meta.get("recipe"))) is not None:
            return buffer_from_recipe(recipe, options, store)
        message = f"no buffer has used the storage in {self.folder} yet; making a plain one"
        callers.warn(message)
        return made_again(ReplayBuffer, ReplayBuffer, options, attached=True)

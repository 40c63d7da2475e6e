"""One storage's arena, with its ring, its columns and the indexes of all who use it."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial, wraps
from inspect import GEN_RUNNING, getgeneratorstate
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.engine import transaction
from relive.engine.arena import Arena
from relive.engine.columns import DATASET_KEY, ONE_STEP, Columns, Encoded, OverLimit
from relive.engine.copy_on_write import CopyOnWriteMemory
from relive.engine.header import MANIFEST, ON_TRIAL, REPLACED, UNFINISHED, UNWRITTEN, UPDATE_STATE
from relive.engine.index import Index, derived_prefix, index_type, saved_prefix
from relive.engine.journal import Journal, NewPriorities, PrivateJournal, SharedJournal
from relive.engine.memory import FileMemory, Memory, PrivateMemory
from relive.engine.ring import NOBODY, VIEWED, WRITER, WRITTEN, Moment, Ring
from relive.records.items import private_copy
from relive.records.structure import Path
from relive.runtime.deadlines import check_cancelled, patience
from relive.runtime.interrupts import Outcome, all_of, all_or_none, always, contextmanager, finish
from relive.runtime.torch_modes import ordinary_tensors

__all__ = ["MID_CALL_MESSAGE", "Hold", "NewPriorities", "Store", "atomic"]

T = TypeVar("T")
P = ParamSpec("P")
Hold = Generator[None, None, None]

# A process that is killed just after its commit wakes nobody, so sleepers look again now and then.
_LONGEST_SLEEP = 1.0
MID_CALL_MESSAGE = (
    "cannot save a buffer from inside one of its own calls; in a signal handler, set a flag instead"
)
ColumnsFor = Callable[[dict[str, Any]], Columns]  # from a manifest
_DRAFT = -1  # as the lock's `seen_manifest`: what we hold is not what is published


class Store:
    """The only taker of its arena's lock, which is reentrant.

    `ring`, `indexes` and what `columns` holds are valid only while it is held: in a function that
    `atomically` or `when_ready` calls, in an `atomic` method, or within `change`.
    """

    ring: Ring
    columns: Columns
    indexes: dict[str, Index]
    listeners: list[Index]
    journal: Journal
    widened_at: Moment | None = None  # when a write of this process last added fields

    def __init__(
        self, max_size: int, ndim: int, columns: Columns, memory: Memory | None = None
    ) -> None:
        self._open(columns, memory or PrivateMemory(), create=True)
        self.arena.meta.update(
            max_size=max_size, ndim=ndim, rows=0, lane_shape=[], indexed=False, states={}, serial=0
        )
        with self.change():
            pass

    @classmethod
    def join(
        cls,
        memory: FileMemory | CopyOnWriteMemory,
        columns: Columns | ColumnsFor,
        held: Any = None,
        *,
        alone: bool = False,
    ) -> Store:
        """The store that is in `memory`. Resets the lock if this process is `alone` with the file.

        The OS frees the lock of a process that dies, but a copied file may hold it, as may one from
        before a reboot.
        """
        store = cls.__new__(cls)
        Store._open(store, columns, memory, create=False)
        if alone:
            store.arena.reload()
            memory.reserve_kept()
            store.arena.reset_lock()
        elif (reason := store.arena.header.why_elsewhere()) is not None:
            raise RuntimeError(reason)
        store.arena.inherited = held
        store.lock.seen_manifest = _DRAFT
        with store.lock:
            return store

    @cached_property
    def owners(self) -> dict[str, weakref.ref[Any]]:
        """Of the indexes that go with their owner. Unpickling may fill it before all else."""
        return {}

    @property
    def shared(self) -> bool:
        return self.arena.memory.shared

    @property
    def lock_rank(self) -> tuple[int, int]:
        """Orders stores alike in every process that has them."""
        memory = self.arena.memory
        return (1, os.fstat(memory.fd).st_ino) if isinstance(memory, FileMemory) else (0, id(self))

    def when_ready(self, blocked_reason: Callable[[], str | None], act: Callable[[], T]) -> T:
        """Sleep until `blocked_reason` names nothing to wait for, then `act` in the same hold."""
        while True:
            check_cancelled()
            with self.lock:
                if (awaited := blocked_reason()) is None:
                    return act()
                if self.arena.words[REPLACED]:
                    raise RuntimeError(transaction.REPLACED_MESSAGE)
                token = self.lock.listen()
            self.lock.sleep(token, min(patience(awaited), _LONGEST_SLEEP))

    @staticmethod
    def all_held(stores: Sequence[Store]) -> AbstractContextManager[object]:
        """Holds several stores. Every process takes them in one order, so none can deadlock."""
        return all_of([store.lock for store in sorted(stores, key=lambda s: s.lock_rank)])

    def hold_for_user(self, token: object, itself: Callable[[], Hold]) -> Hold:
        """A hold that lasts while this generator, `itself()`, is suspended."""
        with self.lock, always(self._forget_hold, itself()):
            _held_by_users.add(self)
            self.user_holds[itself()] = token
            yield

    def _forget_hold(self, hold: Hold) -> None:
        self.user_holds.pop(hold, None)
        if not self.user_holds:
            _held_by_users.discard(self)

    def stored(self) -> int:
        with self.lock:
            return self.ring.stored()

    def shape(self) -> tuple[int, ...]:
        with self.lock:
            return self.ring.shape

    def write_count(self) -> int:
        with self.lock:
            count: int = self.ring.counters[WRITTEN]
            return count

    def encode(self, data: Any, step_axis: int) -> Any:
        """What to `append` or `replace` in place of `data`, with the slow work done already.

        Writes do this themselves before they take the lock. It is for callers that hold the lock
        around one, to call first.
        """
        with self.lock:
            if self.columns.match(data, step_axis) is not None:
                return data
            ndim = self.ring.ndim
        single = step_axis == ONE_STEP
        return self.encode_records(data, ndim - single, 0 if single else step_axis)

    def encode_records(
        self,
        data: Any,
        dims: int,
        swap: int = 0,
        *,
        partial: bool = False,
        over: Callable[[], Tensor] | None = None,
    ) -> Any:
        """`encode` for slots of `dims` dimensions; for a `patch`, it is `partial`.

        `over`, called with the lock held, gives the slots that a user writes over. A lossy field
        does not encode again what was read from those.
        """
        with self.lock:
            encoder = self.columns.encoder
        if encoder is None or type(data) is Encoded:
            return data

        def recall(path: Path) -> Mapping[bytes, Any]:
            assert over is not None
            return self.atomically(lambda: self.columns.encodings(path, over()))()

        checked = encoder(data, dims, swap, partial, over and recall)
        return Encoded(data, (encoder.basis, dims, swap, partial), checked)

    def append(
        self, data: Any, step_axis: int, priorities: NewPriorities | None = None
    ) -> tuple[int, int]:
        """Write steps at the cursor. Returns their first row and their number."""
        with self.lock:
            if self.deferred:
                self.flush()
            if priorities is None and (appender := self._appender) is not None:
                self.journal.entry = None  # which recovery must not take for this write's
                try:
                    if written := appender.append(data, step_axis):
                        return written
                except BaseException:
                    transaction.recover_if_unfinished(self)
                    raise
            while True:
                try:
                    written = transaction.append(self, data, step_axis, priorities)
                    break
                except OverLimit as over:
                    self.evict(over, np.roll(np.arange(self.ring.length), -self.ring.cursor))
            if written:
                return written
        return self.append(self.encode(data, step_axis), step_axis, priorities)

    def replace(
        self,
        slots: Tensor,
        data: Any,
        writes: int | None = None,
        priorities: NewPriorities | None = None,
    ) -> None:
        """Put new records in stored slots, or in the free ones right after. -1 skips a record.

        The cursor moves past the free slots that were filled.
        """
        data = self.encode_records(data, slots.ndim)
        with self.lock:
            self.flush()
            transaction.replace(self, slots, data, writes, priorities)

    def patch(self, slots: Tensor, data: Any) -> None:
        """Edit some entries of stored records, which keep their generation and priority."""
        data = self.encode_records(data, slots.ndim, partial=True, over=lambda: slots)
        with self.lock:
            self.flush()
            transaction.patch(self, slots, data)

    def evict(self, over: OverLimit, rows: NDArray[np.int64]) -> None:
        """Held. Make room for the write that raised `over`; `rows` are in order of eviction."""
        if not len(rows):
            raise over
        transaction.evict(self, over, rows)

    def clear(self, *, keep_write_count: bool) -> None:
        with self.lock:
            transaction.clear(self, keep_write_count=keep_write_count)

    def move_head(self, head: int) -> None:
        """Forget the rows from `head` on, or in a full ring move the cursor. No record moves."""
        with self.lock:
            self.flush()
            transaction.move_head(self, head)

    def end_stream(self) -> None:
        """The next steps do not continue the stored ones."""
        with self.lock:
            self.ring.counters[WRITER] = NOBODY

    def share(self) -> None:
        """Move to memory that other processes can map, unless it is there."""
        with self.lock:
            if not self.shared:
                self.move_to(FileMemory.in_ram())

    def move_to(self, memory: FileMemory) -> None:
        """Go on in `memory`, which is empty. Other processes that have the store do not follow."""
        with self.lock:
            if (reason := self.columns.why_unshareable()) is not None:
                raise ValueError(f"cannot share this storage between processes: {reason}")
            self.flush()
            self.columns.prepare_to_share()
            finish(self._move, self.arena.copied_to(memory))

    def share_if_possible(self) -> None:
        if self.columns.why_unshareable() is None:
            self.share()

    def _move(self, copy: Arena) -> None:
        if self.arena.memory is not copy.memory:
            self.arena.become(copy)
        with self.change():  # which adds the journal
            pass

    def _open(self, columns: Columns | ColumnsFor, memory: Memory, *, create: bool) -> None:
        self._columns_for = columns if callable(columns) else lambda meta: columns
        self.home = os.getpid()  # the process that has the state of users' own parts
        self._last_steps: list[Callable[[], None]] | None = None  # of the change being drafted
        self.deferred: dict[object, Callable[[], None]] = {}  # gathers, of prefetched batches
        self.user_holds: dict[Hold, object] = {}  # of the lock, by users' own code
        self._view_edits: dict[str, int] = {}
        # Weak, so that the memory is freed as soon as the last user drops the store.
        this = weakref.proxy(self)
        self.arena = Arena(memory, partial(Store._catch_up, this), create=create)
        self.lock = self.arena.lock
        # `atomically(function, *args)` calls it while no other thread or process uses the store.
        self.atomically = self.lock.call
        self.is_held: Callable[[], bool] = self.lock.held  # by this thread
        self.wake: Callable[[], None] = self.lock.wake  # those who sleep in `when_ready`
        _stores.add(self)

    @contextmanager
    def change(self) -> Iterator[Outcome]:
        """Publish the edits made to the arena's manifest in this block, all or none. Nests."""
        with self.lock:
            if self._last_steps is not None:
                yield self._outcome
                return
            with all_or_none() as outcome, self.draft(outcome):
                yield outcome

    @contextmanager
    def draft(self, outcome: Outcome) -> Iterator[None]:
        """`change` as a part of something larger. Hold the lock until `outcome` is concluded."""
        outcome.if_failed(self._discard_draft)
        self.lock.seen_manifest = _DRAFT
        self._outcome, self._last_steps = outcome, self._last_steps or []
        self._drop_abandoned()
        with ordinary_tensors():
            yield
            self._map()
            stale = [index for index in self.indexes.values() if index.needs_rebuild]
            for index in stale:
                index.check()
            while self._last_steps and not self.columns.wraps:
                self._last_steps.pop(0)()
            for index in stale:
                index.rebuild()
        self.arena.stage()
        outcome.if_done(self._publish)

    def flush(self) -> None:
        """Held. Run the deferred gathers, since their records are about to change."""
        for reader in reversed(list(self.deferred)):  # a copy: readers leave without the lock
            with ordinary_tensors():
                finish(self._gather_for, reader)

    def _gather_for(self, reader: object) -> None:
        if (gather := self.deferred.get(reader)) is not None:
            gather()
            self.deferred.pop(reader, None)

    def find_index(self, kind: type[Index], config: dict[str, Any]) -> str | None:
        with self.lock:
            wanted, states = {"kind": kind.kind, "config": config}, self.arena.meta["states"]
            return next((name for name, entry in states.items() if entry == wanted), None)

    def add_index(self, kind: type[Index], config: dict[str, Any]) -> str:
        with self.change():
            meta = self.arena.meta
            meta["serial"] += 1
            name = f"{kind.kind}-{meta['serial']}"
            meta["states"][name] = {"kind": kind.kind, "config": config}
        return name

    def index(self, name: str) -> Any:
        """Held. An index that has seen this process's edits through views."""
        index = self.indexes[name]
        if index.watched and self.ring.counters[VIEWED]:
            edits = sum(map(self.columns.view_edits, index.watched))
            if edits != self._view_edits.get(name, 0):
                index.update(index.rebuild)
                self._view_edits[name] = edits
        return index

    def restore_index(self, name: str, saved: dict[str, Any]) -> None:
        with self.change():
            kind = self.arena.meta["states"][name]["kind"]
            if saved["kind"] != kind:
                raise ValueError(f"expected saved {kind}; got {saved['kind']}")
            self.arena.drop(saved_prefix(name))
            self.arena.drop(derived_prefix(name))
            for key, values in saved["arrays"].items():
                dtype = torch.empty(0, dtype=values.dtype, device="cpu").numpy().dtype
                array = self.arena.create(saved_prefix(name) + key, dtype, values.shape[0])
                torch.from_numpy(array).copy_(values)

    def drop_indexes_without_recipe(self) -> None:
        """For the only process that has the file open: their owners are gone for good."""
        with self.lock:
            recipe = self.arena.meta.get("recipe")
            parts = (recipe, recipe["sampler"], recipe["writer"]) if recipe else ()
            owned = {name for name, index in self.indexes.items() if not index.is_permanent}
            if orphans := owned - {part["state"] for part in parts}:
                with self.change():
                    for name in orphans:
                        self._drop_index(name)

    def mark_indexed(self) -> None:
        """From now on records are TensorDicts, and carry their own position under "index"."""
        with self.lock:
            if not self.arena.meta["indexed"]:
                with self.change():
                    self.arena.meta["indexed"] = True

    def snapshot(self) -> dict[str, Any]:
        """Held. The ring and its records; tensors are views."""
        if self.arena.words[UNFINISHED] or self._last_steps is not None:
            raise RuntimeError(MID_CALL_MESSAGE)
        return self.ring.snapshot() | self.columns.snapshot()

    def restore(self, saved: dict[str, Any]) -> None:
        if self.arena.words[REPLACED]:
            raise RuntimeError(transaction.REPLACED_MESSAGE)
        if DATASET_KEY in saved:
            raise ValueError("the state is that of an opened dataset, and holds no records")
        with self.change():
            assert self._last_steps is not None
            ring = self.ring.replace(self.arena, saved, grows=self.columns.grows)
            if last_step := self.columns.restore(self.arena, ring, saved):
                self._last_steps.append(last_step)
            self.arena.drop("derived/")

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            return {
                "columns": self.columns.blank(),
                "classes": self.columns.classes(),  # so that unpickling imports them
                "on_disk": self.arena.memory.on_disk,
                "meta": {key: self.arena.meta[key] for key in ("indexed", "serial")},
                "rows": private_copy(self.snapshot()),
                "states": {name: private_copy(s.snapshot()) for name, s in self.indexes.items()},
            }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        memory = FileMemory.scratch(None) if saved["on_disk"] else PrivateMemory()
        rows = saved["rows"]
        Store.__init__(self, rows["max_size"], rows["ndim"], saved["columns"], memory)
        with self.change():
            self.arena.meta.update(saved["meta"])
            self.restore(rows)
            for name, state in saved["states"].items():
                self.arena.meta["states"][name] = {"kind": state["kind"], "config": state["config"]}
                self.restore_index(name, state)
        if not self.columns.readable:  # rebuild again at first use, when unpickling is over
            self.arena.words[UNFINISHED] = UPDATE_STATE

    def _catch_up(self) -> None:
        with ordinary_tensors():
            if self.lock.seen_manifest != self.arena.words[MANIFEST]:
                self._last_steps = None
                self.arena.reload()
                self._map()
                self.arena.release_unused()
                self.lock.seen_manifest = self.arena.words[MANIFEST]
            if self.arena.words[UNFINISHED]:
                transaction.recover(self)

    def _publish(self) -> None:
        if self._last_steps:
            with ordinary_tensors():
                for step in self._last_steps:
                    step()
                for index in self.indexes.values():
                    index.rebuild()
        if self.ring.rows:
            self.arena.words[UNWRITTEN] = 0
        self.arena.publish()
        self._last_steps = None
        self.arena.release_unused()
        self.lock.seen_manifest = self.arena.words[MANIFEST]
        self.lock.wake()

    def _discard_draft(self) -> None:
        if self.arena.words[MANIFEST]:
            self.arena.words[ON_TRIAL] = os.getpid()
            self._catch_up()

    def _map(self) -> None:
        arena = self.arena
        self.ring = ring = Ring(arena)  # a new object, by which caches notice a new layout
        self.indexed: bool = arena.meta["indexed"]
        if "columns" not in vars(self):
            self.columns = self._columns_for(arena.meta)
        self.columns.map(arena, ring)
        self.indexes = {
            name: index_type(entry["kind"])(arena, name, ring, self.columns)
            for name, entry in arena.meta["states"].items()
        }
        self.listeners = [index for index in self.indexes.values() if index.follows_writes]
        self.journal = SharedJournal(arena, self.columns.table) if self.shared else PrivateJournal()
        self._appender = transaction.appender_for(self)

    def _drop_abandoned(self) -> None:
        # In a shared arena, another process may still have their owner.
        for name, owner in list(self.owners.items()):
            if owner() is not None or self.shared:
                continue
            if name in self.arena.meta["states"]:
                self._drop_index(name)
            else:  # only now, since the draft that dropped it might have been discarded
                del self.owners[name]

    def _drop_index(self, name: str) -> None:
        self.arena.meta["states"].pop(name, None)
        self.arena.drop(saved_prefix(name))
        self.arena.drop(derived_prefix(name))


class _HasStore(Protocol):
    @property
    def store(self) -> Store: ...


Owner = TypeVar("Owner", bound=_HasStore)


def atomic(method: Callable[Concatenate[Owner, P], T]) -> Callable[Concatenate[Owner, P], T]:
    """Declares that the `store` of a method's object runs it `atomically`."""

    @wraps(method)
    def run(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self.store.lock:
            return method(self, *args, **kwargs)

    return run


_stores: weakref.WeakSet[Store] = weakref.WeakSet()
_held_by_users: set[Store] = set()  # a mutex must not be unmapped while it is locked


def _after_fork() -> None:
    # To the child, the other threads have died wherever they were.
    for store in _stores:
        store.deferred.clear()
        if store.shared:
            store.lock.forget_holder()
            if (reason := store.arena.header.why_elsewhere()) is not None:
                store.lock.bar(reason)
        else:
            store.lock.reset()
        while store.user_holds:  # now, or the collector would unlock a later hold of the child's
            if getgeneratorstate(hold := store.user_holds.popitem()[0]) != GEN_RUNNING:
                hold.close()


os.register_at_fork(after_in_child=_after_fork)

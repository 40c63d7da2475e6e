"""The records of a built-in storage, which are the columns of its store."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import torch
from tensordict import is_non_tensor
from torch import Tensor

from relive.api.storages import indexing
from relive.checkpoint.hooks import Hooks
from relive.checkpoint.saves import UNKNOWN_BYTES, Save
from relive.engine.columns import ONE_STEP, Keys, Snapshot, Sources
from relive.engine.positions import index_of
from relive.engine.ring import WRITTEN, Ring
from relive.engine.store import NewPriorities, Store, atomic
from relive.fields.tensor_columns import TensorColumns
from relive.records.convert import to_slots, to_tensor
from relive.records.items import independent_copy, private_copy, stack, unstack
from relive.records.schema import INDEX_KEY, Leaf
from relive.records.selecting import with_entry
from relive.records.structure import Path, describe, lookup, swap_dims, take
from relive.records.tensordicts import non_tensor
from relive.records.variable import JSON, form_of, objects_of
from relive.runtime.devices import CPU

T = TypeVar("T")


class Listener(Protocol):
    def mark_update(self, index: object) -> None: ...


class _Listeners(list[Listener]):
    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # they belong to this process


class StorageRecords:
    """`Records` and `Saveable`, and all else that buffers, samplers and writers ask of a storage.

    An `index` is whatever indexes a tensor, and `swap` is the dimension that it sees as the first.
    "Held" marks a method that needs the store's lock held.
    """

    is_direct = True
    sets_directly = True  # whether writes pass through no `set` of a user's
    is_foreign = False  # whether the records are kept outside the store
    listeners: Sequence[Listener] = ()

    def __init__(self, storage: object, store: Store) -> None:
        # Weak, so that the memory is freed as soon as the last user drops the storage.
        self.store, self._facade = store, weakref.ref(storage)
        self.lists_records = store.columns.lists_records
        self.hooks = Hooks(store.columns.decode_snapshot)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_facade": self.storage}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _facade=weakref.ref(attributes["_facade"]))

    @property
    def storage(self) -> Any:
        """The public storage, which users' samplers, units and writers are given."""
        return self._facade()

    def ring(self) -> Ring:
        return self.store.ring

    def length(self) -> int:
        return self.store.stored()

    def records_store(self) -> Store:
        """The store that has the records, which for a flat view is that of its source."""
        return self.store

    @atomic
    def stats(self) -> dict[str, Any]:
        return self.store.columns.stats()

    # Reading

    def read(
        self,
        slots: Tensor,
        sources: Sources | None = None,
        keys: Keys | None = None,
        with_index: bool = True,
    ) -> Any:
        columns, indexed = self.store.columns, self.store.indexed
        data = columns.read(slots, sources, keys)
        if with_index and indexed:
            data = columns.with_index(data, slots)
        if self.lists_records:
            return columns.as_batch(data, slots.ndim, annotated=indexed or bool(sources))
        return data

    def unlocked_reader(
        self, slots: Tensor, sources: Sources | None, keys: Keys | None
    ) -> Callable[[], Any] | None:
        columns = self.store.columns
        read = columns.unlocked_reader(slots, sources, keys)
        if read is None or not self.store.indexed:
            return read
        return lambda: columns.with_index(read(), slots)

    def get(self, index: object, swap: int) -> Any:
        if swap < self.store.ring.ndim:
            return self.select(index, swap)
        return self.store.atomically(
            lambda: self._get_swapped(self.select(slice(None), 0), index, swap)
        )

    def select(self, index: object, swap: int, keys: Keys | None = None) -> Any:
        """A built-in storage's own `get`. What is slow to decode is decoded without the lock."""
        return self._select(index, swap, keys)()

    @atomic
    def _select(self, index: object, swap: int, keys: Keys | None) -> Callable[[], Any]:
        ring, columns, indexed = self.store.ring, self.store.columns, self.store.indexed
        outer, inner = indexing.split_at(indexing.normalise(index), ring.ndim)
        view: Any = columns.view(outer, swap) if indexing.gives_views(outer) else None
        if view is None or indexed or inner:
            slots = indexing.select(outer, ring.shape, swap)

        def as_asked(data: Any) -> Any:
            if indexed:
                data = columns.with_index(data, slots)
            if ring.ndim > 1 and (names := getattr(columns.schema, "lead_names", ())):
                kept = indexing.names_at(outer, names, swap)
                data.names = kept + data.names[len(kept) :]
            return columns.as_batch(data, slots.ndim, inner) if view is None or inner else data

        if columns.decodes_slowly and (decode := columns.unlocked_reader(slots, None, keys)):
            return lambda: as_asked(decode())
        data = as_asked(columns.read(slots, None, keys) if view is None else view)
        return lambda: data

    @atomic
    def view_of_key(self, path: Path, swap: int) -> Tensor | None:
        """One entry of every record, if that needs no other to be read."""
        if swap >= self.store.ring.ndim or path == (INDEX_KEY,):
            return None
        return self.store.columns.view_of_key(path, swap)

    # New records

    def check(self, data: object) -> None:
        """Held. Raise if the columns would refuse this batch."""
        if not self.is_foreign:
            self.store.columns.check(data, self.store.ring.ndim)

    def with_json_wrapped(self, data: Any, is_one: bool) -> Any:
        """Flat records as dicts, such that a TensorDict would make no tensors of their JSON."""
        columns = self.store.columns
        forms = columns.kinds.forms() if isinstance(columns, TensorColumns) else {}
        if JSON in forms.values() and type(data) is list and not is_one:
            return [self.with_json_wrapped(record, True) for record in data]
        for path, form in forms.items() if type(data) is dict else ():
            value = lookup(data, path) if form == JSON else None
            if value is not None and not is_non_tensor(value) and (is_one or type(value) is list):
                data = with_entry(data, path, non_tensor(value, () if is_one else (len(value),)))
        return data

    def append(
        self, data: object, step_axis: int, priorities: NewPriorities | None = None
    ) -> tuple[int, int]:
        return self.store.append(data, step_axis, priorities)

    def replace(
        self, slots: Tensor, data: object, writes: int, priorities: NewPriorities | None = None
    ) -> None:
        if self.lists_records and slots.ndim and not isinstance(data, list):
            # As a view of its batch, one record that stays would keep the whole batch in memory.
            kept = (slots >= 0).tolist()
            data = [private_copy(r) if k else r for r, k in zip(unstack(data), kept, strict=True)]
        self.store.replace(slots, data, writes, priorities)

    def write_at(self, index: object, data: object) -> None:
        """Write new records, moving the cursor only past slots that were empty."""
        parts = indexing.normalise(index)
        self._write_at(parts, self._encoded(parts, data))

    def put(self, index: object, data: object, *, moves_cursor: bool) -> None:
        """A built-in storage's own `set`. A full ring's cursor stays, unless it `moves_cursor`."""
        parts = indexing.normalise(index)
        self._put(parts, self._encoded(parts, data, is_new=moves_cursor), moves_cursor)

    @atomic
    def tracked(self, write: Callable[[], T], note: Callable[[T], object] | None = None) -> T:
        """Run a user's `write`, and if the store saw none, `note` its result.

        By default that result is the index of the new records, or None.
        """
        self.store.flush()
        written = self.ring().counters[WRITTEN]
        result = write()
        if self.store.ring.counters[WRITTEN] == written:
            (note or self._note_written)(result)
        return result

    def _note_written(self, index: object) -> None:
        if index is not None:
            slots = to_slots(index).reshape(-1)
            self.store.replace(slots, len(slots), int((slots >= 0).sum()))

    def listen(self, listener: Listener) -> None:
        if not any(listener is other for other in self.listeners):
            self.listeners = _Listeners([*self.listeners, listener])

    def announce(self, index: object) -> None:
        for listener in self.listeners:
            listener.mark_update(index)

    def clear(self, *, keep_write_count: bool) -> None:
        self.store.clear(keep_write_count=keep_write_count)

    # Edits

    def patch(self, index: object, value: object, swap: int = 0) -> None:
        self.edit(index, value, swap)

    def patch_key(self, path: Path, index: object, value: object, swap: int = 0) -> None:
        self.edit(index, value, swap, path)

    def edit(self, index: object, value: object, swap: int = 0, path: Path = ()) -> None:
        """A built-in storage's own `set` with `set_cursor=False`, or that of one key."""
        is_inside = swap >= self.store.ring.ndim
        if is_inside and not (path and self.lists_records):
            raise IndexError(
                f"dim_extend={swap} lies inside the records; edit buffer.storage instead"
            )
        store, parts = self.store, indexing.normalise(index)

        def plan() -> tuple[Tensor, Any]:
            slots = indexing.select(parts, store.ring.shape, 0 if is_inside else swap)
            return slots, store.columns.as_edit(value, slots, swap, path)

        def write(shape: torch.Size | None = None, encoded: object = None) -> None:
            slots, data = plan()  # again, since others may have written meanwhile
            store.patch(slots, encoded if slots.shape == shape else data)

        if not self._encodes_first():
            return store.atomically(write)
        slots, data = store.atomically(plan)
        encoded = store.encode_records(data, slots.ndim, partial=True, over=lambda: slots)
        store.atomically(write, slots.shape, encoded)

    def plan_entries(self, slots: Tensor, entries: dict[Path, Any]) -> Callable[[], None]:
        """Held. Check new values for stored entries, and return what writes them.

        A slot of -1 is skipped.
        """
        flat, store = slots.reshape(-1), self.store
        kept = (flat >= 0).nonzero()[:, 0]
        rows = {}
        for path, values in entries.items():
            form = self.form_at(path, values)
            if store.columns.read_key(path, flat[kept] if len(kept) else kept.new_zeros(1)) is None:
                raise KeyError(f"the records have no {describe(path)}")
            array: Any = (
                to_tensor(values, path)
                if form is None
                else objects_of(form, values, slots.ndim, path).for_records((*slots.shape,)).array
            )
            if array.shape[: slots.ndim] != slots.shape:
                raise ValueError(
                    f"{describe(path)} has shape {[*array.shape]} for {[*slots.shape]} records"
                )
            array = array.reshape(len(flat), *array.shape[slots.ndim :])
            rows[path] = array[kept if form is None else kept.numpy()]
        edited = self._edited(flat[kept], rows)

        def write() -> None:
            if len(kept) and rows:
                self.patch(index_of(flat[kept], store.ring), edited)

        return write

    def form_at(self, path: Path, values: object) -> str | None:
        """Held. That of a key which is to get `values`, unless it is dense."""
        if (tree := self.store.columns.schema) is None:
            return form_of(values)
        for depth, key in enumerate(path):
            if isinstance(tree, Leaf) and tree.form == JSON:
                raise TypeError(
                    f"{describe(path[:depth])} holds JSON, which is replaced whole; give a list "
                    "with each record's value, or wrap one value in NonTensorData"
                )
            tree = getattr(tree, "children", {}).get(key)
        return tree.form if isinstance(tree, Leaf) else None

    # Saving

    def snapshot(self) -> Snapshot:
        """Held. Its tensors may be views."""
        return self.store.snapshot()

    def snapshot_for(self, save: Save) -> Snapshot:
        """Held. `snapshot`, after the save hooks or with its rows in chunks."""
        if self.hooks.on_save:
            return self.hooks.before_save(self.snapshot(), save.directory)
        return save.with_rows_written(self.snapshot())

    def restore(self, saved: Snapshot) -> None:
        self.store.restore(saved)

    def saved_store(self) -> Store | None:
        return None if self.hooks.on_save else self.store

    @atomic
    def row_bytes(self) -> int:
        return UNKNOWN_BYTES if self.is_foreign else self.store.columns.held_bytes()

    def save(self, save: Save) -> None:
        save.copy_rows()
        self.store.atomically(lambda: save.encode(self.snapshot_for(save)))

    def load(self, state: Snapshot) -> None:
        with self.store.change():
            self.restore(self.hooks.after_load(state))

    def _get_swapped(self, everything: Any, index: Any, swap: int) -> Any:
        listed = type(everything) is list and self.lists_records
        return take(swap_dims(stack(everything) if listed else everything, swap), index)

    def _encodes_first(self) -> bool:
        """Codecs run before the lock is taken. Plain fields are quickest checked under it."""
        return not (self.store.columns.has_views or self.lists_records)

    def _encoded(self, index: indexing.Parts, data: object, *, is_new: bool = False) -> object:
        if not self._encodes_first():
            return data
        dims = indexing.dims_at(index, self.store.ring.ndim)
        over = None if is_new else lambda: self._slots_at(index)
        return self.store.encode_records(data, dims, over=over)

    def _slots_at(self, index: indexing.Parts) -> Tensor:
        """Held. They may be free."""
        ring = self.store.ring
        if (rows := indexing.rows_at(index, ring.length, ring.period)) is None:
            return indexing.select(index, ring.shape)
        return rows.reshape(-1, 1) * ring.lanes + torch.arange(ring.lanes, device=CPU)

    @atomic
    def _write_at(self, index: indexing.Parts, data: object) -> None:
        ring = self.store.ring
        rows = indexing.rows_at(index, ring.length, ring.period)
        if ring.ndim > 1 and rows is not None and (rows >= ring.length).any():
            self._put(index, data, True)  # only an append adds rows of several lanes
        else:
            self._fill(index, rows, data)

    @atomic
    def _put(self, index: indexing.Parts, data: object, moves_cursor: bool) -> None:
        ring = self.store.ring
        rows = indexing.rows_at(index, ring.length, ring.period)
        may_append = moves_cursor or ring.length < ring.period
        if may_append and rows is not None and rows.ndim <= 1 and rows.numel():
            upcoming = (ring.cursor + torch.arange(rows.numel(), device=CPU)) % ring.period
            if torch.equal(rows.view(-1), upcoming):
                self.store.append(data, 0 if rows.ndim else ONE_STEP)
                return
        self._fill(index, rows, data)

    def _fill(self, index: indexing.Parts, rows: Tensor | None, data: object) -> None:
        ring = self.store.ring
        slots = indexing.select(index, ring.shape) if rows is None or ring.ndim > 1 else rows
        self.store.replace(slots, data)

    def _edited(self, slots: Tensor, rows: dict[Path, Any]) -> Any:
        """What `patch` needs to give these records these entries: with a schema, no others."""
        columns = self.store.columns
        is_partial = columns.schema is not None
        data = {} if is_partial else self.read(slots, with_index=False) if len(slots) else []
        for path, values in rows.items():
            if isinstance(data, list):
                pairs = zip(data, values, strict=True)
                data = [with_entry(item, path, independent_copy(value)) for item, value in pairs]
            else:
                data = with_entry(data, path, values)
        if is_partial and rows:
            columns.check(data, 1, partial=True)
        return data

"""The base class of storages, and the general path that serves users' own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from relive.api.arguments import ABSENT, Argument, either
from relive.api.parts import describe_part
from relive.api.recipes import constructor_arguments, recipe_of
from relive.api.storages.checkpointers import (
    StorageCheckpointerBase,
    checked_checkpointer,
    is_layout_hook,
)
from relive.checkpoint.hooks import Hook, Hooks
from relive.checkpoint.saves import Checkpointed, Save
from relive.engine import sharing, transaction  # noqa: F401  (importing `sharing` enables it)
from relive.engine.arena import Arena
from relive.engine.columns import ONE_STEP, Checked, Columns
from relive.engine.positions import index_of
from relive.engine.ring import WRITTEN, Ring
from relive.engine.store import Store
from relive.fields.object_columns import entries_of, with_entry, with_next_of
from relive.records.convert import to_slots, to_tensor
from relive.records.items import count_records, stack
from relive.records.structure import Path, describe, map_tensors, take
from relive.runtime.devices import CPU
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_built_in

if TYPE_CHECKING:
    from relive.api.dataloader import StorageDataset

_SETTINGS = (
    *("max_size", "ndim", "device", "scratch_dir", "stack_dim"),
    *("compression_fn", "decompression_fn", "compression_level"),
)


class Storage(Checkpointed, ABC):
    """Keeps up to `max_size` records.

    A subclass implements `set`, `get` and `__len__`; `_empty` if the buffer is to be emptied;
    and `state_dict` and `load_state_dict` if it is to be saved. Calls never overlap.
    """

    _role = "storage"
    ndim = 1
    _lists_records = True  # whether a list that `get` returns is one of records

    _default_checkpointer: ClassVar[type[StorageCheckpointerBase]] = StorageCheckpointerBase
    _write_listeners: Sequence[Any] = ()
    supports_conditional_update = True
    checkpointer = Argument(
        lambda self: self._get_checkpointer(), lambda self, given: self._set_checkpointer(given)
    )

    def __init__(
        self,
        max_size: int,
        checkpointer: StorageCheckpointerBase | None = None,
        compilable: bool = False,
    ) -> None:
        self.max_size = whole_number("max_size", max_size)
        self._engine = Store(self.max_size, 1, _ForeignColumns(self))
        self._set_checkpointer(checkpointer)

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuses to change what only the constructor can, since that would have no effect."""
        fixed = name in _SETTINGS and is_built_in(type(self))  # a subclass may have its own use
        attributes = vars(self)
        if fixed and "_engine" in attributes and attributes.get(name, value) != value:
            raise AttributeError(
                f"{name} is fixed once a {type(self).__name__} is made; make another storage"
            )
        super().__setattr__(name, value)

    @abstractmethod
    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        """Write one record at an integer `cursor`, or a batch at a tensor of them."""

    @abstractmethod
    def get(self, index: Any) -> Any:
        """One record for an integer; else a batch, or a list of records to be collated."""

    @abstractmethod
    def __len__(self) -> int: ...

    def _empty(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not implement _empty")

    @property
    def shape(self) -> torch.Size:
        """The stored records' shape, steps first."""
        return torch.Size([len(self)])

    def __getitem__(self, index: Any) -> Any:
        return self.get(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.set(index, value)
        self._announce(index)

    def attach(self, buffer: Any) -> None:
        """Call `buffer.mark_update(index)` after each new record that this process writes here.

        Buffers on this storage, and their built-in samplers, see every write without this.
        """
        if not callable(getattr(buffer, "mark_update", None)):
            raise TypeError(f"{type(buffer).__name__} has no mark_update to be told of writes")
        binding = getattr(buffer, "_binding", None)
        sees_writes = binding is not None and binding.store is self._engine
        if not sees_writes and not any(buffer is other for other in self._write_listeners):
            self._write_listeners = _Listeners([*self._write_listeners, buffer])

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(self.shape[0]))

    def contains(self, index: Any = ABSENT, *, item: Any = ABSENT) -> Any:
        """Whether `index` (also named `item`), or each of a tensor of them, holds a record."""
        slots = to_slots(either("index", index, "item", item))
        stored = (slots >= 0) & (slots < self.shape[0])
        return stored if slots.ndim else bool(stored)

    def __contains__(self, index: int) -> bool:
        return bool(self.contains(index))

    def flatten(self) -> Storage:
        """The same records in one dimension, following later writes."""
        from relive.api.storages.flat import FlatStorage

        return self if self.ndim == 1 else FlatStorage(self)

    def as_dataset(self, *, share_memory: bool = True) -> StorageDataset:
        """A map-style dataset of the records, for a DataLoader."""
        from relive.api.dataloader import StorageDataset

        return StorageDataset(self, share_memory=share_memory)

    def register_save_hook(self, hook: Hook) -> None:
        """`dumps` saves what `hook(records)` makes of a copy of the records. It may take `path`."""
        if not is_layout_hook(hook):
            self._hooks.on_save.append(hook)

    def register_load_hook(self, hook: Hook) -> None:
        """`loads` restores what `hook(saved)` makes of the saved records."""
        if not is_layout_hook(hook):
            self._hooks.on_load.append(hook)

    def __repr__(self) -> str:
        return describe_part(self)

    # What buffers, samplers and writers call. Built-in storages have shortcuts for all of it.

    def _announce(self, index: Any) -> None:
        for listener in self._write_listeners:
            listener.mark_update(index)

    def _get_checkpointer(self) -> StorageCheckpointerBase:
        self._set_checkpointer(vars(self).get("_checkpointer") or self._default_checkpointer())
        return self._checkpointer

    def _set_checkpointer(self, given: Any) -> None:
        if given is not None:
            checkpointer = checked_checkpointer(given)
            checkpointer._serve(self)
            self._checkpointer = checkpointer

    def _ring(self) -> Ring:
        """With the lock held, the ring, which follows the length that the subclass reports."""
        store, length = self._engine, min(len(self), self.max_size)
        if length < store.ring.stored():
            store.clear(keep_write_count=True)
        if length > store.ring.stored():
            filled = torch.arange(store.ring.stored(), length, device=CPU)
            store.replace(filled, len(filled), 0)
        return store.ring

    def _append(self, data: Any, step_axis: int) -> tuple[int, int]:
        with self._engine.lock:
            ring = self._ring()
            row, written = ring.cursor, ring.counters[WRITTEN]
            if step_axis == ONE_STEP:
                count = 1
                self.set(row, data)
            else:
                data = swap_dims(data, step_axis)
                count = count_records(data)
                self.set((row + torch.arange(count, device=CPU)) % ring.period, data)
            if self._engine.ring.counters[WRITTEN] == written:  # no built-in `set` took note
                self._engine.append(count, 0)
            return row, count

    def _replace(self, slots: Tensor, data: Any, writes: int) -> None:
        kept = (slots >= 0).nonzero()[:, 0]
        if len(kept):
            picked = (
                [data[n] for n in kept.tolist()] if isinstance(data, list) else take(data, kept)
            )
            self.set(slots[kept], picked)

    def _write_at(self, index: Any, data: Any) -> None:
        with self._engine.lock:
            self._engine.flush()
            written = self._ring().counters[WRITTEN]
            self.set(index, data)
            if self._engine.ring.counters[WRITTEN] == written:
                slots = to_slots(index).reshape(-1)
                self._note_written(slots, len(slots))

    def _note_written(self, slots: Tensor, writes: int) -> None:
        """Account for records that `set` put in `slots` without the store's knowledge."""
        self._engine.replace(slots, len(slots), writes)

    def _read(
        self, slots: Tensor, next_slots: Tensor | None = None, with_index: bool = True
    ) -> Any:
        """The records in `slots`, with the entries under "next" of those in `next_slots`."""
        if slots.ndim > 1 and self._lists_records:  # a user's `get` need not know such an index
            return [self._read(row) for row in slots]
        coordinates = self._engine.ring.coordinates(slots)
        data = self.get(coordinates if self.ndim == 1 else coordinates.unbind(-1))
        return data if next_slots is None else with_next_of(data, self._read(next_slots))

    def _unlocked_reader(
        self, slots: Tensor, next_slots: Tensor | None
    ) -> Callable[[], Any] | None:
        """With the lock held, a `_read` that is safe to run without it, though it may tear."""
        return None

    def _get(self, index: Any, swap: int) -> Any:
        """`get`, of the records seen with dimensions 0 and `swap` swapped."""
        if not swap:
            return self.get(index)
        data = self.get(slice(None))
        listed = type(data) is list and self._lists_records
        return take(swap_dims(stack(data) if listed else data, swap), index)

    def _patch(self, index: Any, value: Any, swap: int = 0) -> None:
        self.set(index, value)

    def _patch_key(self, path: Path, index: Any, value: Any, swap: int = 0) -> None:
        data = self.get(index)
        data[path if len(path) > 1 else path[0]] = value
        self.set(index, data)

    def _plan_entries(self, slots: Tensor, entries: dict[Path, Any]) -> Callable[[], None]:
        """With the lock held, check new values for stored entries; -1 skips a record.

        Returns what writes them.
        """
        flat, store = slots.reshape(-1), self._engine
        kept = (flat >= 0).nonzero()[:, 0]
        rows = {}
        for path, values in entries.items():
            if store.columns.read_key(path, flat[kept] if len(kept) else kept.new_zeros(1)) is None:
                raise KeyError(f"the records have no {describe(path)}")
            tensor = to_tensor(values, path)
            if tensor.shape[: slots.ndim] != slots.shape:
                raise ValueError(
                    f"{describe(path)} has shape {[*tensor.shape]} for {[*slots.shape]} records"
                )
            rows[path] = tensor.reshape(len(flat), *tensor.shape[slots.ndim :])
        edited = self._edited(flat[kept], {path: values[kept] for path, values in rows.items()})

        def write() -> None:
            if len(kept) and rows:
                store.flush()
                self._patch(index_of(flat[kept], store.ring), edited)

        return write

    def _edited(self, slots: Tensor, rows: dict[Path, Tensor]) -> Any:
        """What `_patch` needs to give these records these entries."""
        data = self._read(slots, None, False) if len(slots) else []
        for path, values in rows.items():
            if isinstance(data, list):
                data = [
                    with_entry(item, path, v.clone()) for item, v in zip(data, values, strict=True)
                ]
            else:
                data = with_entry(data, path, values)
        return data

    def _clear(self, *, keep_write_count: bool) -> None:
        self._empty()
        self._engine.clear(keep_write_count=keep_write_count)

    def _view_of_key(self, path: Path, swap: int) -> Tensor | None:
        """With the lock held, one entry of every record, if that needs no other to be read."""
        return None

    def _stats(self) -> dict[str, Any]:
        return {}

    def _records_store(self) -> Store:
        return self._engine

    def _recipe(self) -> dict[str, Any]:
        return recipe_of(type(self), constructor_arguments(self), None)

    @cached_property
    def _hooks(self) -> Hooks:
        return Hooks()

    def _save(self, save: Save) -> None:
        save.copy_rows()
        with self._engine.lock:
            save.encode(self._role, self._snapshot_for(save))

    def _snapshot_for(self, save: Save) -> dict[str, Any]:
        if self._hooks.on_save:
            return self._hooks.before_save(self._snapshot(), save.directory)
        return save.with_rows_written(self._snapshot())

    def _load(self, state: dict[str, Any]) -> None:
        with self._engine.change():
            self._restore(self._hooks.after_load(state))

    def _snapshot(self) -> dict[str, Any]:
        return {"ring": self._engine.snapshot(), "records": self.state_dict()}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._engine.restore(saved["ring"])
        self.load_state_dict(saved["records"])


class _Listeners(list[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # they belong to this process


def swap_dims(data: Any, dim: int) -> Any:
    if dim == 0:
        return data
    if hasattr(data, "batch_size"):
        return data.transpose(0, dim)
    return map_tensors(data, lambda tensor: tensor.transpose(0, dim), lambda a: a.swapaxes(0, dim))


class _ForeignColumns(Columns):
    """Stands for records that a user's storage keeps; the "data" of a write is their number."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    @property
    def readable(self) -> bool:  # type: ignore[override]
        return "_engine" in vars(self._storage)  # not yet, halfway through unpickling

    def check(self, data: int, lead_dims: int, swap: int = 0, *, partial: bool = False) -> Checked:
        rows: Sized = range(data)
        return Checked((data,), rows)

    def write_at(self, rows: Any, slots: Tensor) -> None:
        pass

    def read(self, slots: Tensor, next_slots: Tensor | None = None) -> Any:
        return self._storage._read(slots, next_slots)

    def read_key(self, path: Path, slots: Tensor) -> Any:
        return entries_of(self._storage.get(slots), path) if self.readable else None

    def snapshot(self) -> dict[str, Any]:
        return {}

    def restore(self, arena: Arena, ring: Ring, saved: dict[str, Any]) -> None:
        pass

    def blank(self) -> Columns:
        return _ForeignColumns(self._storage)

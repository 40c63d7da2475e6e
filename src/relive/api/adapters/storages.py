"""A storage as `Records`, with whatever methods of it a user has written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from relive.api.recipes import arguments_in
from relive.api.storages.checkpointers import StorageCheckpointerBase, checked_checkpointer
from relive.api.storages.records import StorageRecords
from relive.api.storages.resident import ResidentRecords
from relive.device.store import DeviceStore
from relive.engine.arena import Arena
from relive.engine.columns import ONE_STEP, Checked, Columns, Keys, Snapshot, Sources
from relive.engine.ring import Ring
from relive.engine.store import NewPriorities, Store, atomic
from relive.engine.transaction import check_new_priorities
from relive.fields.tensor_columns import TensorColumns
from relive.records.items import count_records
from relive.records.selecting import assemble, entries_of, map_records, only
from relive.records.structure import Path, lookup, nest, swap_dims, take
from relive.runtime.devices import CPU
from relive.runtime.origins import is_custom

_OVERRIDABLE = ("get", "set", "__len__", "_empty", "state_dict", "load_state_dict")


class AnyStorage(Protocol):
    """`Storage`, which imports this module."""

    _engine: Store
    _checkpointer: StorageCheckpointerBase | None

    @property
    def _engine_records(self) -> StorageRecords: ...
    def get(self, index: object) -> Any: ...
    def set(self, cursor: object, data: object, *, set_cursor: bool = True) -> None: ...
    def __len__(self) -> int: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...
    def _empty(self) -> None: ...
    def _recipe(self) -> dict[str, Any]: ...


def records_of(storage: AnyStorage) -> StorageRecords:
    """The same object each time."""
    if isinstance(storage._engine_records, ResidentRecords):
        raise TypeError(
            "this needs an ordinary storage; a resident one works only through the ReplayBuffer "
            "that is made with it"
        )
    return storage._engine_records


def device_store_of(storage: AnyStorage) -> DeviceStore | None:
    """That of a resident storage."""
    store = getattr(storage, "_engine", None)  # which a user's storage may lack
    return store if isinstance(store, DeviceStore) else None


def resident_records_of(storage: AnyStorage) -> ResidentRecords | None:
    records: object = device_store_of(storage) and storage._engine_records
    return records if isinstance(records, ResidentRecords) else None


def choose_records(storage: AnyStorage) -> Any:
    """`StorageRecords`, or of a resident storage `ResidentRecords`."""
    kind = type(storage)
    if not hasattr(storage, "_engine"):
        raise TypeError(f"{kind.__name__}.__init__ must call super().__init__(max_size)")
    if isinstance(storage._engine.columns, ForeignColumns):
        return ForeignRecords(storage)
    overridden = {name for name in _OVERRIDABLE if is_custom(kind, name)}
    if (resident := device_store_of(storage)) is not None:
        if overridden:
            raise ValueError(f"a resident buffer would not call {kind.__name__}.{min(overridden)}")
        return ResidentRecords(resident)
    if overridden:
        return OverriddenRecords(storage, overridden)
    return StorageRecords(storage, storage._engine)


def recipe_of_storage(storage: AnyStorage) -> dict[str, Any]:
    return storage._recipe()


def arguments_of_storage(storage: AnyStorage) -> dict[str, Any]:
    """Those that make a built-in storage again, with the user's codecs that a recipe only names."""
    arguments, columns = arguments_in(storage._recipe()), storage._engine.columns
    if "fields" in arguments and isinstance(columns, TensorColumns):
        arguments["fields"] = columns.kinds.by_path
    return arguments


def set_checkpointer(storage: AnyStorage, given: object) -> None:
    if given is not None:
        checkpointer: Any = checked_checkpointer(given)
        checkpointer._serve(storage)
        storage._checkpointer = checkpointer


def sees_writes(listener: object, store: Store) -> bool:
    """Whether it is a buffer or a sampler whose indexes the store keeps up to date."""
    bound = getattr(getattr(listener, "_binding", None), "store", None)
    return store is bound or store is getattr(listener, "_engine", None)


class OverriddenRecords(StorageRecords):
    """Those of a user's subclass of a built-in storage, whose methods no shortcut may skip."""

    def __init__(self, storage: AnyStorage, overridden: set[str]) -> None:
        super().__init__(storage, storage._engine)
        self._storage, self._overridden = storage, overridden
        self._gets_directly, self.sets_directly = "get" not in overridden, "set" not in overridden
        self.is_direct = self._gets_directly and self.sets_directly

    def length(self) -> int:
        return len(self._storage)

    def read(
        self,
        slots: Tensor,
        sources: Sources | None = None,
        keys: Keys | None = None,
        with_index: bool = True,
    ) -> Any:
        store = self.store
        if self._gets_directly:
            return super().read(slots, sources, keys, with_index)
        data = _read(self._storage, store.ring, self.lists_records, slots, sources, keys)
        return store.columns.as_batch(data, slots.ndim, annotated=store.indexed or bool(sources))

    def unlocked_reader(
        self, slots: Tensor, sources: Sources | None, keys: Keys | None
    ) -> Callable[[], Any] | None:
        return super().unlocked_reader(slots, sources, keys) if self._gets_directly else None

    @atomic
    def get(self, index: object, swap: int) -> Any:
        if self._gets_directly:
            return super().get(index, swap)
        if swap:
            return self._get_swapped(self._storage.get(slice(None)), index, swap)
        return self._storage.get(index)

    def view_of_key(self, path: Path, swap: int) -> Tensor | None:
        return super().view_of_key(path, swap) if self._gets_directly else None

    def append(
        self, data: object, step_axis: int, priorities: NewPriorities | None = None
    ) -> tuple[int, int]:
        if self.sets_directly:
            return super().append(data, step_axis, priorities)
        return self._append_by_set(data, step_axis, priorities)

    def replace(
        self, slots: Tensor, data: Any, writes: int, priorities: NewPriorities | None = None
    ) -> None:
        if self.sets_directly:
            super().replace(slots, data, writes, priorities)
        elif len(kept := (slots >= 0).nonzero()[:, 0]):
            is_list = isinstance(data, list)
            picked = [data[n] for n in kept.tolist()] if is_list else take(data, kept)
            self._set(
                slots[kept],
                picked,
                lambda: self.store.replace(slots, len(slots), writes, priorities),
                lambda: slots,
                priorities,
            )

    def write_at(self, index: object, data: object) -> None:
        if self.sets_directly:
            return super().write_at(index, data)
        self.tracked(lambda: self._storage.set(index, data), lambda _: self._note_written(index))

    @atomic
    def clear(self, *, keep_write_count: bool) -> None:
        if "_empty" in self._overridden:
            self._storage._empty()
        super().clear(keep_write_count=keep_write_count)

    @atomic
    def patch(self, index: object, value: object, swap: int = 0) -> None:
        if self.sets_directly or swap:
            return super().patch(index, value, swap)
        self.store.flush()
        self._storage.set(index, value, set_cursor=False)

    def patch_key(self, path: Path, index: object, value: object, swap: int = 0) -> None:
        if self.lists_records:  # whose `set` takes whole records
            return super().patch_key(path, index, value, swap)
        self.patch(index, nest(path, value), swap)

    def snapshot(self) -> Snapshot:
        is_own = "state_dict" in self._overridden
        return self._storage.state_dict() if is_own else super().snapshot()

    def restore(self, saved: Snapshot) -> None:
        self._storage.load_state_dict(saved)

    def saved_store(self) -> Store | None:
        has_own_format = self._overridden & {"state_dict", "load_state_dict"}
        return None if has_own_format else super().saved_store()

    @atomic
    def _append_by_set(
        self, data: object, step_axis: int, priorities: NewPriorities | None
    ) -> tuple[int, int]:
        store, ring = self.store, self.ring()
        row, count = ring.cursor, 1
        if step_axis != ONE_STEP:
            count = count_records(data := swap_dims(data, step_axis))
        rows = (row + torch.arange(count, device=CPU)) % ring.period
        self._set(
            row if step_axis == ONE_STEP else rows,
            data,
            lambda: store.append(count, 0, priorities),
            lambda: store.ring.slots_from(row, count),
            priorities,
        )
        return row, count

    @atomic
    def _set(
        self,
        index: object,
        data: object,
        commit: Callable[[], object],
        slots: Callable[[], Tensor],
        priorities: NewPriorities | None,
    ) -> None:
        """The user's `set`, then `commit` if the store saw no write, or else the priorities."""
        if priorities is not None:
            check = self.store.indexes[priorities.name].check_priorities
            check_new_priorities(check, priorities.values)
        committed: list[object] = []
        self.tracked(lambda: self._storage.set(index, data), lambda _: committed.append(commit()))
        if priorities is not None and not committed:
            owner = self.store.indexes[priorities.name]
            owner.update(owner.prioritize, slots(), priorities.values)


class ForeignRecords(OverriddenRecords):
    """Those that a user's storage keeps itself. Its store has only the ring and the indexes."""

    is_foreign = True
    source: StorageRecords | None = None  # of a flat view

    def __init__(self, storage: AnyStorage) -> None:
        super().__init__(storage, set(_OVERRIDABLE))

    def ring(self) -> Ring:
        store = self.store
        length = min(len(self._storage), store.ring.max_size)
        if length < store.ring.stored():
            store.clear(keep_write_count=True)
        if length > store.ring.stored():
            filled = torch.arange(store.ring.stored(), length, device=CPU)
            store.replace(filled, len(filled), 0)
        return store.ring

    def records_store(self) -> Store:
        return self.store if self.source is None else self.source.records_store()

    @atomic
    def patch(self, index: object, value: object, swap: int = 0) -> None:
        self.store.flush()
        self._storage.set(index, value)

    @atomic
    def patch_key(self, path: Path, index: object, value: object, swap: int = 0) -> None:
        self.store.flush()
        data = self._storage.get(index)
        data[path if len(path) > 1 else path[0]] = value
        self._storage.set(index, data)

    def snapshot(self) -> Snapshot:
        return {"ring": self.store.snapshot(), "records": self._storage.state_dict()}

    def restore(self, saved: Snapshot) -> None:
        self.store.restore(saved["ring"])
        self._storage.load_state_dict(saved["records"])


class ForeignColumns(Columns):
    """Stands for records that a user's storage keeps; the "data" of a write is their number."""

    lists_records = True

    def __init__(self, storage: AnyStorage) -> None:
        self._storage = storage

    @property
    def readable(self) -> bool:  # type: ignore[override]
        return "_engine" in vars(self._storage)  # not yet, halfway through unpickling

    def check(self, data: int, lead_dims: int, swap: int = 0, *, partial: bool = False) -> Checked:
        return Checked((data,), range(data))

    def write_at(self, rows: object, slots: Tensor) -> None:
        pass

    def read(self, slots: Tensor, sources: Sources | None = None, keys: Keys | None = None) -> Any:
        return _read(self._storage, self.ring, True, slots, sources, keys)

    def read_key(self, path: Path, slots: Tensor) -> Any:
        return entries_of(self._storage.get(slots), path) if self.readable else None

    def snapshot(self) -> Snapshot:
        return {}

    def restore(self, arena: Arena, ring: Ring, saved: Snapshot) -> None:
        pass

    def blank(self) -> Columns:
        return ForeignColumns(self._storage)


def _read(
    storage: AnyStorage,
    ring: Ring,
    lists_records: bool,
    slots: Tensor,
    sources: Sources | None,
    keys: Keys | None,
) -> Any:
    """`Columns.read`, through a user's `get`."""

    def fetch(slots: Tensor, path: Path, keys: Keys | None, unneeded: Keys) -> Any:
        if slots.ndim > 1 and lists_records:  # a user's `get` need not know such an index
            return [fetch(row, path, keys, unneeded) for row in slots]
        coordinates = ring.coordinates(slots)
        data = storage.get(coordinates if ring.ndim == 1 else coordinates.unbind(-1))
        depth = slots.ndim * lists_records
        return map_records(lambda record: only(lookup(record, path), keys), data, depth)

    return assemble(fetch, slots, sources or {}, keys, slots.ndim * lists_records)

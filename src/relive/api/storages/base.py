"""The base class of storages."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from typing_extensions import Self

from relive.api.adapters.storages import (
    ForeignColumns,
    ForeignRecords,
    choose_records,
    records_of,
    resident_records_of,
    sees_writes,
    set_checkpointer,
)
from relive.api.arguments import ABSENT, Argument, either
from relive.api.checkpointed import Checkpointed
from relive.api.parts import describe_part
from relive.api.recipes import constructor_arguments, recipe_of
from relive.api.storages import indexing
from relive.api.storages.checkpointers import StorageCheckpointerBase, is_layout_hook
from relive.api.storages.records import StorageRecords
from relive.checkpoint.hooks import NO_HOOKS_MESSAGE, Hook
from relive.engine import sharing  # noqa: F401  (importing it enables it)
from relive.engine.store import Store
from relive.records.convert import to_slots
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_built_in

if TYPE_CHECKING:
    from relive.api.dataloader import StorageDataset

_SETTINGS = (
    *("max_size", "ndim", "device", "resident", "scratch_dir", "stack_dim"),
    *("compression_fn", "decompression_fn", "compression_level"),
)


class Storage(Checkpointed, ABC):
    """The base class of storages, which keep a buffer's records.

    A subclass implements `set`, `get` and `__len__`; `_empty` if the buffer is to be emptied; and
    `state_dict` and `load_state_dict` if it is to be saved. Its records fill the slots 0, 1, 2 and
    so on, and a buffer's calls to it never overlap.

    `storage[index]` reads records, `storage[index] = data` writes new ones, and `len(storage)`
    counts them. The settings of a built-in storage, such as `max_size`, cannot be assigned.

    Args:
        max_size: the most records that it holds.
        checkpointer: one of TorchRL's choices of layout, all of which mean Relive's one format.
            None means the default.
        compilable: accepted for TorchRL's programs, and has no effect.

    Attributes:
        max_size: the most records that it holds.
        ndim: how many leading dimensions count records.
    """

    _role = "storage"
    ndim = 1
    _default_checkpointer: ClassVar[type[StorageCheckpointerBase]] = StorageCheckpointerBase
    _checkpointer: StorageCheckpointerBase | None = None
    supports_conditional_update = True
    checkpointer = Argument(lambda self: self._get_checkpointer(), set_checkpointer)

    def __init__(
        self,
        max_size: int,
        checkpointer: StorageCheckpointerBase | None = None,
        compilable: bool = False,
    ) -> None:
        self.max_size = whole_number("max_size", max_size)
        self._engine = Store(self.max_size, 1, ForeignColumns(self))
        set_checkpointer(self, checkpointer)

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
        """Write records.

        Args:
            cursor: an integer for one record, or a tensor of them for a batch.
            data: the record or the batch.
            set_cursor: True for new records, and False for an edit of stored ones.
        """

    @abstractmethod
    def get(self, index: Any) -> Any:
        """Read records.

        Args:
            index: an integer for one record, or a tensor of them for a batch.

        Returns:
            One record for an integer. Otherwise a batch, or a list of records for the buffer to
            collate.
        """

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
        self._engine_records.announce(index)

    def attach(self, buffer: Any) -> None:
        """Have an object told of each new record that this process writes here.

        Buffers on this storage, and their built-in samplers, see every write without this.

        Args:
            buffer: its `mark_update(index)` is called after each write.

        Raises:
            TypeError: if it has no `mark_update`.
        """
        if not callable(getattr(buffer, "mark_update", None)):
            raise TypeError(f"{type(buffer).__name__} has no mark_update to be told of writes")
        if not sees_writes(buffer, self._engine):
            self._engine_records.listen(buffer)

    def __iter__(self) -> Iterator[Any]:
        resident = resident_records_of(self)  # whose rows may have a gap
        rows = range(self.shape[0]) if resident is None else resident.rows().tolist()
        return (self[row] for row in rows)

    def contains(self, index: Any = ABSENT, *, item: Any = ABSENT) -> Any:
        """Tell whether slots hold records.

        Args:
            index: an integer, or a tensor of them.
            item: another name for `index`. Give one of the two.

        Returns:
            A bool for an integer, or else a tensor of them.
        """
        slots = to_slots(either("index", index, "item", item))
        if (resident := resident_records_of(self)) is None:
            stored = (slots >= 0) & (slots < self.shape[0])
        else:
            stored = torch.isin(slots, resident.rows())
        return stored if slots.ndim else bool(stored)

    def __contains__(self, index: int) -> bool:
        return bool(self.contains(index))

    def flatten(self) -> Storage:
        """View the records in one dimension, step by step and lane by lane.

        Returns:
            A storage that follows later writes to this one. With `ndim=1`, this one itself.
        """
        return self if self.ndim == 1 else FlatStorage(self)

    def as_dataset(self, *, share_memory: bool = True) -> StorageDataset:
        """Make a map-style dataset of the records, for a DataLoader.

        Args:
            share_memory: move the records to shared memory where that is possible, so that workers
                see later writes.

        Returns:
            A `StorageDataset`.

        Raises:
            ValueError: if the storage has more than one dimension; `flatten` it first.
        """
        from relive.api.dataloader import StorageDataset

        return StorageDataset(self, share_memory=share_memory)

    def register_save_hook(self, hook: Hook) -> None:
        """Have `dumps` save what a function makes of the records, in place of them.

        Hooks run in the order that they were registered. They are not saved or pickled.

        Args:
            hook: gets a copy of all the records, and `path=` if it takes that, and returns what to
                save.

        Raises:
            TypeError: if the storage is a `FrameStorage`, is resident, or has text, `fields` or
                `share_next`.
        """
        self._add_hook(self._engine_records.hooks.on_save, hook)

    def register_load_hook(self, hook: Hook) -> None:
        """Have `loads` restore what a function makes of the saved records.

        Args:
            hook: gets what was saved, and returns the records.

        Raises:
            TypeError: if the storage is a `FrameStorage`, is resident, or has text, `fields` or
                `share_next`.
        """
        self._add_hook(self._engine_records.hooks.on_load, hook)

    def __repr__(self) -> str:
        return describe_part(self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        vars(twin).pop("_engine_records", None)  # which would call this one's methods
        return twin

    @cached_property
    def _engine_records(self) -> StorageRecords:
        records: StorageRecords = choose_records(self)
        return records

    def _saveable(self) -> StorageRecords:
        return self._engine_records

    def _recipe(self) -> dict[str, Any]:
        return recipe_of(type(self), constructor_arguments(self), None)

    def _get_checkpointer(self) -> StorageCheckpointerBase | None:
        set_checkpointer(self, self._checkpointer or self._default_checkpointer())
        return self._checkpointer

    def _add_hook(self, hooks: list[Hook], hook: Hook) -> None:
        if not is_layout_hook(hook):
            if not self._engine.columns.takes_hooks:
                raise TypeError(NO_HOOKS_MESSAGE)
            hooks.append(hook)


class FlatStorage(Storage):
    """Follows `source`, step by step and lane by lane. Reads are copies; writes only edit."""

    def __init__(self, source: Storage) -> None:
        super().__init__(source.max_size)
        self.source, self._source = source, records_of(source)

    def __len__(self) -> int:
        return len(self.source)

    def get(self, index: Any) -> Any:
        return self._source.store.atomically(lambda: self._source.read(self._slots(index)))

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        store = self._source.store
        store.atomically(lambda: store.patch(self._slots(cursor), data))

    @cached_property
    def _engine_records(self) -> StorageRecords:
        records = ForeignRecords(self)
        records.source, records.lists_records = self._source, self._source.lists_records
        return records

    def _slots(self, index: Any) -> Tensor:
        return indexing.select(indexing.normalise(index), (len(self),))

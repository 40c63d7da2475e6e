"""A storage for records whose tensors differ in shape, or that hold text."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    TensorDict,
    TensorDictBase,
    lazy_stack,
)
from torch import Tensor

from relive.api.storages import indexing
from relive.api.storages.lists import ListStorage
from relive.fields.object_columns import ObjectColumns, entries_of, with_next_of
from relive.records.convert import stack_exactly
from relive.records.items import as_tensordict, can_stack
from relive.records.structure import Path, dict_like, is_batched, lookup, names_of, take
from relive.records.tensordicts import name_dims, new_tensordict
from relive.runtime.numbers import UNBOUNDED, whole_number

_MOST_DIMS = 64
_IMMUTABLE = frozenset((str, bytes, int, float, bool, type(None), torch.dtype))


class LazyStackStorage(ListStorage):
    """Holds copies of records of any shapes and keys, and reads a batch as a lazy stack.

    The records are stacked along `stack_dim` of their batch size. Dicts become TensorDicts.

    >>> storage = LazyStackStorage(10)
    >>> storage.set(0, {"tokens": torch.arange(2), "text": "hi"})
    >>> storage.set(1, {"tokens": torch.arange(3), "text": "hello"})
    >>> batch = storage.get([1, 0])
    >>> list(batch["text"]), batch.get("tokens", as_list=True)
    (['hello', 'hi'], [tensor([0, 1, 2]), tensor([0, 1])])
    """

    def __init__(
        self,
        max_size: int | None = None,
        *,
        compilable: bool = False,
        stack_dim: int = 0,
        device: torch.device | str | int | None = None,
    ) -> None:
        self.stack_dim = whole_number("stack_dim", stack_dim, -_MOST_DIMS)
        self.device = None if device is None else torch.device(device)
        columns = _RaggedColumns(self.device, self.stack_dim)
        self._start(UNBOUNDED if max_size is None else max_size, 1, columns)

    def _read(
        self, slots: Tensor, next_slots: Tensor | None = None, with_index: bool = True
    ) -> Any:
        batch = _stacked(super()._read(slots, next_slots, with_index), slots.ndim, self.stack_dim)
        # Info and returns are written along the first dimension.
        if self.stack_dim and (self._engine.indexed or next_slots is not None):
            record_dims = batch.ndim - slots.ndim if is_batched(batch) else 0
            if self.stack_dim % (record_dims + 1):
                raise ValueError(
                    f"stack_dim={self.stack_dim} puts the records' own dimensions first, but "
                    "TensorDictReplayBuffer and NStep need the sampled one there; use stack_dim=0"
                )
        return batch

    def _select(self, index: Any, swap: int) -> Any:
        outer, inner = indexing.split_at(indexing.normalise(index), self.ndim)
        store = self._engine
        with store.lock:
            slots = indexing.select(outer, store.ring.shape, swap)
            records = store.columns.read(slots)
            if store.indexed:
                records = self._with_index(records, slots)
        return _stacked(records, slots.ndim, self.stack_dim, inner)


class _RaggedColumns(ObjectColumns):
    """Copies records on their way in and out, as a lazy stack would expose the stored ones."""

    def __init__(self, device: torch.device | None, stack_dim: int) -> None:
        super().__init__(device)
        self.stack_dim = stack_dim

    def read(self, slots: Tensor, next_slots: Tensor | None = None) -> Any:
        records = self._pick(slots.tolist())
        if next_slots is not None:
            records = with_next_of(records, self._pick(next_slots.tolist()))
        return independent_copy(records)

    def read_key(self, path: Path, slots: Tensor) -> Any:
        return entries_of(self._pick(slots.tolist()), path)

    def entries(self, paths: Sequence[Path], slots: Tensor) -> dict[Path, Any]:
        records = self._pick(slots.tolist())
        return {path: [lookup(record, path) for record in records] for path in paths}

    def snapshot(self) -> dict[str, Any]:
        # Whoever hands a snapshot out copies its tensors, but not its other objects.
        return {"items": independent_copy(self.items[: self.ring.length], keep_tensors=True)}

    def blank(self) -> _RaggedColumns:
        return _RaggedColumns(self.device, self.stack_dim)

    def _storable(self, item: Any) -> Any:
        if isinstance(item, Mapping) and not is_batched(item):
            item = as_tensordict(item)
        stacks = is_batched(item) or isinstance(item, Tensor)
        if stacks and not -item.ndim - 1 <= self.stack_dim <= item.ndim:
            raise ValueError(
                f"records of shape {[*item.shape]} cannot be stacked along "
                f"stack_dim={self.stack_dim}"
            )
        return independent_copy(super()._storable(item))


def _stacked(records: Any, depth: int, dim: int, inner: tuple[Any, ...] = ()) -> Any:
    """Lists nested `depth` deep as one batch of each record's `inner`. Odd ones stay lists."""
    if depth == 0 or type(records) is not list:
        return take(records, inner) if inner else records
    members = [_stacked(record, depth - 1, dim, inner) for record in records]
    if not members:
        return TensorDict(batch_size=[0])
    first = members[0]
    if dim < 0 and hasattr(first, "ndim"):
        dim += first.ndim + 2 - depth  # so that outer lists come before inner ones
    if all(isinstance(member, TensorDictBase) for member in members):
        return LazyStackedTensorDict(*members, stack_dim=dim)
    if is_batched(first) and all(type(member) is type(first) for member in members):
        return lazy_stack(members, dim)
    dense = all(isinstance(member, Tensor) for member in members) and can_stack(members)
    if dense and all(member.shape == first.shape for member in members):
        return stack_exactly(members, dim)
    return members


def independent_copy(value: Any, keep_tensors: bool = False) -> Any:
    """A copy that shares nothing mutable with `value`, and is outside any autograd graph."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if isinstance(value, Tensor):
        if keep_tensors:
            return value
        return (value.detach() if value.requires_grad else value).clone()
    if kind is TensorDict:
        entries = {key: independent_copy(entry, keep_tensors) for key, entry in value.items()}
        made = new_tensordict(entries, value.batch_size, value.device)
        if value.ndim and any(value.names):
            name_dims(made, value.names)
        return made
    if kind is NonTensorData:
        data = independent_copy(value.data, keep_tensors)
        return NonTensorData(data, batch_size=value.batch_size, device=value.device)
    if isinstance(value, LazyStackedTensorDict):
        members = independent_copy(list(value.tensordicts), keep_tensors)
        name = names[value.stack_dim] if (names := names_of(value)) else None
        return kind(*members, stack_dim=value.stack_dim, stack_dim_name=name)
    if kind in (list, tuple):
        return kind(independent_copy(entry, keep_tensors) for entry in value)
    if isinstance(value, dict):
        entries = {key: independent_copy(entry, keep_tensors) for key, entry in value.items()}
        return entries if kind is dict else dict_like(value, entries)
    if isinstance(value, TensorDictBase):
        return independent_copy(value.to_tensordict(), keep_tensors)
    if is_batched(value):
        return kind.from_tensordict(
            independent_copy(value.to_tensordict(retain_none=False), keep_tensors)
        )
    return copy.deepcopy(value)

"""Records that are arbitrary Python objects, held by reference in one process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDict, TensorDictBase, lazy_stack
from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.columns import Checked, Columns, Keys, Sources
from relive.engine.ring import Ring
from relive.records.convert import cast, stack_exactly, to_tensor
from relive.records.items import (
    as_tensordict,
    can_stack,
    detached,
    independent_copy,
    private_copy,
    unstack,
)
from relive.records.patching import patched
from relive.records.schema import INDEX_KEY
from relive.records.selecting import assemble, map_records, only, with_entry
from relive.records.structure import Path, is_batched, lookup, map_tensors, take
from relive.runtime.torch_modes import ordinary_tensors

_ONE_DIMENSION = "a list of records takes an index of one dimension"


class ObjectColumns(Columns):
    lists_records = True

    def __init__(self, device: torch.device | None) -> None:
        self.device = device

    def map(self, arena: Arena, ring: Ring) -> None:
        self.ring = ring
        self._indexed = arena.meta["indexed"]
        if arena.held is None:
            arena.hold([])
        self.items: list[Any] = arena.held

    def check(
        self, data: object, lead_dims: int, swap: int = 0, *, partial: bool = False
    ) -> Checked:
        if lead_dims > 1:
            raise IndexError(_ONE_DIMENSION)
        items = [self._storable(item) for item in (unstack(data, swap) if lead_dims else [data])]
        return Checked((len(items),) * lead_dims, items)

    def write(self, rows: list[Any], first: int) -> None:
        if first <= len(self.items) and first + len(rows) <= self.ring.period:
            self.items[first : first + len(rows)] = rows
        else:
            super().write(rows, first)

    def write_at(self, rows: list[Any], slots: Tensor) -> None:
        places = slots.reshape(-1).tolist()
        self.items += [None] * (max(places, default=-1) + 1 - len(self.items))
        for slot, item in zip(places, rows, strict=True):
            if slot >= 0:
                self.items[slot] = item

    def clear(self) -> None:
        self.items.clear()

    def read(self, slots: Tensor, sources: Sources | None = None, keys: Keys | None = None) -> Any:
        if not sources and keys is None:
            return self._fetch(slots)
        return assemble(self._fetch, slots, sources or {}, keys, slots.ndim)

    def read_key(self, path: Path, slots: Tensor) -> Any:
        values = self._fetch(slots, path)
        return None if slots.ndim and any(value is None for value in values) else values

    def entries(self, paths: Sequence[Path], slots: Tensor) -> dict[Path, Any]:
        return {path: self._fetch(slots, path) for path in paths}

    def with_index(self, data: Any, slots: Tensor) -> Any:
        if slots.ndim:
            return [self.with_index(item, slot) for item, slot in zip(data, slots, strict=True)]
        return super().with_index(data.copy(), slots) if isinstance(data, TensorDictBase) else data

    def as_edit(self, value: object, slots: Tensor, swap: int, path: Path) -> Any:
        if slots.ndim > 1:
            raise IndexError(_ONE_DIMENSION)
        items, is_number = self.read(slots.view(-1)), isinstance(value, Number)
        values = [value] * len(items) if is_number or not slots.ndim else unstack(value, swap)
        if len(values) != len(items):
            raise ValueError(f"the index selects {len(items)} records; got {len(values)}")

        def edited(old: object, entry: object) -> Any:
            if is_number and isinstance(stored := lookup(old, path), Tensor):
                entry = cast(to_tensor(entry, path), stored.dtype, path).to(stored.device)
                entry = entry.expand(stored.shape).clone()
            return with_entry(old, path, entry)

        records = [*map(edited if path else patched, items, values)]
        return records if slots.ndim else records[0]

    def snapshot(self) -> dict[str, Any]:
        return {"items": self.items[: self.ring.length]}

    def restore(self, arena: Arena, ring: Ring, saved: dict[str, Any]) -> None:
        if "items" not in saved:
            raise ValueError(
                "the saved storage is of another kind than this list of Python objects"
            )
        if len(saved["items"]) != ring.length:
            raise ValueError("the saved records do not match their count")
        arena.hold([self._storable(private_copy(item)) for item in saved["items"]])

    def blank(self) -> ObjectColumns:
        return ObjectColumns(self.device)

    def _fetch(
        self, slots: Tensor, path: Path = (), keys: Keys | None = None, unneeded: Keys = ()
    ) -> Any:
        items = self._pick(slots)
        if not path and keys is None:
            return items
        return map_records(lambda item: only(lookup(item, path), keys), items, slots.ndim)

    def _pick(self, slots: Tensor) -> Any:
        """The items themselves, in lists nested as deep as `slots` has dimensions."""
        numbers, stored, items = slots.numpy(), self.ring.stored(), self.items
        if len(outside := numbers[(numbers < 0) | (numbers >= stored)]):
            raise IndexError(f"index {outside[0]} is outside the {stored} stored records")
        if slots.ndim == 1:
            return [items[slot] for slot in numbers.tolist()]
        return map_records(items.__getitem__, numbers.tolist(), slots.ndim)

    def _storable(self, item: object) -> Any:
        return detached(self._converted(item))

    def _converted(self, item: Any) -> Any:
        if self._indexed and not is_batched(item):
            if not isinstance(item, Mapping):
                raise ValueError(f"this buffer holds TensorDicts; got {type(item).__name__}")
            item = as_tensordict(item)
        if self._indexed and isinstance(item, TensorDictBase) and INDEX_KEY in item.keys():  # noqa: SIM118
            item = item.exclude(INDEX_KEY)  # it is computed when read
        if self.device is not None:
            item = item.to(self.device) if is_batched(item) else map_tensors(item, self._to_device)
        return item

    def _to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device)


class RaggedColumns(ObjectColumns):
    """Copies records on their way in and out, as a lazy stack would expose the stored ones."""

    def __init__(self, device: torch.device | None, stack_dim: int) -> None:
        super().__init__(device)
        self.stack_dim = stack_dim

    def read(self, slots: Tensor, sources: Sources | None = None, keys: Keys | None = None) -> Any:
        return independent_copy(super().read(slots, sources, keys))

    def as_batch(
        self, data: object, dims: int, inner: tuple[Any, ...] = (), *, annotated: bool = False
    ) -> Any:
        batch = _stacked(data, dims, self.stack_dim, inner)
        if annotated and is_batched(batch) and self.stack_dim % (batch.ndim - dims + 1):
            raise ValueError(
                f"stack_dim={self.stack_dim} puts the records' own dimensions first, but "
                "TensorDictReplayBuffer and NStep need the sampled one there; use stack_dim=0"
            )
        return batch

    def snapshot(self) -> dict[str, Any]:
        # Whoever hands a snapshot out copies its tensors, but not its other objects.
        return {"items": independent_copy(self.items[: self.ring.length], keep_tensors=True)}

    def blank(self) -> RaggedColumns:
        return RaggedColumns(self.device, self.stack_dim)

    def _storable(self, item: Any) -> Any:
        if isinstance(item, Mapping) and not is_batched(item):
            item = as_tensordict(item)
        stacks = is_batched(item) or isinstance(item, Tensor)
        if stacks and not -item.ndim - 1 <= self.stack_dim <= item.ndim:
            raise ValueError(
                f"records of shape {[*item.shape]} cannot be stacked along "
                f"stack_dim={self.stack_dim}"
            )
        item = self._converted(item)
        if not torch.is_inference_mode_enabled():
            return independent_copy(item)
        with ordinary_tensors():
            return independent_copy(item)


def _stacked(records: object, depth: int, dim: int, inner: tuple[Any, ...] = ()) -> Any:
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

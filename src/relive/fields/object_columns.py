"""Records that are arbitrary Python objects, held by reference in one process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.columns import Checked, Columns
from relive.engine.ring import Ring
from relive.records.items import as_tensordict, detached, private_copy, unstack
from relive.records.schema import INDEX_KEY
from relive.records.structure import Path, dict_like, is_batched, lookup, map_tensors


class ObjectColumns(Columns):
    def __init__(self, device: torch.device | None) -> None:
        self.device = device

    def map(self, arena: Arena, ring: Ring) -> None:
        self.ring = ring
        self._indexed = arena.meta["indexed"]
        if arena.held is None:
            arena.hold([])
        self.items: list[Any] = arena.held

    def check(self, data: Any, lead_dims: int, swap: int = 0, *, partial: bool = False) -> Checked:
        if lead_dims > 1:
            raise IndexError("a list of records takes an index of one dimension")
        items = [self._storable(item) for item in (unstack(data, swap) if lead_dims else [data])]
        return Checked((len(items),) * lead_dims, items)

    def write_at(self, rows: list[Any], slots: Tensor) -> None:
        places = slots.reshape(-1).tolist()
        self.items += [None] * (max(places, default=-1) + 1 - len(self.items))
        for slot, item in zip(places, rows, strict=True):
            if slot >= 0:
                self.items[slot] = item

    def clear(self) -> None:
        self.items.clear()

    def read(self, slots: Tensor, next_slots: Tensor | None = None) -> Any:
        items = self._pick(slots.tolist())
        return items if next_slots is None else with_next_of(items, self.read(next_slots))

    def read_key(self, path: Path, slots: Tensor) -> Any:
        return entries_of(self.read(slots), path)

    def entries(self, paths: Sequence[Path], slots: Tensor) -> dict[Path, Any]:
        items = self.read(slots)
        return {path: [lookup(item, path) for item in items] for path in paths}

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

    def _pick(self, slots: Any) -> Any:
        if isinstance(slots, list):
            return [self._pick(slot) for slot in slots]
        if not 0 <= slots < self.ring.stored():
            raise IndexError(f"index {slots} is outside the {self.ring.stored()} stored records")
        return self.items[slots]

    def _storable(self, item: Any) -> Any:
        if self._indexed and not is_batched(item):
            if not isinstance(item, Mapping):
                raise ValueError(f"this buffer holds TensorDicts; got {type(item).__name__}")
            item = as_tensordict(item)
        if self._indexed and isinstance(item, TensorDictBase) and INDEX_KEY in item.keys():  # noqa: SIM118
            item = item.exclude(INDEX_KEY)  # it is computed when read
        if self.device is not None:
            item = item.to(self.device) if is_batched(item) else map_tensors(item, self._to_device)
        return detached(item)

    def _to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device)


def entries_of(data: Any, path: Path) -> Any:
    """One entry of a batch, or of each record in a list; None if any lacks it."""
    if not isinstance(data, list):
        return lookup(data, path)
    entries = [lookup(item, path) for item in data]
    return None if any(entry is None for entry in entries) else entries


def with_next_of(data: Any, later: Any) -> Any:
    if isinstance(data, list):
        return [with_next_of(*pair) for pair in zip(data, later, strict=True)]
    return with_entry(data, ("next",), later["next"])


def with_entry(item: Any, path: Path, value: Any) -> Any:
    """A copy of `item`'s containers in which `path` holds `value`."""
    if is_batched(item):
        return item.copy().set(path, value)
    if not isinstance(item, dict):
        raise TypeError(f"records of type {type(item).__name__} have no keys")
    entry = with_entry(item.get(path[0], {}), path[1:], value) if path[1:] else value
    return dict_like(item, {**item, path[0]: entry})

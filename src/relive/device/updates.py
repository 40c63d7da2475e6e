"""Edits and priorities for records that were sampled earlier, and may since have been replaced."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from relive.device.edits import last_of_each, take
from relive.device.intake import integers, on_device, scores_for, slots_of
from relive.device.priorities import Priorities
from relive.device.ring import Ring
from relive.device.store import DeviceStore
from relive.engine.positions import GENERATION_KEY, MASK_KEY
from relive.records.schema import INDEX_KEY
from relive.records.structure import Path, describe, lookup

OF_NEW = "that of new records"  # as a priority
_PRIORITY = ("priority",)


def update_priority(
    store: DeviceStore, priorities: Priorities, index: Any, given: Any, reduction: str
) -> None:
    """Held. As `ReplayBuffer.update_priority`."""
    slots = slots_of(index, store.written_ring())
    values = priorities.of_new() if given is OF_NEW else on_device(given, _PRIORITY, store.device)
    if values.numel() in (1, slots.numel()):
        values = values.reshape(-1).expand(slots.numel()).view(slots.shape)
    scores = scores_for(values, slots.shape, reduction, _PRIORITY)
    store.prioritize(priorities, slots.reshape(-1), scores)


def present_slots(store: DeviceStore, batch: Any, *, has_mask: bool) -> Tensor:
    """Held. Those of a sampled batch's records; -1 for padding, and for what was overwritten."""
    ring, index = store.written_ring(), lookup(batch, (INDEX_KEY,))
    if index is None:
        raise KeyError(f"the batch lacks {INDEX_KEY!r}, which says whose priorities these are")
    if ring.lane_shape and index.ndim != batch.ndim + 1:
        raise ValueError("these records lack their lanes; use a sampled batch or update_priority")
    slots = slots_of(index, ring)
    slots = slots.reshape(batch.batch_size) if batch.ndim else slots
    if (generations := lookup(batch, (GENERATION_KEY,))) is not None:
        expected = integers(generations, GENERATION_KEY, ring.device).reshape(slots.shape)
        slots = torch.where(_are_present(ring, slots, expected), slots, -1)
    if has_mask and (real := lookup(batch, MASK_KEY)) is not None:
        slots = torch.where(on_device(real, MASK_KEY, ring.device).reshape(slots.shape), slots, -1)
    return _one_per_record(store, slots, slots.shape)


def update_if_present(
    store: DeviceStore,
    index: Any,
    generation: Any,
    entries: Mapping[Path, Any],
    version: tuple[Path, Any, bool] | None,
) -> tuple[Tensor, Tensor | None]:
    """Held. Which records were updated, and which were refused for their version.

    `version` is its key, its values, and whether they must be above the stored ones.
    """
    expected = integers(generation, "generation", store.device)
    if (ring := store.ring) is None:
        none = torch.zeros_like(expected, dtype=torch.bool)
        return none, None if version is None else none.clone()
    slots, repeated = slots_of(index, ring), expected.shape
    if slots.numel() != expected.numel():
        raise ValueError(f"got {expected.numel()} generations for {slots.numel()} indices")
    if isinstance(index, tuple):
        repeated = torch.Size()
    slots = _one_per_record(store, slots.reshape(expected.shape), repeated)
    shape = slots.shape
    expected, slots = _one_per_record(store, expected, repeated).reshape(-1), slots.reshape(-1)
    present = updated = _are_present(ring, slots, expected)
    values = {path: _for_records(store, path, entry, shape) for path, entry in entries.items()}
    if version is not None:
        path, given, newer = version
        versions = _one_per_record(store, on_device(given, path, ring.device), repeated)
        versions = (versions.reshape(shape) if versions.ndim else versions.expand(shape)).reshape(
            -1
        )
        updated = _winners(store, torch.where(present, slots, ring.nowhere), path, versions, newer)
        values[path] = versions
    ok = store.patch(torch.where(updated, slots, ring.nowhere), values)
    rejected = None if version is None else (present & ~updated).view(shape)
    return (updated if ok is None else updated & ok).view(shape), rejected


def generations_of(store: DeviceStore, index: Any, tracked: bool) -> Tensor:
    """Held. As `Writer.generations_of`."""
    ring = store.written_ring()
    slots = slots_of(index, ring)
    known = (slots >= 0) & (slots < ring.capacity) & tracked
    return ring.generations(torch.where(known, slots, ring.blank))


def _are_present(ring: Ring, slots: Tensor, generations: Tensor) -> Tensor:
    held = ring.holds(slots)
    return held & (ring.generations(torch.where(held, slots, ring.blank)) == generations)


def _one_per_record(store: DeviceStore, values: Tensor, shape: torch.Size) -> Tensor:
    """If a batch of `shape` repeats `values` over its records' own batch dimensions, undo that."""
    own = getattr(store.columns.schema, "batch", ())
    if not own or len(shape) <= len(own) or shape[-len(own) :] != own or values.shape != shape:
        return values
    return values.flatten(-len(own))[..., 0]


def _for_records(store: DeviceStore, path: Path, entry: Any, shape: torch.Size) -> Tensor:
    """`[records, ...]`. A dimension of size 1 may be there or not."""
    if not store.columns.has(path):
        raise KeyError(f"the records have no {describe(path)}")
    values, own = on_device(entry, path, store.device), store.columns.column_of(path).shape
    if [n for n in values.shape if n != 1] != [n for n in (*shape, *own) if n != 1]:
        raise ValueError(
            f"{describe(path)} has shape {[*values.shape]} for {[*shape]} records of {[*own]}"
        )
    return values.reshape((shape.numel(), *own))


def _winners(
    store: DeviceStore, slots: Tensor, path: Path, versions: Tensor, newer: bool
) -> Tensor:
    """Which slots' versions pass. Of duplicates the highest wins, and then the last."""
    nowhere = store.written_ring().nowhere
    if (stored := store.columns.read_key(path, slots)) is None:
        raise KeyError(f"the records have no {describe(path)}")
    if stored.numel() != slots.numel():
        raise ValueError(f"{describe(path)} must hold one number; it has {[*stored.shape[1:]]}")
    passes = versions > stored.view(-1) if newer else versions >= stored.view(-1)
    by_version = versions.argsort(stable=True)
    places, positions = last_of_each(take(torch.where(passes, slots, nowhere), by_version), nowhere)
    return torch.zeros_like(passes).index_put((take(by_version, positions),), places != nowhere)

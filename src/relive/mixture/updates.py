"""Writes and updates at a routed index. Each is checked for every member before any changes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDictBase
from torch import Tensor

from relive.mixture.member import Member, Step, Versions, apply_together
from relive.mixture.routing import IDS_KEY, routes
from relive.records.convert import to_scores, to_slots, to_tensor
from relive.records.rows import indexed
from relive.records.schema import INDEX_KEY
from relive.records.structure import Path, describe
from relive.records.variable import JSON, RAGGED, form_of, objects_of
from relive.runtime.devices import CPU


def write(
    members: Sequence[Member], ids: Tensor, records: TensorDictBase, prioritize: bool | None
) -> tuple[Tensor, Tensor]:
    """Write each of a flat batch's records to its member. Returns their index and generations."""
    index, generations = torch.empty_like(ids), torch.empty_like(ids)

    def written(mask: Tensor, own_index: Tensor, own_generations: Tensor) -> None:
        index[mask], generations[mask] = own_index, own_generations - _later_writes(own_index)

    masks = [(members[number], ids == number) for number in sorted(set(ids.tolist()))]
    parts = [(member, member.prepare(indexed(records, mask)), mask) for member, mask in masks]
    plans = [
        (m, partial(m.plan_write, own, prioritize, partial(written, at), m.encode(own)))
        for m, own, at in parts
    ]
    apply_together(members, plans)
    return index, generations.clamp_(min=-1)


def _later_writes(index: Tensor) -> Tensor:
    """For each write of a batch, how many later ones went to the same slot."""
    ordered, order = index.sort(stable=True)
    later = (
        torch.searchsorted(ordered, ordered, right=True) - 1 - torch.arange(len(index), device=CPU)
    )
    return torch.empty_like(index).scatter_(0, order, later)


def set_priorities(members: Sequence[Member], index: Any, priority: Any) -> None:
    """From one value or one for each record; None stands for the priority of new ones."""
    found, values = list(routes(index, range(len(members)))), None
    if priority is not None:
        shape, values = to_slots(index[IDS_KEY]).shape, to_scores(priority, ("priority",))
        values = values.view(()).expand(shape) if values.numel() == 1 else values
        values = values if values.shape[: len(shape)] == shape else values.reshape(shape)
    parts = [(members[n], slots, None if values is None else values[at]) for n, at, slots in found]
    plans = [(m, partial(m.plan_priorities, slots, own)) for m, slots, own in parts]
    apply_together(members, plans)


def set_batch_priorities(members: Sequence[Member], data: TensorDictBase, key: str) -> None:
    """Pass each row of a batch on to the member that `key` names, if that has priorities."""
    if not any(member.traits.has_priorities for member in members):
        return
    parts = []
    for batch in data.tensordicts if isinstance(data, LazyStackedTensorDict) else [data]:
        if (routed := batch.get(key, None)) is None:
            raise KeyError(f"the batch lacks {key!r}, which says whose priorities these are")
        for number, mask, slots in routes(routed, range(len(members))):
            if members[number].traits.has_priorities:
                part = indexed(batch.exclude(key), mask).set(INDEX_KEY, slots)
                if len(routed.keys()) > 2:  # their generations and anchors
                    part.update(routed[mask].exclude(IDS_KEY, INDEX_KEY).to_tensordict())
                parts.append((members[number], part))
    apply_together(members, [(m, partial(m.plan_batch_priorities, part)) for m, part in parts])


def set_entries(members: Sequence[Member], index: Any, patch: dict[Path, Any]) -> None:
    found, entries = list(routes(index, range(len(members)))), _checked(index, patch)
    plans = [
        (members[n], partial(members[n].plan_entries, slots, _masked(entries, mask)))
        for n, mask, slots in found
    ]
    apply_together(members, plans)


def _checked(index: Any, patch: dict[Path, Any]) -> dict[Path, Any]:
    """Tensors, or arrays of objects, with a value for each record of the index."""
    shape = to_slots(index[IDS_KEY]).shape
    entries = {path: _as_array(value, (*shape,), path) for path, value in patch.items()}
    for path, values in entries.items():
        if values.shape[: len(shape)] != shape:
            raise ValueError(
                f"{describe(path)} must start with shape {[*shape]}; got {[*values.shape]}"
            )
    return entries


def _as_array(value: Any, shape: tuple[int, ...], path: Path) -> Any:
    """Only a member knows whether a list has numbers, ragged values or JSON."""
    if not isinstance(value, list) and form_of(value) is None:
        return to_tensor(value, path)
    form = RAGGED if isinstance(value, Tensor) else JSON
    return objects_of(form, value, len(shape), path).for_records(shape).array


def _masked(entries: dict[Path, Any], mask: Tensor) -> dict[Path, Any]:
    return {
        path: each[mask] if isinstance(each, Tensor) else each[mask.numpy()].tolist()
        for path, each in entries.items()
    }


def update_if_present(
    members: Sequence[Member],
    index: Any,
    generation: Any,
    patch: dict[Path, Any],
    versions: Versions,
) -> tuple[Tensor, Tensor | None]:
    """Which records were updated, and with versions which had a newer one."""
    # Members on one storage are judged together, or a version could go backwards.
    stores = [member.store or member for member in members]
    found = list(routes(index, [[id(s) for s in stores].index(id(store)) for store in stores]))
    (generations,) = _checked(index, {("generation",): to_slots(generation)}).values()
    entries = _checked(index, patch)
    given = None if versions.values is None else to_tensor(versions.values, ("version",))
    updated = torch.zeros_like(generations, dtype=torch.bool)
    rejected = None if given is None else torch.zeros_like(updated)

    def plan(number: int, mask: Tensor, slots: Tensor) -> Step:
        values = given[mask] if given is not None and given.ndim else given
        step, updated[mask], too_old = members[number].plan_update(
            slots, generations[mask], _masked(entries, mask), versions._replace(values=values)
        )
        if rejected is not None and too_old is not None:
            rejected[mask] = too_old
        return step

    apply_together(members, [(members[route.member], partial(plan, *route)) for route in found])
    return updated, rejected

"""From an index or a batch of the whole to its members, and back.

An index names its members in one of two ways. A *routed* one is a mapping of `buffer_ids` and each
member's own `index`. In a *strided* one, member k's rows have the indices from `k * stride` on.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import LazyStackedTensorDict, TensorDictBase
from torch import Tensor

from relive.records.convert import to_slots
from relive.records.rows import at_rows
from relive.records.schema import INDEX_KEY
from relive.records.structure import describe
from relive.records.tensordicts import new_tensordict
from relive.records.trees import COLUMNS
from relive.records.variable import Text
from relive.runtime.devices import CPU

IDS_KEY = "buffer_ids"

Rows = NDArray[np.int64]


class Route(NamedTuple):
    member: int
    mask: Tensor  # its places in the whole index
    slots: Tensor  # its own index at those places


def checked_ids(ids: Any, members: int) -> Tensor:
    checked: Tensor = to_slots(ids)
    if checked.numel() and not 0 <= int(checked.min()) <= int(checked.max()) < members:
        raise IndexError(
            f"member ids must be from 0 to {members - 1}; got {np.unique(checked).tolist()}"
        )
    return checked


def as_one_tensor(index: Tensor | tuple[Tensor, ...]) -> Tensor:
    """A sampler's index, with its coordinates in the last dimension if it has several."""
    if not isinstance(index, tuple):
        return index
    return torch.stack(index, -1) if len(index) > 1 else index[0]


def routed_index(member: int, index: Any, shape: torch.Size) -> TensorDictBase:
    """A member's own index, as a routed one."""
    entries = {IDS_KEY: torch.full(shape, member, device=CPU), INDEX_KEY: as_one_tensor(index)}
    routed: TensorDictBase = new_tensordict(entries, shape, None)
    return routed


def routes(routed: Any, targets: Sequence[int]) -> Iterator[Route]:
    """One for each member that a routed index names. Member n's rows go to `targets[n]`."""
    if not isinstance(routed, Mapping) or IDS_KEY not in routed:
        raise TypeError(
            f"expected an index with {IDS_KEY!r} and {INDEX_KEY!r}, as a sample's info has; "
            f"got a {type(routed).__name__}"
        )
    ids = checked_ids(routed[IDS_KEY], len(targets))
    ids = ids.new_tensor(targets)[ids]
    if isinstance(routed, LazyStackedTensorDict):  # members whose indices differ in shape
        pieces = list(zip(ids, (row[INDEX_KEY] for row in routed.unbind(0)), strict=True))
    else:
        pieces = [(ids, to_slots(routed[INDEX_KEY]))]
    for own, index in pieces:
        if index.shape[: own.ndim] != own.shape:
            raise ValueError(
                f"expected one member id per row of {[*index.shape]}; got {[*own.shape]}"
            )
    for number in np.unique(ids.numpy()).tolist():
        rows = [index[own == number] for own, index in pieces if (own == number).any()]
        yield Route(number, ids == number, to_slots(torch.cat(rows)))


def shifted(index: Any, offset: int, ndim: int) -> Any:
    """A member's own index in any of its forms, as a strided one. Negative rows stay."""
    if isinstance(index, tuple):
        return (shifted(index[0], offset, 1), *index[1:])
    if not isinstance(index, Tensor):
        return None if index is None else index + offset
    moved = index.clone()
    rows = moved if ndim == 1 else moved[..., 0]
    rows += offset * (rows >= 0)
    return moved


def strided_rows(index: Any, ndim: int) -> tuple[Tensor, Rows]:
    """A strided index in any of its forms as one tensor, and a view of its rows."""
    if isinstance(index, tuple) and len(index) == ndim:
        index = np.stack(np.broadcast_arrays(*(to_slots(part).numpy() for part in index)), -1)
        index = index[..., 0] if ndim == 1 else index
    index = to_slots(list(index) if isinstance(index, tuple) else index)
    return index, (index if ndim == 1 else index[..., 0]).numpy()


def strided_routes(index: Tensor, stride: int, ndim: int) -> dict[int, Tensor]:
    """For each member that the index names, its own index, with -1 at the others' places."""
    owners, own_rows = np.divmod(strided_rows(index, ndim)[1], stride)
    found = {}
    for number in np.unique(owners[owners >= 0]).tolist() or [0]:
        found[number], rows = strided_rows(index.clone(), ndim)
        rows[...] = np.where(owners == number, own_rows, -1)
    return found


def groups_of(owners: Rows) -> dict[int, Rows]:
    """The places of each member's records, from the member of each record."""
    return {number: np.flatnonzero(owners == number) for number in np.unique(owners).tolist()}


def order_of(groups: Iterable[Rows]) -> Rows:
    """What puts the members' records, laid end to end, back in their places."""
    return np.concatenate(list(groups)).argsort()


def in_shape(records: Any, shape: torch.Size) -> Any:
    """A flat batch, in the shape of the index that it was read at."""
    if len(shape) < 2:
        return records
    return at_rows(records, torch.arange(shape.numel(), device=CPU).view(shape))


def rows_of(data: Any, rows: Rows, count: int) -> Any:
    """Some of a batch's `count` records."""
    if len(rows) == count:
        return data
    for path, column in COLUMNS.items(data):
        is_sized = hasattr(column, "__len__") and getattr(column, "ndim", 1) > 0
        if not isinstance(column, Text) and (not is_sized or len(column) != count):
            raise ValueError(
                f"{describe(path)} does not hold {count} records, as the first entry does"
            )
    return at_rows(data, torch.from_numpy(rows))

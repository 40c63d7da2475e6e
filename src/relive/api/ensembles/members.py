"""What all ensembles share: indexing their members, and routing an index to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from tensordict import LazyStackedTensorDict
from torch import Tensor
from typing_extensions import Self

from relive.checkpoint.saves import Checkpointed
from relive.records.convert import to_slots, without_autocast
from relive.records.items import stack
from relive.records.schema import INDEX_KEY
from relive.records.tensordicts import (
    DICT_HOLDER,
    entries_of_tensordict,
    name_dims,
    names_of_tensordict,
    new_tensordict,
)
from relive.runtime.interrupts import always

IDS_KEY = "buffer_ids"

Member = TypeVar("Member")


class Members(Checkpointed, Generic[Member]):
    """An integer gives a member; a slice, list, range, array or tensor gives an ensemble."""

    def __init__(self, members: Sequence[Member], kind: type) -> None:
        if not members:
            raise ValueError(f"{type(self).__name__} needs at least one member")
        for member in members:
            if not isinstance(member, kind):
                raise TypeError(
                    f"each member must be a {kind.__name__}; got {type(member).__name__}"
                )
        self._members: tuple[Any, ...] = tuple(members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            if len(index) != 1:
                raise IndexError("an ensemble takes one index; for a record, use ensemble[i][j]")
            (index,) = index
        if index is Ellipsis or isinstance(index, slice):
            return self._of(list(range(len(self))[slice(None) if index is Ellipsis else index]))
        positions = to_slots(index)
        if positions.ndim > 1:
            raise IndexError(f"members take an index of one dimension; got {positions.ndim}")
        if ((positions < -len(self)) | (positions >= len(self))).any():
            raise IndexError(f"index {positions.tolist()} is outside the {len(self)} members")
        return self._of(positions.tolist()) if positions.ndim else self._members[int(positions)]

    def __repr__(self) -> str:
        lines = "".join(f"{member!r},\n" for member in self._members).splitlines()
        return "\n    ".join([f"{type(self).__name__}(", *lines]) + "\n)"

    def state_dict(self) -> dict[Any, Any]:
        """Each member's state, by its position."""
        return {number: member.state_dict() for number, member in enumerate(self._members)}

    def load_state_dict(self, state_dict: dict[Any, Any]) -> None:
        if set(state_dict) != set(range(len(self))):
            raise ValueError(f"expected the states of {len(self)} members; got {len(state_dict)}")
        before = self.state_dict()

        def put_back() -> None:
            for number, state in before.items():
                self._members[number].load_state_dict(state)

        with always(put_back):
            for number, member in enumerate(self._members):
                member.load_state_dict(state_dict[number])
            before.clear()

    def _of(self, positions: list[int]) -> Self:
        """The ensemble of these members."""
        raise NotImplementedError

    def _checked_ids(self, ids: Any) -> Tensor:
        ids = to_slots(ids)
        if ids.numel() and not 0 <= int(ids.min()) <= int(ids.max()) < len(self):
            raise IndexError(
                f"member ids must be from 0 to {len(self) - 1}; got {ids.unique().tolist()}"
            )
        checked: Tensor = ids
        return checked

    def _routes(
        self, routed: Any, stand_ins: Sequence[int] | None = None
    ) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """For each member that a routed index names: it, its rows as a mask, and their index.

        Member n's rows go to member `stand_ins[n]`.
        """
        ids = self._checked_ids(routed[IDS_KEY])
        ids = ids if stand_ins is None else ids.new_tensor(stand_ins)[ids]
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
            yield self._members[number], ids == number, to_slots(torch.cat(rows))


def stack_batches(batches: list[Any]) -> Any:
    """`stack`, sooner for a few TensorDicts that are alike."""
    stacked = without_autocast(_stack_alike, batches)
    return stack(batches) if stacked is None else stacked


def _stack_alike(batches: list[Any]) -> Any:
    """None unless they are tensors, or TensorDicts of tensors, of one structure."""
    first = batches[0]
    if type(first) is Tensor:
        shape, dtype = first.shape, first.dtype
        alike = all(type(b) is Tensor and b.shape == shape and b.dtype is dtype for b in batches)
        return torch.stack(batches) if alike else None
    if not all(type(batch) is DICT_HOLDER for batch in batches):
        return None
    rows, names = [entries_of_tensordict(batch) for batch in batches], names_of_tensordict(first)
    outline = (rows[0].keys(), first.batch_size, first.device)
    if any(
        (r.keys(), b.batch_size, b.device) != outline for r, b in zip(rows, batches, strict=True)
    ):
        return None
    entries = {key: _stack_alike([row[key] for row in rows]) for key in rows[0]}
    if any(entry is None for entry in entries.values()):
        return None
    stacked = new_tensordict(entries, torch.Size((len(rows), *first.batch_size)), first.device)
    if names is not None:
        if any(names_of_tensordict(batch) != names for batch in batches):
            return None
        name_dims(stacked, [None, *names])
    return stacked

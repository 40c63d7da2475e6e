"""Which member each written record goes to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from relive.api.adapters.members import BufferMember
from relive.mixture.routing import checked_ids
from relive.records.convert import cast, to_tensor
from relive.records.structure import NestedKey, Path, as_path, describe, lookup
from relive.runtime.devices import CPU


class Routing(NamedTuple):
    key: NestedKey | None  # of the entry that holds each record's member
    dim: int | None  # or the batch dimension that has one position for each member

    def member_ids(self, data: TensorDictBase, members: int) -> Tensor:
        if self.key is not None:
            path = as_path(self.key)
            if (ids := lookup(data, path)) is None:
                raise KeyError(f"the data lacks {describe(path)}, which names each record's member")
            if ids.numel() != data.numel():
                raise ValueError(
                    f"{describe(path)} must hold one id per record; got shape {[*ids.shape]}"
                )
            return checked_ids(ids, members).view(-1)
        dim = self.dim or 0
        if not -data.ndim <= dim < data.ndim or data.shape[dim] != members:
            raise ValueError(
                f"dimension {dim} must have size {members}; got batch size {[*data.shape]}"
            )
        ids = torch.arange(members, device=CPU).view(-1, *[1] * (data.ndim - 1 - dim % data.ndim))
        return ids.expand(data.shape).flatten()

    def record_of(self, data: Any, members: Sequence[BufferMember]) -> TensorDictBase:
        """A mapping as a TensorDict. Python floats keep their value, for the member to convert."""
        record = TensorDict(data)
        given = dict(_converted_leaves(data, record))
        usual = {path: record[path].dtype for path in given}
        for path, value in given.items():
            record.set(path, to_tensor(value, path))
        (number,) = self.member_ids(record.unsqueeze(0), len(members)).tolist()
        stored = members[number].dtypes() if usual else {}
        for path, dtype in usual.items():
            if stored.get(path, dtype) == dtype:
                record.set(path, cast(record[path], dtype, path))
        return record


def _converted_leaves(
    data: Mapping[Any, Any], record: TensorDictBase, under: Path = ()
) -> Iterator[tuple[Path, Any]]:
    """The numbers, sequences and arrays that `record` holds as tensors."""
    for key, value in data.items():
        path = (*under, *as_path(key))
        if isinstance(value, dict):
            yield from _converted_leaves(value, record, path)
        elif not isinstance(value, Tensor) and isinstance(record.get(path), Tensor):
            yield path, list(value) if isinstance(value, tuple) else value

"""Putting a batch's info, and the name of its time dimension, in its TensorDict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from relive import _native
from relive.engine.positions import Info
from relive.pipeline.base import Batch, Data
from relive.records.schema import INDEX_KEY
from relive.records.structure import is_batched
from relive.records.tensordicts import name_dims, put_entries
from relive.runtime.refusals import is_refusal
from relive.runtime.tracing import is_tracing


@dataclass(frozen=True)
class Annotator:
    has_custom_info: bool  # from a user's sampler or unit, so of any type and shape

    def annotated(self, data: Data, batch: Batch, *, is_collated: bool) -> Data:
        """`data` with the info, unless a `collate_fn` gave it another type or shape."""
        if type(data) is dict and not is_collated:  # from a user's storage
            data = TensorDict(data, batch_size=batch.slots.shape)
        if (type(data) is TensorDict and not is_collated) or _fits(data, batch, is_collated):
            put_entries(data, self._entries(batch), batch.slots.ndim)
        return data

    def restore(self, batch: Batch) -> None:
        if _fits(batch.data, batch, True):
            present = batch.data.keys(include_nested=True)
            dropped = {k: v for k, v in self._entries(batch).items() if k not in present}
            put_entries(batch.data, dropped, batch.slots.ndim)

    def _entries(self, batch: Batch) -> Info:
        info = batch.info
        if self.has_custom_info:
            return {key: _for_each_record(value, batch.slots.shape) for key, value in info.items()}
        if type(info[INDEX_KEY]) is tuple:
            return info | {INDEX_KEY: _native.side_by_side(info[INDEX_KEY])}
        return info


def _fits(data: Data, batch: Batch, may_be_reshaped: bool) -> bool:
    return isinstance(data, TensorDictBase) and (
        not may_be_reshaped or data.batch_size[: batch.slots.ndim] == batch.slots.shape
    )


def _for_each_record(value: Any, shape: torch.Size) -> Tensor:
    tensor = torch.stack(value, -1) if type(value) is tuple else value
    tensor = tensor if isinstance(tensor, Tensor) else torch.as_tensor(tensor, device="cpu")
    return tensor if tensor.shape[: len(shape)] == shape else tensor.expand(*shape, *tensor.shape)


def name_time(data: Data, name: str) -> None:
    """The second dimension takes `name`, even from a dimension of the records themselves."""
    if type(data) is TensorDict and is_tracing():  # where torch 2.6 misplaces a property's setter
        for part in data.values():
            if is_batched(part):
                name_time(part, name)
        name_dims(data, [None, name, *[None if each == name else each for each in data.names[2:]]])
        return
    try:
        data.names = [None, name, *data.names[2:]]
    except ValueError as error:
        if not is_refusal(error):
            raise
        for part in (data, *filter(is_batched, data.values(include_nested=True))):
            part.names = [None if each == name else each for each in part.names]
        data.names = [None, name, *data.names[2:]]

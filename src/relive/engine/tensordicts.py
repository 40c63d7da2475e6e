"""The only use of tensordict's private parts, with public fallbacks should they change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict

Entries = dict[Any, Any]
ENTRIES_ATTRIBUTE = "_tensordict"
_CPU = torch.device("cpu")


def _new_checked(entries: Entries, batch_size: torch.Size, device: torch.device | None) -> Any:
    return TensorDict(entries, batch_size=batch_size, device=device)


def _new_unchecked(entries: Entries, batch_size: torch.Size, device: torch.device | None) -> Any:
    return TensorDict._new_unsafe(entries, batch_size, device, nested=False)


def _private_parts_work() -> bool:
    value, size = torch.zeros(2), torch.Size([2])
    try:
        made = _new_unchecked({"a": value}, size, _CPU)
        getattr(made, ENTRIES_ATTRIBUTE)["b"] = value
        return bool(
            made["a"] is made["b"] is value
            and (made.batch_size, made.device, made[0].batch_size) == (size, _CPU, ())
            and type(getattr(made, ENTRIES_ATTRIBUTE)) is dict
        )
    except Exception:
        return False


_FAST = _private_parts_work()

# Entries must already have the batch's leading shape and device.
new_tensordict: Callable[[Entries, torch.Size, torch.device | None], Any] = (
    _new_unchecked if _FAST else _new_checked
)
# The class whose instances hold a plain dict in ENTRIES_ATTRIBUTE, if any.
DICT_HOLDER: type | None = TensorDict if _FAST else None


def put_entry(batch: Any, key: Any, value: torch.Tensor, lead_dims: int) -> None:
    """Add a CPU value for each record to a batch of ours, repeated over its further dimensions."""
    size = batch.batch_size
    if len(size) > lead_dims:
        lead, rest = value.shape[:lead_dims], value.shape[lead_dims:]
        padded = value.reshape((*lead, *[1] * (len(size) - lead_dims), *rest))
        value = padded.expand((*size, *rest)).contiguous()
    if type(batch) is DICT_HOLDER and type(key) is str and batch.device in (_CPU, None):
        getattr(batch, ENTRIES_ATTRIBUTE)[key] = value
    else:
        batch.set(key, value)

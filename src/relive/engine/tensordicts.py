"""The only use of tensordict's private parts, with public fallbacks should they change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict

Entries = dict[Any, Any]
ENTRIES_ATTRIBUTE = "_tensordict"
CPU = torch.device("cpu")


def _new_checked(entries: Entries, batch_size: torch.Size, device: torch.device | None) -> Any:
    return TensorDict(entries, batch_size=batch_size, device=device)


def _new_unchecked(entries: Entries, batch_size: torch.Size, device: torch.device | None) -> Any:
    made = object.__new__(TensorDict)
    made._tensordict = entries
    made._batch_size = batch_size
    made._device = device
    made._td_dim_names = None
    return made


def _private_parts_work() -> bool:
    """Whether our constructor sets exactly what the public one does."""
    arguments = {"a": torch.zeros(())}, torch.Size(), CPU
    try:
        ours, public = vars(_new_unchecked(*arguments)), vars(_new_checked(*arguments))
        return bool(ours == public) and type(public[ENTRIES_ATTRIBUTE]) is dict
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
    plain = batch.__class__ is DICT_HOLDER
    size = batch._batch_size if plain else batch.batch_size
    if len(size) > lead_dims:
        lead, rest = value.shape[:lead_dims], value.shape[lead_dims:]
        padded = value.reshape((*lead, *[1] * (len(size) - lead_dims), *rest))
        value = padded.expand((*size, *rest)).contiguous()
    if plain and type(key) is str and batch._device in (CPU, None):
        batch._tensordict[key] = value
    else:
        batch.set(key, value)

"""Joining tensors that may differ in dtype."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def concatenated(parts: Sequence[Tensor], name: str = "an entry") -> Tensor:
    """`torch.cat`, unless the dtype that it promotes to would change a value."""
    whole = torch.cat(list(parts))
    for part in parts:
        if part.dtype == whole.dtype or part.is_floating_point() or part.is_complex():
            continue
        promoted = part.to(whole.dtype)
        if not torch.equal(
            (promoted.real if whole.is_complex() else promoted).to(part.dtype), part
        ):
            raise ValueError(
                f"{name} is {part.dtype} in some records and {whole.dtype} in others, "
                "which cannot hold their values; write it in one dtype"
            )
    return whole

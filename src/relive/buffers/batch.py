"""A batch on its way through the read pipeline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from relive.engine.ring import Moment

PENDING: Any = object()


@dataclass(slots=True, eq=False)
class Batch:
    size: int  # as asked for
    slots: Tensor
    info: dict[Any, Any]
    ran_out: bool
    chosen_at: Moment
    data: Any = PENDING

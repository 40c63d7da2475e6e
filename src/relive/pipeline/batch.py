"""A batch on its way through the read pipeline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from relive.engine.ring import Moment, Ring

PENDING: Any = object()


@dataclass(slots=True, eq=False)
class Batch:
    size: int  # as asked for
    slots: Tensor
    info: dict[Any, Any]
    ran_out: bool
    chosen_at: Moment
    data: Any = PENDING
    next_slots: Tensor | None = None  # as in the sample unit's `Expansion`
    extra: Any = None

    def is_intact(self, ring: Ring) -> bool:
        """Whether its slots still hold the records that were chosen."""
        sources = (self.slots,) if self.next_slots is None else (self.slots, self.next_slots)
        return not any(ring.changed_since(self.chosen_at, slots) for slots in sources)

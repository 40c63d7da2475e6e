"""The interface of tensors that follow a resident storage's writes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, ClassVar

import torch
from torch import Tensor

from relive.device.edits import Edit
from relive.device.faults import Faults
from relive.device.ring import Append, Ring
from relive.device.table import Table
from relive.engine.index import Config
from relive.records.structure import Path


class DeviceIndex:
    """The counterpart of the `Index` of the same `kind`, with which it shares its snapshot."""

    kind: ClassVar[str]
    ring: Ring | None = None  # until the first write

    def __init__(self, config: Config, faults: Faults, device: torch.device) -> None:
        self.config, self.faults, self.device = config, faults, device

    def plan_layout(self, ring: Ring, table: Table) -> list[Edit]:
        """Follow these records from now on. Raises if it cannot."""
        raise NotImplementedError

    def plan_append(self, append: Append, priorities: Tensor | None) -> list[Edit]:
        """Its edits run after those of the ring and the table. `priorities` has every lap's."""
        raise NotImplementedError

    def plan_patch(self, paths: Collection[Path], tail: Tensor | None) -> list[Edit]:
        """For an edit of these keys, which may have moved the `tail`."""
        raise NotImplementedError

    def plan_clear(self) -> list[Edit]:
        return []

    def rebuild(self) -> None:
        """Recompute what is derived, whatever it holds."""

    def snapshot(self) -> dict[str, Any]:
        """It waits for the device, and its tensors are on the CPU."""
        return {"kind": self.kind, "config": self.config, "arrays": {}}

    def plan_restore(self, arrays: dict[str, Tensor]) -> list[Edit]:
        """Take over a snapshot's arrays, before a `rebuild`. Raises if they are not valid."""
        return []

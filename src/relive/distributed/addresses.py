"""Which shard an index names: shard k's rows have the indices from `k * stride` on."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.distributed.link import Link
from relive.distributed.one import OneShard
from relive.distributed.service import Facts
from relive.mixture.routing import groups_of, rows_of, shifted, strided_routes, strided_rows
from relive.records.convert import to_slots
from relive.records.items import count_records
from relive.runtime.devices import CPU

_LONGEST_STRIDE = 1 << 40  # for storages without a limit


class Addressing(OneShard):
    def __init__(self, links: list[Link], facts: Facts | None) -> None:
        super().__init__(links, facts)
        self._lengths = [0] * len(links)  # as last seen

    def refresh(self) -> None:
        super().refresh()
        self._lengths = [0] * len(self.links)

    def __len__(self) -> int:
        self._lengths = self.everywhere("__len__")
        return sum(self._lengths)

    @property
    def _stride(self) -> int:
        return min(self.facts.max_size, _LONGEST_STRIDE)

    def _global(self, index: Any, number: int) -> Any:
        return shifted(index, number * self._stride, self.facts.ndim)

    def _routes(self, index: Any, *, stored: bool) -> list[tuple[int, Tensor]]:
        """Each shard that an index names, and the index there, with -1 for other shards' rows."""
        index, rows = strided_rows(index, self.facts.ndim)
        if rows.size and rows.max() // self._stride >= len(self.links):
            raise IndexError(f"index {rows.max()} is outside the {len(self.links)} shards")
        if stored and self.facts.ndim == 1:
            self._check_stored(rows[rows >= 0])
        return list(strided_routes(index, self._stride, self.facts.ndim).items())

    def _check_stored(self, rows: Any) -> None:
        owners, own_rows = np.divmod(rows, self._stride)
        for attempt in range(2):
            lengths = np.array([*self._lengths, 0])[np.minimum(owners, len(self.links))]
            if not len(outside := rows[own_rows >= lengths]):
                return
            if attempt == 0:
                len(self)
        raise IndexError(f"index {outside[0]} names no stored record")

    def _locate(self, index: Any) -> tuple[torch.Size, dict[int, tuple[Tensor, Any]]]:
        """An index's shape; and for each shard its slots, and their places in the flat index.

        Slices, masks and negative integers count the stored records, shard after shard.
        """
        if self.facts.ndim > 1 or self.facts.dim_extend or isinstance(index, tuple):
            raise IndexError("shards take an index of one dimension; use buffer.shards[k][...]")
        index = slice(None) if index is Ellipsis else index
        rows = None if isinstance(index, slice) else torch.as_tensor(index, device=CPU)
        if rows is None or rows.dtype == torch.bool or (rows < 0).any():
            len(self)
            ranges = (
                torch.arange(n, device=CPU) + k * self._stride for k, n in enumerate(self._lengths)
            )
            stored = torch.cat(list(ranges))
            if rows is None or rows.dtype == torch.bool:
                rows = torch.from_numpy(
                    stored.numpy()[index if rows is None else rows.numpy()].copy()
                )
            else:
                rows = torch.where(rows < 0, stored[rows.clamp(max=-1)], rows)
        flat = to_slots(rows).view(-1)
        self._check_stored(flat.numpy())
        groups = groups_of(flat.numpy() // self._stride) or {0: np.arange(0)}
        return rows.shape, {
            n: (flat[places].view(-1 if rows.ndim else ()) % self._stride, places)
            for n, places in groups.items()
        }

    def _split(self, index: Any, value: Any) -> dict[int, tuple[Tensor, Any]]:
        shape, parts = self._locate(index)
        if len(shape) > 1:
            raise IndexError("shards are edited at an index of one dimension")
        if shape and (count := count_records(value)) != shape[0]:
            raise ValueError(f"the index selects {shape[0]} records; got {count}")
        return {
            n: (own, rows_of(value, rows, shape[0]) if shape else value)
            for n, (own, rows) in parts.items()
        }

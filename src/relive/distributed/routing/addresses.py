"""Maps global indices to shards: the indices of shard k start at `k * stride`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.distributed.routing.router import Router
from relive.mixture.routing import Rows, groups_of, rows_of, shifted, strided_routes, strided_rows
from relive.records.convert import to_slots
from relive.records.items import count_records
from relive.runtime.devices import CPU

_LONGEST_STRIDE = 1 << 40  # for storages without a limit


class Addresses:
    def __init__(self, router: Router) -> None:
        self._router, self._config = router, router.config
        self.stride = min(router.config.max_size, _LONGEST_STRIDE)
        self.lengths = [0] * len(router.connections)  # as last seen

    def count(self) -> int:
        self.set_lengths(self._router.broadcast_by_shard("__len__"))
        return sum(self.lengths)

    def set_lengths(self, lengths: dict[int, int]) -> None:
        """Record the live shards' lengths. A lost shard counts as empty."""
        self.lengths = [lengths.get(number, 0) for number in range(len(self.lengths))]

    def to_global(self, index: Any, number: int) -> Any:
        return shifted(index, number * self.stride, self._config.ndim)

    def routes(self, index: Any, *, stored: bool) -> dict[int, Tensor]:
        """For each shard that `index` touches, the local index, with -1 for others' rows."""
        index, rows = strided_rows(index, self._config.ndim)
        if rows.size and rows.max() // self.stride >= len(self.lengths):
            raise IndexError(f"index {rows.max()} is outside the {len(self.lengths)} shards")
        if stored and self._config.ndim == 1:
            self._check_stored(rows[rows >= 0])
        return strided_routes(index, self.stride, self._config.ndim)

    def _check_stored(self, rows: Rows) -> None:
        """Raise for rows that hold no record. Those of a lost shard are left to the caller."""
        owners, own_rows = np.divmod(rows, self.stride)
        for attempt in range(2):
            pairs = zip(self._router.connections, self.lengths, strict=True)
            known = [self.stride if connection.is_lost else length for connection, length in pairs]
            lengths = np.array([*known, 0])[np.minimum(owners, len(known))]
            if not len(outside := rows[own_rows >= lengths]):
                return
            if attempt == 0:
                self.count()
        raise IndexError(f"index {outside[0]} names no stored record")

    def locate(self, index: Any) -> tuple[torch.Size, dict[int, tuple[Tensor, Rows]]]:
        """An index's shape; and for each shard its slots, and their places in the flat index.

        Slices, masks and negative integers count the stored records, shard after shard.
        """
        if self._config.ndim > 1 or self._config.dim_extend or isinstance(index, tuple):
            raise IndexError("shards take an index of one dimension; use buffer.shards[k][...]")
        index = slice(None) if index is Ellipsis else index
        rows = None if isinstance(index, slice) else torch.as_tensor(index, device=CPU)
        if rows is None or rows.dtype == torch.bool or (rows < 0).any():
            self.count()
            ranges = (
                torch.arange(n, device=CPU) + k * self.stride for k, n in enumerate(self.lengths)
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
        groups = groups_of(flat.numpy() // self.stride) or {
            self._router.live[0].number: np.arange(0)
        }
        return rows.shape, {
            n: (flat[places].view(-1 if rows.ndim else ()) % self.stride, places)
            for n, places in groups.items()
        }

    def split(self, index: Any, value: Any) -> dict[int, tuple[Tensor, Any]]:
        shape, parts = self.locate(index)
        if len(shape) > 1:
            raise IndexError("shards are edited at an index of one dimension")
        if shape and (count := count_records(value)) != shape[0]:
            raise ValueError(f"the index selects {shape[0]} records; got {count}")
        return {
            n: (own, rows_of(value, rows, shape[0]) if shape else value)
            for n, (own, rows) in parts.items()
        }

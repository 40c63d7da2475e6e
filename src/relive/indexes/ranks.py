"""The order in which a writer that keeps the best records evicts them."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.index import Index
from relive.records.convert import reduce_scores
from relive.runtime.devices import CPU
from relive.runtime.refusals import unless_faulty


class Ranks(Index):
    """The stored records in order of rank, derived from the records themselves."""

    kind = "ranks"

    def declare(self) -> None:
        self.watched = [tuple(self.config["key"])]
        nodes = self.derived("tree", np.uint64, _native.MinTree.size(self.ring.capacity))
        self.tree = _native.MinTree(nodes, self.ring.capacity)

    def replaced(self, slots: Tensor) -> None:
        if not slots.numel():
            return
        if (ranks := unless_faulty(self._read, slots)) is None:
            # Another writer stored them without a rank, so they are evicted first.
            ranks = torch.from_numpy(np.array(-math.inf))
        self.tree.update(slots, ranks.masked_fill(ranks.isnan(), -math.inf))

    patched = replaced

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        self.tree.update(np.arange(self.ring.stored(), self.ring.touched_slots), np.array(np.nan))
        self.replaced(torch.arange(self.ring.stored(), device=CPU))

    def _read(self, slots: Tensor) -> Tensor:
        (path,) = self.watched
        values = self.columns.read_key(path, slots)
        return reduce_scores(values, slots.shape, self.config["reduction"], path)

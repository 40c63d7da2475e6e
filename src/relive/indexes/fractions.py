"""The offline share of a mix's batches."""

from __future__ import annotations

import numpy as np

from relive.engine.index import Index


class Fractions(Index):
    kind = "offline_fractions"
    follows_writes = False

    def declare(self) -> None:
        self.values = self.array("values", np.float64, [0.0, 0.0])  # the initial and the current

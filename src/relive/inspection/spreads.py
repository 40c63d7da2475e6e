"""How numbers are spread: ranges, quantiles and histograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_BINS = 32
_SAMPLED_VALUES = 100_000


class Values:
    """The exact range and counts of a field, and a random sample for its histogram."""

    def __init__(self, count: int) -> None:
        self._share = min(_SAMPLED_VALUES / max(count, 1), 1)
        self._random = np.random.default_rng(0)
        self._extremes: list[Any] = []
        self._sample: list[NDArray[Any]] = []
        self._nan = self._inf = 0

    def add(self, tensor: Tensor) -> None:
        if tensor.is_complex():
            tensor = tensor.to(torch.complex128).abs()
        elif tensor.is_floating_point() and tensor.itemsize < 4:
            tensor = tensor.float()
        values = tensor.numpy().ravel()
        if tensor.is_floating_point() and not (finite := np.isfinite(values)).all():
            nan = int(np.isnan(values).sum())
            self._nan += nan
            self._inf += int((~finite).sum()) - nan
            values = values[finite]
        if len(values):
            # Adding 0 makes numbers of booleans.
            self._extremes += [values.min().item() + 0, values.max().item() + 0]
            if self._share < 1:
                count = math.ceil(self._share * len(values))
                values = values[self._random.integers(len(values), size=count)]
            self._sample.append(values.astype(np.float64))

    def report(self) -> dict[str, Any]:
        low, high = min(self._extremes, default=None), max(self._extremes, default=None)
        counts = _histogram(np.concatenate(self._sample), low, high) if self._sample else None
        return {"min": low, "max": high, "nan": self._nan, "inf": self._inf, "histogram": counts}


def spread_of(values: NDArray[Any]) -> dict[str, Any] | None:
    """Of the finite values."""
    if not len(values := values[np.isfinite(values)]):
        return None
    low, tenth, median, ninetieth, high = np.quantile(values, [0, 0.1, 0.5, 0.9, 1]).tolist()
    quantiles = {"min": low, "p10": tenth, "median": median, "p90": ninetieth, "max": high}
    mean = float((values / len(values)).sum())
    return quantiles | {"mean": mean, "histogram": _histogram(values, low, high)}


def _histogram(values: NDArray[Any], low: Any, high: Any) -> list[int]:
    """Equal bins from `low` to `high`; one for each value if those are a few integers."""
    span = high / 2 - low / 2  # halves, which cannot overflow
    bins = int(2 * span) + 1 if 2 * span < _BINS and (values % 1 == 0).all() else _BINS
    places = (values / 2 - low / 2) / span * bins if span else np.zeros(len(values))
    counts: list[int] = np.bincount(places.clip(0, bins - 1).astype(int), minlength=bins).tolist()
    return counts

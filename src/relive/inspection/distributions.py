"""How numbers are distributed: ranges, quantiles and histograms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_BINS, _BLOCK = 32, 1 << 16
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


def distribution_of(values: NDArray[np.float64]) -> dict[str, Any] | None:
    """Of the finite values. It overwrites `values`, so as to need no copy."""
    count = 0
    for block in _blocks(values):
        finite = block[np.isfinite(block)] + 0  # which makes 0 of -0
        values[count : count + len(finite)] = finite
        count += len(finite)
    if not len(values := values[:count]):
        return None
    mean = math.fsum((block / count).sum() for block in _blocks(values))
    shares = [0, 0.1, 0.5, 0.9, 1]
    low, tenth, median, ninetieth, high = np.quantile(values, shares, overwrite_input=True).tolist()
    quantiles = {"min": low, "p10": tenth, "median": median, "p90": ninetieth, "max": high}
    return quantiles | {"mean": mean, "histogram": _histogram(values, low, high)}


def _histogram(values: NDArray[Any], low: Any, high: Any) -> list[int]:
    """Equal bins from `low` to `high`; one for each value if those are a few integers."""
    span = high / 2 - low / 2  # halves, which cannot overflow
    few = 2 * span < _BINS and all((block % 1 == 0).all() for block in _blocks(values))
    bins = int(2 * span) + 1 if few else _BINS
    counts = np.zeros(bins, np.int64)
    for block in _blocks(values):
        places = (block / 2 - low / 2) / span * bins if span else np.zeros(len(block))
        counts += np.bincount(places.clip(0, bins - 1).astype(int), minlength=bins)
    return [int(count) for count in counts]


def _blocks(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (values[at : at + _BLOCK] for at in range(0, len(values), _BLOCK))

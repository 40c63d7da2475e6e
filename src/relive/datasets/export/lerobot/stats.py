"""The statistics that LeRobot normalises by, of values that come a piece at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from relive.datasets.export.columns import Array
from relive.datasets.statistics import QUANTILES

_SAMPLE_VALUES = 1 << 20  # from which quantiles are taken
_PIXELS = 4096  # that are looked at in a frame


class Summary:
    """Of each place in a value's last dimension, or of each channel of a camera."""

    def __init__(self) -> None:
        self._steps = self._rows = 0
        self._shape: tuple[int, ...] = (-1,)
        self._mean = self._squares = np.zeros(1)
        self._low, self._high = np.full(1, np.inf), np.full(1, -np.inf)
        self._sample: list[Array] = []
        self._sampled, self._share, self._random = 0, 1.0, np.random.default_rng(0)

    def add_images(self, images: Array, unit: float) -> None:
        """`[steps, H, W, C]`, in which `unit` stands for 1."""
        stride = math.ceil(math.sqrt(images.shape[1] * images.shape[2] / _PIXELS))
        self._shape = (-1, 1, 1)
        self.add(images[:, ::stride, ::stride] / unit)

    def add(self, values: Array) -> None:
        rows = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1).astype(np.float64)
        before, count, mean = self._rows, len(rows), rows.mean(0)
        self._steps, self._rows = self._steps + len(values), before + count
        shift = mean - self._mean
        self._mean = self._mean + shift * count / self._rows
        self._squares = self._squares + count * (rows.var(0) + shift**2 * before / self._rows)
        self._low = np.minimum(self._low, rows.min(0))
        self._high = np.maximum(self._high, rows.max(0))
        self._keep(rows, self._share)
        while self._sampled > max(_SAMPLE_VALUES // rows.shape[1], 64):
            sample, self._sample, self._sampled = np.concatenate(self._sample), [], 0
            self._share /= 2
            self._keep(sample, 0.5)

    def _keep(self, rows: Array, share: float) -> None:
        self._sample.append(rows if share == 1 else rows[self._random.random(len(rows)) < share])
        self._sampled += len(self._sample[-1])

    def report(self) -> dict[str, list[Any]]:
        found = {"min": self._low, "max": self._high, "mean": self._mean}
        found["std"] = np.sqrt(self._squares / self._rows)
        quantiles = np.quantile(np.concatenate(self._sample), [*QUANTILES.values()], axis=0)
        found.update(zip(QUANTILES, quantiles, strict=True))
        listed = {name: values.reshape(self._shape).tolist() for name, values in found.items()}
        return listed | {"count": [self._steps]}

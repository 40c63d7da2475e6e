"""Casts that raise or warn if they change a value, except for rounding a float."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

EXACT_DTYPE = np.longdouble  # holds every float64 and every 64-bit integer
_LARGEST_EXACT_INTEGER = 2**24  # in float32


def cast(array: NDArray[Any], dtype: Any, label: str) -> NDArray[Any]:
    """A copy of ``array`` in ``dtype``."""
    kinds = array.dtype.kind + dtype.kind
    if kinds == "ff" and array.itemsize <= dtype.itemsize:
        return array.astype(dtype)
    if kinds[0] == "c":
        raise ValueError(f"{label} must be real, got {array.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(dtype)
    if kinds != "ff":
        changed = result.astype(EXACT_DTYPE) != (exact := array.astype(EXACT_DTYPE))
        changed &= (exact == exact) | (kinds[1] != "f")  # a float can hold NaN
    elif np.count_nonzero(changed := np.isinf(result)):
        changed &= np.isfinite(array)
    if np.count_nonzero(changed):
        raise ValueError(
            f"{label} is {array[changed].tolist()[0]!r}, which its space's dtype, {dtype}, "
            "cannot hold"
        )
    return result


def narrow_rewards(rewards: NDArray[Any]) -> NDArray[Any]:
    """``EXACT_DTYPE`` rewards as float32, with a warning if that changes a whole number."""
    if not np.count_nonzero(large := np.abs(rewards) > _LARGEST_EXACT_INTEGER):
        return rewards.astype(np.float32)
    with np.errstate(over="ignore"):
        narrow = rewards.astype(np.float32)
    if np.count_nonzero(large & (narrow != rewards) & (rewards == np.floor(rewards))):
        message = "rewards are float32, which rounds some of this environment's whole numbers"
        warnings.warn(f"{message}; scale them to at most 2**24", stacklevel=1)
    return narrow

"""Turn what a program saw into plain values that two libraries can be compared by."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from tensordict import TensorDictBase, is_tensorclass
from tensordict.utils import is_non_tensor


@dataclass(eq=False)
class Share:
    """A frequency among 6,000 draws or more, where 0.04 is over four standard errors of a gap."""

    value: float

    def __eq__(self, other):
        return isinstance(other, Share) and abs(self.value - other.value) < 0.04


@dataclass
class outline:
    """Marks a random value: its types, keys, shapes and dtypes count, and its numbers do not."""

    value: object


def shares(draws: torch.Tensor) -> dict:
    counts = Counter(draws.flatten().tolist())
    return {value: Share(count / draws.numel()) for value, count in counts.items()}


def distinct(draws: torch.Tensor) -> list:
    return sorted(set(draws.flatten().tolist()))


def warns(call) -> bool:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return bool(caught)


def facts(value, path: str = "", numbers: bool = True) -> dict[str, str | Share]:
    """One entry for each container and each leaf of `value`, by its path."""
    kind, children = type(value).__name__, ()
    if isinstance(value, outline):
        return facts(value.value, path, numbers=False)
    if isinstance(value, Share):
        return {path: value}
    if is_non_tensor(value):
        fact = f"non-tensor {value.tolist() if numbers else list(value.shape)!r}"
    elif isinstance(value, TensorDictBase) or is_tensorclass(value):
        names = value.names if any(value.names) else ""
        fact, children = f"{kind}{list(value.shape)}{names} on {value.device}", _entries(value)
    elif isinstance(value, (torch.Tensor, np.ndarray)):
        grad = " with grad" if getattr(value, "requires_grad", False) else ""
        fact = f"{value.dtype}{list(value.shape)}{grad}"
        if numbers:
            fact += f" {[_rounded(x) for x in value.flatten().tolist()]}"
    elif isinstance(value, Mapping):
        fact, children = "mapping", value.items()
    elif isinstance(value, (list, tuple)):
        if all(isinstance(x, (int, str)) for x in value) and numbers:
            fact = repr(value)
        else:
            fact, children = f"{kind} of {len(value)}", enumerate(value)
    elif value is None or isinstance(value, (int, float, str, set, torch.dtype, torch.device)):
        shown = sorted(value, key=str) if isinstance(value, set) else _rounded(value)
        fact = repr(shown) if numbers else kind
    else:
        fact = kind
    found = {path: fact}
    for key, child in children:
        found |= facts(child, f"{path}/{key}", numbers)
    return found


def same(left, right) -> bool:
    return facts(left) == facts(right)


def _rounded(number):
    return float(f"{number:.4g}") if isinstance(number, float) else number


def _entries(data):
    try:
        return list(data.items())
    except RuntimeError:  # a lazy stack of records whose shapes differ
        return list(enumerate(data.unbind(0)))

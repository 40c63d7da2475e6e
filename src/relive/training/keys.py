"""The keys of collected steps: the usual ones, and those that users and their configs name."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tensordict import TensorDictBase
from torch import Tensor

Key: TypeAlias = str | tuple[str, ...]

REWARD = ("next", "reward")
MASK = ("collector", "mask")  # false on the padding of the trajectories that TorchRL splits


def check_key(name: str, key: object) -> Key:
    """A nested key may be any sequence of strings, since YAML has no tuples."""
    parts = tuple(key) if isinstance(key, Sequence) and not isinstance(key, str) else (key,)
    if not parts or not all(isinstance(part, str) for part in parts):
        raise ValueError(f"{name} must be a string or a tuple of strings, got {key!r}")
    return parts[0] if len(parts) == 1 else parts


def check_keys(name: str, keys: object) -> list[Key]:
    listed = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else []
    if not listed:
        raise ValueError(f"{name} must be a list of at least one key, got {keys!r}")
    return [check_key(f"each of {name}", key) for key in listed]


def read_key(batch: TensorDictBase, key: Key) -> Any:
    if (value := batch.get(key, None)) is None:
        known = ", ".join(map(repr, batch.keys(include_nested=True, leaves_only=True)))
        raise KeyError(f"the steps have no {key!r}; their keys are {known}")
    return value


def read_unpadded(batch: TensorDictBase, key: Key) -> Tensor:
    """A key's values at the steps that are not padding, as float64 on the CPU."""
    values: Tensor = read_key(batch, key).detach().cpu().double()
    real = batch.get(MASK, None)
    return values if real is None else values[real.cpu()]


def count_steps(batch: TensorDictBase) -> int:
    """The number of steps that are not padding."""
    real = batch.get(MASK, None)
    return batch.numel() if real is None else int(real.sum())


def metric_name(key: Key) -> str:
    return key if isinstance(key, str) else "_".join(key)

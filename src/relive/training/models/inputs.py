"""Reads the inputs of networks from steps: the one meaning of ``in_keys``."""

from collections.abc import Sequence
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor

from relive.training.keys import Key, check_keys, read_key


def check_in_keys(in_keys: Sequence[Key] | None) -> list[Key]:
    return ["observation"] if in_keys is None else check_keys("in_keys", in_keys)


def read_inputs(steps: TensorDictBase, in_keys: Sequence[Key]) -> list[Any]:
    return [_read(steps, key) for key in in_keys]


def read_next_inputs(steps: TensorDictBase, in_keys: Sequence[Key]) -> list[Any]:
    paths = [(key,) if isinstance(key, str) else key for key in in_keys]
    return [_read(steps, ("next", *path)) for path in paths]


def _read(steps: TensorDictBase, key: Key) -> Any:
    value = read_key(steps, key)
    return value if isinstance(value, Tensor) else steps[key]  # indexing unwraps text and objects

"""Keeps what a policy writes besides its action, such as log-probabilities or a hidden state."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorStack, TensorDictBase
from tensordict.utils import is_non_tensor
from torch import Tensor

from relive.training.collecting.columns import Columns, check_all_none, placeholder
from relive.training.collecting.spaces import Path, label_of


class PolicyKeys:
    """Copies each value as it is written, since the policy may change it at its next step.

    A key that was written once is in every later batch, as a buffer needs.
    """

    def __init__(self, lane_shape: tuple[int, ...]) -> None:
        self._lane_shape = lane_shape
        self._empty: Columns = {}  # for each key so far, a column with no steps

    def begin(self, steps: int, reserved: Collection[Path]) -> None:
        """Start a rollout of ``steps`` steps. The collector writes the ``reserved`` keys."""
        self._steps, self._reserved = steps, reserved
        self._written: dict[Path, dict[int, Any]] = defaultdict(dict)

    def record(self, step: int, output: TensorDictBase, path: Path = ()) -> None:
        for name, value in output.items():
            key = (*path, name)
            if key in self._reserved or key == ("collector", "traj_ids"):
                if key[0] in ("next", "collector"):  # the rest are its input and its action
                    _warn_reserved(key)
            elif isinstance(value, Tensor):
                self._written[key][step] = value.clone()
            elif is_non_tensor(value):
                self._written[key][step] = self._objects(value)
            else:
                self.record(step, value, key)

    def end(self) -> Columns:
        """The keys' columns, with time first."""
        columns = {}
        for key in self._empty | self._written:
            if any(own[: len(key)] == key for own in self._reserved):
                _warn_reserved(key)
                continue
            rows = columns[key] = self._column(key, self._written[key])
            self._empty[key] = placeholder(rows, (0, *rows.shape[1:]))
        self._reserved, self._written = (), {}
        return columns

    def _objects(self, value: Any) -> Any:
        """An array with a copy of each lane's object."""
        objects = np.full(self._lane_shape, None)
        for lane in np.ndindex(self._lane_shape):
            own = value[lane] if lane and isinstance(value, NonTensorStack) else value
            objects[lane] = _copy_of(own.tolist() if isinstance(own, NonTensorStack) else own.data)
        return objects

    def _column(self, key: Path, values: dict[int, Any]) -> Any:
        empty = self._empty.get(key, np.full((0, *self._lane_shape), None))
        tensors = {step: value for step, value in values.items() if isinstance(value, Tensor)}
        if tensors or isinstance(empty, Tensor):
            check_all_none(key, (value for step, value in values.items() if step not in tensors))
            values = tensors
        if len(values) < self._steps and (values or key in self._empty):
            _warn(
                f"the policy writes {label_of(key)} at only some steps; the others have "
                f"{'zeros' if tensors or isinstance(empty, Tensor) else 'None'} there"
            )
        if tensors:
            empty = stacked = _stack(key, list(tensors.values()))
            if len(tensors) == self._steps:
                return stacked
            values = dict(zip(tensors, stacked, strict=True))
        rows = placeholder(empty, (self._steps, *empty.shape[1:]))
        for step, value in values.items():
            rows[step, ...] = value
        return rows


def _stack(key: Path, values: list[Tensor]) -> Tensor:
    if len(shapes := {value.shape for value in values}) > 1:
        raise ValueError(
            f"the policy's {label_of(key)} must keep one shape, got {sorted(map(tuple, shapes))}; "
            "pad it, or write it with set_non_tensor"
        )
    device = values[0].device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        # A buffer keeps the dtype of its first write, and would round all later ones to it.
        values = [v.float() if v.dtype in (torch.bfloat16, torch.float16) else v for v in values]
    stacked = torch.stack(values)
    if len({value.dtype for value in values}) > 1:
        for value, kept in zip(values, stacked, strict=True):
            if not value.is_floating_point() and not torch.equal(kept.to(value.dtype), value):
                raise ValueError(
                    f"the policy's {label_of(key)} is {value.dtype} at some steps and "
                    f"{stacked.dtype}, which cannot hold those values, at others"
                )
    return stacked


def _copy_of(value: object) -> object:
    try:
        return copy.deepcopy(value)
    except TypeError:  # such as an open file
        return value


def _warn_reserved(key: Path) -> None:
    _warn(f"the policy's {label_of(key)} is not kept, since a step has its own")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)

"""Turns observations, as an environment returns them, into the inputs of a saved policy."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.training.collecting.casting import cast
from relive.training.models.entries import Entry, Path, entries_from_json, entries_to_json

_FLATTEN_HINT = (
    "; this policy's file is too old to describe the environment's observations, so flatten "
    "any that are not vectors with gymnasium.spaces.flatten"
)


@dataclasses.dataclass(frozen=True)
class ObservationFormat:
    """What the observations of a run's environment hold.

    Attributes:
        entries: their arrays, in the order in which the network takes them.
        flattened: the network takes them all as one vector.
    """

    entries: Sequence[Entry]
    flattened: bool = False

    def to_json(self) -> dict[str, Any]:
        return {"entries": entries_to_json(self.entries), "flattened": self.flattened}

    @classmethod
    def from_json(cls, described: Mapping[str, Any]) -> "ObservationFormat":
        return cls(entries_from_json(described["entries"]), described["flattened"])

    def read(self, observation: Any) -> list[Tensor]:
        """Check one observation or a batch of them, and copy it into the network's inputs."""
        arrays = [_checked(entry, self._find(observation, entry.path)) for entry in self.entries]
        pairs = list(zip(self.entries, arrays, strict=True))
        rows = {_label(entry.path): _batch_shape(entry, array) for entry, array in pairs}
        if len(set(rows.values())) > 1:
            found = ", ".join(f"{label} has {shape}" for label, shape in rows.items())
            raise ValueError(f"all parts of an observation must have one batch shape, but {found}")
        if not self.flattened:
            return [torch.from_numpy(array) for array in arrays]
        return [torch.cat([entry.flatten(torch.from_numpy(array)) for entry, array in pairs], -1)]

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        """The network's inputs, from what ``gymnasium.spaces.flatten`` makes of an observation."""
        sizes = [entry.flat_size for entry in self.entries]
        if flat.shape[-1:] != (sum(sizes),):
            raise KeyError(
                f"the steps must have {', '.join(_label(entry.path) for entry in self.entries)} "
                f"as keys, or else all of them as one vector of {sum(sizes)}"
            )
        parts = zip(self.entries, flat.split_with_sizes(sizes, -1), strict=True)
        return [entry.unflatten(part) for entry, part in parts]

    def _find(self, value: Any, path: Path, depth: int = 0) -> Any:
        """Follow ``path`` on from ``depth``, in each observation if ``value`` lists several."""
        if depth == len(path):
            return value
        if isinstance(value, list) and all(isinstance(one, Mapping | tuple) for one in value):
            return [self._find(one, path, depth) for one in value]
        label, parts = _label(path[:depth]), self._parts_under(path[:depth])
        is_tuple = parts == list(range(len(parts)))
        if isinstance(value, Mapping):
            if path[depth] not in (keys := list(value.keys())):
                raise ValueError(f"{label} must have the keys {parts}, got {keys}")
        elif not (is_tuple and isinstance(value, tuple | list)):
            wanted = f"a tuple of {len(parts)}" if is_tuple else f"a dict with the keys {parts}"
            raise ValueError(f"{label} must be {wanted}, got {type(value).__name__}")
        elif len(value) != len(parts):
            raise ValueError(f"{label} must be a tuple of {len(parts)}, got one of {len(value)}")
        return self._find(value[path[depth]], path, depth + 1)

    def _parts_under(self, path: Path) -> list[str | int]:
        paths = (entry.path for entry in self.entries if entry.path[: len(path)] == path)
        return list(dict.fromkeys(each[len(path)] for each in paths))


def as_array(value: Any) -> NDArray[Any]:
    """A copy that torch can take, which a flipped or read-only array is not."""
    return np.array(value.numpy(force=True) if isinstance(value, Tensor) else value, order="C")


def _checked(entry: Entry, value: Any) -> NDArray[Any]:
    array, label = as_array(value), _label(entry.path)
    is_numeric = array.dtype.kind in "biuf"
    if not is_numeric or array.shape != (*_batch_shape(entry, array), *entry.shape):
        found = f"shape {array.shape}" if is_numeric else type(value).__name__
        hint = _FLATTEN_HINT if entry.dtype is None and entry.kind == "vector" else ""
        raise ValueError(
            f"{label} must be numbers of shape {entry.shape}, or a batch of those, "
            f"got {found}{hint}"
        )
    if entry.dtype is not None and array.dtype != entry.dtype:
        array = cast(array, np.dtype(entry.dtype), label)
    if entry.kind == "discrete":
        least = np.reshape(entry.starts, entry.shape)
        greatest = least + np.reshape(entry.counts, entry.shape) - 1
        if (outside := (array < least) | (array > greatest)).any():
            raise ValueError(f"{label} must be from {least} to {greatest}, got {array[outside][0]}")
    return array


def _batch_shape(entry: Entry, array: NDArray[Any]) -> tuple[int, ...]:
    return array.shape[: array.ndim - len(entry.shape)]


def _label(path: Path) -> str:
    return "observation" + "".join(f"[{part!r}]" for part in path)

"""Ready-made `collate_fn`s."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from relive.engine.items import stack
from relive.engine.structure import leaves, map_tensors, take_apart


def stack_tensors(iterables: Iterable[Iterable[Tensor]]) -> tuple[Tensor, ...]:
    """Stack the first tensors of all the iterables, then the second ones, and so on.

    >>> stack_tensors([(torch.tensor(1), torch.tensor(2)), (torch.tensor(3), torch.tensor(4))])
    (tensor([1, 3]), tensor([2, 4]))
    """
    return tuple(torch.stack(tensors) for tensors in zip(*iterables, strict=True))


class InPlaceSampler:
    """A `collate_fn` that puts every batch into one output on `device`, overwriting the last.

    A batch of other keys or shapes gets a new output.
    """

    def __init__(self, device: torch.device | str | int | None = None) -> None:
        self.device = None if device is None else torch.device(device)
        self.out: Any = None
        self._targets: dict[Any, Any] = {}

    def __call__(self, records: Any) -> Any:
        batch = stack(records) if isinstance(records, list) else records
        values = dict(leaves(take_apart(batch)))
        if (
            self.out is not None
            and all(self._fits(*entry) for entry in values.items())
            and len(values) == len(self._targets)
        ):
            for path, value in values.items():
                self._targets[path].copy_(value)
            return self.out
        out = map_tensors(batch, Tensor.clone)
        if self.device is not None:
            out = out.to(self.device) if hasattr(out, "to") else map_tensors(out, self._move)
        self.out, self._targets = out, dict(leaves(take_apart(out)))
        return out

    def _fits(self, path: Any, value: Any) -> bool:
        target = self._targets.get(path)
        return (
            isinstance(target, Tensor)
            and isinstance(value, Tensor)
            and (target.shape, target.dtype) == (value.shape, value.dtype)
        )

    def _move(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device)

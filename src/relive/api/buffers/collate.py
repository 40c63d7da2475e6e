"""Ready-made `collate_fn`s."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDict
from torch import Tensor

from relive.records.convert import stack_exactly
from relive.records.items import stack
from relive.records.structure import leaves, map_tensors, take_apart


def stack_tensors(iterables: Iterable[Iterable[Tensor]]) -> tuple[Tensor, ...]:
    """A `collate_fn` for records that are tuples or lists of tensors.

    Args:
        iterables: the records, each with as many tensors.

    Returns:
        The stack of all first tensors, then that of all second ones, and so on.

    Raises:
        ValueError: if the records differ in their number of tensors.

    Examples:
        >>> stack_tensors([(torch.tensor(1), torch.tensor(2)), (torch.tensor(3), torch.tensor(4))])
        (tensor([1, 3]), tensor([2, 4]))
    """
    return tuple(stack_exactly(tensors) for tensors in zip(*iterables, strict=True))


class InPlaceSampler:
    """A `collate_fn` that puts every batch into the same tensors, overwriting the last batch.

    A batch of other keys or shapes, or with text or a ragged key, gets new tensors. A buffer
    cannot prefetch with it.

    Args:
        device: where those tensors are. None means where the records are.

    Attributes:
        out: the last batch, or None before the first.
    """

    def __init__(self, device: torch.device | str | int | None = None) -> None:
        self.device = None if device is None else torch.device(device)
        self.out: Any = None
        self._kept: Any = None  # the tensors of `out`, in containers that nobody else has
        self._targets: dict[Any, Any] = {}
        self._made_for = self.device

    def __call__(self, records: Any) -> Any:
        """Copy records into the output.

        Args:
            records: a batch, or a list of records to stack.

        Returns:
            The output, which the next call overwrites.
        """
        batch = stack(records) if isinstance(records, list) else records
        values = _entries(batch)
        if (
            self.out is not None
            and self._made_for == self.device
            and all(self._fits(*entry) for entry in values.items())
            and len(values) == len(self._targets)
        ):
            for path, value in values.items():
                self._targets[path].detach().copy_(value)
            return self._refilled()
        out = map_tensors(batch, Tensor.clone)
        if self.device is not None:
            out = out.to(self.device) if hasattr(out, "to") else map_tensors(out, self._move)
        self.out = None  # until all of the rest is in place
        self._kept, self._targets = map_tensors(out, _itself), _entries(out)
        self._made_for, self.out = self.device, out
        return out

    def _refilled(self) -> Any:
        """The output, without what a transform or the caller put in place of its entries."""
        fresh = map_tensors(self._kept, _itself)
        if type(self.out) in (dict, TensorDict) and not getattr(self.out, "is_locked", False):
            self.out.clear()
            self.out.update(fresh)
        else:
            self.out = fresh
        return self.out

    def _fits(self, path: Any, value: Any) -> bool:
        target = self._targets.get(path)
        return (
            isinstance(target, Tensor)
            and isinstance(value, Tensor)
            and not (value.is_nested or target.is_nested)
            and (target.shape, target.dtype) == (value.shape, value.dtype)
            and target.is_inference() == torch.is_inference_mode_enabled()
        )

    def _move(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device)


def _entries(batch: Any) -> dict[Any, Any]:
    return dict(leaves(take_apart(batch, (), _if_lazy)))


def _if_lazy(value: object, path: object) -> object:
    """A lazy stack is one leaf, which fits no output: its tensors could be had only as copies."""
    return value if isinstance(value, LazyStackedTensorDict) else None


def _itself(tensor: Tensor) -> Tensor:
    return tensor

"""Writable views of stored fields, which torch checks as it does the views of one tensor.

A real view would carry the whole field's storage along, which torch saves whole, and moves when
it sends a tensor to another process. So these have small storages of their own. Views that
overlap share one, by which torch sees the overlap, and all of a field's share a version counter.
"""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from relive.records.structure import Path
from relive.runtime.compat import tensor_of
from relive.runtime.devices import CPU

_REMEMBERED = 16  # of each field's latest views, which a new one is compared with


class Views:
    def __init__(self) -> None:
        self.owned: dict[Path, Tensor] = {}  # fields that are ordinary tensors already
        self._tokens: dict[Path, Tensor] = {}  # hold the version counters of the others
        self._latest: dict[Path, deque[weakref.ref[Tensor]]] = defaultdict(deque)
        self._our_edits: dict[Path, int] = {}  # of the fields that somebody asks about

    def of(self, path: Path, part: Tensor, stored: Tensor) -> Tensor:
        """`part`, which is within the field's `stored` records, as users get it."""
        if path in self.owned:
            return part
        if path not in self._tokens:
            self._tokens[path] = torch.empty(0, device=CPU)
        view, others = self._tokens[path].detach(), self._alive(path)
        view.data = _on_small_storage(part, stored, others) if part.numel() else part.clone()
        self._latest[path] = deque(map(weakref.ref, [*others, view]), _REMEMBERED)
        return view

    def of_key(self, path: Path, whole: Tensor, stored: Tensor) -> Tensor:
        """`of`, ready for `buffer[key][1:] = buffer[key][:-1]`, whose right side comes first."""
        sliced = any(map(_is_sliced, self._alive(path)))
        view = self.of(path, whole, stored)
        return view.as_subclass(_Target) if sliced and not stored.is_contiguous() else view

    def edits(self, path: Path) -> int:
        """Changes whenever this process edits the field through a view."""
        return self._version(path) - self._our_edits.setdefault(path, 0)

    def overwriting(self, paths: Iterable[Path]) -> None:
        """Tell autograd that views of these fields no longer hold what it may have saved."""
        counters = self._tokens | self.owned
        if changed := [counters[path] for path in paths if path in counters]:
            before = {path: self.edits(path) for path in self._our_edits}
            torch.autograd.graph.increment_version(changed)
            self._our_edits = {path: self._version(path) - edits for path, edits in before.items()}

    def _alive(self, path: Path) -> list[Tensor]:
        return [view for view in map(tensor_of, self._latest[path]) if view is not None]

    def _version(self, path: Path) -> int:
        counter = self.owned.get(path, self._tokens.get(path))
        return 0 if counter is None or counter.is_inference() else counter._version


class _Target(Tensor):
    """A strided view that may be about to get a slice of itself assigned.

    torch looks for overlap only between dense tensors, and between others it reads what it has
    just written. No other view is of this class, since compiled graphs refuse subclasses.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value.clone() if _overlap(value, self) else value)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.detach())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()


def _is_sliced(view: Tensor) -> bool:
    """A slice keeps a reference to the view that it was taken from."""
    return bool(view._use_count() > 1)  # type: ignore[attr-defined]


def _overlap(one: Any, other: Any) -> bool:
    for tensor in (one, other):
        if not (type(tensor) in (Tensor, _Target) and tensor.layout is torch.strided):
            return False
        if not (tensor.is_cpu and torch._C._has_storage(tensor) and tensor.numel()):
            return False
    (begin, end), (other_begin, other_end) = _span(one), _span(other)
    return begin < other_end and other_begin < end


def _span(tensor: Tensor) -> tuple[int, int]:
    """From the address of its first byte to that after its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def _on_small_storage(part: Tensor, stored: Tensor, others: list[Tensor]) -> Tensor:
    begin, end = _span(part)
    for holder in others:
        storage = holder.untyped_storage()
        start = storage.data_ptr()
        # A far larger storage would make a small view costly to save, unless a slice needs it.
        is_apt = storage.nbytes() <= 9 * (end - begin) or _is_sliced(holder)
        if is_apt and _overlap(part, holder) and start <= begin and end <= start + storage.nbytes():
            break
    else:
        # With room on both sides, for any later view of this length that overlaps it.
        first, last = _span(stored)
        start, stop = max(first, 2 * begin - end), min(last, 2 * end - begin)
        offset = stored.storage_offset() + (start - first) // part.itemsize
        span = stored.as_strided([(stop - start) // part.itemsize], [1], offset)
        holder = from_dlpack(span.view(torch.uint8)).view(span.dtype)  # DLPack lacks some dtypes
    return holder.detach().as_strided(part.shape, part.stride(), (begin - start) // part.itemsize)

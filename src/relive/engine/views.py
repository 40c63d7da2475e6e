"""Writable views of stored fields, which torch checks as it does the views of one tensor.

A real view would carry the whole field's storage along, which torch saves whole, and moves when
it sends a tensor to another process. So these have small storages of their own. Views that
overlap share one, by which torch sees the overlap, and all of a field's share a version counter.
"""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from relive.engine.devices import CPU
from relive.engine.structure import Path

_REMEMBERED = 16  # of each field's latest views, which a new one is compared with
_BASE = Tensor._base.__get__  # type: ignore[union-attr]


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
        view, latest = self._tokens[path].detach(), self._latest[path]
        others = [other for reference in latest if (other := reference()) is not None]
        view.data = _on_small_storage(part, stored, others) if part.numel() else part.clone()
        self._latest[path] = deque(map(weakref.ref, [*others, view]), _REMEMBERED)
        return view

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

    def _version(self, path: Path) -> int:
        counter = self.owned.get(path, self._tokens.get(path))
        return 0 if counter is None or counter.is_inference() else counter._version


class StridedView(Tensor):
    """One key of all records, where it shares its rows with other keys.

    torch looks for overlap only between dense tensors, and between others an in-place operation
    reads what it has just written. This copies such an argument first.
    """

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            if torch.compiler.is_compiling() or function == _BASE:
                return function(*args, **kwargs)
            if "out" in kwargs:
                target = kwargs["out"]
                args = tuple(_apart(value, target) for value in args)
            elif args and _is_in_place(getattr(function, "__name__", "")):
                target = args[0]
                args = (target, *(_apart(value, target) for value in args[1:]))
                kwargs = {name: _apart(value, target) for name, value in kwargs.items()}
            result = function(*args, **kwargs)
            is_view = type(result) is Tensor and bool(args) and _overlap(result, args[0])
            return result.as_subclass(cls) if is_view else result

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return repr(self._plain())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().clone().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._plain().clone()

    def _plain(self) -> Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            return self.as_subclass(Tensor)


def _is_in_place(name: str) -> bool:
    return name in _OPERATORS_IN_PLACE or (name.endswith("_") and not name.endswith("__"))


_OPERATORS_IN_PLACE = {
    "__setitem__",
    *(f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")),
    *(f"__i{name}__" for name in ("and", "or", "xor", "lshift", "rshift")),
}


def _apart(value: Any, target: Any) -> Any:
    return value.clone() if _overlap(value, target) else value


def _overlap(one: Any, other: Any) -> bool:
    for tensor in (one, other):
        if not (type(tensor) in (Tensor, StridedView) and tensor.layout is torch.strided):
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
        if _overlap(part, holder) and start <= begin and end <= start + storage.nbytes():
            break
    else:
        # With room on both sides, for any later view of this length that overlaps it.
        first, last = _span(stored)
        start, stop = max(first, 2 * begin - end), min(last, 2 * end - begin)
        offset = stored.storage_offset() + (start - first) // part.itemsize
        holder = from_dlpack(stored.as_strided([(stop - start) // part.itemsize], [1], offset))
    return holder.detach().as_strided(part.shape, part.stride(), (begin - start) // part.itemsize)

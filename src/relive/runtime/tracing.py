"""Letting `torch.compile` trace code that depends on Python which it cannot trace."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from torch.compiler import is_dynamo_compiling as is_tracing

from relive.runtime import callers
from relive.runtime.compat import reorders_unsafely, run_while_tracing

__all__ = ["Memo", "fixed", "is_tracing"]

T = TypeVar("T")

_memos: weakref.WeakValueDictionary[str, Memo[Any]] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Memo(Generic[T]):
    """Calls a `method` once for each set of arguments, which are literals or tuples of them.

    The compiler does not look inside: it runs the method as it traces, and then reads the result.
    The method may therefore set attributes that the traced code has not read yet.
    """

    def __init__(self, method: Callable[..., T]) -> None:
        self._method = weakref.WeakMethod(method)  # or its object would outlive its last user
        self._names: dict[Hashable, str] = {}
        self._token = f"memo {next(_numbers)}"
        _memos[self._token] = self

    def __call__(self, *arguments: Hashable) -> T:
        name = _name_in(self._token, arguments) if is_tracing() else self.name_of(arguments)
        result: T = getattr(self, name)
        return result

    def name_of(self, arguments: tuple[Hashable, ...]) -> str:
        """Of the attribute that has the result. Tracing would miss a dict's later entries."""
        if (name := self._names.get(arguments)) is None:
            method, name = self._method(), f"result_{next(_numbers)}"
            assert method is not None
            setattr(self, name, method(*arguments))
            self._names[arguments] = name
        return name

    def clear(self) -> None:
        """Have the method called anew. Graphs that were compiled keep their results."""
        self._names = {}


def fixed(sizes: Sequence[int]) -> tuple[int, ...]:
    """As literals, even if the compiler would leave them open."""
    return tuple([operator.index(size) for size in sizes])


@run_while_tracing
def _name_in(token: str, arguments: tuple[Hashable, ...]) -> str:
    if reorders_unsafely():
        callers.warn(
            "torch 2.6 can compile a resident buffer's calls to wrong values; use a later one, or "
            "set torch._inductor.config.reorder_for_peak_memory = False"
        )
    return _memos[token].name_of(arguments)

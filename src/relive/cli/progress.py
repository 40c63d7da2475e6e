"""Progress of a command's long work, on stderr if that is a terminal."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from relive.cli.errors import printable

T = TypeVar("T")


def tracked(items: Sequence[T], doing: str) -> Iterable[T]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True)
    text = escape(printable(doing))
    return track(items, text, console=console, transient=True, disable=not console.is_terminal)


def busy(doing: str) -> AbstractContextManager[Any]:
    """For work whose length is not known."""
    from rich.console import Console

    return Console(stderr=True).status(doing)

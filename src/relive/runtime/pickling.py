"""Values that are sent in another form than the one they arrive in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class ArrivesAs:
    """Unpickles as `function(*arguments)`, whose arguments are unpickled first, in their order."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced

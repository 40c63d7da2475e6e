"""The small actor that holds a name. It imports no torch, so it starts quickly."""

from __future__ import annotations

import threading


class NameActor:
    """Holds `content`. Ray restarts an actor with its original arguments, so it survives a kill."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def read(self) -> bytes:
        return self._content

    def sleep(self) -> None:
        """Never returns, so a caller can wait on it for the actor's death."""
        threading.Event().wait()

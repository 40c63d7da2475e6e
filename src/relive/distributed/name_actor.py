"""The small actor that holds a name. It imports no torch, so it starts quickly."""

from __future__ import annotations

import threading


class NameActor:
    """Ray restarts an actor with its first arguments, so this one never forgets its `content`."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def read(self) -> bytes:
        return self._content

    def sleep(self) -> None:
        """Never returns: the caller is woken by the actor's end."""
        threading.Event().wait()

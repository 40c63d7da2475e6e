"""What a shard answered to each caller's latest change, so that a retry is not applied twice."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

_MOST_CALLERS = 100_000
_LOG_SLACK = 4 << 20


class Ticket(NamedTuple):
    """Names one request. A caller is a thread, so it has one under way at a time."""

    caller: int
    number: int


class Receipts:
    """With a `path`, an entry is in that file when `note` returns, and so survives a kill."""

    def __init__(
        self, path: Path | None, entries: dict[int, tuple[int, Any]] | None = None
    ) -> None:
        self._path, self._entries = path, entries or {}
        if path is not None:
            self._rewrite(path)

    @classmethod
    def reopen(cls, path: Path) -> Receipts:
        entries: dict[int, tuple[int, Any]] = {}
        with path.open("rb") as log:
            while True:
                try:
                    caller, number, outcome = pickle.load(log)
                except (EOFError, pickle.UnpicklingError):  # a torn end
                    break
                entries.pop(caller, None)
                entries[caller] = number, outcome
        return cls(path, entries)

    def moved_to(self, path: Path | None) -> Receipts:
        return Receipts(path, self._entries)

    def find(self, ticket: Ticket) -> Any:
        """The outcome that was noted for this request, or None."""
        number, outcome = self._entries.get(ticket.caller, (-1, None))
        if number > ticket.number:
            raise RuntimeError("the caller gave up on this request, and has made a later one")
        return outcome if number == ticket.number else None

    def has_reached(self, ticket: Ticket) -> bool:
        """Whether this request, or a later one of its caller, was begun."""
        return self._entries.get(ticket.caller, (-1, None))[0] >= ticket.number

    def latest(self) -> tuple[Ticket, Any] | None:
        caller = next(reversed(self._entries), None)
        if caller is None:
            return None
        number, outcome = self._entries[caller]
        return Ticket(caller, number), outcome

    def note(self, ticket: Ticket, outcome: Any) -> None:
        if self._path is not None:
            if self._log.tell() > self._limit:
                self._rewrite(self._path)
            self._log.write(pickle.dumps((*ticket, outcome)))
            self._log.flush()
        self._entries.pop(ticket.caller, None)
        self._entries[ticket.caller] = ticket.number, outcome
        if len(self._entries) > _MOST_CALLERS:
            del self._entries[next(iter(self._entries))]

    def _rewrite(self, path: Path) -> None:
        entries = b"".join(pickle.dumps((caller, *rest)) for caller, rest in self._entries.items())
        replace_file(path, entries)
        self._log = path.open("ab")
        self._limit = 2 * len(entries) + _LOG_SLACK


def replace_file(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".next")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
    draft.replace(path)

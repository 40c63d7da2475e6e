"""A log of each caller's latest mutation and its reply, so that a retry is not applied twice."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

_MOST_CALLERS = 100_000
_LOG_SLACK = 4 << 20


class RequestId(NamedTuple):
    """Identifies a request. A caller has only one mutation in flight, so one entry is enough."""

    caller: int
    number: int


class DedupLog:
    """With a `path`, an entry is in that file when `record` returns, and so survives a kill."""

    def __init__(
        self, path: Path | None, entries: dict[int, tuple[int, Any]] | None = None
    ) -> None:
        self._path, self._entries = path, entries or {}
        if path is not None:
            self._rewrite(path)

    @classmethod
    def reopen(cls, path: Path) -> DedupLog:
        entries: dict[int, tuple[int, Any]] = {}
        with path.open("rb") as log:
            while True:
                try:
                    caller, number, result = pickle.load(log)
                # the end, or an entry that a kill cut short
                except (EOFError, pickle.UnpicklingError):
                    break
                entries.pop(caller, None)
                entries[caller] = number, result
        return cls(path, entries)

    def moved_to(self, path: Path | None) -> DedupLog:
        return DedupLog(path, self._entries)

    def find(self, request_id: RequestId) -> Any:
        """The result that was recorded for this request, or None."""
        number, result = self._entries.get(request_id.caller, (-1, None))
        if number > request_id.number:
            raise RuntimeError("the caller gave up on this request, and has made a later one")
        return result if number == request_id.number else None

    def has_seen(self, request_id: RequestId) -> bool:
        """Whether this request, or a later one from its caller, was started."""
        return self._entries.get(request_id.caller, (-1, None))[0] >= request_id.number

    def latest(self) -> tuple[RequestId, Any] | None:
        caller = next(reversed(self._entries), None)
        if caller is None:
            return None
        number, result = self._entries[caller]
        return RequestId(caller, number), result

    def record(self, request_id: RequestId, result: Any) -> None:
        if self._path is not None:
            if self._log.tell() > self._limit:
                self._rewrite(self._path)
            self._log.write(pickle.dumps((*request_id, result)))
            self._log.flush()
        self._entries.pop(request_id.caller, None)
        self._entries[request_id.caller] = request_id.number, result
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

"""Waiting for a buffer's background work, and ending it."""

from __future__ import annotations

from abc import ABC, abstractmethod

from typing_extensions import Self

from relive.api.buffers.core import BufferCore
from relive.runtime.deadlines import within


class Started(ABC):
    """What lets one program treat local buffers, remote ones and ensembles alike."""

    @property
    @abstractmethod
    def is_alive(self) -> bool: ...

    @property
    def service_backend(self) -> str:
        """Where the records are: "direct" for a local buffer, "ray" for a remote one."""
        return "direct"

    def start(self) -> Self:
        """This buffer, which has run since it was made. It raises after `shutdown`."""
        if not self.is_alive:
            raise RuntimeError("this buffer was shut down, and cannot start again")
        return self

    def client(self) -> Self:
        """What to hand to those who use the buffer: for a local one, itself."""
        return self


class Lifetime(Started, BufferCore):
    @property
    def is_alive(self) -> bool:
        """True until `shutdown`."""
        return self._alive

    def synchronize(self) -> None:
        """Wait for the prefetched batches, which stay queued. Raises the first one's error."""
        for job in self._finished_jobs():
            if job.error is not None:
                raise job.error

    def shutdown(self, timeout: float | None = None) -> None:
        """Stop sampling: `synchronize`, and end the prefetch threads. It can be called twice.

        The buffer can still be written, indexed and saved, and other processes go on sampling
        theirs. Raises `TimeoutError` if a batch is still being made after `timeout` seconds.
        """
        within(timeout, None, self._shut_down)

    def _shut_down(self) -> None:
        with self._engine.lock:
            was_alive, self._alive, self._guards_sampling = self._alive, False, True
        if self._prefetcher is not None:
            self._finished_jobs()
            self._prefetcher.stop()
        if was_alive:
            self.synchronize()

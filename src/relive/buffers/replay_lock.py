"""A buffer's lock as TorchRL's programs take it, under `buffer._replay_lock`."""

from __future__ import annotations

from relive.buffers.prefetch import on_prefetch_thread
from relive.buffers.saving import Saving, held_still
from relive.engine.deadlines import within
from relive.interrupts import Expired


class ReplayLock:
    """Like a `threading.RLock`. While it is held, only this thread's calls use the storage.

    A prefetch thread would wait for it, so meanwhile batches are made by whoever asks for them.
    """

    def __init__(self, buffer: Saving) -> None:
        self._buffer, self._lock = buffer, buffer._engine.lock

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        try:
            within((None if timeout < 0 else timeout) if blocking else 0, None, self._take)
        except Expired:
            return False
        return True

    def release(self) -> None:
        if not (self._lock.held() and self._buffer._user_holds):
            raise RuntimeError("cannot release a lock that this thread has not acquired")
        self._count(-1)
        self._lock.__exit__()

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _take(self) -> None:
        # A transform or a user's part may ask for it in the middle of a call.
        is_nested = self._lock.held() or on_prefetch_thread()
        with self._lock if is_nested else held_still([self._buffer]):
            self._lock.__enter__()
            self._count(1)

    def _count(self, change: int) -> None:
        self._buffer._user_holds += change
        if self._buffer._prefetcher is not None:
            self._buffer._prefetcher.paused = self._buffer._user_holds > 0

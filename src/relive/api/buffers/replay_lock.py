"""A buffer's lock as TorchRL's programs take it, under `buffer._replay_lock`."""

from __future__ import annotations

from relive.engine.store import Hold, Store
from relive.runtime.deadlines import within
from relive.runtime.interrupts import Expired, always, finish


class ReplayLock(always):
    """Like a `threading.RLock`. While it is held, only this thread's calls use the storage.

    Each hold is a suspended generator, since ending one can be repeated. `with` ends in the base
    class, in native code.
    """

    def __init__(self, store: Store) -> None:
        if not isinstance(store, Store):
            raise TypeError(
                "a resident buffer has no lock to lend, since a graph would not take it"
            )
        self._store, self._token = store, object()
        super().__init__(_leave, self._store, self._token)

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        try:
            within((None if timeout < 0 else timeout) if blocking else 0, None, self.__enter__)
        except Expired:
            return False
        return True

    def release(self) -> None:
        store = self._store
        if not (store.is_held() and store.user_holds):
            raise RuntimeError("cannot release a lock that this thread has not acquired")
        finish(next, next(reversed(store.user_holds)), None)

    def __enter__(self) -> None:
        hold: Hold = self._store.hold_for_user(self._token, lambda: hold)
        try:
            return next(hold)
        except BaseException:
            finish(hold.close)
            raise


def _leave(store: Store, token: object) -> None:
    if store.is_held():
        for hold in [hold for hold, owner in store.user_holds.items() if owner is token][-1:]:
            next(hold, None)  # not `close`: Python 3.10 may skip an `__exit__` while it unwinds

"""Calls that may sleep, made from asyncio."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from relive.runtime.deadlines import Withdrawal, within

T = TypeVar("T")


async def run_in_thread(
    call: Callable[[], T], undo: Callable[[T], object] | None = None, *, cancellable: bool = True
) -> T:
    """The result of `call`. If the task is cancelled its waits end, and a late result is undone.

    Unless it is `cancellable`, it goes on to its end.

    Each call has a thread of its own: in a pool, sleeping puts could keep out the take they need.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    withdrawal = Withdrawal()

    def run() -> None:
        try:
            future.set_result(within(None, withdrawal, call))
        except BaseException as error:
            future.set_exception(error)

    def undo_result(done: Future[T]) -> None:
        if undo is not None and done.exception() is None:
            undo(done.result())

    threading.Thread(target=run, name="relive-queue", daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if cancellable:
            withdrawal.set()
        future.add_done_callback(undo_result)
        raise

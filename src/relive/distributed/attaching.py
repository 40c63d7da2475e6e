"""`attach` and `unlink`, for every kind of name. `loading/attaching.py` has the local kinds."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.checkpoint.folder import PathLike
from relive.distributed import handles
from relive.distributed.cluster import join, join_or_start
from relive.distributed.names import PREFIX, Name
from relive.distributed.shard import ShardError
from relive.loading import attaching as local
from relive.rollouts.queue import RolloutQueue
from relive.runtime import callers
from relive.runtime.deadlines import deadline_after

Shared = TypeVar("Shared", bound=ReplayBuffer | RolloutQueue)

# Until a maker comes there is no actor to sleep on, and each look is a request to the head node.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


@overload
def attach(
    directory: PathLike,
    create: Callable[[], Shared],
    timeout: float | None = None,
    *,
    detached: bool = False,
    **options: Any,
) -> Shared: ...
@overload
def attach(
    directory: PathLike,
    create: None = None,
    timeout: float | None = None,
    *,
    detached: bool = False,
    **options: Any,
) -> Any: ...
def attach(
    directory: PathLike,
    create: Callable[[], Any] | None = None,
    timeout: float | None = None,
    *,
    detached: bool = False,
    **options: Any,
) -> Any:
    """Join a buffer or a `RolloutQueue` by its name, or make it if nobody has.

    All who attach share its records, priorities and counters, in whatever order they start. A local
    one stays, even with no process, until `relive.unlink`; one in RAM goes at a reboot too.

    Args:
        directory: a folder, such as a storage's `scratch_dir`; "shm:NAME" for one in RAM; or
            "ray:NAME" for one on the Ray cluster that is running. If none is, `create` starts one
            on this machine, on loopback.
        create: makes the buffer or the queue. Only one process calls it, and the result moves to
            that place. If it raises or is killed, the next to come makes it; but one that it had
            already made in the folder itself, with `scratch_dir`, stays as it was left.
        timeout: the most seconds to wait for another process to make it; `math.inf` for no limit.
            With None it waits only while another is in the middle of that.
        detached: one that this call makes on Ray stays until `relive.unlink`, as a local one always
            does. Otherwise it ends with this process.
        options: as for `load`. A file holds no code, so those who join pass a `transform` again.
            On Ray only the handle's own: `prefetch`, `pin_memory`, `output_device`, `generator`.

    Raises:
        FileNotFoundError: nobody has made it. After a `timeout`, this is also a `TimeoutError`.
    """
    if not (create is None or callable(create)) or isinstance(create, ReplayBuffer | RolloutQueue):
        raise TypeError(
            f"create must be a function that makes the buffer; got {type(create).__name__}"
        )
    if _is_ray_name(directory):
        return _attach_on_ray(os.fspath(directory), create, timeout, detached, options)
    return local.attach(directory, create, timeout, **options)


def unlink(name: PathLike) -> bool:
    """Remove a buffer or a queue that `attach` finds. Returns whether there was one.

    Writes and waits then raise in every process that has it, and its memory or its room on the
    disk is freed once they have all dropped it. On Ray its actors end, so every call raises; the
    files in a shard's `scratch_dir` stay.

    Args:
        name: its folder, which goes too if nothing else is in it; "shm:NAME"; or "ray:NAME".
    """
    if not _is_ray_name(name):
        return local.unlink(name)
    named = Name(os.fspath(name))
    return join() and named.remove()


def _is_ray_name(name: PathLike) -> bool:
    """Release 1 read such a name as a relative path, so one that leads to a folder still is one."""
    return str(name).startswith(PREFIX) and not os.path.exists(name)


def _attach_on_ray(
    name: str,
    create: Callable[[], Any] | None,
    timeout: float | None,
    detached: bool,
    options: dict[str, Any],
) -> Any:
    named, deadline, pause = Name(name), deadline_after(timeout), _FIRST_PAUSE
    own = handles.Options(options)
    if create is not None and join_or_start() and detached:
        callers.warn(
            f"no Ray cluster was running, so one started here, and ends with this process; {name} "
            "cannot outlive it. Start one with `ray start` first"
        )
    while True:
        is_being_made = False
        if has_cluster := join():
            is_being_made = named.is_being_made()  # first, or one that ends now would be missed
            if (found := _joined(named, name, own)) is not None:
                return found
            if create is not None and not is_being_made:
                made = named.make(partial(handles.made_by, create), detached)
                if made is not None:
                    return own.applied(made, name, is_maker=True)
                continue
        if (left := deadline - time.monotonic()) <= 0:
            raise local.NotMadeYet(
                f"timed out after {timeout:g} s, waiting for another process to make {name}"
            )
        if is_being_made:
            named.wait_for_maker(deadline)
        elif timeout is not None:
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            cause = "nobody has made it" if has_cluster else "no Ray cluster is running here"
            raise FileNotFoundError(
                f"{name} was not found, as {cause}; pass create= to make it, or timeout= to wait "
                "for another process to"
            )


def _joined(named: Name, name: str, options: handles.Options) -> Any:
    if (handle := named.handle()) is None:
        return None
    try:
        handles.refresh(handle)
    except ShardError as error:
        if named.handle() is None:  # it went just now, with its maker or by `unlink`
            return None
        raise ShardError(f"{error}. relive.unlink({name!r}) frees the name") from error
    return options.applied(handle, name, is_maker=False)

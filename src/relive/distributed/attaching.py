"""`attach` and `unlink`, for every kind of name. `loading/attaching.py` has the local kinds."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar, overload

from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.checkpoint.folder import PathLike
from relive.engine.names import is_ray_name
from relive.loading import attaching as local
from relive.rollouts.queue import RolloutQueue

Shared = TypeVar("Shared", bound=ReplayBuffer | RolloutQueue)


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
    if not is_ray_name(directory):
        return local.attach(directory, create, timeout, **options)
    from relive.distributed import named_handles  # many modules, which a local name does not need

    return named_handles.attach(os.fspath(directory), create, timeout, detached, options)


def unlink(name: PathLike) -> bool:
    """Remove a buffer or a queue that `attach` finds. Returns whether there was one.

    Writes and waits then raise in every process that has it, and its memory or its room on the
    disk is freed once they have all dropped it. On Ray its actors end, so every call raises; the
    files in a shard's `scratch_dir` stay.

    Args:
        name: its folder, which goes too if nothing else is in it; "shm:NAME"; or "ray:NAME".
    """
    if not is_ray_name(name):
        return local.unlink(name)
    from relive.distributed import named_handles

    return named_handles.unlink(os.fspath(name))

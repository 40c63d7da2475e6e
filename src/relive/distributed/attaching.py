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
    """Get a buffer or a `RolloutQueue` by its name, and create it if nobody has.

    All processes that attach to one name share its records, priorities and counters, in whatever
    order they start. A local one stays until `relive.unlink`, even with no process attached; one in
    RAM also goes at a reboot.

    Args:
        directory: the name. It is a folder, such as a storage's `scratch_dir`; `"shm:NAME"` for
            shared memory; or `"ray:NAME"` for the running Ray cluster. If no cluster is running,
            a call with `create` starts one on this machine, on loopback.
        create: a function that returns a new buffer or queue, which is then moved to that name.
            Only one process calls it. If it raises or is killed, the next process to come calls
            its own; but a buffer that it had already made in the folder itself, with
            `scratch_dir`, stays as it was left. With None, the name must exist.
        timeout: the most seconds to wait for another process to create it; `math.inf` for no
            limit. With None, it waits only while another process is inside its `create`.
        detached: keep what this call creates on Ray until `relive.unlink`. Otherwise that ends
            with this process. Local names are always kept.
        **options: settings of this process's buffer, as for `relive.load`. Files hold no code, so
            pass a `transform` again here. On Ray, only `prefetch`, `pin_memory`, `output_device`
            and `generator` are allowed.

    Returns:
        The buffer or the queue. On Ray it is a `RayReplayBuffer` or a `RayRolloutQueue`.

    Raises:
        FileNotFoundError: if nobody has created it. After a `timeout`, the error is also a
            `TimeoutError`.
        TypeError: if `create` is not a function, or an option is not allowed.
        ShardError: if the name is on Ray, and its records are lost. `relive.unlink` frees it.

    Examples:
        >>> import os, torch, relive
        >>> name = f"shm:example-{os.getpid()}"
        >>> def make():
        ...     return relive.ReplayBuffer(storage=relive.LazyTensorStorage(100))
        >>> buffer = attach(name, create=make)
        >>> _ = buffer.extend(torch.arange(3))
        >>> len(attach(name))  # as another process would
        3
        >>> unlink(name)
        True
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
    """Remove a buffer or a queue that `attach` finds, and free its name.

    Writes and waits then raise in every process that has it, and its memory or disk space is freed
    once they have all dropped it. On Ray its actors end, so every call raises; the files in a
    shard's `scratch_dir` stay.

    Args:
        name: `"shm:NAME"`, `"ray:NAME"`, or a folder, which is removed too if it is left empty.

    Returns:
        Whether there was one.
    """
    if not is_ray_name(name):
        return local.unlink(name)
    from relive.distributed import named_handles

    return named_handles.unlink(os.fspath(name))

"""What is behind a `ReplayBuffer`, for the code that builds on one."""

from __future__ import annotations

from typing import Any, TypeVar

from relive.api.buffers.backend import Backend, State
from relive.api.buffers.local import LocalBackend
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.resident import ResidentBackend
from relive.api.buffers.single import SingleBackend
from relive.engine.binding import Binding

Buffer = TypeVar("Buffer", bound=ReplayBuffer)


def backend_of(buffer: ReplayBuffer) -> Backend:
    return buffer._buffer_backend


def local_backend_of(buffer: ReplayBuffer) -> LocalBackend:
    if not isinstance(backend := buffer._buffer_backend, LocalBackend):
        got = "a resident one" if isinstance(backend, ResidentBackend) else type(buffer).__name__
        raise TypeError(f"expected a local buffer, with an ordinary storage of its own; got {got}")
    return backend


def recipe_of_single(buffer: ReplayBuffer) -> dict[str, Any]:
    """That of a buffer with one storage."""
    backend: object = buffer._buffer_backend
    return (backend if isinstance(backend, SingleBackend) else local_backend_of(buffer)).recipe()


def load_saved(buffer: ReplayBuffer, state: State, *, shrink: bool) -> None:
    """`loads`, given the checkpoint's state."""
    buffer._saveable().load(state, shrink=shrink)


def made_again(
    kind: type[Buffer],
    general: type[ReplayBuffer],
    arguments: dict[str, Any],
    *,
    attached: bool = False,
    usage: Binding | None = None,
) -> Buffer:
    """A `kind` from the arguments of its base class `general`, which takes ready-made parts.

    One that is `attached` to a file leaves its recipe alone, and counts in the `usage` there.
    """
    buffer = kind.__new__(kind)
    buffer._buffer_preset.owns_recipe, buffer._buffer_preset.usage = not attached, usage
    general.__init__(buffer, **arguments)
    return buffer

"""The rollouts that a stage has taken."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tensordict import TensorDictBase
from torch import Tensor

from relive._native import Scope
from relive.records.items import independent_copy
from relive.records.structure import NestedKey, as_path, describe, is_batched
from relive.rollouts.awaiting import run_in_thread
from relive.rollouts.backend import Backend
from relive.rollouts.intake import plain_name
from relive.rollouts.settings import GROUP_NAME, ID, VERSION, Name
from relive.runtime.interrupts import always, finish

if TYPE_CHECKING:
    _Block = Scope["Job"]
else:
    _Block = Scope


@dataclass
class _JobState:
    """A job's state, apart from the job so that its block does not keep it alive."""

    backend: Backend
    token: int
    fills: dict[Any, Any] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)
    is_open: bool = True
    has_failed: bool = False

    def acknowledge(self) -> None:
        self.backend.acknowledge(self.token, self.fills, self.dropped)
        self.is_open = False

    def release(self) -> None:
        if self.is_open:
            self.backend.release(self.token, self.has_failed)
            self.is_open = False

    def leave(self, job: Callable[[], Job | None]) -> None:
        if job() is not None:  # or else this is a finalizer, which must not take the lock
            self.release()

    def block(self, job: Callable[[], Any]) -> Iterator[Job]:
        with always(self.leave, job):
            try:
                yield job()
                if self.is_open:
                    self.acknowledge()
            except Exception:  # Ctrl-C or a cancelled task is no fault of the rollouts
                self.has_failed = True
                raise


class Job(_Block):
    """The rollouts that one `RolloutQueue.take` has leased, for a `with` or `async with` block.

    Leaving the block commits the fills and acknowledges the rollouts, in one step. After an
    exception, nothing is committed and they are served again. Only `take` makes jobs, and a job
    stays in the process that took it.

    Args:
        backend: the queue's inner part, which holds the lease.
        token: the number by which that knows this job.
        batch: the leased rollouts.

    Attributes:
        batch: a TensorDict with the keys that were asked for, and with `"id"` and `"group"`.

    Examples:
        >>> from relive import RolloutQueue
        >>> queue = RolloutQueue(10, stages=["reward", "train"])
        >>> _ = queue.put([{"id": "a", "answer": "4"}, {"id": "b", "answer": ""}])
        >>> with queue.take("reward", keys=["answer"]) as job:
        ...     job.fill(reward=[1.0, 0.0])
        ...     job.drop("b")
        >>> len(queue), queue.stats()["dropped"]
        (1, 1)
    """

    def __init__(self, backend: Backend, token: int, batch: TensorDictBase) -> None:
        self.batch, self._state = batch, _JobState(backend, token)
        self._size, self._groups = len(batch), batch.get(GROUP_NAME)  # users may edit the batch
        super().__init__(self._state.block(weakref.ref(self)))  # so `with` ends in native code

    @property
    def groups(self) -> list[Name]:
        """The names of the batch's groups, each once and in order."""
        return [*dict.fromkeys(self._names())]

    def fill(self, columns: Mapping[NestedKey, Any] | None = None, /, **more: Any) -> None:
        """Give the rollouts new keys, or new values. They are copied now, and committed at the end.

        Args:
            columns: for each key, which may be nested, a value for each row of the batch: in a
                tensor, an array, a jagged tensor or a list.
            **more: further keys and their values, as in `fill(reward=rewards)`.

        Raises:
            ValueError: a key has the wrong number of values, or is `"id"`, `"group"` or
                `"policy_version"`.
            RuntimeError: the job has ended.
        """
        self._check_open()
        pairs = [*(() if columns is None else columns.items()), *more.items()]
        given = {as_path(key): value for key, value in pairs}
        for path, value in given.items():
            if path in (ID, GROUP_NAME, VERSION):
                raise ValueError(f"{describe(path)} is fixed when a rollout is put")
            if (count := _count_of(value)) not in (self._size, None):
                raise ValueError(
                    f"{describe(path)} needs a value for each of the {self._size} rollouts; "
                    f"got {count or 'a single one'}"
                )
        for path, value in given.items() if self._size else ():
            holder = self._state.fills
            for key in path[:-1]:
                holder = holder.setdefault(key, {})
            holder[path[-1]] = independent_copy(list(value) if type(value) is tuple else value)

    def drop(self, *groups: Name) -> None:
        """Remove groups from the queue when the job is acknowledged.

        Args:
            *groups: names from `groups`. Each goes whole, with its rollouts outside this job.

        Raises:
            KeyError: the job has no such group.
            RuntimeError: the job has ended.
        """
        self._check_open()
        names, wanted = self._names(), [*map(plain_name, groups)]
        if unknown := [group for group in wanted if group not in names]:
            raise KeyError(f"the job has no group {unknown[0]!r}")
        self._state.dropped += [row for row, name in enumerate(names) if name in wanted]

    def acknowledge(self) -> None:
        """Commit now, as leaving the block would. If that raises, the job is released as failed.

        Raises:
            LeaseLost: `lease_timeout` has passed and others may have the rollouts, or the queue was
                loaded from a checkpoint.
            RuntimeError: the job has ended.
        """
        self._check_open()
        with Scope(self._state.block(weakref.ref(self))):
            pass

    def release(self, *, failed: bool = False) -> None:
        """Hand the rollouts back, and commit nothing. Does nothing if the job has ended.

        Args:
            failed: whether this counts as one of their `max_tries`.
        """
        self._state.has_failed = failed
        finish(self._state.release)

    async def __aenter__(self) -> Job:
        return self.__enter__()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await run_in_thread(partial(self.__exit__, kind, error, traceback), cancellable=False)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a job stays in the process that took it; send its batch instead")

    def _names(self) -> list[Name]:
        column = self._groups.reshape(-1) if isinstance(self._groups, Tensor) else self._groups
        return [*column.tolist()] if self._size else []

    def _check_open(self) -> None:
        if not self._state.is_open:
            raise RuntimeError("the job has ended; fill and drop within its with block")


def _count_of(value: Any) -> int | None:
    """0 for a single value; None for a mapping, whose entries the write checks."""
    if isinstance(value, Mapping) and not is_batched(value):
        return None
    if isinstance(value, Tensor) and value.is_nested:  # a strided one has no shape
        return value.size(0)
    if hasattr(value, "shape"):
        return int(value.shape[0]) if len(value.shape) else 0
    return len(value) if isinstance(value, Sized) and not isinstance(value, str | bytes) else 0

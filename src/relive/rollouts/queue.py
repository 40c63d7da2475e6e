"""`RolloutQueue`."""

from __future__ import annotations

import dataclasses
import os
import secrets
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from relive.api.adapters.saving import saveable_of
from relive.api.checkpointed import Checkpointed
from relive.api.storages.tensors import scratch_folder
from relive.checkpoint.saves import Saveable
from relive.engine.files import creating
from relive.engine.memory import FileMemory
from relive.engine.store import Store
from relive.fields.base import Kind
from relive.fields.kinds import Kinds, fields_from_json
from relive.indexes.ledger import LARGEST_VERSION
from relive.records.structure import NestedKey
from relive.rollouts.awaiting import run_in_thread
from relive.rollouts.backend import Backend, State
from relive.rollouts.job import Job
from relive.rollouts.local import LocalQueue
from relive.rollouts.resharding import parts_of
from relive.rollouts.settings import Name, QueueClosed, Settings
from relive.rollouts.table import new_store
from relive.runtime.deadlines import within
from relive.runtime.numbers import whole_number


class RolloutQueue(Checkpointed):
    """A queue that passes rollouts through the stages of a pipeline, such as scoring and training.

    A rollout is a dict, such as one answer of a language model. Each stage gets each rollout once,
    when it has the keys that the stage asks for, and may fill in more. A rollout leaves when every
    stage has acknowledged it. The queue is in shared memory: give it to other processes, or let
    them find it with `relive.attach`.

    Args:
        capacity: the most rollouts that it holds. A full queue makes `put` wait.
        stages: the names of the stages, at most 62. Their order does not matter: only the keys
            that they ask for make one wait for another.
        group_size: the rollouts in a group, such as the answers to one prompt.
        max_staleness: a group is dropped whole once one of its rollouts is more than this many
            versions behind `policy_version`. None drops nothing for its age.
        fields: a kind from `relive.fields` for each key that needs one, such as `Ragged()`.
        max_bytes: `put` waits while text, ragged tensors and images would take more than this.
            What stages fill in counts, but never waits. None sets no limit.
        max_tries: after so many failed jobs in one stage a rollout is set aside, and its group is
            dropped. Its last try is in a job of its own. None never gives up.
        lease_timeout: the seconds after which a job's rollouts are served again, though its process
            lives. None waits for as long as it does.
        scratch_dir: a folder to keep the queue in, where it outlasts its processes. None keeps it
            in memory.

    Raises:
        ValueError: a stage is named twice, a number is out of range, or `group_size` is more than
            `capacity`.

    Examples:
        >>> from relive.fields import Ragged
        >>> queue = RolloutQueue(100, stages=["reward", "train"], fields={"tokens": Ragged()})
        >>> queue.put([{"id": "a", "tokens": [7, 8, 9]}, {"id": "b", "tokens": [5]}])
        2
        >>> with queue.take("reward", keys=["tokens"]) as job:
        ...     job.fill(reward=[1.0, 0.0])
        >>> with queue.take("train", keys=["tokens", "reward"]) as job:
        ...     job.batch["tokens"].values(), job.batch["reward"]
        (tensor([7, 8, 9, 5]), tensor([1., 0.]))
    """

    _role = "queue"
    _backend: Backend

    def __init__(
        self,
        capacity: int,
        stages: Sequence[str] = ("train",),
        *,
        group_size: int = 1,
        max_staleness: int | None = None,
        fields: Mapping[NestedKey, Kind] | None = None,
        max_bytes: int | None = None,
        max_tries: int | None = 5,
        lease_timeout: float | None = None,
        scratch_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        limits = max_staleness, max_bytes, max_tries, lease_timeout
        settings = Settings.given(capacity, stages, group_size, *limits)
        kinds = Kinds.given(fields, False, None)
        if (folder := scratch_folder(scratch_dir)) is None:
            store = new_store(settings, kinds, FileMemory.in_ram())
        else:
            with creating(folder, replace=False, is_finished=True) as memory:
                store = new_store(settings, kinds, memory)
        self.__setstate__({"_backend": LocalQueue(store)})

    def put(self, rollouts: Any, timeout: float | None = None) -> int:
        """Add rollouts, waiting while the queue is full.

        A rollout whose `"id"` the queue holds or has lately had is ignored, so a retry is safe.
        Consecutive rollouts that have the same keys go in together or not at all.

        Args:
            rollouts: a dict or a TensorDict, an iterable of them, or a batch. `"id"` and `"group"`
                are text or integers. `"group"` is needed if `group_size` is over 1, and
                `"policy_version"` if there is a `max_staleness`. Other keys may differ between
                rollouts.
            timeout: the most seconds to wait. None waits for ever.

        Returns:
            How many of the rollouts were new.

        Raises:
            TimeoutError: there was no room in time.
            QueueClosed: the queue is closed.
            ValueError: a needed key is missing, or the rollouts could never fit in the capacity or
                in `max_bytes`.
        """
        return within(timeout, None, self._backend.put, rollouts)

    def take(
        self,
        stage: str,
        keys: Iterable[NestedKey] | None = None,
        *,
        max_rows: int | None = None,
        min_rows: int = 1,
        max_tokens: int | None = None,
        whole_groups: bool = False,
        rank: int = 0,
        world_size: int = 1,
        timeout: float | None = None,
    ) -> Job:
        """Lease the oldest rollouts that a stage has not had, waiting until there are some.

        Args:
            stage: the name of one of the queue's stages.
            keys: the keys that the rollouts must have, and that the batch holds. With None, none
                is needed, and the batch holds those that all of its rollouts have.
            max_rows: the most rollouts for each rank. None sets no limit.
            min_rows: wait for so many for each rank, on average, unless a limit or the end of the
                queue comes first.
            max_tokens: the most tokens for each rank: the total length of the first ragged key in
                `keys`, or else in `fields`. None sets no limit.
            whole_groups: whether to give only complete groups, one after another.
            rank: this consumer's number among `world_size`, from 0.
            world_size: the consumers that step together. They get disjoint shares, balanced by
                tokens, and either each gets one or none does. A share that is dropped before its
                rank comes is replaced; once the queue is closed and drained, by an empty batch.
            timeout: the most seconds to wait. None waits for ever.

        Returns:
            The job, to be used in a `with` block.

        Raises:
            TimeoutError: nothing was ready in time. It says what was missing.
            QueueClosed: the queue is closed, and this stage has had all that it will.
            ValueError: the stage is unknown, the limits can never be met, or the oldest rollout or
                group is larger than `max_tokens`.
        """
        limits = max_rows, min_rows, max_tokens, whole_groups, rank, world_size
        backend, token = self._backend, secrets.randbits(62) | 1
        request = backend.settings.request(stage, keys, *limits)
        self._release_forgotten_jobs()
        try:
            job = Job(backend, token, within(timeout, None, backend.take, request, token))
            self._jobs[weakref.ref(job, self._forgotten.append)] = token
            return job
        except BaseException:
            backend.abandon(token)
            raise

    def jobs(
        self, stage: str, keys: Iterable[NestedKey] | None = None, **options: Any
    ) -> Iterator[Job]:
        """Take one job after another, until the queue is closed and the stage has had all there is.

        Args:
            stage: the name of one of the queue's stages.
            keys: the keys that the rollouts must have, as for `take`.
            **options: passed to `take`, such as `max_rows`, `whole_groups` and `timeout`.

        Yields:
            Each job, to be used in a `with` block.

        Examples:
            >>> queue = RolloutQueue(10)
            >>> _ = queue.put([{"reward": 1.0}, {"reward": 0.0}])
            >>> queue.close()
            >>> for job in queue.jobs("train", max_rows=1):
            ...     with job:
            ...         print(job.batch["reward"])
            tensor([1.])
            tensor([0.])
        """
        wanted = keys if keys is None or isinstance(keys, str) else list(keys)
        while True:
            try:
                job = self.take(stage, wanted, **options)
            except QueueClosed:
                return
            yield job
            del job

    async def put_async(self, rollouts: Any, timeout: float | None = None) -> int:
        """`put`, without blocking the event loop. If its task is cancelled, it stops waiting.

        Args:
            rollouts: the rollouts to add, as for `put`.
            timeout: the most seconds to wait. None waits for ever.

        Returns:
            How many of the rollouts were new.
        """
        return await run_in_thread(partial(self.put, rollouts, timeout))

    async def take_async(
        self, stage: str, keys: Iterable[NestedKey] | None = None, **options: Any
    ) -> Job:
        """`take`, without blocking the event loop. If its task is cancelled, it takes nothing.

        Args:
            stage: the name of one of the queue's stages.
            keys: the keys that the rollouts must have, as for `take`.
            **options: passed to `take`, such as `max_rows`, `whole_groups` and `timeout`.

        Returns:
            The job, for `async with await queue.take_async(...) as job`.
        """
        return await run_in_thread(partial(self.take, stage, keys, **options), Job.release)

    def cancel(self, group: Name) -> int:
        """Drop a group, such as one that can never complete.

        If it had any rollouts, those of it that arrive later are dropped too.

        Args:
            group: its name. If an incomplete group shares that with older ones, only it goes.

        Returns:
            How many rollouts were dropped.
        """
        return self._backend.cancel(group)

    def incomplete_groups(self) -> dict[Name, int]:
        """List the groups that have fewer than `group_size` rollouts.

        Returns:
            For each one's name, how many of its rollouts the queue holds.
        """
        return self._backend.incomplete_groups()

    def close(self) -> None:
        """Refuse further rollouts, in every process. Each stage still gets what is left."""
        self._backend.close()

    @property
    def closed(self) -> bool:
        """Whether any process has called `close`."""
        return self._backend.is_closed()

    @property
    def policy_version(self) -> int:
        """The trainer's version, which all processes share. Setting it drops what is then stale."""
        return self._backend.policy_version()

    @policy_version.setter
    def policy_version(self, version: int) -> None:
        if (number := whole_number("policy_version", version, 0)) >= LARGEST_VERSION:
            raise ValueError(f"policy_version must be below 2**53; got {number}")
        self._backend.set_policy_version(number)

    @property
    def capacity(self) -> int:
        """The most rollouts that it holds."""
        return self._backend.settings.capacity

    @property
    def stages(self) -> list[str]:
        """The names of the stages."""
        return list(self._backend.settings.stages)

    @property
    def group_size(self) -> int:
        """The rollouts in a complete group."""
        return self._backend.settings.group_size

    @property
    def max_staleness(self) -> int | None:
        """How many versions a rollout may lag behind `policy_version`; None for any number."""
        return self._backend.settings.max_staleness

    def __len__(self) -> int:
        return self._backend.size()

    def stats(self) -> dict[str, Any]:
        """Count the rollouts, and say what each stage waits for.

        Returns:
            A dict. `"put"` counts the rollouts accepted, and is the sum of `"size"` (still in the
                queue), `"done"`, `"stale"`, `"dropped"`, `"cancelled"` and `"failed"`. It also has
                `"duplicates"`, `"incomplete_groups"`, the latest `"failed_ids"`, `"capacity"`,
                `"heap_bytes"`, `"policy_version"` and `"closed"`. Under `"stages"` each stage has,
                by the arguments of its latest `take`, the counts `"ready"`, `"leased"`,
                `"acknowledged"`, `"in_incomplete_groups"` and `"missing"` (for each key), and in
                words what it is `"waiting_for"`.
        """
        self._release_forgotten_jobs()
        return self._backend.stats()

    def state_dict(self) -> dict[str, Any]:
        """Copy the queue's state. Rollouts that are leased count as not yet taken.

        Returns:
            The rollouts, each stage's progress, the policy version and the recent ids.
        """
        return self._backend.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go back to a saved state, in every process. Jobs that are under way lose their leases.

        Args:
            state_dict: what `state_dict` returned, here or on a queue with shards.

        Raises:
            ValueError: the state is of a queue with other stages, another group size or a capacity
                that does not fit.
        """
        self._backend.load(state_dict)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.capacity}, stages={self.stages}, size={len(self)})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_jobs", "_forgotten")
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._jobs: dict[weakref.ref[Job], int] = {}  # their tokens
        self._forgotten: list[weakref.ref[Job]] = []

    def _saveable(self) -> Saveable:
        return self._backend

    def _release_forgotten_jobs(self) -> None:
        """Those that were dropped without being ended. A finalizer must not take the lock."""
        for job in self._forgotten.copy():
            if (token := self._jobs.get(job)) is not None:
                self._backend.abandon(token)
                self._jobs.pop(job, None)
            try:
                self._forgotten.remove(job)
            except ValueError:  # another thread was first
                pass


def queue_on(store: Store) -> RolloutQueue:
    queue = RolloutQueue.__new__(RolloutQueue)
    queue.__setstate__({"_backend": LocalQueue(store)})
    return queue


def local_queue_of(queue: RolloutQueue) -> LocalQueue:
    if not isinstance(backend := saveable_of(queue), LocalQueue):
        raise TypeError(f"expected a queue on this machine; got {type(queue).__name__}")
    return backend


def queue_from(state: State, options: dict[str, Any]) -> RolloutQueue:
    """One that is made as the saved one was, but for the `options`, and has its state."""
    saved = state["_settings"]
    arguments = dataclasses.asdict(Settings.saved(saved))
    for name in ("capacity", "max_bytes"):  # which each shard had
        arguments[name] = arguments[name] and arguments[name] * len(parts_of(state))
    arguments["fields"] = fields_from_json(saved["fields"])
    queue = RolloutQueue(**arguments | options)
    queue.load_state_dict(state)
    return queue

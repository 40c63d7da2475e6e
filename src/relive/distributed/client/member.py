"""A remote buffer as a member of a mixture."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.checkpoint.encoder import Encoded
from relive.checkpoint.saves import Save
from relive.distributed.client import workers
from relive.distributed.routing.addresses import Addresses
from relive.distributed.routing.router import BatchSpec
from relive.distributed.server.config import ShardConfig
from relive.distributed.server.service import Service
from relive.distributed.transport.executor import WaitLimit
from relive.engine.columns import Keys
from relive.mixture.member import Drawn, State, Step, Versions
from relive.mixture.source import REMOTE_PREFETCH_MESSAGE
from relive.records.convert import reduce_scores, to_scores
from relive.records.schema import INDEX_KEY
from relive.records.structure import Path, map_tensors
from relive.runtime.deadlines import cancel_event_in_force, deadline_after, timeout_in_force
from relive.runtime.devices import CPU
from relive.runtime.interrupts import Outcome, all_or_none
from relive.runtime.seeds import Seeds
from relive.selectors.base import Groups, Traits

_FROM_CHECKPOINT = "_from_checkpoint"  # marks a state that the load hooks have yet to see
_PRIORITY_KEY = "td_error"  # of a buffer that has no `priority_key`


def _done() -> None:
    """A no-op step. A remote change is made while it is planned."""


class ShardedMember:
    """A `BufferMember` of one shard or many. Its indices are the handle's."""

    store = pipeline = None

    def __init__(self, buffer: ReplayBuffer, backend: Any) -> None:
        self.buffer, self._backend = buffer, backend
        self._groups: tuple[ShardConfig, int, Groups] | None = (
            None  # for these settings and this size
        )
        self._ready_for: int | None = None  # the size that the shards last said they could serve

    @property
    def _config(self) -> ShardConfig:
        config: ShardConfig = self._backend.router.config
        return config

    @property
    def traits(self) -> Traits:
        return self._config.traits

    @property
    def annotates(self) -> bool:
        return self._config.annotates

    is_indexed = annotates

    @property
    def uses_up(self) -> bool:
        return self._config.sampling_uses_up

    @property
    def runs_users_code(self) -> bool:
        return self._config.runs_users_code

    @property
    def transforms_writes(self) -> bool:
        return any(self._query_members("transforms_writes"))

    def __len__(self) -> int:
        return sum(self._query_members("__len__"))

    def stored_index(self) -> Tensor:
        addresses = Addresses(self._backend.router)
        lengths = workers.run(self._backend, _by_shard, _stored)
        own = ((torch.arange(length, device=CPU), n) for n, length in lengths.items())
        return torch.cat([addresses.to_global(*each) for each in own])

    def record_batch_size(self) -> tuple[int, ...]:
        return tuple(max(self._query_members("record_batch_size"), key=len))

    def dtypes(self) -> dict[Path, torch.dtype]:
        return {path: dtype for own in self._query_members("dtypes") for path, dtype in own.items()}

    def set_seeds(self, seeds: Seeds) -> None:
        own = None if seeds.generator is None else torch.Generator().manual_seed(seeds.next())
        self.buffer.set_rng(own)

    def enter_worker(self, seeds: Seeds) -> None:
        workers.start_worker(self._backend, seeds.next())

    def _query_members(self, name: str, *arguments: object) -> list[Any]:
        """Call or read `name` on every shard's `LocalMember`."""
        return [*workers.run(self._backend, _by_shard, _of_member, name, *arguments).values()]

    # Drawing

    def check_alive(self) -> None:
        """Nothing to check: any call on a closed handle raises."""

    def times_cleared(self) -> NoReturn:
        raise TypeError(REMOTE_PREFETCH_MESSAGE)

    def defer(self, size: int, groups: int | None, keys: Keys | None) -> NoReturn:
        raise TypeError(REMOTE_PREFETCH_MESSAGE)

    def batches_served(self) -> int:
        return sum(self._query_members("batches_served"))

    def groups(self, size: int) -> Groups:
        config, known = self._config, self._groups
        if known is None or known[0] is not config or known[1] != size:
            known = self._groups = config, size, self._query_members("groups", size)[0]
        return known[2]

    def is_ready(self, size: int) -> bool:
        prefetcher = self._backend.pipeline.prefetcher
        if size == self._ready_for and prefetcher is not None and prefetcher.ready:
            return True  # no round trip, as a batch of this size is prefetched
        if is_ready := workers.run(self._backend, _can_sample, size):
            self._ready_for = size
        return is_ready

    def sleep_until_ready(self, size: int, seconds: float) -> None:
        workers.run(self._backend, _sleep_until_ready, size, seconds)

    def available(self, size: int) -> int:
        if self._config.rate_limit is None:
            return sum(self._query_members("available", size))
        if not self.is_ready(size):  # the limit is on all shards together
            return 0
        return sum(workers.run(self._backend, _by_shard, _selectable, size).values())

    def draw(self, size: int, groups: int | None, keys: Keys | None) -> Drawn:
        pipeline, spec = self._backend.pipeline, BatchSpec(size, keys, groups)
        limits = timeout_in_force(), cancel_event_in_force()
        with all_or_none() as outcome:
            # The cause may be that another handle changed the sampler.
            outcome.if_failed(setattr, self, "_groups", None)
            data, info = pipeline.retry_if_stale(
                partial(pipeline.sample, spec, True, None, False, *limits)
            )
        info, config = map_tensors(info, Tensor.cpu), self._config
        if isinstance(index := info[INDEX_KEY], tuple):
            shape = index[0].shape
        else:
            shape = index.shape if config.ndim == 1 else index.shape[:-1]
        anchors = -(-shape.numel() // config.records_per_anchor)
        return Drawn(data, info, shape, anchors, pipeline.ran_out)

    # Changing

    def prepare(self, records: Any) -> Any:
        """Its transforms run in the shards."""
        return records

    def encode(self, records: Any) -> None:
        return None

    def plan_write(
        self,
        records: Any,
        prioritize: bool | None,
        written: Callable[[Tensor, Tensor], None],
        encoded: object = None,
    ) -> Step:
        """Write at once. Generations are reported as unknown, since others may write too."""
        if prioritize is None or not (self.annotates or self.traits.has_priorities):
            index = self.buffer.extend(records)
        else:
            index = self.buffer.extend(records, update_priority=prioritize)
        written(index, torch.full_like(index, -1))
        return _done

    def plan_priorities(self, index: Tensor, priorities: Tensor | None) -> Step:
        if priorities is None:
            self.buffer.mark_update(index)
        else:
            self.buffer.update_priority(index, priorities)
        return _done

    def plan_batch_priorities(self, batch: TensorDictBase) -> Step:
        if self._config.priority_key is not None:
            self._backend.call("update_tensordict_priority", batch)
            return _done
        if (values := batch.get(_PRIORITY_KEY, None)) is not None:
            path, reduction = (_PRIORITY_KEY,), getattr(self.buffer.sampler, "reduction", "max")
            values = reduce_scores(to_scores(values, path), batch.shape, reduction, path)
        return self.plan_priorities(batch[INDEX_KEY], values)

    def plan_update(
        self, index: Tensor, generations: Tensor, entries: dict[Path, Any], versions: Versions
    ) -> tuple[Step, Tensor, Tensor | None]:
        result = self.buffer.update_if_present(
            index=index,
            generation=generations,
            patch=entries,
            version_key=versions.key,
            version=versions.values,
            require_newer=versions.require_newer,
        )
        return _done, result.updated, result.version_rejected

    def plan_entries(self, index: Tensor, entries: dict[Path, Any]) -> Step:
        write = partial(self._backend.router.call, "write_entries", index, entries)
        self._backend.pipeline.retry_if_stale(partial(self._backend.executor.run, write))
        return _done

    # Saving

    def saved_store(self) -> None:
        return None

    def snapshot(self, save: Save | None) -> State | Encoded:
        if save is None:
            return self.buffer.state_dict()
        self._backend.save(save)
        return Encoded(save.tree)

    def recipe(self) -> State:
        """The recipe of the first shard."""
        recipe: State = self._query_members("recipe")[0]
        return recipe

    def after_hooks(self, state: State) -> State:
        """Only mark the state. The backend runs the hooks, a shard at a time."""
        return state | {_FROM_CHECKPOINT: True}

    def draft_load(self, state: State, outcome: Outcome) -> None:
        if _FROM_CHECKPOINT in state:
            self._backend.load({key: v for key, v in state.items() if key != _FROM_CHECKPOINT})
        else:
            self.buffer.load_state_dict(state)


# For `workers.run`, which calls these in a process that can reach the shards


def _within_limits(backend: Any, work: Callable[[], Any]) -> Any:
    limit = WaitLimit(deadline_after(timeout_in_force()), cancel_event_in_force())
    return backend.executor.run(work, limit)


def _by_shard(backend: Any, function: Callable[..., Any], *arguments: object) -> dict[int, Any]:
    work = partial(backend.router.broadcast_by_shard, "apply", function, *arguments)
    results: dict[int, Any] = _within_limits(backend, work)
    return results


def _can_sample(backend: Any, size: int) -> bool:
    return bool(_within_limits(backend, partial(backend.router.can_sample, size)))


def _sleep_until_ready(backend: Any, size: int, seconds: float) -> None:
    backend.pipeline.wait_for_records(size, seconds, cancel_event_in_force())


# In a shard


def _of_member(service: Service, name: str, *arguments: object) -> Any:
    found = getattr(service.member, name)
    return found(*arguments) if callable(found) else found


def _selectable(service: Service, size: int) -> int:
    return service.member.store.atomically(service.member.backend.selector.available, size)


def _stored(service: Service) -> int:
    return len(service.buffer.storage)

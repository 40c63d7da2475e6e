"""Several buffers, sampled as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch
from tensordict import TensorDict
from typing_extensions import Self

from relive.api.adapters.members import LocalMember, inverse_steps
from relive.api.adapters.transforms import Inverted, Transform, chain_of
from relive.api.arguments import Argument, of_sampler
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.updates import ConditionalUpdateResult, as_future, entries_in
from relive.api.ensembles import streams
from relive.api.ensembles.members import Members
from relive.api.ensembles.parts import SamplerEnsemble, StorageEnsemble, WriterEnsemble
from relive.api.ensembles.routing import Routing
from relive.checkpoint.saves import Save
from relive.engine.positions import GENERATION_KEY
from relive.indexes.usage import summed_stats
from relive.mixture import allocation, joining, saving, updates
from relive.mixture.member import Versions, all_held, carry_out
from relive.mixture.routing import IDS_KEY
from relive.records.items import private_copy, stack
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, is_batched
from relive.runtime.deadlines import Cancelled, Event, retried, within
from relive.runtime.interrupts import Expired, all_of, all_or_none, always, contextmanager
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds, generator_from

Collate = Callable[[Any], Any]

_CHOICE = ("p", "sample_from_all", "num_buffer_sampled")


class ReplayBufferEnsemble(Members[ReplayBuffer]):
    """Samples `[K, batch_size / K]` records: a sub-batch from each of K members.

    A batch's "index" holds each record's `buffer_ids` and its `index` there. Members' own
    transforms apply before `transform`. `len` counts the members, and indexing gives some of them.

    Args:
        buffers: the members. Or else give their `storages`, `samplers` and `writers` as
            ensembles, and perhaps `collate_fns`, one for each.
        p, sample_from_all, num_buffer_sampled: see `SamplerEnsemble`.
        collate_fn: makes one batch of the list of sub-batches; by default they are stacked.
        routing_key: for writes, the entry that holds each record's member.
        routing_dim: for writes, the batch dimension that has one position for each member.
        generator: the source of randomness, of the members too.

    >>> from relive import TensorStorage
    >>> members = [ReplayBuffer(TensorStorage(torch.tensor([n]))) for n in (3, 7)]
    >>> ReplayBufferEnsemble(*members, sample_from_all=True).sample(4)
    tensor([[3, 3],
            [7, 7]])
    """

    _role = "buffer"

    p, sample_from_all, num_buffer_sampled = map(of_sampler, _CHOICE)
    collate_fn = Argument(
        lambda self: self._collate_fn, lambda self, f: setattr(self, "_collate_fn", f)
    )
    generator = Argument(write=lambda self, generator: self.set_rng(generator))

    def __init__(
        self,
        *buffers: ReplayBuffer,
        storages: StorageEnsemble | None = None,
        samplers: SamplerEnsemble | None = None,
        writers: WriterEnsemble | None = None,
        transform: Transform | None = None,
        batch_size: int | None = None,
        collate_fn: Collate | None = None,
        collate_fns: Sequence[Collate | None] | None = None,
        p: Any = None,
        sample_from_all: bool = False,
        num_buffer_sampled: int | None = None,
        routing_key: NestedKey | None = None,
        routing_dim: int | None = None,
        generator: torch.Generator | None = None,
        shared: bool = False,
        compilable: bool | None = None,
        delayed_init: bool | None = None,
    ) -> None:
        if routing_key is not None and routing_dim is not None:
            raise ValueError("give routing_key or routing_dim, not both")
        chooses = p is not None or sample_from_all or num_buffer_sampled is not None
        if buffers and any(part is not None for part in (storages, samplers, writers, collate_fns)):
            raise ValueError("give the members, or their storages, samplers and writers; not both")
        if samplers is not None and chooses:
            raise ValueError(
                "give p, sample_from_all and num_buffer_sampled to the SamplerEnsemble"
            )
        super().__init__(
            buffers or _assembled(storages, samplers, writers, collate_fns), ReplayBuffer
        )
        self._locals = [LocalMember(member) for member in self._members]
        options = {
            "p": p,
            "sample_from_all": sample_from_all,
            "num_buffer_sampled": num_buffer_sampled,
        }
        all_held(self._locals)  # which raises for a remote buffer
        self._sampler = samplers or SamplerEnsemble(*(m.sampler for m in self._members), **options)
        self._storage = storages or StorageEnsemble(*(m.storage for m in self._members))
        self._writer = writers or WriterEnsemble(*(m.writer for m in self._members))
        self.transform = chain_of(transform)
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        self.routing_key, self.routing_dim = routing_key, routing_dim
        self._collate_fn = collate_fn
        if (routing_key is not None or routing_dim is not None) and any(
            member.storage.ndim > 1 or member.dim_extend or getattr(member, "max_budget", None)
            for member in self._members
        ):
            raise ValueError("routed writes need members of one dimension whose writers never wait")
        if generator is not None:
            self.set_rng(generator)
        if shared:
            self.share()

    @property
    def storage(self) -> StorageEnsemble:
        self._storage._members = tuple(member.storage for member in self._members)
        return self._storage

    @property
    def writer(self) -> WriterEnsemble:
        self._writer._members = tuple(member.writer for member in self._members)
        return self._writer

    @property
    def sampler(self) -> SamplerEnsemble:
        self._sampler._members = tuple(member.sampler for member in self._members)
        return self._sampler

    @sampler.setter
    def sampler(self, sampler: SamplerEnsemble) -> None:
        if not isinstance(sampler, SamplerEnsemble) or len(sampler) != len(self):
            raise ValueError(f"expected a SamplerEnsemble of {len(self)}; got {sampler!r}")
        for member, own in zip(self._members, sampler._members, strict=True):
            if own is not member.sampler:
                member.set_sampler(own)
        sampler._choice.seeds, self._sampler = self._sampler._choice.seeds, sampler

    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        *,
        wait: bool = False,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> Any:
        """A batch; with `return_info`, also a TensorDict with its routed `index` and more.

        `wait` first waits until `can_sample`, and reserves nothing: it raises if another consumer
        then takes the last records.
        """
        if timeout is not None or cancel_event is not None:
            unlimited = partial(ReplayBufferEnsemble.sample, self, wait=wait)
            return within(timeout, cancel_event, unlimited, batch_size, return_info)
        size, choice = self._size_of(batch_size), self._sampler._choice
        if wait:
            self._wait(size)
        drawn = allocation.draw(self._locals, choice.shares(self._locals, size))
        infos = [joining.routed_info(number, part) for number, part in drawn]
        parts = [joining.annotated(p, info) for (_, p), info in zip(drawn, infos, strict=True)]
        data = self.transform((self._collate_fn or stack)(parts))
        if not return_info:
            return data
        return data, stack([TensorDict(info, info[INDEX_KEY].shape) for info in infos])

    def can_sample(self, batch_size: int | None = None) -> bool:
        """Whether every member that may be drawn can serve its sub-batch."""
        return self._sampler._choice.can_serve(self._locals, self._size_of(batch_size))

    def add(self, data: Any) -> Any:
        """Write one record to the member that its `routing_key` names."""
        if self.routing_key is None:
            raise RuntimeError("add needs a routing_key; or write to a member, as ensemble[0].add")
        record = data if is_batched(data) else self._routing.record_of(data, self._locals)
        if record.ndim:
            raise ValueError(f"add takes one record; got batch size {list(record.batch_size)}")
        return self.extend(record.unsqueeze(0))[0]

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        """Write each record to its member. If any part is refused, no member changes.

        Returns their `buffer_ids` and `index`, flat and in the order given, and their
        `index_generation` if all members track it. With `update_priority=False`, a member's
        `priority_key` is only stored.
        """
        if self.routing_key is None and self.routing_dim is None:
            raise RuntimeError(
                "set routing_key or routing_dim; or write to a member, as ensemble[0].extend"
            )
        data = stack(data) if isinstance(data, list) else data
        if not is_batched(data) or not data.ndim or not data.numel():
            raise ValueError(
                "a routed write takes a TensorDict with records in its batch dimensions"
            )
        if inverse_steps(self.transform):
            data = self.transform.inv(private_copy(data))
        ids = self._routing.member_ids(data, len(self))
        index, generations = updates.write(self._locals, ids, data.reshape(-1), update_priority)
        routed = TensorDict({IDS_KEY: ids, INDEX_KEY: index}, ids.shape)
        return routed.set(GENERATION_KEY, generations) if self.writer.tracks_generations else routed

    def update_priority(self, index: Any, priority: Any) -> None:
        """Set priorities at a routed index, such as `batch["index"]`."""
        updates.set_priorities(self._locals, index, priority)

    def update_tensordict_priority(self, data: Any) -> None:
        """Pass each row of a sampled batch on to its member, if that has priorities."""
        updates.set_batch_priorities(self._locals, data)

    def update_if_present(
        self,
        *,
        index: Any,
        generation: Any,
        patch: Any,
        version_key: NestedKey | None = None,
        version: Any = None,
        require_newer: bool = False,
    ) -> ConditionalUpdateResult:
        """`ReplayBuffer.update_if_present` at a routed index."""
        if pick := self._locals[0].without_record_dims(generation, index):
            index, generation, version = map(pick, (index, generation, version))
        versions = Versions(version_key, version, require_newer)
        return ConditionalUpdateResult(
            *updates.update_if_present(self._locals, index, generation, entries_in(patch), versions)
        )

    def submit_update_if_present(self, **arguments: Any) -> Future[ConditionalUpdateResult]:
        """`update_if_present` as a future. It is done when this returns."""
        return as_future(lambda: self.update_if_present(**arguments))

    def end_streams(
        self,
        *,
        end_key: NestedKey = streams.DONE,
        terminated_key: NestedKey | None = streams.TERMINATED,
        truncated_key: NestedKey | None = streams.TRUNCATED,
    ) -> None:
        """End each member's newest episode.

        One that was open gets `end_key` set, and `truncated_key` too unless it has terminated.
        Flags with a value for each agent are judged agent by agent.
        """
        keys = end_key, terminated_key, truncated_key
        carry_out(self._locals, (s for m in self._locals for s in streams.plan_end(m, *keys)))

    @property
    def service_backend(self) -> str:
        return "direct"

    def start(self) -> Self:
        if not self.is_alive:
            raise RuntimeError("this buffer was shut down, and cannot start again")
        return self

    def client(self) -> Self:
        return self

    def wait_until_sampleable(
        self,
        min_items: int | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> bool:
        """Sleep until `can_sample(min_items)`. False after `timeout` seconds, or once cancelled."""
        try:
            within(timeout, cancel_event, self._wait, min_items)
        except (Expired, Cancelled):
            return False
        return True

    @property
    def is_alive(self) -> bool:
        """True until a member is shut down."""
        return all(member.is_alive for member in self._members)

    def synchronize(self) -> None:
        for member in self._members:
            member.synchronize()

    def shutdown(self, timeout: float | None = None) -> None:
        """Shut every member down, even if one raises."""
        within(timeout, None, self._shut_down)

    def _shut_down(self) -> None:
        with all_of([always(member.shutdown) for member in self._members]):
            pass

    def _wait(self, size: int | None) -> None:
        def attempt() -> None:
            for member in self._locals:
                member.check_alive()
            if not self.can_sample(size):
                raise Expired("not yet, waiting for the members to have enough records")

        retried(attempt, None, None)

    @property
    def _routing(self) -> Routing:
        return Routing(self.routing_key, self.routing_dim)

    def next(self) -> Any:
        return self.sample()

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield self.sample()

    @property
    def write_count(self) -> int:
        return self.writer.write_count

    def stats(self) -> dict[str, Any]:
        """The sums of the members' sizes and counters."""
        return summed_stats([member.stats() for member in self._members])

    def empty(self, empty_write_count: bool = True) -> None:
        with all_held(self._locals), all_or_none() as outcome:
            for member in self._members:
                outcome.if_done(member.empty, empty_write_count)

    def set_rng(self, generator: torch.Generator | None) -> None:
        seeds = Seeds(generator)
        with all_or_none() as outcome:
            for member in self._locals:
                outcome.if_done(member.use_seeds, seeds)
            outcome.if_done(setattr, self._sampler._choice, "seeds", seeds)

    def append_transform(self, transform: Transform, *, invert: bool = False) -> Self:
        return self.insert_transform(len(self.transform), transform, invert=invert)

    def insert_transform(self, index: int, transform: Transform, *, invert: bool = False) -> Self:
        with all_or_none() as outcome:
            outcome.keep_attributes(self.transform)
            self.transform.insert(index, Inverted(transform) if invert else transform)
        return self

    @property
    def shared(self) -> bool:
        return all(member.shared for member in self._members)

    def share(self, shared: bool = True) -> Self:
        """Share every member."""
        for member in self._members:
            member.share(shared)
        return self

    def state_dict(self) -> dict[str, Any]:
        """A copy of every member's state, at one instant."""
        with self._snapshot(None) as state:
            copied: dict[str, Any] = private_copy(state)
        return copied

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state. If any member's does not fit, none changes."""
        if len(saved := state_dict.get("_members", ())) != len(self):
            raise ValueError(
                f"expected the state of an ensemble of {len(self)}; it has {len(saved)} members"
            )
        settings, rng = state_dict["_settings"], state_dict["_rng"]
        batch_size = settings["batch_size"] and whole_number("batch_size", settings["batch_size"])
        choice = {name: settings[name] for name in _CHOICE}
        sampler = SamplerEnsemble(*self.sampler._members, **choice)
        generator = None if rng is None else generator_from(rng)
        with saving.loading(self._locals, saved) as outcome:
            outcome.keep_state(self.transform)
            self.transform.load_state_dict(state_dict["_transforms"])
            outcome.if_done(self._take_settings, sampler, batch_size, generator)

    def _take_settings(
        self, sampler: SamplerEnsemble, batch_size: int | None, generator: torch.Generator | None
    ) -> None:
        choice, self.batch_size = self._sampler._choice, batch_size
        seeds = choice.seeds if generator is None else choice.seeds.continued_from(generator)
        vars(choice).update(vars(sampler._choice), seeds=seeds)  # for whoever holds the sampler
        for member in self._locals if generator is not None else ():
            member.continue_with(seeds)

    def _save(self, save: Save) -> None:
        with self._snapshot(save) as state:
            code = {"transform": len(self.transform), "collate_fn": self._collate_fn}
            recipe = {
                "members": [m.recipe() for m in self._locals],
                "code": [n for n in code if code[n]],
            }
            save.encode(self._role, state | {"_recipe": recipe})

    def _load(self, state: dict[str, Any]) -> None:
        members = state.get("_members", [])
        for member, saved in zip(self._locals, members, strict=False):
            saved.update(member.after_hooks(saved))
        self.load_state_dict(state)

    @contextmanager
    def _snapshot(self, save: Save | None) -> Iterator[dict[str, Any]]:
        with saving.snapshots(self._locals, save) as members:
            yield {
                "_members": members,
                "_settings": self._settings(list(range(len(self)))),
                "_transforms": self.transform.state_dict(),
                "_rng": self.sampler._choice.seeds.snapshot(),
            }

    def _settings(self, positions: list[int]) -> dict[str, Any]:
        routing = {"routing_key": self.routing_key, "routing_dim": self.routing_dim}
        return self.sampler._choice.options(positions) | routing | {"batch_size": self.batch_size}

    def _of(self, positions: list[int]) -> ReplayBufferEnsemble:
        members = (self._members[number] for number in positions)
        part = ReplayBufferEnsemble(
            *members,
            transform=self.transform,
            collate_fn=self._collate_fn,
            **self._settings(positions),
        )
        part.sampler._choice.seeds = self.sampler._choice.seeds
        return part

    def _size_of(self, batch_size: int | None) -> int:
        if (size := self.batch_size if batch_size is None else batch_size) is None:
            raise RuntimeError("no batch size: pass batch_size to the ensemble or to sample")
        return whole_number("batch_size", size)


def _assembled(
    storages: StorageEnsemble | None,
    samplers: SamplerEnsemble | None,
    writers: WriterEnsemble | None,
    collate_fns: Sequence[Collate | None] | None,
) -> list[ReplayBuffer]:
    if not isinstance(storages, StorageEnsemble):
        raise TypeError("give the members, or a StorageEnsemble as storages")
    given: tuple[Any, ...] = (samplers, writers, collate_fns)
    columns: list[Any] = [[None] * len(storages) if part is None else list(part) for part in given]
    if any(len(column) != len(storages) for column in columns):
        raise ValueError(f"{len(storages)} storages need as many samplers, writers and collate_fns")
    rows = zip(storages._members, *columns, storages.transforms, strict=True)
    return [
        ReplayBuffer(storage, sampler, writer, collate_fn, transform=transform)
        for storage, sampler, writer, collate_fn, transform in rows
    ]

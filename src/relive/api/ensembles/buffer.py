"""Several buffers, sampled as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from typing_extensions import Self

from relive.api.arguments import Argument, of_sampler
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.saving import held_still, loading_together
from relive.api.ensembles.lifetime import EnsembleLifetime
from relive.api.ensembles.members import IDS_KEY, stack_batches
from relive.api.ensembles.parts import SamplerEnsemble, StorageEnsemble, WriterEnsemble
from relive.api.ensembles.routing import Routing
from relive.checkpoint.saves import Save
from relive.indexes.usage import summed_stats
from relive.pipeline.batch import Batch
from relive.pipeline.transforms import Inverted, Transform, chain_of
from relive.records.items import private_copy, stack
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey
from relive.records.tensordicts import new_tensordict, put_entry
from relive.runtime.deadlines import Event, within
from relive.runtime.devices import CPU
from relive.runtime.interrupts import all_or_none, contextmanager
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds, generator_from

Collate = Callable[[Any], Any]

_CHOICE = ("p", "sample_from_all", "num_buffer_sampled")


class ReplayBufferEnsemble(Routing, EnsembleLifetime):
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
        options = {
            "p": p,
            "sample_from_all": sample_from_all,
            "num_buffer_sampled": num_buffer_sampled,
        }
        self._sampler = samplers or SamplerEnsemble(*(m._sampler for m in self._members), **options)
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
        sampler._seeds, self._sampler = self._sampler._seeds, sampler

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
        size = self._sub_batch(batch_size)
        if wait:
            self._wait(batch_size)
        chosen = self._sampler._draw_members(lambda: self._available(size))
        batches = list(zip(chosen, self._sub_batches(chosen, size), strict=True))
        infos = [_routed_info(number, batch) for number, batch in batches]
        parts = [_annotated(batch, info) for (_, batch), info in zip(batches, infos, strict=True)]
        data = self.transform((self._collate_fn or stack_batches)(parts))
        if not return_info:
            return data
        return data, stack([TensorDict(info, info[INDEX_KEY].shape) for info in infos])

    def can_sample(self, batch_size: int | None = None) -> bool:
        """Whether every member that may be drawn can serve its sub-batch."""
        available, p = (
            torch.tensor(self._available(self._sub_batch(batch_size)), device=CPU) > 0,
            self.sampler.p,
        )
        return bool(
            available.any()
            if isinstance(p, str)
            else (available if p is None else available[p > 0]).all()
        )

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
        with self._all_locked(), all_or_none() as outcome:
            for member in self._members:
                outcome.if_done(member.empty, empty_write_count)

    def set_rng(self, generator: torch.Generator | None) -> None:
        seeds = Seeds(generator)
        with all_or_none() as outcome:
            for member in self._members:
                outcome.if_done(member._discard_prefetched)
            outcome.if_done(self._use_seeds, seeds)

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
        with self._snapshot(lambda member, _: member.storage._snapshot()) as state:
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
        with loading_together(self._members) as outcome:
            outcome.keep_state(self.transform)
            self.transform.load_state_dict(state_dict["_transforms"])
            for member, state in zip(self._members, saved, strict=True):
                member._draft_load(state, outcome)
            outcome.if_done(self._take_settings, sampler, batch_size, generator)

    def _take_settings(
        self, sampler: SamplerEnsemble, batch_size: int | None, generator: torch.Generator | None
    ) -> None:
        sampler._seeds, self.batch_size = self._sampler._seeds, batch_size
        vars(self._sampler).update(vars(sampler))  # in place, for whoever holds the sampler
        if generator is not None:
            self._use_seeds(self._sampler._seeds.continued_from(generator))

    def _use_seeds(self, seeds: Seeds) -> None:
        """One stream for all, also in a pickled copy."""
        self.sampler._seeds = seeds
        for member in self._members:
            member._use_seeds(seeds)

    def _save(self, save: Save) -> None:
        saves = [save.of(member._saved_store()) for member in self._members]
        for each in saves:
            each.copy_rows()
        with self._snapshot(
            lambda member, number: member.storage._snapshot_for(saves[number])
        ) as state:
            code = {"transform": len(self.transform), "collate_fn": self._collate_fn}
            recipe = {
                "members": [m._recipe() for m in self._members],
                "code": [n for n in code if code[n]],
            }
            save.encode(self._role, state | {"_recipe": recipe})

    def _load(self, state: dict[str, Any]) -> None:
        members = state.get("_members", [])
        for member, saved in zip(self._members, members, strict=False):
            saved.update(member._after_hooks(saved))
        self.load_state_dict(state)

    @contextmanager
    def _snapshot(
        self, storage_of: Callable[[Any, int], dict[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        with held_still(self._members) as prefetched:
            members = [
                member._snapshot_all(storage_of(member, number), prefetched[number])
                for number, member in enumerate(self._members)
            ]
            yield {
                "_members": members,
                "_settings": self._settings(list(range(len(self)))),
                "_transforms": self.transform.state_dict(),
                "_rng": self.sampler._seeds.snapshot(),
            }

    def _settings(self, positions: list[int]) -> dict[str, Any]:
        routing = {"routing_key": self.routing_key, "routing_dim": self.routing_dim}
        return self.sampler._options_for(positions) | routing | {"batch_size": self.batch_size}

    def _of(self, positions: list[int]) -> ReplayBufferEnsemble:
        members = (self._members[number] for number in positions)
        part = ReplayBufferEnsemble(
            *members,
            transform=self.transform,
            collate_fn=self._collate_fn,
            **self._settings(positions),
        )
        part.sampler._seeds = self.sampler._seeds
        return part

    def _sub_batch(self, batch_size: int | None) -> int:
        if (size := self.batch_size if batch_size is None else batch_size) is None:
            raise RuntimeError("no batch size: pass batch_size to the ensemble or to sample")
        return self._sampler._sub_batch(size)

    def _sub_batches(self, chosen: list[int], size: int) -> list[Batch]:
        """Records are consumed last, and only once it is certain that the batch can be made."""
        members = [self._members[number] for number in chosen]
        batches = [None if m._sampler._consumes else m._sample_exactly(size) for m in members]
        if all(batches):
            return batches  # type: ignore[return-value]
        with self._all_locked(lambda member: member._sampler._consumes):
            for number, member in zip(chosen, members, strict=True):
                needed = size * members.count(member)
                if member._sampler._consumes and len(member) < needed:
                    raise RuntimeError(
                        f"member {number} has {len(member)} records that are not consumed, "
                        f"and this batch takes {needed}"
                    )
            pairs = zip(batches, members, strict=True)
            return [batch or member._sample_exactly(size) for batch, member in pairs]

    def _available(self, size: int) -> list[int]:
        most = size * (1 if self.sampler.sample_from_all else self.sampler.num_buffer_sampled)
        return [
            m.sampler._available_now(m.storage, size)
            if m.can_sample(size) and not (m.sampler._consumes and len(m) < most)
            else 0
            for m in self._members
        ]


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


def _routed_info(number: int, batch: Batch) -> dict[Any, Any]:
    index, shape = batch.info[INDEX_KEY], batch.slots.shape
    if isinstance(index, tuple):
        index = torch.stack(index, -1) if len(index) > 1 else index[0]
    routed = new_tensordict(
        {IDS_KEY: torch.full(shape, number, device=CPU), INDEX_KEY: index}, shape, None
    )
    return batch.info | {INDEX_KEY: routed}


def _annotated(batch: Batch, info: dict[Any, Any]) -> Any:
    data, shape = batch.data, batch.slots.shape
    if not isinstance(data, TensorDictBase) or data.batch_size[: len(shape)] != shape:
        return data
    for key, value in info.items():
        if key != INDEX_KEY and isinstance(value, torch.Tensor) and data.get(key, None) is None:
            put_entry(data, key, value, len(shape))
    routed = info[INDEX_KEY]
    if data.ndim > len(shape):  # records with batch dimensions of their own
        routed = routed.view(*shape, *[1] * (data.ndim - len(shape))).expand(data.shape)
    put_entry(data, INDEX_KEY, routed, data.ndim)
    return data

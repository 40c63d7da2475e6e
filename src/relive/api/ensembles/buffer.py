"""Several buffers, sampled as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from relive.api.adapters.buffers import backend_of
from relive.api.adapters.ensembles import choice_of
from relive.api.adapters.members import local_members, member_of
from relive.api.adapters.transforms import Chain, Compose, chain_for, chain_of
from relive.api.arguments import of_sampler
from relive.api.buffers.arguments import checked_collate, prefetch_depth
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.ensembles import streams
from relive.api.ensembles.backend import MixedBuffer, ReadOptions, checked_size
from relive.api.ensembles.ensemble import EnsembleBackend
from relive.api.ensembles.members import checked_members, described, positions_of, split_index
from relive.api.ensembles.parts import SamplerEnsemble, StorageEnsemble, WriterEnsemble
from relive.api.ensembles.routing import Routing
from relive.mixture.member import apply_together
from relive.pipeline.base import Transform
from relive.pipeline.delivery import delivery_for
from relive.pipeline.rate_limit import limit_for
from relive.records.items import count_records, stack
from relive.records.rows import stacked_batches
from relive.records.structure import NestedKey, is_key
from relive.runtime.devices import Device
from relive.runtime.origins import is_custom

_CHOICE = ("p", "sample_from_all", "num_buffer_sampled")


def _of_routing(name: str, doc: str) -> Any:
    def read(self: ReplayBufferEnsemble) -> object:
        return getattr(self._buffer_backend.routing, name)

    def write(self: ReplayBufferEnsemble, value: Any) -> None:
        self._buffer_backend.routing = self._buffer_backend.routing._replace(**{name: value})

    return property(read, write, doc=doc)


class ReplayBufferEnsemble(MixedBuffer):
    """Several buffers, its *members*, that are sampled as one.

    A batch is `[K, batch_size / K]`: K members are drawn, and each gives a sub-batch with its own
    sampler and transforms. Indices are *routed*: they hold each record's member as `buffer_ids`,
    and its `index` there. `len` counts the members, and `ensemble[i]` is one of them.

    Args:
        *buffers: the members, which are local buffers or `RayReplayBuffer`s.
        storages: in place of `buffers`, the storages to make members from.
        samplers: with `storages`, their samplers, which then also decide how members are drawn.
            None gives each a `RandomSampler`.
        writers: with `storages`, their writers. None gives each a `RoundRobinWriter`.
        transform: applied to each whole batch, after the members' own.
        batch_size: the number of records that `sample` gives by default; a multiple of K.
        collate_fn: makes one batch of the list of sub-batches. With None they are stacked.
        collate_fns: with `storages`, a `collate_fn` or None for each member.
        p: how members are drawn, with replacement. None draws them uniformly, weights in
            proportion to those, and `"sampleable"` in proportion to the records or slices that each
            can serve now.
        sample_from_all: take each member once instead.
        num_buffer_sampled: K, the number of members drawn for a batch. None means as many as there
            are.
        routing_key: for writes, the entry that holds each record's member.
        routing_dim: for writes, the batch dimension that has one position for each member. With
            neither of the two, write to the members directly.
        generator: the source of randomness, of the members too. None leaves theirs as they are,
            and draws members with torch's global generator.
        shared: call `share` on every member, so that other processes can use the ensemble.
        compilable: accepted for TorchRL's programs. It changes nothing.
        delayed_init: call `transform_factory` only when the ensemble is first used.
        prefetch: how many batches to make ahead on background threads. None means none.
        pin_memory: return batches in pinned memory.
        output_device: where batches go after the transforms. None leaves them where they are.
        transform_factory: a function that returns the transform, in place of `transform`.
        min_size: serve nothing while the members hold fewer records than this between them. None
            sets no minimum. A member's own `min_size` applies as well.

    Attributes:
        p: the weights, which sum to 1; or `"sampleable"`, or None. Assigning any but None ends
            `sample_from_all`.
        sample_from_all: whether each member is taken once. It can be assigned.
        num_buffer_sampled: K. Assigning another number ends `sample_from_all`.

    Raises:
        ValueError: if arguments exclude each other, `p` is not one non-negative weight for each
            member, the members have no room for `min_size`, or `prefetch` comes with a consuming
            or rate-limited member.
        TypeError: if a member is resident or no buffer, or `prefetch` comes with a remote one.
        RuntimeError: if `sample_from_all` comes with `p`, or with another `num_buffer_sampled`.

    Examples:
        >>> from relive import TensorStorage
        >>> members = [ReplayBuffer(TensorStorage(torch.tensor([n]))) for n in (3, 7)]
        >>> ReplayBufferEnsemble(*members, sample_from_all=True).sample(4)
        tensor([[3, 3],
                [7, 7]])
    """

    _buffer_backend: EnsembleBackend

    p, sample_from_all, num_buffer_sampled = map(of_sampler, _CHOICE)
    routing_key = _of_routing("key", "The entry that names each written record's member, or None.")
    routing_dim = _of_routing("dim", "The dimension of a write that counts the members, or None.")

    def __init__(
        self,
        *buffers: ReplayBuffer,
        storages: StorageEnsemble | None = None,
        samplers: SamplerEnsemble | None = None,
        writers: WriterEnsemble | None = None,
        transform: Transform | None = None,
        batch_size: int | None = None,
        collate_fn: Transform | None = None,
        collate_fns: Sequence[Transform | None] | None = None,
        p: Any = None,
        sample_from_all: bool = False,
        num_buffer_sampled: int | None = None,
        routing_key: NestedKey | None = None,
        routing_dim: int | None = None,
        generator: torch.Generator | None = None,
        shared: bool = False,
        compilable: bool | None = None,
        delayed_init: bool | None = None,
        prefetch: int | None = None,
        pin_memory: bool = False,
        output_device: Device | None = None,
        transform_factory: Callable[[], Transform] | None = None,
        min_size: int | None = None,
    ) -> None:
        if routing_key is not None and routing_dim is not None:
            raise ValueError("give routing_key or routing_dim, not both")
        if buffers and any(part is not None for part in (storages, samplers, writers, collate_fns)):
            raise ValueError("give the members, or their storages, samplers and writers; not both")
        choice: dict[str, Any] = dict(
            zip(_CHOICE, (p, sample_from_all, num_buffer_sampled), strict=True)
        )
        if samplers is not None and (p is not None or sample_from_all or num_buffer_sampled):
            raise ValueError(
                "give p, sample_from_all and num_buffer_sampled to the SamplerEnsemble"
            )
        given = buffers or _assembled(storages, samplers, writers, collate_fns)
        members = [member_of(each) for each in checked_members(self, given, ReplayBuffer)]
        if (routing_key is not None or routing_dim is not None) and any(
            each.storage.ndim > 1 or each.dim_extend or getattr(each, "max_budget", None)
            for each in given
        ):
            raise ValueError("routed writes need members of one dimension whose writers never wait")
        parts = {
            "storage": storages or StorageEnsemble(*(each.storage for each in given)),
            "sampler": samplers or SamplerEnsemble(*(each.sampler for each in given), **choice),
            "writer": writers or WriterEnsemble(*(each.writer for each in given)),
        }
        depth, delivery = prefetch_depth(prefetch), delivery_for(pin_memory, output_device)
        self._buffer_backend = EnsembleBackend(
            members,
            parts,
            Routing(routing_key, routing_dim),
            checked_collate(collate_fn, depth),
            Chain(chain_for(transform, transform_factory, delayed=bool(delayed_init))),
            ReadOptions(checked_size(batch_size), depth, delivery, limit_for(min_size)),
        )
        if is_custom(type(self), "can_sample"):
            self._buffer_backend.pipeline.is_ready = self.can_sample
        if generator is not None:
            self.set_rng(generator)
        if shared:
            self.share()

    @property
    def batch_size(self) -> int | None:
        """The number of records that `sample` gives by default, or None. It can be assigned."""
        return self._buffer_backend.pipeline.batch_size

    @batch_size.setter
    def batch_size(self, size: int | None) -> None:
        self._buffer_backend.pipeline.batch_size = checked_size(size)

    @property
    def transform(self) -> Compose:
        """The chain that is applied to each whole batch. It can be assigned."""
        return self._buffer_backend.chain.compose

    @transform.setter
    def transform(self, transform: Transform | None) -> None:
        self._buffer_backend.chain.compose = chain_of(transform)

    @property
    def sampler(self) -> Any:
        """A `SamplerEnsemble`, as `storage` and `writer` are ensembles of the members' too."""
        return self._buffer_backend.sampler

    @sampler.setter
    def sampler(self, sampler: SamplerEnsemble) -> None:
        self.set_sampler(sampler)

    def set_storage(self, storage: Any, collate_fn: Transform | None = None) -> Any:
        """Give each member another storage, all or none.

        Args:
            storage: a `StorageEnsemble` with one for each member.
            collate_fn: a new `collate_fn` of the ensemble. None keeps the present one.

        Returns:
            The previous storages, as a `StorageEnsemble`.

        Raises:
            ValueError: if it is not an ensemble of one for each member, or one does not fit.
            TypeError: if a member is remote.
        """
        collate_fn = checked_collate(collate_fn, self.prefetch)
        return self._buffer_backend.set_part("storage", storage, collate_fn)

    def set_sampler(self, sampler: Any) -> Any:
        """Give each member another sampler, all or none.

        Args:
            sampler: a `SamplerEnsemble` with one for each member. Its way to draw members applies
                from now on.

        Returns:
            The previous samplers, as a `SamplerEnsemble`.

        Raises:
            ValueError: if it is not an ensemble of one for each member, or one does not fit.
            TypeError: if a member is remote.
        """
        return self._buffer_backend.set_part("sampler", sampler)

    def set_writer(self, writer: Any) -> Any:
        """Give each member another writer, all or none.

        Args:
            writer: a `WriterEnsemble` with one for each member.

        Returns:
            The previous writers, as a `WriterEnsemble`.

        Raises:
            ValueError: if it is not an ensemble of one for each member, or one does not fit.
            TypeError: if a member is remote.
        """
        return self._buffer_backend.set_part("writer", writer)

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        """Write each record to its member. If any is refused, no local member changes.

        Args:
            data: a TensorDict or a list of them, routed by `routing_key` or `routing_dim`.
            update_priority: with False, a member's `priority_key` is only stored.

        Returns:
            The records' routed index, flat and in the order given. It has `index_generation` if
            all members are local and track that.

        Raises:
            RuntimeError: if the ensemble has no `routing_key` or `routing_dim`.
            KeyError: if `data` lacks `routing_key`.
            ValueError: if it has no records, or they do not fit their members.
        """
        return self._buffer_backend.extend(data, update_priority)

    def end_streams(
        self,
        *,
        end_key: NestedKey = streams.DONE,
        terminated_key: NestedKey | None = streams.TERMINATED,
        truncated_key: NestedKey | None = streams.TRUNCATED,
    ) -> None:
        """End each member's newest episode, as when the actors that write to them restart.

        An episode that was open gets `end_key` set, and `truncated_key` too unless its
        `terminated_key` is. Flags with a value for each agent are judged agent by agent.

        Args:
            end_key: the flag that ends an episode.
            terminated_key: the flag of a true termination, which is only read. None reads none.
            truncated_key: the flag of an episode that was cut short. None sets none.

        Raises:
            KeyError: if the records lack an `end_key` other than the default.
            TypeError: if a member is remote.
        """
        members = local_members(self._buffer_backend.members, "end_streams")
        keys = end_key, terminated_key, truncated_key
        apply_together(members, [(m, partial(streams.plan_end, m, *keys)) for m in members])

    def __getitem__(self, index: Any) -> Any:
        """Get members, or their records. Only the members' transforms apply.

        Args:
            index: an integer, a slice or a list for members; `[i, j]` for `[i][j]`, stacked if `i`
                names several; a routed index; or a key.

        Returns:
            A member for an integer, and an ensemble for a slice or a list. A routed index gives a
            copy of those records, and a key that entry of all records, member after member.
        """
        if is_key(index) or isinstance(index, Mapping):
            return self._buffer_backend.get(index)
        index, inner = split_index(index)
        members, positions = self._buffer_backend.members, positions_of(index, len(self))
        if isinstance(positions, int):
            member = members[positions].buffer
            return member if inner is None else member[inner]
        if inner is not None:
            join = stack if isinstance(inner, int) else stacked_batches
            return (self.collate_fn or join)([members[n].buffer[inner] for n in positions])
        part = ReplayBufferEnsemble(
            *(members[n].buffer for n in positions),
            transform=self.transform,
            collate_fn=self.collate_fn,
            prefetch=self.prefetch,
            **self._buffer_backend.settings(positions),
        )
        choice_of(part.sampler).seeds = self._buffer_backend.source.seeds
        backend_of(part).pipeline.delivery = self._buffer_backend.pipeline.delivery
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        """Edit records at a routed index, one member's with `[i, j]`, or one key of all of them."""
        if is_key(index) or isinstance(index, Mapping):
            return self._buffer_backend.set(index, value)
        index, inner = split_index(index)
        if inner is None or not isinstance(position := positions_of(index, len(self)), int):
            raise IndexError("edit one member, as ensemble[i, j] = records, or use a routed index")
        self._buffer_backend.members[position].buffer[inner] = value

    def read_all_in_order(self, end: int | None = None) -> Any:
        """Read the stored records, member after member.

        Args:
            end: how many to read. None reads all.

        Returns:
            A copy of the records.

        Raises:
            IndexError: if there are none, or a member's storage has more than one dimension.
        """
        return self._buffer_backend.over_all(lambda index: self[index[:end]])

    def write_all(self, data: Any, end: int | None = None) -> None:
        """Edit the stored records, member after member.

        Args:
            data: their new values.
            end: how many to edit. None means as many as `data` has.

        Raises:
            IndexError: if a member's storage has more than one dimension.
            TypeError: if a transform changes what is written.
        """
        end = count_records(data) if end is None else end
        self._buffer_backend.over_all(lambda index: self._buffer_backend.set(index[:end], data))

    def __repr__(self) -> str:
        return described(self, [member.buffer for member in self._buffer_backend.members])


def _assembled(
    storages: StorageEnsemble | None,
    samplers: SamplerEnsemble | None,
    writers: WriterEnsemble | None,
    collate_fns: Sequence[Transform | None] | None,
) -> list[ReplayBuffer]:
    if not isinstance(storages, StorageEnsemble):
        raise TypeError("give the members, or a StorageEnsemble as storages")
    given: tuple[Any, ...] = (storages, samplers, writers, collate_fns)
    columns: list[Any] = [[None] * len(storages) if part is None else list(part) for part in given]
    if any(len(column) != len(storages) for column in columns):
        raise ValueError(f"{len(storages)} storages need as many samplers, writers and collate_fns")
    return [
        ReplayBuffer(storage, sampler, writer, collate_fn, transform=transform)
        for storage, sampler, writer, collate_fn, transform in zip(
            *columns, storages.transforms, strict=True
        )
    ]

"""The storages, samplers and writers of an ensemble's members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from tensordict import LazyStackedTensorDict, TensorDict
from torch import Tensor

from relive.api.adapters.parts import generator_of, use_seeds
from relive.api.adapters.samplers import selector_for
from relive.api.adapters.storages import records_of
from relive.api.adapters.writers import emptied
from relive.api.arguments import ABSENT, either
from relive.api.ensembles.members import Members
from relive.api.samplers.base import Sampler
from relive.api.storages.base import Storage
from relive.api.writers.base import Writer
from relive.mixture.allocation import ByChoice
from relive.mixture.routing import IDS_KEY, checked_ids, routes
from relive.records.convert import to_slots
from relive.records.items import stack
from relive.records.schema import INDEX_KEY
from relive.runtime.devices import CPU
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds


def _available(sampler: Sampler, storage: Storage, size: int) -> int:
    selector = selector_for(sampler, records_of(storage))
    return selector.store.atomically(
        lambda: selector.available(size) if selector.blocked_reason(size) is None else 0
    )


def _of_choice(name: str, doc: str) -> Any:
    def read(self: SamplerEnsemble) -> object:
        return getattr(self._choice, name)

    def write(self: SamplerEnsemble, value: object) -> None:
        setattr(self._choice, name, value)

    return property(read, write, doc=doc)


class StorageEnsemble(Members[Storage]):
    """The storages of a `ReplayBufferEnsemble`'s members.

    An integer index gives one of them, and a slice or a list an ensemble of those.

    Args:
        *storages: one for each member.
        transforms: a transform or None for each storage. An ensemble that is made from these
            storages gives them to its members.

    Raises:
        ValueError: if there is no storage, or the number of transforms differs.
    """

    _role = "storage ensemble"

    def __init__(
        self, *storages: Storage, transforms: Sequence[Callable[[Any], Any] | None] | None = None
    ) -> None:
        super().__init__(storages, Storage)
        self.transforms = [None] * len(storages) if transforms is None else list(transforms)
        if len(self.transforms) != len(storages):
            raise ValueError(f"expected {len(storages)} transforms; got {len(self.transforms)}")

    def get(self, routed: Any = ABSENT, *, item: Any = ABSENT) -> list[tuple[int, Any]]:
        """Read the records that `SamplerEnsemble.sample` chose, without any transform.

        Args:
            routed: the index that it returned, with one row for each member that was drawn.
            item: another name for `routed`.

        Returns:
            For each row, the member's position and its records.
        """
        routed = either("routed", routed, "item", item)
        ids = checked_ids(routed[IDS_KEY], len(self)).tolist()
        rows = [(n, self._members[n], routed[row][INDEX_KEY]) for row, n in enumerate(ids)]
        return [
            (n, storage.get(index if storage.ndim == 1 else index.unbind(-1)))
            for n, storage, index in rows
        ]

    def _of(self, positions: list[int]) -> StorageEnsemble:
        members = (self._members[n] for n in positions)
        return StorageEnsemble(*members, transforms=[self.transforms[n] for n in positions])


class SamplerEnsemble(Members[Sampler]):
    """The samplers of a `ReplayBufferEnsemble`'s members, and its way to choose among them.

    A batch is made of K equal sub-batches, each from one member. An integer index gives one of the
    samplers, and a slice or a list an ensemble of those.

    Args:
        *samplers: one for each member.
        p: how members are drawn, with replacement. None draws them uniformly, weights in
            proportion to those, and `"sampleable"` in proportion to the records or slices that each
            can serve now.
        sample_from_all: take each member once instead.
        num_buffer_sampled: K, the number of members drawn for a batch. None means as many as there
            are.

    Attributes:
        p: the weights, which sum to 1; or `"sampleable"`, or None. Assigning any but None ends
            `sample_from_all`.
        sample_from_all: whether each member is taken once. It can be assigned.
        num_buffer_sampled: K. Assigning another number ends `sample_from_all`.

    Raises:
        ValueError: if there is no sampler, or `p` is not one non-negative weight for each.
        RuntimeError: if `sample_from_all` comes with `p`, or with another `num_buffer_sampled`.
    """

    _role = "sampler ensemble"

    def __init__(
        self,
        *samplers: Sampler,
        p: Any = None,
        sample_from_all: bool = False,
        num_buffer_sampled: int | None = None,
    ) -> None:
        super().__init__(samplers, Sampler)
        self._choice = ByChoice(len(samplers), p, sample_from_all, num_buffer_sampled)

    p = _of_choice("p", "The weights by which members are drawn.")
    sample_from_all = _of_choice("from_all", "Whether each member is taken once.")
    num_buffer_sampled = _of_choice("count", "How many members are drawn for a batch.")

    def sample(self, storage: StorageEnsemble, batch_size: int) -> tuple[Any, Any]:
        """Choose K members, and `batch_size / K` records of each.

        Args:
            storage: the members' storages.
            batch_size: the number of records in all, which must be a multiple of K.

        Returns:
            Two TensorDicts with K rows. The first has each row's member as `buffer_ids` and its
            records' `index`; the second has its sampler's info.

        Raises:
            ValueError: if `batch_size` is no multiple of K.
            RuntimeError: if a member that is drawn has no batch to give.
        """
        size = self._choice.share_of(whole_number("batch_size", batch_size))

        def available() -> list[int]:
            pairs = enumerate(self._members)
            return [_available(sampler, storage[number], size) for number, sampler in pairs]

        indices, infos = [], []
        for number in self._choice.choose(available):
            index, info = self._members[number].sample(storage[number], size)
            index = torch.stack(index, -1) if isinstance(index, tuple) else index
            indices.append(
                TensorDict({IDS_KEY: torch.tensor(number, device=CPU), INDEX_KEY: index})
            )
            infos.append(TensorDict(info))
        return stack(indices), stack(infos)

    def _of(self, positions: list[int]) -> SamplerEnsemble:
        members = (self._members[n] for n in positions)
        part = SamplerEnsemble(*members, **self._choice.options(positions))
        part._choice.seeds = self._choice.seeds
        return part


class WriterEnsemble(Members[Writer]):
    """The writers of a `ReplayBufferEnsemble`'s members.

    It does not write: the ensemble routes each record to its member. An integer index gives one of
    the writers, and a slice or a list an ensemble of those.

    Args:
        *writers: one for each member.

    Raises:
        ValueError: if there is no writer.
    """

    _role = "writer ensemble"

    def __init__(self, *writers: Writer) -> None:
        super().__init__(writers, Writer)

    def register_storage(self, storage: StorageEnsemble) -> None:
        """Give each writer its storage.

        Args:
            storage: the members' storages, in the order of the writers.

        Raises:
            TypeError: if it is no `StorageEnsemble`.
            ValueError: if it has another number of members.
        """
        if not isinstance(storage, StorageEnsemble):
            raise TypeError(f"expected a StorageEnsemble; got {type(storage).__name__}")
        if len(storage) != len(self):
            raise ValueError(f"{len(self)} writers need as many storages; got {len(storage)}")
        for number, writer in enumerate(self._members):
            writer.register_storage(storage[number])

    def add(self, data: Any) -> NoReturn:
        """Refuse to write. Use a member, or the ensemble's own `add`.

        Args:
            data: the record, which is not written.

        Raises:
            RuntimeError: always.
        """
        raise RuntimeError(
            "a WriterEnsemble does not write; write to a member, or set routing_key or routing_dim"
        )

    def extend(self, data: Any) -> NoReturn:
        """Refuse to write. Use a member, or the ensemble's own `extend`.

        Args:
            data: the batch, which is not written.

        Raises:
            RuntimeError: always.
        """
        self.add(data)

    @property
    def write_count(self) -> int:
        """The steps written to all members so far."""
        return sum(writer.write_count for writer in self._members)

    @property
    def tracks_generations(self) -> bool:
        """Whether every writer tracks generations."""
        return all(writer.tracks_generations for writer in self._members)

    def generations_of(self, index: Any) -> Tensor:
        """Find how often some of the members' slots have been overwritten or emptied.

        Args:
            index: a routed index, with each record's `buffer_ids` and its `index` in that member.

        Returns:
            The generations in its order, as from `Writer.generations_of`. The tensor is nested if
            the rows of `index` differ in shape.
        """
        if isinstance(index, LazyStackedTensorDict):
            rows = [self.generations_of(row) for row in index.tensordicts]
            alike = all(row.shape == rows[0].shape for row in rows)
            return (
                torch.stack(rows)
                if alike
                else torch.nested.as_nested_tensor(rows, layout=torch.jagged)
            )
        found = [
            (mask, self[n].generations_of(own)) for n, mask, own in routes(index, range(len(self)))
        ]
        if not found:
            return torch.empty_like(to_slots(index[INDEX_KEY]))
        mask, values = found[0]
        generations: Tensor = values.new_empty((*mask.shape, *values.shape[1:]))
        for mask, values in found:
            generations[mask] = values
        return generations

    @property
    def _rng(self) -> torch.Generator | None:
        return generator_of(self._members[0])

    @_rng.setter
    def _rng(self, generator: torch.Generator | None) -> None:
        for writer in self._members:
            use_seeds(writer, Seeds(generator))

    def _empty(self, empty_write_count: bool = True) -> None:
        for writer in self._members:
            emptied(writer, empty_write_count)

    def _of(self, positions: list[int]) -> WriterEnsemble:
        return WriterEnsemble(*(self._members[n] for n in positions))

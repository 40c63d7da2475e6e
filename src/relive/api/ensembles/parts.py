"""The storages, samplers and writers of an ensemble's members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, TensorDict
from torch import Tensor

from relive import _native
from relive.api.arguments import ABSENT, either
from relive.api.ensembles.members import IDS_KEY, Members
from relive.api.samplers.base import Sampler
from relive.api.storages.base import Storage
from relive.api.writers.base import Writer
from relive.records.convert import to_slots
from relive.records.items import stack
from relive.records.schema import INDEX_KEY
from relive.runtime.devices import CPU
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds

SAMPLEABLE = "sampleable"


class StorageEnsemble(Members[Storage]):
    """Several storages.

    A `ReplayBufferEnsemble` that is made of them takes `transforms`, one for each or None, as its
    members' transforms. `get` gives the records as they are stored.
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
        """For each row of `SamplerEnsemble.sample`'s index, its member's id and records.

        `item` is another name for `routed`, that index.
        """
        routed = either("routed", routed, "item", item)
        ids = self._checked_ids(routed[IDS_KEY]).tolist()
        rows = [(n, self._members[n], routed[row][INDEX_KEY]) for row, n in enumerate(ids)]
        return [
            (n, storage.get(index if storage.ndim == 1 else index.unbind(-1)))
            for n, storage, index in rows
        ]

    def _of(self, positions: list[int]) -> StorageEnsemble:
        members = (self._members[n] for n in positions)
        return StorageEnsemble(*members, transforms=[self.transforms[n] for n in positions])


class SamplerEnsemble(Members[Sampler]):
    """Draws `num_buffer_sampled` members, by default as many as there are, and a sub-batch of each.

    They are drawn with replacement: uniformly, in proportion to `p`, or with `p="sampleable"` to
    the records or slices that each can serve. `sample_from_all` takes each one once. All three can
    be set later, and setting one of the other two ends `sample_from_all`.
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
        if sample_from_all and (p is not None or num_buffer_sampled not in (None, len(samplers))):
            raise RuntimeError(
                "sample_from_all takes each member once, so it excludes p and num_buffer_sampled"
            )
        self.sample_from_all, self.p = sample_from_all, p
        self.num_buffer_sampled = num_buffer_sampled
        self._seeds = Seeds()

    @property
    def num_buffer_sampled(self) -> int:
        # Kept under its own name, as the pickles of release 1 have it.
        return len(self._members) if self.sample_from_all else int(vars(self)["num_buffer_sampled"])

    @num_buffer_sampled.setter
    def num_buffer_sampled(self, value: int | None) -> None:
        count = len(self) if value is None else whole_number("num_buffer_sampled", value)
        vars(self)["num_buffer_sampled"] = count
        self.sample_from_all = self.sample_from_all and count == len(self)

    @property
    def p(self) -> Tensor | str | None:
        return self._p

    @p.setter
    def p(self, value: Any) -> None:
        self._p: Tensor | str | None
        if value is None or (isinstance(value, str) and value == SAMPLEABLE):
            self._p, self.sample_from_all = value, self.sample_from_all and value is None
            return
        given = np.nan if isinstance(value, str) else value
        weights = torch.as_tensor(given, dtype=torch.float64, device=CPU).detach()
        if weights.shape != (len(self),) or not (
            0 < weights.sum() < np.inf and (weights >= 0).all()
        ):
            raise ValueError(
                f"p must be {SAMPLEABLE!r}, or {len(self)} non-negative weights; got {value!r}"
            )
        self._p, self.sample_from_all = weights / weights.sum(), False

    def sample(self, storage: StorageEnsemble, batch_size: int) -> tuple[Any, Any]:
        """A TensorDict of `buffer_ids` and each one's `index`, and one of their info."""
        size = self._sub_batch(batch_size)

        def available() -> list[int]:
            pairs = zip(self._members, storage._members, strict=True)
            return [sampler._available_now(member, size) for sampler, member in pairs]

        indices, infos = [], []
        for number in self._draw_members(available):
            index, info = self._members[number].sample(storage[number], size)
            index = torch.stack(index, -1) if isinstance(index, tuple) else index
            indices.append(
                TensorDict({IDS_KEY: torch.tensor(number, device=CPU), INDEX_KEY: index})
            )
            infos.append(TensorDict(info))
        return stack(indices), stack(infos)

    def _sub_batch(self, batch_size: int) -> int:
        size, rest = divmod(whole_number("batch_size", batch_size), self.num_buffer_sampled)
        if rest:
            raise ValueError(
                f"{batch_size} is no multiple of num_buffer_sampled={self.num_buffer_sampled}"
            )
        return size

    def _draw_members(self, available: Callable[[], list[int]]) -> list[int]:
        if self.sample_from_all:
            return list(range(len(self)))
        if self._p is None:
            return _native.draw_uniform(
                self.num_buffer_sampled, len(self), self._seeds.next()
            ).tolist()
        weights = self._p
        if not isinstance(weights, Tensor):
            weights = torch.tensor(available(), dtype=torch.float64, device=CPU)
        if not weights.any():
            raise RuntimeError("no member of the ensemble can be sampled yet")
        generator = self._seeds.generator
        weights = weights if generator is None else weights.to(generator.device)
        return torch.multinomial(
            weights, self.num_buffer_sampled, True, generator=generator
        ).tolist()

    def _options_for(self, positions: list[int]) -> dict[str, Any]:
        p = None if self.sample_from_all else self._p
        p = p[positions] if isinstance(p, Tensor) else p
        count = None if self.num_buffer_sampled == len(self) else self.num_buffer_sampled
        return {"p": p, "sample_from_all": self.sample_from_all, "num_buffer_sampled": count}

    def _of(self, positions: list[int]) -> SamplerEnsemble:
        members = (self._members[n] for n in positions)
        part = SamplerEnsemble(*members, **self._options_for(positions))
        part._seeds = self._seeds
        return part


class WriterEnsemble(Members[Writer]):
    """The members' writers. It does not write; a `ReplayBufferEnsemble` routes records to them."""

    _role = "writer ensemble"

    def __init__(self, *writers: Writer) -> None:
        super().__init__(writers, Writer)

    def register_storage(self, storage: StorageEnsemble) -> None:
        if not isinstance(storage, StorageEnsemble):
            raise TypeError(f"expected a StorageEnsemble; got {type(storage).__name__}")
        if len(storage) != len(self):
            raise ValueError(f"{len(self)} writers need as many storages; got {len(storage)}")
        for writer, member in zip(self._members, storage._members, strict=True):
            writer.register_storage(member)

    def add(self, data: Any) -> Any:
        raise RuntimeError(
            "a WriterEnsemble does not write; write to a member, or set routing_key or routing_dim"
        )

    def extend(self, data: Any) -> Any:
        return self.add(data)

    @property
    def write_count(self) -> int:
        return sum(writer.write_count for writer in self._members)

    @property
    def tracks_generations(self) -> bool:
        return all(writer.tracks_generations for writer in self._members)

    def generations_of(self, index: Any) -> Tensor:
        """The generations at a routed index, in its order; nested if its rows differ in shape."""
        if isinstance(index, LazyStackedTensorDict):
            rows = [self.generations_of(row) for row in index.tensordicts]
            alike = all(row.shape == rows[0].shape for row in rows)
            return (
                torch.stack(rows)
                if alike
                else torch.nested.as_nested_tensor(rows, layout=torch.jagged)
            )
        found = [(mask, writer.generations_of(rows)) for writer, mask, rows in self._routes(index)]
        if not found:
            return torch.empty_like(to_slots(index[INDEX_KEY]))
        mask, values = found[0]
        generations: Tensor = values.new_empty((*mask.shape, *values.shape[1:]))
        for mask, values in found:
            generations[mask] = values
        return generations

    @property
    def _rng(self) -> torch.Generator | None:
        generator: torch.Generator | None = self._members[0]._rng
        return generator

    @_rng.setter
    def _rng(self, generator: torch.Generator | None) -> None:
        for writer in self._members:
            writer._rng = generator

    def _empty(self, empty_write_count: bool = True) -> None:
        for writer in self._members:
            writer._empty(empty_write_count)

    def _of(self, positions: list[int]) -> WriterEnsemble:
        return WriterEnsemble(*(self._members[n] for n in positions))

"""Learning from a fixed dataset together with new experience."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from typing_extensions import Self

from relive.api.adapters.members import LocalMember
from relive.api.adapters.storages import records_of
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.checkpointed import Checkpointed
from relive.api.samplers.prioritized import WEIGHT_KEY
from relive.api.storages.base import Storage
from relive.api.storages.tensors import LazyTensorStorage
from relive.api.units.base import ANCHOR_GENERATION_KEY, ANCHOR_KEY
from relive.api.units.sequence import Sequence
from relive.checkpoint.saves import Save
from relive.datasets import sides
from relive.datasets.source import as_buffer
from relive.engine.positions import GENERATION_KEY
from relive.engine.store import Store, atomic
from relive.indexes.fractions import Fractions
from relive.mixture import allocation, saving
from relive.mixture.joining import Concatenation
from relive.mixture.member import Drawn
from relive.pipeline.transforms import Compose, Transform, chain_of
from relive.records.items import private_copy
from relive.records.schema import INDEX_KEY
from relive.records.structure import describe
from relive.runtime.interrupts import contextmanager, finish
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds

_SECTIONS = ("offline", "online", "fractions", "batch_size", "transforms")
_SEQUENCE_KEY = "sequence_id"
# In a mixed batch these would not say which buffer they are about.
_PLACES = (INDEX_KEY, GENERATION_KEY, ANCHOR_KEY, ANCHOR_GENERATION_KEY)


class _Fractions:
    """The initial and the current offline fraction, in a store that can be shared."""

    def __init__(self, initial: float) -> None:
        self.store = records_of(LazyTensorStorage(1)).store
        self._name = self.store.add_index(Fractions, {})
        self.write(initial, initial)

    @atomic
    def read(self) -> list[float]:
        values: list[float] = self.store.index(self._name).values.tolist()
        return values

    @atomic
    def write(self, initial: float, current: float) -> None:
        self.store.index(self._name).values[:] = initial, current


class OfflineToOnlineReplayBuffer(Checkpointed):
    """Serves batches with a set share of offline records; the rest are online ones.

    Both sides are drawn with the dataset's kind of sampler and sample unit.

    Args:
        offline_dataset: a buffer, or `"minari:ID"` for a local Minari dataset.
        online_storage: keeps what `extend` writes.
        online_capacity: instead, the size of a `LazyTensorStorage` that does.
        offline_fraction: the offline share of a batch, strictly between 0 and 1.
        batch_size: the default for `sample`.
        transform: applied to each whole batch.
        generator: the source of randomness; see `set_rng`.
        shared: call `share`, so that other processes can use the buffer.
        dataset_kwargs: options of `load_minari`, if `offline_dataset` is a string.

    >>> demonstrations = ReplayBuffer(storage=LazyTensorStorage(100))
    >>> _ = demonstrations.extend(torch.ones(100))
    >>> buffer = OfflineToOnlineReplayBuffer(demonstrations, online_capacity=100)
    >>> _ = buffer.extend(torch.zeros(10))
    >>> buffer.sample(4)
    tensor([1., 1., 0., 0.])
    """

    _role = "buffer"
    _has_warned = False  # of keys that only one side has

    def __init__(
        self,
        offline_dataset: ReplayBuffer | str,
        *,
        online_storage: Storage | None = None,
        online_capacity: int | None = None,
        offline_fraction: float = 0.5,
        batch_size: int | None = None,
        transform: Transform | None = None,
        generator: torch.Generator | None = None,
        shared: bool = False,
        **dataset_kwargs: Any,
    ) -> None:
        if (online_storage is None) == (online_capacity is None):
            raise ValueError("pass exactly one of online_storage and online_capacity")
        if not 0 < offline_fraction < 1:
            raise ValueError(
                f"offline_fraction must lie strictly between 0 and 1; got {offline_fraction!r}"
            )
        if online_storage is None:
            online_storage = LazyTensorStorage(whole_number("online_capacity", online_capacity))
        self._batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        self._transform = chain_of(transform)
        self._fractions = _Fractions(float(offline_fraction))
        self._offline = as_buffer(offline_dataset, dataset_kwargs)
        if online_storage is self._offline.storage:
            raise ValueError("online_storage is the dataset's own, which writes would overwrite")
        self._online = sides.online_like(self._offline, online_storage)
        self._samplers = self._offline.sampler, self._online.sampler  # as they were made alike
        if generator is not None:
            self.set_rng(generator)
        if shared:
            self.share()

    @property
    def transform(self) -> Compose:
        return self._transform

    @property
    def offline_buffer(self) -> ReplayBuffer:
        return self._offline

    @property
    def online_buffer(self) -> ReplayBuffer:
        return self._online

    @property
    def offline_fraction(self) -> float:
        """The offline share of a batch, as `anneal` last left it."""
        return self._fractions.read()[1]

    @property
    def batch_size(self) -> int | None:
        return self._batch_size

    def add(self, data: Any) -> Any:
        """Write one online record and return its index in `online_buffer`."""
        return self._online.add(data)

    def extend(self, data: Any) -> Tensor:
        """Write online records and return their indices in `online_buffer`."""
        return self._online.extend(data)

    def sample(self, batch_size: int | None = None) -> Any:
        """`round(offline_fraction * batch_size)` offline records, and then online ones.

        The share is rounded to whole slices or groups. All are offline until the online side has
        some to give. A batch of both has the keys that both have.
        """
        if batch_size is None and self._batch_size is None:
            raise ValueError("no batch size: pass batch_size to the buffer or to sample")
        size = whole_number("batch_size", self._batch_size if batch_size is None else batch_size)
        alike = self._keep_alike()
        members = self._members
        groups, each = members[0].groups(size) if alike else (size, 1)
        ready = sides.can_give(self._online, groups * each) if alike else len(self._online)
        fraction = self.offline_fraction if ready else 1.0
        shares = allocation.by_fraction(fraction, groups, each, regroups=alike)
        return self._transform(self._put_together(allocation.draw(members, shares)))

    def anneal(self, step: int, total_steps: int) -> None:
        """Set the fraction on a line from its initial value at step 0 to 0 at `total_steps`."""
        done = whole_number("step", step, 0) / whole_number("total_steps", total_steps)
        initial = self._fractions.read()[0]
        self._fractions.write(initial, initial * max(0.0, 1.0 - done))

    def set_rng(self, generator: torch.Generator | None) -> None:
        """Draw online records from `generator`, and give the dataset one that is seeded from it.

        With None, both draw from torch's global generator.
        """
        # Not one for both: each buffer saves and pickles its own, so a copy would have two.
        seed = None if generator is None else Seeds(generator).next()
        own = None if seed is None else torch.Generator().manual_seed(seed)

        def set_both() -> None:
            self._offline.set_rng(own)
            self._online.set_rng(generator)

        finish(set_both)

    @property
    def shared(self) -> bool:
        """Whether other processes that get this buffer use the same records and fraction."""
        return self._fractions.store.shared

    def share(self, shared: bool = True) -> Self:
        """Move both buffers and the fraction to shared memory; see `ReplayBuffer.share`."""

        def share_all() -> None:
            self._online.share(shared)
            if shared:
                self._offline.share()
                self._fractions.store.share()

        finish(share_all)
        return self

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that decides the next batches, the dataset's records included."""
        with self._snapshot(None) as state:
            copied: dict[str, Any] = private_copy(state)
        return copied

    def __len__(self) -> int:
        return len(self._offline) + len(self._online)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(offline_size={len(self._offline)}, "
            f"online_size={len(self._online)}, offline_fraction={self.offline_fraction:g}, "
            f"batch_size={self._batch_size})"
        )

    @property
    def _members(self) -> list[LocalMember]:
        return [LocalMember(side, calls_sample=True) for side in (self._offline, self._online)]

    def _keep_alike(self) -> bool:
        """Follow the dataset's sampler; or say that the user gave the online side its own."""
        offline, online = self._offline, self._online
        if online.sampler is not self._samplers[1]:
            return False
        if offline.sampler is not self._samplers[0]:
            online = sides.online_like(
                offline,
                online.storage,
                transform=online.transform,
                generator=online.generator,
                dim_extend=online.dim_extend,
            )
            self._online, self._samplers = online, (offline.sampler, online.sampler)
        sides.follow_schedules(offline.sampler, online.sampler)
        return True

    def _put_together(self, drawn: list[tuple[int, Drawn]]) -> Any:
        parts, (offline, online) = [part.data for _, part in drawn], self._members
        if online.annotates and drawn[-1][0]:
            parts = [p.exclude(*_PLACES) if isinstance(p, TensorDictBase) else p for p in parts]
        if offline.annotates and isinstance(self._offline.sample_unit, Sequence):
            numbered = [p for p in parts if isinstance(p, TensorDictBase) and _SEQUENCE_KEY in p]
            for earlier, later in itertools.pairwise(numbered):
                later[_SEQUENCE_KEY] = later[_SEQUENCE_KEY] + earlier[_SEQUENCE_KEY].max() + 1
        concatenation = Concatenation([_SECTIONS[number] for number, _ in drawn])
        batch = concatenation.join(parts)
        lost = [path for path in concatenation.dropped if path[0] not in (*_PLACES, WEIGHT_KEY)]
        if lost and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"batches lack {', '.join(sorted(map(describe, lost)))}, which only one side has",
                stacklevel=3,
            )
        return batch

    @contextmanager
    def _snapshot(self, save: Save | None) -> Iterator[dict[str, Any]]:
        self._keep_alike()
        with saving.snapshots(self._members, save) as (offline, online):
            yield {
                "offline": offline,
                "online": online,
                "fractions": self._fractions.read(),
                "batch_size": self._batch_size,
                "transforms": self._transform.state_dict(),
            }

    def _saved_store(self) -> Store | None:
        return self._members[1].saved_store()

    def _save(self, save: Save) -> None:
        with self._snapshot(save) as state:
            (offline, online), code = self._members, ["transform"] * bool(self._transform)
            recipe = {"offline": offline.recipe(), "online": online.recipe(), "code": code}
            save.encode(self._role, state | {"_recipe": recipe})

    def _load(self, state: dict[str, Any]) -> None:
        for name, member in zip(_SECTIONS, self._members, strict=False):
            if name in state:
                state[name] = member.after_hooks(state[name])
        self.load_state_dict(state)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state. One that does not fit raises and changes nothing."""
        if missing := [name for name in _SECTIONS if name not in state_dict]:
            raise ValueError(
                f"this is not the state of an {type(self).__name__}: it lacks {missing[0]!r}"
            )
        initial, current = map(float, state_dict["fractions"])
        if not 0 <= current <= initial < 1:
            raise ValueError(f"the saved offline fractions are invalid: {state_dict['fractions']}")
        batch_size = state_dict["batch_size"]
        batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        self._keep_alike()
        online = self._with_sampler_state(state_dict["online"])
        with saving.loading(self._members, [state_dict["offline"], online]) as outcome:
            outcome.keep_state(self._transform)
            self._transform.load_state_dict(state_dict["transforms"])
            outcome.if_done(self._fractions.write, initial, current)
            outcome.if_done(setattr, self, "_batch_size", batch_size)

    def _with_sampler_state(self, online: dict[str, Any]) -> dict[str, Any]:
        """Release 1 saved none for the online side, whose sampler then starts afresh."""
        kind = self._online.sampler._index_type
        if kind is None or online.get("_sampler") != {}:
            return online
        return online | {"_sampler": {"kind": kind.kind, "arrays": {}}}

"""The two sides of a mix: a dataset, and an online buffer, which by default draws as it does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from relive.api.adapters.buffers import local_backend_of
from relive.api.adapters.members import BufferMember, LocalMember, member_of
from relive.api.adapters.parts import has_custom_state, has_index, own_attributes, snapshot_of
from relive.api.adapters.storages import records_of
from relive.api.buffers.hindsight import HERReplayBuffer
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.parts import Part
from relive.api.recipes import constructor_arguments
from relive.api.samplers.base import Sampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.storages.tensors import LazyTensorStorage
from relive.api.units.base import Transition
from relive.engine.boundaries import MissingKey
from relive.engine.store import atomic
from relive.indexes.fractions import Fractions
from relive.mixture.allocation import Share, by_fraction
from relive.mixture.member import Member, State, is_remote
from relive.runtime import callers
from relive.runtime.origins import is_built_in
from relive.runtime.seeds import Seeds

P = TypeVar("P", bound=Part)

# These suit only fixed records. A growing buffer's epoch restarts at every write, so in order it
# would serve nothing but its oldest.
_ONLINE_OPTIONS = {"ends": None, "trajectories": None, "shuffle": True, "drop_last": False}
_SCHEDULED = ("alpha", "beta", "consumer_version", "max_staleness")


class Sides:
    """The `Allocation` of a mix. Its `store` holds the fractions, so that they can be shared."""

    own_fraction: Callable[[], float] | None = None  # a user's, in place of the current one

    def __init__(
        self, dataset: ReplayBuffer, online: Storage | ReplayBuffer, fraction: float
    ) -> None:
        self.members: list[BufferMember] = [member_of(dataset, own_sample=True)]
        self.makes_online = not isinstance(online, ReplayBuffer)
        storage = online.storage if isinstance(online, ReplayBuffer) else online
        if online is dataset or storage is dataset.storage:
            name = "online_storage" if self.makes_online else "the storage of online_buffer"
            raise ValueError(f"{name} is the dataset's own, which writes would overwrite")
        self._samplers: tuple[Sampler, Sampler] | None = None  # as they were made alike
        if isinstance(online, ReplayBuffer):
            self.members.append(member_of(online, own_sample=True))
        elif is_remote(self.members[0]):
            self.members.append(LocalMember(ReplayBuffer(storage)))
        else:
            self.members.append(LocalMember(online_like(dataset, storage)))
            self._samplers = dataset.sampler, self.online.sampler
        self._seeds = Seeds()  # while the online side's are elsewhere
        self.store = records_of(LazyTensorStorage(1)).store
        self._name = self.store.add_index(Fractions, {})
        self.set_fractions(fraction, fraction)

    @property
    def offline(self) -> ReplayBuffer:
        return self.members[0].buffer

    @property
    def online(self) -> ReplayBuffer:
        return self.members[1].buffer

    @property
    def are_made_alike(self) -> bool:
        """Whether the online side got its sampler from the dataset."""
        return self._samplers is not None

    @property
    def seeds(self) -> Seeds:
        online = self.members[1]
        return online.backend.source.seeds if isinstance(online, LocalMember) else self._seeds

    @seeds.setter
    def seeds(self, seeds: Seeds) -> None:
        if isinstance(online := self.members[1], LocalMember):
            online.set_seeds(seeds)
        else:
            self._seeds = seeds

    @atomic
    def fractions(self) -> list[float]:
        """The initial and the current offline fraction."""
        values: list[float] = self.store.index(self._name).values.tolist()
        return values

    def fraction(self) -> float:
        """The offline share of the next batch."""
        return self.fractions()[1] if self.own_fraction is None else self.own_fraction()

    @atomic
    def set_fractions(self, initial: float, current: float) -> None:
        self.store.index(self._name).values[:] = initial, current

    def shares(self, members: Sequence[Member], size: int) -> list[Share]:
        if not self.are_made_alike:
            return self._shares_of_unlike(size)
        alike = self.keep_alike()
        groups, each = self.members[0].groups(size) if alike else (size, 1)
        ready = _can_give(self.online, groups * each) if alike else len(self.online)
        online = self.members[1]
        if isinstance(online, LocalMember) and (limit := online.backend.source.rate_limit):
            ready = ready and len(online) >= limit.min_size
        return by_fraction(self.fraction() if ready else 1.0, groups, each, regroups=alike)

    def _shares_of_unlike(self, size: int) -> list[Share]:
        """Of sides that each came with a sampler: the smallest share is whole groups of both."""
        own = [member.groups(size) for member in self.members]
        each = math.lcm(*(groups.each for groups in own))
        shares = [
            share._replace(
                groups=share.groups * each // own[share.member].each,
                each=own[share.member].each,
                regroups=own[share.member].each > 1,
            )
            for share in by_fraction(self.fraction(), size // each, each, regroups=False)
        ]
        if not shares or shares[-1].member == 0 or self._has_begun(shares[-1], size):
            return shares
        return by_fraction(1.0, *own[0], regroups=own[0].each > 1)

    def _has_begun(self, share: Share, size: int) -> bool:
        """Whether to draw online records. A budget that has run out is waited for."""
        online = self.members[1]
        if online.is_ready(size if share.regroups else share.groups):
            return True
        return online.uses_up and online.batches_served() > 0

    def can_serve(self, members: Sequence[Member], size: int) -> bool:
        needed = self.needed(members, size)
        return all(m.is_ready(own) if is_remote(m) else m.available(own) for m, own in needed)

    def needed(self, members: Sequence[Member], size: int) -> list[tuple[Member, int]]:
        shares = self.shares(members, size)
        return [(members[s.member], size if s.regroups else s.groups) for s in shares]

    def keep_alike(self) -> bool:
        """Follow the dataset's sampler; or say that the user gave the online side its own."""
        offline, online = self.offline, self.online
        if self._samplers is None or online.sampler is not self._samplers[1]:
            return False
        if offline.sampler is not self._samplers[0]:
            names = "transform", "generator", "dim_extend", "writer", "min_size"
            kept = {name: getattr(online, name) for name in names}
            online = online_like(offline, online.storage, **kept)
            self.members[1], self._samplers = LocalMember(online), (offline.sampler, online.sampler)
        _follow_schedules(*self._samplers)
        return True

    def with_sampler_state(self, online: State) -> State:
        """Release 1 saved none for the online side, whose sampler then starts afresh."""
        store = self.members[1].store
        if store is None or not has_index(self.online.sampler) or online.get("_sampler") != {}:
            return online
        kind = store.atomically(snapshot_of, self.online.sampler)["kind"]
        return online | {"_sampler": {"kind": kind, "arrays": {}}}


def online_like(dataset: ReplayBuffer, storage: Storage, **options: Any) -> ReplayBuffer:
    """A buffer on `storage` that has a sampler and a sample unit like those of `dataset`."""
    if type(dataset.sampler) is RandomSampler and type(dataset.sample_unit) is Transition:
        return ReplayBuffer(storage=storage, **options)
    options |= {"storage": storage, "sampler": _counterpart(dataset.sampler)}
    if not isinstance(dataset, TensorDictReplayBuffer):
        return ReplayBuffer(sample_unit=_counterpart(dataset.sample_unit), **options)
    options["priority_key"] = dataset.priority_key
    if not isinstance(dataset, HERReplayBuffer):
        return TensorDictReplayBuffer(sample_unit=_counterpart(dataset.sample_unit), **options)
    relabelling = local_backend_of(dataset).preset.unit_options
    return HERReplayBuffer(dataset.reward_fn, **relabelling, **options)


def _counterpart(part: P) -> P | None:
    kind = type(part)
    if is_built_in(kind):
        arguments = constructor_arguments(part)
        return kind(**{name: _ONLINE_OPTIONS.get(name, v) for name, v in arguments.items()})
    own = own_attributes(part)
    built_in = next(filter(is_built_in, kind.__mro__))
    # What a sampler that is written from scratch holds, such as a length, may be of the dataset.
    collections = (Tensor, np.ndarray) + (list, dict, set, int) * (built_in is Sampler)
    if has_custom_state(part) or any(isinstance(value, collections) for value in own.values()):
        if not isinstance(part, Sampler):
            raise ValueError(
                f"{kind.__name__} keeps state or arrays, so the online records cannot share it"
            )
        callers.warn(
            f"{kind.__name__} may hold facts about the dataset's records, so online ones are drawn "
            "uniformly; give them another with online_buffer.set_sampler"
        )
        return None
    made = object.__new__(kind)
    vars(made).update({name: _ONLINE_OPTIONS.get(name, value) for name, value in own.items()})
    return made


def _follow_schedules(leader: Sampler, follower: Sampler) -> None:
    if has_index(follower):
        for name in _scheduled_of(type(follower)):
            if (value := getattr(leader, name)) != getattr(follower, name):
                setattr(follower, name, value)


@cache
def _scheduled_of(kind: type) -> list[str]:
    return [name for name in _SCHEDULED if hasattr(kind, name)]


def _can_give(buffer: ReplayBuffer, size: int) -> bool:
    """Whether to draw online records. A full buffer that has none to give should say why."""
    stored = len(buffer)
    if not stored or type(buffer.sampler) is RandomSampler:
        return bool(stored)
    try:
        return buffer.can_sample(size) or stored >= buffer.storage.max_size
    except MissingKey as error:
        callers.warn(f"online records are drawn uniformly, since {error}")
        buffer.set_sampler(RandomSampler())
        return True

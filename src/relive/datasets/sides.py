"""An online buffer that draws as the dataset does."""

from __future__ import annotations

import warnings
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from relive.api.adapters.members import saved_options
from relive.api.adapters.parts import has_custom_state, has_index, own_attributes
from relive.api.buffers.hindsight import HERReplayBuffer
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.parts import Part
from relive.api.recipes import constructor_arguments
from relive.api.samplers.base import Sampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.units.base import Transition
from relive.indexes.boundaries import MissingKey
from relive.runtime.origins import is_built_in

P = TypeVar("P", bound=Part)

# These suit only fixed records. A growing buffer's epoch restarts at every write, so in order it
# would serve nothing but its oldest.
_ONLINE_OPTIONS = {"ends": None, "trajectories": None, "shuffle": True, "drop_last": False}
_SCHEDULED = ("alpha", "beta", "consumer_version", "max_staleness")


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
    names = set(saved_options(HERReplayBuffer)) - set(saved_options(TensorDictReplayBuffer))
    return HERReplayBuffer(dataset.reward_fn, **{n: getattr(dataset, n) for n in names}, **options)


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
        warnings.warn(
            f"{kind.__name__} may hold facts about the dataset's records, so online ones are drawn "
            "uniformly; give them another with online_buffer.set_sampler",
            stacklevel=4,
        )
        return None
    made = object.__new__(kind)
    vars(made).update({name: _ONLINE_OPTIONS.get(name, value) for name, value in own.items()})
    return made


def follow_schedules(leader: Sampler, follower: Sampler) -> None:
    if has_index(follower):
        for name in _SCHEDULED:
            if hasattr(type(follower), name) and getattr(follower, name) != getattr(leader, name):
                setattr(follower, name, getattr(leader, name))


def can_give(buffer: ReplayBuffer, size: int) -> bool:
    """Whether to draw online records. A full buffer that has none to give should say why."""
    stored = len(buffer)
    if not stored or type(buffer.sampler) is RandomSampler:
        return bool(stored)
    try:
        return buffer.can_sample(size) or stored >= buffer.storage.max_size
    except MissingKey as error:
        warnings.warn(f"online records are drawn uniformly, since {error}", stacklevel=3)
        buffer.set_sampler(RandomSampler())
        return True

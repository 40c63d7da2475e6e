"""The two sides of a mixed batch: an online buffer that draws as the dataset does, and shares."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from relive.api.buffers.hindsight import HERReplayBuffer
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.parts import Part
from relive.api.recipes import constructor_arguments
from relive.api.samplers.base import Sampler
from relive.api.samplers.prompt_groups import PromptGroupSampler
from relive.api.samplers.slices import SliceSampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.units.base import Transition
from relive.indexes.boundaries import MissingKey
from relive.records.schema import INDEX_KEY
from relive.runtime.interrupts import always
from relive.runtime.origins import is_built_in, is_custom

P = TypeVar("P", bound=Part)

# These suit only fixed records. A growing buffer's epoch restarts at every write, so in order it
# would serve nothing but its oldest.
_ONLINE_OPTIONS = {"ends": None, "trajectories": None, "shuffle": True, "drop_last": False}
_SCHEDULED = ("alpha", "beta", "consumer_version", "max_staleness")
_BOUND = ("_binding", "_seeds", "_ran_out", "_only_epoch")  # what ties a part to its buffer


class Share(NamedTuple):
    """One side's part of a batch."""

    groups: int  # slices, prompt groups or single anchors
    each: int

    @property
    def size(self) -> int:
        return self.groups * self.each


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
    names = set(HERReplayBuffer._saved_options) - set(TensorDictReplayBuffer._saved_options)
    return HERReplayBuffer(dataset.reward_fn, **{n: getattr(dataset, n) for n in names}, **options)


def _counterpart(part: P) -> P | None:
    kind = type(part)
    if is_built_in(kind):
        arguments = constructor_arguments(part)
        return kind(**{name: _ONLINE_OPTIONS.get(name, v) for name, v in arguments.items()})
    own = {name: value for name, value in vars(part).items() if name not in _BOUND}
    built_in = next(filter(is_built_in, kind.__mro__))
    # What a sampler that is written from scratch holds, such as a length, may be of the dataset.
    collections = (Tensor, np.ndarray) + (list, dict, set, int) * (built_in is Sampler)
    if is_custom(kind, *part._signs_of_state) or any(
        isinstance(value, collections) for value in own.values()
    ):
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
    if follower._index_type is not None:
        for name in _SCHEDULED:
            if hasattr(type(follower), name) and getattr(follower, name) != getattr(leader, name):
                setattr(follower, name, getattr(leader, name))


def whole_batch(sampler: Sampler, size: int) -> Share:
    if isinstance(sampler, SliceSampler):
        return Share(*sampler._shape(size))
    if isinstance(sampler, PromptGroupSampler):
        return Share(*sampler._layout(size))
    return Share(size, 1)


def can_give(buffer: ReplayBuffer, whole: Share) -> bool:
    """Whether to draw online records. A full buffer that has none to give should say why."""
    stored = len(buffer)
    if not stored or type(buffer.sampler) is RandomSampler:
        return bool(stored)
    try:
        return buffer.can_sample(whole.size) or stored >= buffer.storage.max_size
    except MissingKey as error:
        warnings.warn(f"online records are drawn uniformly, since {error}", stacklevel=3)
        buffer.set_sampler(RandomSampler())
        return True


def draw(buffer: ReplayBuffer, share: Share, *, regroup: bool) -> list[Any]:
    """One batch, or more if an epoch's last is short: the next epoch makes up the share."""
    batches = []
    while share.groups > 0:
        batch, info = _sample(buffer, share) if regroup else buffer.sample(share.size, True)
        batches.append(batch)
        if not buffer._ran_out:
            break
        index = info[INDEX_KEY]
        records = (index[0] if isinstance(index, tuple) else index).numel()
        given = -(-records // (share.each * buffer.sample_unit._records_per_anchor))
        share = Share(share.groups - max(given, 1), share.each)
    return batches


def _sample(buffer: ReplayBuffer, share: Share) -> Any:
    """A sampler's number of slices or groups is that of the whole batch, not of one side."""
    settings = vars(buffer.sampler)
    name = "num_slices" if settings.get("num_slices") else "num_groups"
    if not settings.get(name):
        return buffer.sample(share.size, True)
    if buffer.prefetch:
        warnings.warn(
            f"a mix's shares vary, so a dataset with {name} stops prefetching", stacklevel=4
        )
        buffer._discard_prefetched()
        buffer._prefetcher = None
    with buffer._engine.lock, always(settings.__setitem__, name, settings[name]):
        settings[name] = share.groups
        return buffer.sample(share.size, True)

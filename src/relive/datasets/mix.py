"""The backend of a mix: a fraction of each batch from a dataset, and the rest from new records."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDict, TensorDictBase

from relive.api.adapters.members import BufferMember, LocalMember
from relive.api.adapters.transforms import Chain, Inverted
from relive.api.buffers.backend import State
from relive.api.buffers.updates import ConditionalUpdateResult, Update
from relive.api.ensembles.backend import MixtureBackend, ReadOptions, checked_size
from relive.api.samplers.base import Sampler
from relive.api.storages.base import Storage
from relive.api.writers.base import Writer
from relive.checkpoint.saves import Save
from relive.datasets.sides import Sides
from relive.datasets.storage import DATASET_INDEX
from relive.engine.positions import GENERATION_KEY, WEIGHT_KEY, Info
from relive.mixture.joining import ROUTED_KEY, Concatenation, Origin, Part, origins_of
from relive.mixture.member import PLACE_KEYS, SEQUENCE_KEY, Step, is_remote
from relive.mixture.routing import IDS_KEY, as_one_tensor
from relive.mixture.saving import Place
from relive.mixture.source import MixtureSource
from relive.pipeline.base import Transform
from relive.records.schema import INDEX_KEY
from relive.records.structure import Path, describe
from relive.records.tensordicts import (
    DICT_HOLDER,
    entries_of_tensordict,
    names_of_tensordict,
    new_tensordict,
    put_entries,
)
from relive.runtime import callers
from relive.runtime.devices import CPU
from relive.runtime.eager import outside_compile
from relive.runtime.interrupts import always, finish
from relive.runtime.seeds import Seeds
from relive.runtime.torch_modes import ordinary_tensors

_SIDES = ("offline", "online")
_SECTIONS = (*_SIDES, "fractions", "batch_size", "transforms")
_INFO_KEYS = (*PLACE_KEYS, WEIGHT_KEY, ROUTED_KEY)
_LEROBOT_KEYS = ("episode_index", "frame_index", "task_index", "timestamp", *DATASET_INDEX)
_BOOKKEEPING = _INFO_KEYS + _LEROBOT_KEYS  # which one side may lack without a warning


class _EndToEnd:
    """The offline records and then the online ones, with the keys that both have."""

    def __init__(self, members: list[BufferMember]) -> None:
        self._members, self._has_warned = members, False

    def data(self, parts: list[Part], collate_fn: Transform | None) -> Any:
        (offline, online), rows = self._members, [part.data for _, part in parts]
        if parts[-1][0] and online.annotates:
            rows = [_without(row, PLACE_KEYS) for row in rows]
        elif parts[-1][0] and offline.annotates and not _has_index(rows[-1]):
            rows = [_without(row, (INDEX_KEY,)) for row in rows]  # sooner than `join` would
        if offline.annotates and SEQUENCE_KEY in parts[0][1].info:
            _number_through(rows)
        if collate_fn is not None:
            return collate_fn(rows)
        concatenation = Concatenation([_SIDES[number] for number, _ in parts])
        batch = concatenation.join(rows)
        if concatenation.dropped and not self._has_warned:
            self._warn_of(concatenation.dropped)
        has_priorities = _has_priorities(offline) or _has_priorities(online)
        if has_priorities and isinstance(batch, TensorDictBase):
            routed = _routed(origins_of(parts), CPU if batch.device is CPU else None)
            if routed is not None and batch.batch_size == routed.batch_size:
                put_entries(batch, {ROUTED_KEY: routed}, len(routed.batch_size))
        return batch

    def info(self, origins: list[Origin]) -> Info:
        if (routed := _routed(origins, None)) is None:
            raise TypeError(
                "return_info needs to know where the dataset's records are; one that overrides "
                f"sample must be a local TensorDict buffer, and keep {INDEX_KEY!r} in its batches"
            )
        rest = [{k: v for k, v in info.items() if k not in PLACE_KEYS} for *_, info in origins]
        _number_through(rest)
        common = set(rest[0]).intersection(*rest)
        rest = [{k: v for k, v in info.items() if k in common} for info in rest]
        joined: Info = Concatenation(["in a part"] * len(rest)).join(rest) if common else {}
        generations = {GENERATION_KEY: routed[GENERATION_KEY]} if GENERATION_KEY in routed else {}
        return {INDEX_KEY: routed} | generations | joined

    def _warn_of(self, dropped: list[Path]) -> None:
        if lost := sorted(describe(p) for p in dropped if p[0] not in _BOOKKEEPING):
            self._has_warned = True
            callers.warn(f"batches lack {', '.join(lost)}, which only one side has")


def _has_priorities(side: BufferMember) -> bool:
    """Whether `update_tensordict_priority` is to reach it."""
    return side.annotates and side.traits.has_priorities


def _has_index(row: object) -> bool:
    return type(row) is not DICT_HOLDER or INDEX_KEY in entries_of_tensordict(row)


def _without(row: Any, keys: Sequence[str]) -> Any:
    if type(row) is not DICT_HOLDER or names_of_tensordict(row):
        return row.exclude(*keys) if isinstance(row, TensorDictBase) else row
    entries = {k: v for k, v in entries_of_tensordict(row).items() if k not in keys}
    return new_tensordict(entries, row.batch_size, row.device)


def _number_through(parts: Sequence[Any]) -> None:
    """Make the ids of each part's sequences go on from those of the one before."""
    numbered = [part for part in parts if isinstance(part, MutableMapping) and SEQUENCE_KEY in part]
    for earlier, later in itertools.pairwise(numbered):
        later[SEQUENCE_KEY] = later[SEQUENCE_KEY] + earlier[SEQUENCE_KEY].max() + 1


def _routed(origins: list[Origin], device: torch.device | None) -> TensorDictBase | None:
    """The routed index of all parts, with their generations and anchors; None if one has none."""
    columns = {}
    for key in PLACE_KEYS:
        if len(column := [info[key] for *_, info in origins if key in info]) == len(origins):
            columns[key] = column
    if INDEX_KEY not in columns:
        return None
    ids = _member_ids(*((number, *shape) for number, shape, _ in origins)).clone()
    index = columns[INDEX_KEY] = [*map(as_one_tensor, columns[INDEX_KEY])]
    if index[0].shape[1:] == index[-1].shape[1:]:
        entries = {IDS_KEY: ids} | {key: torch.cat(column) for key, column in columns.items()}
        routed: TensorDictBase = new_tensordict(entries, ids.shape, device)
        return routed
    # Only one side has lanes.
    rows = zip(ids, *map(itertools.chain.from_iterable, columns.values()), strict=True)
    records = (dict(zip((IDS_KEY, *columns), row, strict=True)) for row in rows)
    return LazyStackedTensorDict(*(TensorDict(record, ids.shape[1:]) for record in records))


@lru_cache(maxsize=16)
def _member_ids(*parts: tuple[int, ...]) -> torch.Tensor:
    """Each record's member, from each part's member and shape. It must not be changed."""
    with ordinary_tensors():
        return torch.cat([torch.full(shape, number, device=CPU) for number, *shape in parts])


def _of_side(number: int, name: str) -> Any:
    return property(lambda self: getattr(self.members[number].buffer, name))


@outside_compile
class MixBackend(MixtureBackend):
    """Writes, and whatever takes a plain index, go to the online side."""

    routed_key = ROUTED_KEY
    sampler, sample_unit = _of_side(0, "sampler"), _of_side(0, "sample_unit")
    storage, writer, dim_extend = (_of_side(1, n) for n in ("storage", "writer", "dim_extend"))

    def __init__(self, sides: Sides, chain: Chain, options: ReadOptions) -> None:
        self.sides = sides
        source = MixtureSource(sides.members, sides, _EndToEnd(sides.members), None)
        super().__init__(sides.members, source, chain, options)

    # Settings

    def set_parts(
        self,
        storage: Storage | None = None,
        sampler: Sampler | None = None,
        writer: Writer | None = None,
        collate_fn: Transform | None = None,
    ) -> None:
        if storage is self.sides.offline.storage:
            raise ValueError("this storage is the dataset's own, which writes would overwrite")
        if storage is not None:
            self.check_room({1: storage})
        with self.changing(self.source):
            self.source.collate_fn = collate_fn or self.source.collate_fn
            if sampler is not None:
                self.sides.offline.set_sampler(sampler)
            elif isinstance(online := self.members[1], LocalMember):
                online.backend.set_parts(storage, None, writer)
            else:
                raise TypeError("a remote buffer's parts are made in its shards; use online_buffer")

    def set_dim_extend(self, dim: int) -> None:
        self.sides.online.dim_extend = dim

    def set_seeds(self, seeds: Seeds) -> None:
        # Not one for both: each buffer saves and pickles its own, so a copy would have two.
        own = None if seeds.generator is None else torch.Generator().manual_seed(seeds.next())

        def set_both() -> None:
            self.sides.offline.set_rng(own)
            self.sides.online.set_rng(seeds.generator)
            if is_remote(self.members[1]):
                self.sides.seeds = seeds
            self.pipeline.discard_prefetched()

        finish(set_both)

    def insert_transform(self, index: int, transform: Transform) -> None:
        if isinstance(transform, Inverted):
            raise ValueError("a mix only transforms batches; use online_buffer.append_transform")
        super().insert_transform(index, transform)

    @property
    def shared(self) -> bool:
        return self.sides.store.shared

    def share(self) -> None:
        def share_all() -> None:
            self.sides.online.share()
            self.sides.offline.share()
            self.sides.store.share()

        finish(share_all)

    def shut_down(self) -> None:
        """Not the buffers that it was given, which others may use."""
        with always(self.sides.online.shutdown) if self.sides.makes_online else nullcontext():
            self.pipeline.shut_down()

    def share_if_possible(self) -> None:
        self.sides.keep_alike()
        super().share_if_possible()
        if all(member.buffer.shared for member in self.members):
            self.sides.store.share()

    def length(self) -> int:
        return sum(map(len, self.members))

    def write_count(self) -> int:
        return self.sides.online.write_count

    def stats(self) -> dict[str, Any]:
        own = {"write_count": self.write_count(), "offline_fraction": self.sides.fraction()}
        return super().stats() | own

    # Stored records

    def add(self, data: Any) -> Any:
        return self.sides.online.add(data)

    def extend(self, data: Any, update_priority: bool | None) -> torch.Tensor:
        return self.sides.online.extend(data, update_priority=update_priority)

    def empty(self, empty_write_count: bool) -> None:
        self.sides.online.empty(empty_write_count)

    def update(self, entries: dict[Path, Any]) -> None:
        self.sides.online.update_(entries)

    def set(self, index: Any, value: Any) -> None:
        if _is_routed(index):
            raise TypeError("edit records at a routed index key by key, with set_at_")
        self.sides.online[index] = value

    def get(self, index: Any) -> Any:
        return super().get(index) if _is_routed(index) else self.sides.online[index]

    def set_at(self, path: Path, value: Any, index: Any) -> None:
        if _is_routed(index):
            return super().set_at(path, value, index)
        self.sides.online.set_at_(path, value, index)

    def update_if_present(self, update: Update) -> ConditionalUpdateResult:
        if _is_routed(update.index):
            return super().update_if_present(update)
        return self.sides.online.update_if_present(
            index=update.index,
            generation=update.generation,
            patch=update.entries,
            version_key=update.version_key,
            version=update.version,
            require_newer=update.require_newer,
        )

    def update_priority(self, index: Any, priority: Any) -> None:
        if _is_routed(index):
            return super().update_priority(index, priority)
        self.sides.online.update_priority(index, priority)

    def mark_update(self, index: Any) -> None:
        if _is_routed(index):
            return super().mark_update(index)
        self.sides.online.mark_update(index)

    # Saving

    def state_dict(self) -> State:
        self.sides.keep_alike()
        return super().state_dict()

    def save(self, save: Save) -> None:
        self.sides.keep_alike()
        super().save(save)

    def layout(self, members: list[State]) -> State:
        settings = self.sides.fractions(), self.pipeline.batch_size, self.chain.compose.state_dict()
        return dict(zip(_SECTIONS, (*members, *settings), strict=True))

    def places(self) -> list[Place]:
        return [(side,) for side in _SIDES]

    def recipe(self, members: list[State]) -> State:
        recipe: State = dict(zip(_SIDES, members, strict=True))
        return recipe if self.sides.are_made_alike else recipe | {"own_samplers": True}

    def member_states(self, state: State) -> list[State]:
        if missing := [name for name in _SECTIONS if name not in state]:
            raise ValueError(
                f"this is not the state of an OfflineToOnlineReplayBuffer: it lacks {missing[0]!r}"
            )
        return [state[side] for side in _SIDES]

    def load_state_dict(self, state: State) -> None:
        _, online = self.member_states(state)
        self.sides.keep_alike()
        super().load_state_dict(state | {"online": self.sides.with_sampler_state(online)})

    def plan_load(self, state: State) -> tuple[State, list[Step]]:
        initial, current = map(float, state["fractions"])
        if not 0 <= current <= initial < 1:
            raise ValueError(f"the saved offline fractions are invalid: {state['fractions']}")
        return state["transforms"], [
            partial(self.sides.set_fractions, initial, current),
            partial(setattr, self.pipeline, "batch_size", checked_size(state["batch_size"])),
        ]


def _is_routed(index: object) -> bool:
    return isinstance(index, Mapping) and IDS_KEY in index

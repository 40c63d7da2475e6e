"""The backend of an ensemble: members are chosen by `p`, stacked, and written to by routing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import filterfalse
from typing import Any, NoReturn

import torch
from tensordict import TensorDict, TensorDictBase

from relive.api.adapters.ensembles import choice_of, set_members
from relive.api.adapters.members import BufferMember, LocalMember, local_members
from relive.api.adapters.transforms import Chain
from relive.api.buffers.backend import State
from relive.api.buffers.updates import entries_in
from relive.api.ensembles.backend import MixtureBackend, ReadOptions, checked_size
from relive.api.ensembles.members import Members
from relive.api.ensembles.parts import SamplerEnsemble, StorageEnsemble, WriterEnsemble
from relive.api.ensembles.routing import Routing
from relive.engine.positions import GENERATION_KEY
from relive.mixture import updates
from relive.mixture.allocation import ByChoice
from relive.mixture.joining import Stacking
from relive.mixture.member import Step, all_held, at_one_instant, is_remote
from relive.mixture.routing import IDS_KEY, routed_index
from relive.mixture.saving import Place
from relive.mixture.source import MixtureSource
from relive.pipeline.base import Transform
from relive.records.items import private_copy, stack
from relive.records.schema import INDEX_KEY
from relive.records.structure import Path, as_path, describe, is_batched, is_key, lookup
from relive.runtime.eager import outside_compile
from relive.runtime.interrupts import all_of, all_or_none, always
from relive.runtime.seeds import Seeds, generator_from

_KINDS: dict[str, type[Members[Any]]] = {
    "storage": StorageEnsemble,
    "sampler": SamplerEnsemble,
    "writer": WriterEnsemble,
}


def _part(role: str) -> Any:
    """An ensemble of the members' parts, which follows their `set_sampler` and the like."""

    def read(self: EnsembleBackend) -> object:
        set_members(self.parts[role], [getattr(member.buffer, role) for member in self.members])
        return self.parts[role]

    return property(read)


@outside_compile
class EnsembleBackend(MixtureBackend):
    storage, sampler, writer = map(_part, _KINDS)

    def __init__(
        self,
        members: list[BufferMember],
        parts: dict[str, Any],
        routing: Routing,
        collate_fn: Transform | None,
        chain: Chain,
        options: ReadOptions,
    ) -> None:
        self.parts, self.routing = parts, routing
        source = MixtureSource(members, self.choice, Stacking(), collate_fn)
        super().__init__(members, source, chain, options)

    # Settings

    @property
    def choice(self) -> ByChoice:
        return choice_of(self.parts["sampler"])

    @property
    def sample_unit(self) -> NoReturn:
        raise AttributeError("each member has its own sample unit; use ensemble[i].sample_unit")

    dim_extend = 0

    def set_dim_extend(self, dim: int) -> None:
        if dim:
            raise ValueError("a routed write takes every dimension; set ensemble[i].dim_extend")

    def set_part(self, role: str, given: Any, collate_fn: Transform | None = None) -> Any:
        """Give each member its own of an ensemble of parts. Returns an ensemble of the previous."""
        kind, count = _KINDS[role], len(local_members(self.members, f"set_{role}"))
        given = given() if callable(given) else given
        if not isinstance(given, kind) or len(given) != count:
            raise ValueError(f"expected a {kind.__name__} of {count}; got {given!r}")
        if role == "storage":
            self.check_room({number: given[number] for number in range(count)})
        previous, seeds = getattr(self, role)[:], self.source.seeds  # a copy, which stays
        with all_or_none() as outcome:
            outcome.keep_attributes(self, self.source)
            for number, member in enumerate(self.members):
                if given[number] is not previous[number]:
                    replace = getattr(member.buffer, f"set_{role}")
                    outcome.if_failed(replace, previous[number])
                    replace(given[number])
            self.parts = self.parts | {role: given}
            self.source.allocation, self.choice.seeds = self.choice, seeds
            self.source.collate_fn = collate_fn or self.source.collate_fn
            outcome.if_done(self.pipeline.discard_prefetched)
        return previous

    def set_seeds(self, seeds: Seeds) -> None:
        """One stream for all, also in a pickled copy."""
        with all_or_none() as outcome:
            for member in self.members:
                if is_remote(member):
                    member.set_seeds(seeds)
                else:
                    outcome.if_done(member.set_seeds, seeds)
            outcome.if_done(setattr, self.choice, "seeds", seeds)
            outcome.if_done(self.pipeline.discard_prefetched)

    def settings(self, positions: list[int]) -> dict[str, Any]:
        """The arguments for an ensemble of these members."""
        routing = {"routing_key": self.routing.key, "routing_dim": self.routing.dim}
        return self.choice.options(positions) | routing | {"batch_size": self.pipeline.batch_size}

    @property
    def shared(self) -> bool:
        return all(member.buffer.shared for member in self.members)

    def share(self) -> None:
        for member in self.members:
            member.buffer.share()

    def shut_down(self) -> None:
        """Every member too, even if one raises."""
        with all_of([always(member.buffer.shutdown) for member in self.members]):
            self.pipeline.shut_down()

    def length(self) -> int:
        return len(self.members)

    def stats(self) -> dict[str, Any]:
        return super().stats() | {"num_buffers": len(self.members)}

    def write_count(self) -> int:
        if any(map(is_remote, self.members)):  # whose `writer` shows only its first shard
            return sum(member.buffer.write_count for member in self.members)
        count: int = self.writer.write_count
        return count

    # Writing

    def add(self, data: Any) -> Any:
        if self.routing.key is None:
            raise RuntimeError("add needs a routing_key; or write to a member, as ensemble[0].add")
        record = data if is_batched(data) else self.routing.record_of(data, self.members)
        if record.ndim:
            raise ValueError(f"add takes one record; got batch size {list(record.batch_size)}")
        return self.extend(record.unsqueeze(0), None)[0]

    def extend(self, data: Any, update_priority: bool | None) -> Any:
        if self.routing == (None, None):
            raise RuntimeError(
                "set routing_key or routing_dim; or write to a member, as ensemble[0].extend"
            )
        data = stack(data) if isinstance(data, list) else data
        if not is_batched(data) or not data.ndim or not data.numel():
            raise ValueError(
                "a routed write takes a TensorDict with records in its batch dimensions"
            )
        if self.chain.on_write:
            data = self.chain.compose.inv(private_copy(data))
        ids = self.routing.member_ids(data, len(self.members))
        index, generations = updates.write(self.members, ids, data.reshape(-1), update_priority)
        routed = TensorDict({IDS_KEY: ids, INDEX_KEY: index}, ids.shape)
        is_known = not any(map(is_remote, self.members)) and self.writer.tracks_generations
        return routed.set(GENERATION_KEY, generations) if is_known else routed

    def empty(self, empty_write_count: bool) -> None:
        for member in filter(is_remote, self.members):
            member.buffer.empty(empty_write_count)
        with all_held(self.members), all_or_none() as outcome:
            for member in filterfalse(is_remote, self.members):
                outcome.if_done(member.buffer.empty, empty_write_count)

    # Stored records

    def everything(self) -> TensorDictBase:
        """The routed index of all records, member after member."""
        if any(member.buffer.storage.ndim > 1 for member in self.members):
            raise IndexError(
                "a member has lanes, so the records are in no one row; use ensemble[i]"
            )
        slots = (member.stored_index() for member in self.members)
        index: TensorDictBase = torch.cat(
            [routed_index(n, s, s.shape) for n, s in enumerate(slots)]
        )
        return index

    def get(self, index: Any) -> Any:
        if not is_key(index):
            return super().get(index)
        if (entry := lookup(self.over_all(super().get), as_path(index))) is None:
            raise KeyError(f"the records of some member have no {describe(as_path(index))}")
        return entry

    def set(self, index: Any, value: Any) -> None:
        if is_key(index):
            return self.update({as_path(index): value})
        if self.chain.on_write or any(member.transforms_writes for member in self.members):
            raise TypeError("a transform changes what is written, so edit a member: ensemble[i, j]")
        updates.set_entries(self.members, index, entries_in(value))

    def update(self, entries: dict[Path, Any]) -> None:
        self.over_all(lambda index: updates.set_entries(self.members, index, entries))

    def over_all(self, act: Callable[[TensorDictBase], Any]) -> Any:
        with at_one_instant(self.members):
            return act(self.everything())

    # Saving

    def layout(self, members: list[State]) -> State:
        return {
            "_members": members,
            "_settings": self.settings([*range(len(members))]),
            "_transforms": self.chain.compose.state_dict(),
            "_rng": self.source.seeds.snapshot(),
        }

    def places(self) -> list[Place]:
        return [("_members", number) for number in range(len(self.members))]

    def recipe(self, members: list[State]) -> State:
        return {"members": members}

    def member_states(self, state: State) -> list[State]:
        saved: list[State] = state.get("_members", [])
        if len(saved) != len(self.members):
            raise ValueError(
                f"expected the state of an ensemble of {len(self.members)}; "
                f"it has {len(saved)} members"
            )
        return saved

    def plan_load(self, state: State) -> tuple[State, list[Step]]:
        settings, rng = state["_settings"], state["_rng"]
        given = (settings[name] for name in ("p", "sample_from_all", "num_buffer_sampled"))
        choice, size = ByChoice(len(self.members), *given), checked_size(settings["batch_size"])
        generator = None if rng is None else generator_from(rng)
        return state["_transforms"], [partial(self._take_settings, choice, size, generator)]

    def _take_settings(
        self, choice: ByChoice, batch_size: int | None, generator: torch.Generator | None
    ) -> None:
        self.pipeline.batch_size, seeds = batch_size, self.source.seeds
        if generator is not None:
            seeds = seeds.continued_from(generator)
            for member in self.members:
                if isinstance(member, LocalMember):  # a remote one's state has its own
                    member.backend.use_seeds(seeds)
        vars(self.choice).update(vars(choice), seeds=seeds)  # in place, for who holds the sampler

"""Saving and loading a remote buffer.

The caller holds the folder's lock and writes the manifest. Shards that reach the folder write and
read their own parts, all at once. The others' pass through the caller, a shard at a time, and so
do all if the handle has hooks.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from relive.api.buffers.backend import State
from relive.api.buffers.resizing import SHARDS_KEY
from relive.checkpoint.decoder import StoredShards, StoredState
from relive.checkpoint.encoder import tree_at
from relive.checkpoint.hooks import Hooks
from relive.checkpoint.saves import Save
from relive.distributed import shard_state
from relive.distributed.courier import Courier
from relive.distributed.link import Link, replies
from relive.distributed.many import ManyShards
from relive.distributed.one import OneShard
from relive.distributed.shard_state import Load, Source, folders_of, in_memory
from relive.records.structure import lookup
from relive.runtime.interrupts import all_or_none
from relive.runtime.seeds import Seeds, generator_from

_HALF_LOADED = (
    "a load failed after every shard had passed its check, so some may have the saved state "
    "and others their old one; load again"
)


def whole_state(shards: OneShard, courier: Courier) -> State:
    calls = dict.fromkeys(range(len(shards.live)), ())
    states = courier.run(partial(_in_each, shards.live, "work_beside", shard_state.copy, calls))
    state: State = _joined(shards, list(states.values()))
    return state


def save_to(save: Save, shards: OneShard, courier: Courier, hooks: Hooks) -> None:
    """Only the waits are on the courier's thread, which may outlast the folder's lock."""
    links, is_many = list(shards.live), isinstance(shards, ManyShards)
    places = [(SHARDS_KEY, number) if is_many else () for number in range(len(links))]
    orders = {} if hooks.on_save else {n: (save.order(*keys),) for n, keys in enumerate(places)}
    parts = courier.run(partial(_in_each, links, "work_beside", shard_state.write, orders))

    def relayed(link: Link) -> State:
        state: State = courier.run(partial(link.call, "work_beside", shard_state.copy))
        if hooks.on_save:
            return state | {"_storage": hooks.before_save(state["_storage"], save.directory)}
        return state | {"_storage": save.of(None).with_rows_written(state["_storage"])}

    states: list[object] = []
    for number, link in enumerate(links):
        if (part := parts.get(number)) is not None:
            states.append(save.accept(part))
        else:
            states.append(save.written(relayed(link)) if is_many else relayed(link))
    save.encode(_joined(shards, states))


def load_into(shards: OneShard, state: State, hooks: Hooks | None, *, shrink: bool = False) -> None:
    """On a courier's thread. If any shard refuses its state, none changes."""
    links, sources = list(shards.live), _sources(state)
    generator = None if state.get("_rng") is None else generator_from(state["_rng"])
    # Otherwise a shard needs only its own state.
    is_dealt = len(sources) != len(links) or _capacity(sources[0]) > shards.facts.max_size
    whole = Load(sources, 0, len(links), shrink, one_of_many=isinstance(shards, ManyShards))
    loads = [
        whole._replace(number=n) if is_dealt else whole._replace(sources=[sources[n]], shares=1)
        for n in range(len(links))
    ]
    everything = cache(lambda: [in_memory(source, hooks) for source in sources])

    def relayed(number: int) -> Load:
        states = everything() if is_dealt else [in_memory(sources[number], hooks)]
        return loads[number]._replace(sources=states)

    has_hooks = hooks is not None and bool(hooks.on_load)
    direct = [n for n, load in enumerate(loads) if not has_hooks and folders_of(load.sources)]

    def in_all(step: Callable[..., bool], direct: list[int]) -> list[int]:
        """Returns the shards that could read the sources themselves."""
        calls = {number: (loads[number], hooks) for number in direct}
        direct = [n for n, done in _in_each(links, "work_alone", step, calls).items() if done]
        for number in sorted({*range(len(links))} - {*direct}):
            links[number].call("work_alone", step, relayed(number), None)
        return direct

    with all_or_none() as outcome:
        if len(links) > 1:
            direct = in_all(shard_state.check, direct)
            outcome.if_failed(logging.getLogger("relive").error, _HALF_LOADED)
        in_all(shard_state.take, direct)
    if isinstance(shards, ManyShards) and generator is not None:
        shards.seeds = Seeds(generator)


def _in_each(
    links: Sequence[Link],
    manner: str,
    function: Callable[..., Any],
    calls: Mapping[int, tuple[object, ...]],
) -> dict[int, Any]:
    requests = {n: links[n].send(manner, function, *arguments) for n, arguments in calls.items()}
    return {number: reply.value for number, reply in replies(requests).items()}


def _joined(shards: OneShard, states: list[Any]) -> Any:
    """The state of one shard is a local buffer's."""
    if isinstance(shards, ManyShards):
        return {SHARDS_KEY: states, "_rng": shards.seeds.snapshot()}
    return states[0]


def _sources(state: State) -> list[Source]:
    states = state.get(SHARDS_KEY, [state])
    if not states:
        raise ValueError("the saved buffer has no shards")
    return list(states.as_they_are if isinstance(states, StoredShards) else states)


def _capacity(source: Source) -> int:
    """0 if it does not say, as a storage of one's own need not."""
    if isinstance(source, StoredState):
        size = tree_at(source.page, "_storage", "max_size")
    else:
        size = lookup(source, ("_storage", "max_size"))
    return size if type(size) is int else 0

"""The client's side of saving and loading a remote buffer.

The client holds the folder's lock and writes the manifest. Shards that can reach the folder write
and read their own parts, in parallel. Other shards' parts pass through the client, one at a time,
as all parts do if the handle has hooks.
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
from relive.distributed.routing.connection import Connection, gather_replies
from relive.distributed.routing.router import Router
from relive.distributed.routing.sharded_router import ShardedRouter
from relive.distributed.server import shard_state
from relive.distributed.server.shard_state import Load, Source, folders_of, in_memory
from relive.distributed.transport.executor import Executor
from relive.records.structure import lookup
from relive.runtime.interrupts import all_or_none
from relive.runtime.seeds import Seeds, generator_from

_HALF_LOADED = (
    "a load failed after every shard had passed its check, so some may have the saved state "
    "and others their old one; load again"
)


def whole_state(router: Router, executor: Executor) -> State:
    calls = dict.fromkeys(range(len(router.live)), ())
    states = executor.run(partial(_in_each, router.live, "run_concurrent", shard_state.copy, calls))
    state: State = _joined(router, list(states.values()))
    return state


def save_to(save: Save, router: Router, executor: Executor, hooks: Hooks) -> None:
    """Only waits go to the I/O thread, since it may run on after the folder's lock is released."""
    connections, is_sharded = list(router.live), isinstance(router, ShardedRouter)
    places = [(SHARDS_KEY, number) if is_sharded else () for number in range(len(connections))]
    orders = {} if hooks.on_save else {n: (save.order(*keys),) for n, keys in enumerate(places)}
    parts = executor.run(
        partial(_in_each, connections, "run_concurrent", shard_state.write, orders)
    )

    def through_caller(connection: Connection) -> State:
        state: State = executor.run(partial(connection.call, "run_concurrent", shard_state.copy))
        if hooks.on_save:
            return state | {"_storage": hooks.before_save(state["_storage"], save.directory)}
        return state | {"_storage": save.of(None).with_rows_written(state["_storage"])}

    states: list[object] = []
    for number, connection in enumerate(connections):
        if (part := parts.get(number)) is not None:
            states.append(save.accept(part))
        else:
            states.append(
                save.written(through_caller(connection))
                if is_sharded
                else through_caller(connection)
            )
    save.encode(_joined(router, states))


def load_into(router: Router, state: State, hooks: Hooks | None, *, shrink: bool = False) -> None:
    """Runs on an I/O thread. If any shard refuses its state, none changes."""
    connections, sources = list(router.live), _sources(state)
    generator = None if state.get("_rng") is None else generator_from(state["_rng"])
    # Without resharding, a shard needs only its own saved state.
    is_resharded = (
        len(sources) != len(connections) or _capacity(sources[0]) > router.config.max_size
    )
    whole = Load(sources, 0, len(connections), shrink, is_sharded=isinstance(router, ShardedRouter))
    loads = [
        whole._replace(number=n) if is_resharded else whole._replace(sources=[sources[n]], shares=1)
        for n in range(len(connections))
    ]
    everything = cache(lambda: [in_memory(source, hooks) for source in sources])

    def through_caller(number: int) -> Load:
        states = everything() if is_resharded else [in_memory(sources[number], hooks)]
        return loads[number]._replace(sources=states)

    has_hooks = hooks is not None and bool(hooks.on_load)
    direct = [n for n, load in enumerate(loads) if not has_hooks and folders_of(load.sources)]

    def in_all(step: Callable[..., bool], direct: list[int]) -> list[int]:
        """Returns the shards that could read the sources themselves."""
        calls = {number: (loads[number], hooks) for number in direct}
        direct = [
            n for n, done in _in_each(connections, "run_exclusive", step, calls).items() if done
        ]
        for number in sorted({*range(len(connections))} - {*direct}):
            connections[number].call("run_exclusive", step, through_caller(number), None)
        return direct

    with all_or_none() as outcome:
        if len(connections) > 1:
            direct = in_all(shard_state.check, direct)
            outcome.if_failed(logging.getLogger("relive").error, _HALF_LOADED)
        in_all(shard_state.load, direct)
    if isinstance(router, ShardedRouter) and generator is not None:
        router.seeds = Seeds(generator)


def _in_each(
    connections: Sequence[Connection],
    method: str,
    function: Callable[..., Any],
    calls: Mapping[int, tuple[object, ...]],
) -> dict[int, Any]:
    requests = {
        n: connections[n].send(method, function, *arguments) for n, arguments in calls.items()
    }
    return {number: reply.value for number, reply in gather_replies(requests).items()}


def _joined(router: Router, states: list[Any]) -> Any:
    """Combine the shards' states. That of a single shard is the same as a local buffer's."""
    if isinstance(router, ShardedRouter):
        return {SHARDS_KEY: states, "_rng": router.seeds.snapshot()}
    return states[0]


def _sources(state: State) -> list[Source]:
    states = state.get(SHARDS_KEY, [state])
    if not states:
        raise ValueError("the saved buffer has no shards")
    return list(states.as_they_are if isinstance(states, StoredShards) else states)


def _capacity(source: Source) -> int:
    """The saved storage's `max_size`, or 0 if a user's storage did not save one."""
    if isinstance(source, StoredState):
        size = tree_at(source.page, "_storage", "max_size")
    else:
        size = lookup(source, ("_storage", "max_size"))
    return size if type(size) is int else 0

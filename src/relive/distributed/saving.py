"""A remote buffer's state. It passes through the caller, a shard at a time, so the checkpoint is on
the caller's disk and the nodes need share none."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from relive.checkpoint.hooks import Hooks
from relive.checkpoint.saves import Save
from relive.checkpoint.tables import with_tables_read
from relive.distributed.courier import Courier
from relive.distributed.many import ManyShards
from relive.distributed.one import OneShard
from relive.runtime.seeds import Seeds, generator_from

SHARDS_KEY = "_shards"


def whole_state(
    shards: OneShard, courier: Courier, change: Callable[[dict[str, Any]], Any] = dict
) -> Any:
    """That of one shard is a local buffer's."""
    states = [change(courier.run(partial(link.call, "saved_state"))) for link in shards.links]
    if isinstance(shards, ManyShards):
        return {SHARDS_KEY: states, "_rng": shards.seeds.snapshot()}
    return states[0]


def save_to(save: Save, shards: OneShard, courier: Courier, hooks: Hooks) -> None:
    def written(state: dict[str, Any]) -> Any:
        if hooks.on_save:
            state["_storage"] = hooks.before_save(state["_storage"], save.directory)
        else:  # as tables, which a load reads only when it comes to their shard
            state["_storage"] = save.of(None).with_rows_written(state["_storage"])
        return state if len(shards.links) == 1 else save.written(state)

    save.encode(whole_state(shards, courier, written))


def load_into(shards: OneShard, state: dict[str, Any], hooks: Hooks | None) -> None:
    """If any shard's state does not fit, none changes."""
    states = state.get(SHARDS_KEY, [state])
    if len(states) != len(shards.links):
        raise ValueError(
            f"the saved buffer has {len(states)} shards, and this one {len(shards.links)}"
        )
    for step in ("check_state", "load_state_dict")[len(states) == 1 :]:
        for link, own in zip(shards.links, states, strict=True):
            link.call(step, _in_memory(own, hooks))
    if isinstance(shards, ManyShards) and state["_rng"] is not None:
        shards.seeds = Seeds(generator_from(state["_rng"]))


def _in_memory(state: dict[str, Any], hooks: Hooks | None) -> dict[str, Any]:
    if "_storage" not in state:  # the shard says what is wrong
        return state
    storage = state["_storage"] if hooks is None else hooks.after_load(state["_storage"])
    return state | {"_storage": with_tables_read(storage)}

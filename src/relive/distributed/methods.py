"""The calls that a handle passes on to its shards."""

from __future__ import annotations

from enum import Enum, auto


class Effect(Enum):
    REPEATABLE = auto()  # running it twice does no harm
    CHANGE = auto()  # must run once
    WRITE = auto()  # must run once, and adds records
    SETTING = auto()  # must run once, and changes what a restart needs besides the buffer's file


# The buffer's own methods. `ManyShards` has a method of the same name for each.
METHODS = {
    "add": Effect.WRITE,
    "extend": Effect.WRITE,
    "__len__": Effect.REPEATABLE,
    "__getitem__": Effect.REPEATABLE,
    "__setitem__": Effect.CHANGE,
    "query": Effect.REPEATABLE,
    "export": Effect.REPEATABLE,
    "stats": Effect.REPEATABLE,
    "update_priority": Effect.REPEATABLE,
    "update_tensordict_priority": Effect.REPEATABLE,
    "mark_update": Effect.REPEATABLE,
    "update_if_present": Effect.CHANGE,
    "set_at_": Effect.CHANGE,
    "update_": Effect.CHANGE,
    "empty": Effect.CHANGE,
    "append_transform": Effect.SETTING,
    "insert_transform": Effect.SETTING,
    "set_rng": Effect.SETTING,
    "set_sampler": Effect.SETTING,
    "set_storage": Effect.SETTING,
    "set_writer": Effect.SETTING,
    "load_state_dict": Effect.SETTING,
}

# And those of `Service` that are not repeatable.
EFFECTS = METHODS | {
    "write_all": Effect.WRITE,
    "work_alone": Effect.SETTING,
    "update_at": Effect.CHANGE,
    "write_entries": Effect.CHANGE,
    "set_attribute": Effect.SETTING,
    "call_attribute": Effect.SETTING,
}

# Calls that mean the same whatever a handle believes of the buffer's settings.
_ABOUT_SETTINGS = (
    *("facts", "attribute", "describe", "apply"),
    *("raise_highest_priority", "refund", "count_waits"),
)


def relies_on_facts(name: str) -> bool:
    return name not in _ABOUT_SETTINGS and EFFECTS.get(name) is not Effect.SETTING

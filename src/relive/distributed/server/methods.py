"""The methods that a client can request of a shard, and how both sides treat each."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class Effect(Enum):
    """Requests with any effect but `IDEMPOTENT` are numbered, so that a retry is deduplicated."""

    IDEMPOTENT = auto()
    MUTATION = auto()
    WRITE = auto()  # adds records
    SETTING = auto()  # changes the buffer's settings, which the shard saves for its recovery


class Method(NamedTuple):
    effect: Effect = Effect.IDEMPOTENT
    checks_config: bool = True  # it is refused if the client's `ShardConfig` is stale
    ends_wait: bool = True  # it shows that its caller has stopped waiting in the shard
    sets_priorities: bool = False  # it may raise the highest priority
    borrows_tensors: bool = False  # it may read its records in place, in the object store
    needs_context: bool = False  # it may make parts, so it runs in the `CallerContext`


DEFAULT = Method()
_MUTATION = Method(Effect.MUTATION)
_WRITE = Method(Effect.WRITE, sets_priorities=True, borrows_tensors=True)
_SETTING = Method(Effect.SETTING, checks_config=False, needs_context=True)
_UNDER_ANY_CONFIG = Method(checks_config=False)

# The buffer's own methods, which the handle forwards. `ShardedRouter` broadcasts those for which
# it has no method of the same name.
BUFFER_METHODS = {
    "add": _WRITE,
    "extend": _WRITE,
    "__len__": DEFAULT,
    "__getitem__": DEFAULT,
    "__setitem__": _MUTATION,
    "query": DEFAULT,
    "export": DEFAULT,
    "stats": DEFAULT,
    "update_priority": Method(sets_priorities=True),
    "update_tensordict_priority": Method(sets_priorities=True),
    "mark_update": DEFAULT,
    "update_if_present": _MUTATION,
    "set_at_": _MUTATION,
    "update_": _MUTATION,
    "empty": _MUTATION,
    "append_transform": _SETTING,
    "insert_transform": _SETTING,
    "set_rng": _SETTING,
    "set_sampler": _SETTING,
    "set_storage": _SETTING,
    "set_writer": _SETTING,
    "load_state_dict": _SETTING,
}

# With those of `Shard` and `Service`. A method that is not listed is `DEFAULT`.
METHODS = BUFFER_METHODS | {
    "start": Method(needs_context=True),
    "recover": Method(needs_context=True),
    "write_all": _WRITE,
    "check_write": Method(borrows_tensors=True),
    "update_at": _MUTATION,
    "write_entries": _MUTATION,
    "run_exclusive": _SETTING,
    "set_attribute": _SETTING,
    "call_attribute": _SETTING,
    "attribute": _UNDER_ANY_CONFIG,
    "describe": _UNDER_ANY_CONFIG,
    "apply": _UNDER_ANY_CONFIG,
    "raise_highest_priority": _UNDER_ANY_CONFIG,
    "refund": _UNDER_ANY_CONFIG,
    # It is sent just before a wait, which runs on another thread and may arrive first.
    "count_waits": Method(checks_config=False, ends_wait=False),
}

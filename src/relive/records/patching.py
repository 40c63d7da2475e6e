"""Editing a record that is a Python object, as a tensor storage edits one: key by key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensordict import LazyStackedTensorDict, is_non_tensor
from torch import Tensor

from relive.records.items import as_tensordict
from relive.records.structure import Path, describe, is_batched
from relive.records.trees import dict_like


def patched(old: Any, new: Any, path: Path = ()) -> Any:
    """The record `new`, with the entries of `old` that it lacks. Neither is changed."""
    if isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new):
        parts = [patched(*pair, (*path, n)) for n, pair in enumerate(zip(old, new, strict=True))]
        if all(part is given for part, given in zip(parts, new, strict=True)):
            return new
        return getattr(old, "_make", tuple)(parts)
    if not (_has_keys(old) and _has_keys(new)):
        return new
    sizes = [
        getattr(record, "batch_size", None) if is_batched(record) else None for record in (old, new)
    ]
    if type(old) is type(new) and sizes[0] == sizes[1] and _covers(new, old):
        return new
    if not is_batched(old):
        entries = {key: patched(old.get(key), new[key], (*path, key)) for key in new.keys()}  # noqa: SIM118
        return dict_like(old, {**old, **entries})
    given = new if is_batched(new) else as_tensordict(new)
    if (misfit := _misfit(old, given, path)) is None:
        return _updated(old, given)
    if _covers(given, old) or (is_batched(new) and not _covers(old, given)):
        return new  # another record altogether, which no entry of the old one would fit
    raise ValueError(misfit)


def _has_keys(value: object) -> bool:
    return is_batched(value) or (isinstance(value, Mapping) and not is_non_tensor(value))


def _covers(one: Any, other: Any) -> bool:
    """Whether `one` has every key of `other`."""
    keys = set(one.keys())
    for key in other.keys():  # noqa: SIM118
        if key not in keys:
            return False
        ours, theirs = _branch(one, key), _branch(other, key)
        if ours is not None and theirs is not None and not _covers(ours, theirs):
            return False
        if isinstance(one, dict) and isinstance(one[key], tuple):
            return False  # it may hold dicts of its own
    return True


def _branch(record: Any, key: Any) -> Any:
    """The entry at `key` if it has keys, else None. A ragged one could not be read."""
    if isinstance(record, LazyStackedTensorDict) and issubclass(record.entry_class(key), Tensor):
        return None
    entry = record.get(key)
    return entry if _has_keys(entry) else None


def _misfit(old: Any, given: Any, path: Path) -> str | None:
    """Why the TensorDict `old` cannot take the entries of `given`, if it cannot."""
    for key, entry in given.items():
        inner = _branch(old, key) if key in old.keys() else None  # noqa: SIM118
        if is_batched(entry):
            if reason := _misfit(old if inner is None else inner, entry, (*path, key)):
                return reason
        elif isinstance(entry, Tensor) and entry.shape[: old.ndim] != old.batch_size:
            return (
                f"{describe((*path, key))} has shape {[*entry.shape]}, "
                f"but the record has batch size {[*old.batch_size]}"
            )
    return None


def _updated(old: Any, given: Any) -> Any:
    changed = old.copy()
    for key, entry in given.items():
        inner = _branch(old, key) if key in old.keys() else None  # noqa: SIM118
        merges = inner is not None and is_batched(entry)
        changed.set(key, _updated(inner, entry) if merges else entry)
    return changed

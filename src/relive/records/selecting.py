"""Entries of records by their paths, where a batch may be nested lists of records."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from relive.records.items import stack
from relive.records.structure import Path, describe, is_batched, lookup
from relive.records.trees import dict_like

Paths = tuple[Path, ...]
# From slots and a path, each record's entry there or None. Of that entry, only what is under the
# first paths is wanted (with None, all), and nothing under the second is needed.
Fetch = Callable[[Tensor, Path, Paths | None, Paths], Any]


def assemble(
    fetch: Fetch, slots: Tensor, sources: Mapping[Path, Tensor], keys: Paths | None, depth: int
) -> Any:
    """`Columns.read`, of records that `fetch` gives in lists nested up to `depth` deep."""
    paths = sorted((path for path in sources if under(keys, path) != ()), key=len)
    data = fetch(slots, (), keys, tuple(paths))
    for path in paths:
        longer = under(tuple(other for other in paths if len(other) > len(path)), path) or ()
        values = fetch(sources[path], path, under(keys, path), longer)
        data = _with_entries(data, path, values, depth, sources[path].ndim - slots.ndim)
    for key in keys or ():
        map_records(lambda record, key=key: _present(lookup(record, key), key), data, depth)
    return data


def _with_entries(data: Any, path: Path, values: Any, depth: int, more_dims: int) -> Any:
    if depth and type(data) is list:
        pairs = zip(data, values, strict=True)
        return [_with_entries(one, path, own, depth - 1, more_dims) for one, own in pairs]
    entry = _stacked(values, path, depth + more_dims)
    return with_entry(data, path, entry, depth if more_dims else None)


def _stacked(values: object, path: Path, dims: int) -> Any:
    if dims and type(values) is list:
        return stack([_stacked(value, path, dims - 1) for value in values], path)
    return _present(values, path)


def _present(value: object, path: Path) -> object:
    if value is None:
        raise KeyError(f"the records have no {describe(path)}")
    return value


def map_records(change: Callable[..., Any], data: object, depth: int) -> Any:
    """`change` of each record or batch in lists nested up to `depth` deep."""
    if depth and type(data) is list:
        return [map_records(change, part, depth - 1) for part in data]
    return change(data)


def under(keys: Paths | None, path: Path) -> Paths | None:
    """The rest of those `keys` that lead through `path`; None if they cover all that is there."""
    if keys is None or any(path[: len(key)] == key for key in keys):
        return None
    return tuple(key[len(path) :] for key in keys if key[: len(path)] == path)


def only(record: Any, keys: Paths | None) -> Any:
    """`record` with only what is under `keys`, in new containers."""
    if keys is not None and is_batched(record):
        return record.select(*keys, strict=False)
    if keys is None or not isinstance(record, Mapping):
        return record
    wanted = ((key, under(keys, (key,))) for key in record)
    return dict_like(record, {key: only(record[key], rest) for key, rest in wanted if rest != ()})


def entries_of(data: object, path: Path) -> Any:
    """One entry of a batch, or of each record in a list; None if any lacks it."""
    if not isinstance(data, list):
        return lookup(data, path)
    entries = [lookup(item, path) for item in data]
    return None if any(entry is None for entry in entries) else entries


def with_entry(item: Any, path: Path, value: Any, lead_dims: int | None = None) -> Any:
    """A copy of `item`'s containers in which `path` holds `value`.

    With `lead_dims`, those around it keep no more batch dimensions than that.
    """
    if is_batched(item):
        copy = item.copy()
        for depth in range(0 if lead_dims is None else len(path)):
            if is_batched(part := lookup(copy, path[:depth])):
                part.batch_size = part.batch_size[:lead_dims]
        return copy.set(path, value)
    if not isinstance(item, dict):
        raise TypeError(f"records of type {type(item).__name__} have no keys")
    entry = with_entry(item.get(path[0], {}), path[1:], value, lead_dims) if path[1:] else value
    return dict_like(item, {**item, path[0]: entry})

"""Checking a buffer's arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from relive.api.buffers.collate import InPlaceSampler
from relive.api.storages.base import Storage
from relive.api.storages.lists import ListStorage
from relive.engine.columns import Keys
from relive.pipeline.base import Transform
from relive.records.structure import NestedKey, as_path
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_torchrls

T = TypeVar("T")


def make_part(name: str, given: Any, kind: Any, default: Callable[[], T] | None = None) -> T:
    """A part from an instance or a factory."""
    part = default() if given is None and default else given
    if not isinstance(part, kind) and callable(part):
        part = part()
    if not isinstance(part, kind):
        if is_torchrls(type(part)):
            raise TypeError(f"this {name} is TorchRL's; import {type(part).__name__} from relive")
        raise TypeError(
            f"{name} must be a {kind.__name__}, or a function that returns one; got {part!r}"
        )
    made: T = part
    return made


def prefetch_depth(prefetch: int | None) -> int:
    return 1 if prefetch is True else whole_number("prefetch", prefetch or 0, 0)


def default_storage() -> Storage:
    return ListStorage(1000)


def checked_collate(collate_fn: Transform | None, prefetch: int) -> Transform | None:
    if collate_fn is not None and not callable(collate_fn):
        raise TypeError(f"collate_fn must be callable; got {type(collate_fn).__name__}")
    if isinstance(collate_fn, InPlaceSampler) and prefetch:
        raise ValueError("prefetch would overwrite InPlaceSampler's output while it is in use")
    return collate_fn


def as_keys(keys: Iterable[NestedKey]) -> Keys:
    if not isinstance(keys, Iterable):
        raise TypeError(f"keys must be a list of keys; got {keys!r}")
    if not (paths := tuple(map(as_path, [keys] if isinstance(keys, str) else keys))):
        raise ValueError("keys must name at least one entry, or be None for all")
    return paths

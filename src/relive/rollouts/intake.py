"""The part of a `put` that needs no lock: checking and encoding its rollouts."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Number
from typing import Any

import numpy as np
import torch
import xxhash
from tensordict import LazyStackedTensorDict
from torch import Tensor

from relive.engine.columns import Checked, Encoded
from relive.engine.store import Store
from relive.indexes.ledger import ENTRY_KEY, LARGEST_VERSION, Integers
from relive.records.convert import cast, to_tensor
from relive.records.structure import Path, describe, is_batched
from relive.records.tensordicts import unwrapped
from relive.rollouts.settings import GROUP_NAME, ID, VERSION, Settings
from relive.runtime.errors import TooLarge


@dataclass(frozen=True)
class Arrivals:
    """Rollouts that have the same keys, and go in with one write."""

    encoded: Encoded
    paths: tuple[Path, ...]
    given: Integers  # for each, the hashes of its id and of its group's name, and its version


def prepare(store: Store, settings: Settings, rollouts: Any) -> list[Arrivals]:
    return [_prepare(store, settings, run) for run in runs_of(rollouts)]


def given_paths(checked: Checked) -> tuple[Path, ...]:
    pairs = zip(checked.paths, checked.values, strict=True)
    paths = tuple(path for path, column in pairs if column is not None)
    if (ENTRY_KEY,) in paths:
        raise ValueError(f"the key {ENTRY_KEY!r} is the queue's own")
    return paths


def hash_of(name: object, path: Path) -> int:
    if type(name) is str:
        digest = xxhash.xxh3_64_intdigest(name.encode("utf-8", "surrogatepass"))
    elif isinstance(name, bytes):
        digest = xxhash.xxh3_64_intdigest(name, 1)
    elif isinstance(name, Integral):
        digest = xxhash.xxh3_64_intdigest(b"%d" % int(name), 2)
    elif isinstance(name, str):  # a subclass, such as NumPy's
        return hash_of("".join(name), path)
    elif (inner := plain_name(name)) is not name:
        return hash_of(inner, path)
    else:
        raise TypeError(f"{describe(path)} must be text or an integer; got {name!r:.80}")
    return digest >> 1 or 1


def plain_name(name: Any) -> Any:
    """An id or a group's name as a batch gives it, as a Python value."""
    return name.item() if isinstance(name, Tensor) and name.numel() == 1 else unwrapped(name)


def runs_of(rollouts: Any) -> list[Any]:
    """Batches, each with one set of keys."""
    if isinstance(rollouts, LazyStackedTensorDict) and rollouts.stack_dim == 0:
        rollouts = rollouts.tensordicts
    if is_batched(rollouts):
        return [[rollouts]] if not rollouts.ndim else [rollouts] * bool(len(rollouts))
    if isinstance(rollouts, Mapping):
        ids = rollouts.get(ID[0])
        if not (isinstance(ids, list) or getattr(ids, "ndim", 0) > 0):
            return [[rollouts]]
        count = len(rollouts[ID[0]])  # a number stands for all of them, as a text does
        columns = {k: [v] * count if isinstance(v, Number) else v for k, v in rollouts.items()}
        return [columns] * bool(count)
    return [list(run) for _, run in itertools.groupby(rollouts, _keys_of)]


def _keys_of(rollout: Any) -> object:
    if type(rollout) is dict:
        return rollout.keys()
    if not (isinstance(rollout, Mapping) or is_batched(rollout)):
        raise TypeError(f"a rollout is a dict or a TensorDict; got {type(rollout).__name__}")
    return set(rollout.keys())


def _prepare(store: Store, settings: Settings, run: object) -> Arrivals:
    encoded = store.encode_records(run, 1)
    checked = encoded.checked
    (count,), columns = checked.lead, dict(zip(checked.paths, checked.values, strict=True))
    if count > settings.capacity:
        raise TooLarge(f"a put of {count:,} rollouts is over the capacity of {settings.capacity:,}")
    if settings.max_bytes is not None and checked.heap_bytes > settings.max_bytes:
        raise TooLarge(
            f"a put of {checked.heap_bytes:,} bytes can never fit in "
            f"max_bytes={settings.max_bytes:,}"
        )
    given = np.zeros((count, 3), np.int64)
    ids, names, versions = columns.get(ID), columns.get(GROUP_NAME), columns.get(VERSION)
    given[:, 0] = [secrets.randbits(62) | 1 for _ in given] if ids is None else hashes_of(ids, ID)
    if names is None and settings.group_size > 1:
        raise ValueError(f"with group_size={settings.group_size}, a rollout needs a 'group'")
    given[:, 1] = given[:, 0] if names is None else hashes_of(names, GROUP_NAME)
    if versions is not None:
        given[:, 2] = _oldest(versions)
    elif settings.max_staleness is not None:
        raise ValueError("with max_staleness, a rollout needs a 'policy_version'")
    return Arrivals(encoded, given_paths(checked), given)


def hashes_of(column: Any, path: Path) -> list[int]:
    if isinstance(column, Tensor):
        column = column.reshape(len(column), -1).squeeze(1).tolist()
    return [hash_of(name, path) for name in column]


def _oldest(versions: Any) -> Integers:
    """Of a rollout that several versions made, such as one for each token, the oldest counts."""
    if not isinstance(versions, Tensor):
        rows = [to_tensor(unwrapped(row), VERSION) for row in versions]
        return np.concatenate([_oldest(row[None]) for row in rows])
    table = cast(versions.cpu(), torch.int64, VERSION).numpy().reshape(len(versions), -1)
    if not table.size or np.abs(table).max() >= LARGEST_VERSION:
        raise ValueError(f"{describe(VERSION)} must be a whole number below 2**53")
    oldest: Integers = table.min(1)
    return oldest

"""Edits that apply only if the record is still the one that was read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from relive.api.storages.records import StorageRecords
from relive.engine.positions import slots_of
from relive.engine.store import Store
from relive.records.convert import to_slots, to_tensor
from relive.records.items import stack
from relive.records.structure import NestedKey, Path, as_path, describe, leaves, take_apart
from relive.records.variable import objects_of
from relive.runtime import callers
from relive.runtime.compat import never_compiled
from relive.runtime.refusals import is_refusal
from relive.runtime.tracing import is_tracing


@dataclass(frozen=True)
class ConditionalUpdateResult:
    """What `ReplayBuffer.update_if_present` did for each index. It can be indexed like a tensor.

    Args:
        updated: for each index, whether its record took the patch.
        version_rejected: for each index, whether its record was still there but refused the
            patch's version. None if no versions were given.
    """

    updated: Tensor
    version_rejected: Tensor | None = None

    @property
    def batch_size(self) -> torch.Size:
        """The shape of `updated`."""
        return self.updated.shape

    def __getitem__(self, index: Any) -> ConditionalUpdateResult:
        rejected = self.version_rejected
        return ConditionalUpdateResult(
            self.updated[index], None if rejected is None else rejected[index]
        )

    @property
    def updated_count(self) -> int:
        """How many records took the patch."""
        return int(self.updated.sum())

    @property
    def version_rejected_count(self) -> int:
        """How many records refused the patch's version."""
        return 0 if self.version_rejected is None else int(self.version_rejected.sum())

    @property
    def stale_count(self) -> int:
        """How many records were gone, since they had been overwritten or emptied."""
        return self.updated.numel() - self.updated_count - self.version_rejected_count


def as_future(call: Callable[[], ConditionalUpdateResult]) -> Future[ConditionalUpdateResult]:
    future: Future[ConditionalUpdateResult] = Future()
    try:
        future.set_result(call())
    except Exception as error:
        if not is_refusal(error):
            raise
        future.set_exception(error)
    return future


def entries_in(patch: Any, under: Iterable[NestedKey] | None = None) -> dict[Path, Any]:
    """The leaves of a TensorDict, or of a mapping whose keys may be nested. A list is one."""
    if not isinstance(patch, Mapping):
        raise TypeError(f"expected a TensorDict or a mapping; got {type(patch).__name__}")
    entries = {
        (*as_path(key), *rest): value
        for key, entry in patch.items()
        for rest, value in (_traced_leaves_of if is_tracing() else _leaves_of)(entry)
    }
    if under is None:
        return entries
    wanted = [as_path(key) for key in ([under] if isinstance(under, str) else under)]
    if absent := [w for w in wanted if not any(p[: len(w)] == w for p in entries)]:
        callers.warn(f"the data has no {describe(absent[0])} to update with")
    return {p: v for p, v in entries.items() if any(p[: len(w)] == w for w in wanted)}


@never_compiled
def _leaves_of(entry: Any) -> list[tuple[Path, Any]]:
    return leaves(take_apart(entry, (), _if_list))


def _traced_leaves_of(entry: Any) -> list[tuple[Path, Any]]:
    """For tensors in the usual containers, in code that the compiler can follow."""
    if type(entry) is dict or type(entry) is TensorDict:
        return [((k, *rest), v) for k, each in entry.items() for rest, v in _traced_leaves_of(each)]
    return [((), entry)] if type(entry) is Tensor else _leaves_of(entry)


def _if_list(value: object, path: Path) -> object:
    return value if isinstance(value, list) else None


def _as_column(values: Any, path: Path, form: str | None) -> Any:
    """`[records, 1, ...]`, of values that may lack that second dimension."""
    if form is not None:
        objects = objects_of(form, values, 1, path)
        return values if objects.repeats else objects.array[:, None]
    tensor = to_tensor(values, path)
    return tensor if tensor.shape[1:2] == (1,) or not tensor.ndim else tensor[:, None]


@dataclass(frozen=True)
class Update:
    """The arguments of `ReplayBuffer.update_if_present`, with the patch taken apart."""

    index: Any
    generation: Any
    entries: dict[Path, Any]
    version_key: NestedKey | None = None
    version: Any = None
    require_newer: bool = False

    def version_path(self) -> Path | None:
        """Raises if the arguments about versions do not go together."""
        has_version = self.version is not None
        if (self.version_key is None) == has_version or (self.require_newer and not has_version):
            raise ValueError(
                "give version_key and version together, and require_newer only with them"
            )
        path = None if self.version_key is None else as_path(self.version_key)
        if path is not None and path in self.entries:
            raise ValueError(f"the patch must not hold {describe(path)}; version sets it")
        return path


Plan = tuple[Callable[[], None], ConditionalUpdateResult]  # what applies an update, and its result


def plan(records: StorageRecords, update: Update) -> Plan:
    """Held. Check an update."""
    path, entries = update.version_path(), update.entries
    if pick := without_record_dims(records.store, update.generation, update.index):
        index, generation, version = map(pick, (update.index, update.generation, update.version))
        update = replace(update, index=index, generation=generation, version=version)
    ring, generations = records.ring(), to_slots(update.generation)
    lanes = ring.lane_shape or (1,) * (ring.ndim - 1)  # before the first write
    slots = slots_of(update.index, ring, (ring.period, *lanes))
    if slots.numel() != generations.numel():
        raise ValueError(f"got {generations.numel()} generations for {slots.numel()} indices")
    slots = slots.masked_fill(slots >= ring.stored(), -1).view(generations.shape)
    slots, rejected = ring.still_present(slots, generations), None
    if slots.ndim == 2 and slots.shape[1] == 1:  # as in a batch of slices
        entries = {p: _as_column(v, p, records.form_at(p, v)) for p, v in entries.items()}
    if path is not None:
        versions = to_tensor(update.version, path).cpu()
        versions = versions.reshape(slots.shape) if versions.ndim else versions.expand(slots.shape)
        rejected, shape = _outdated(records.store, slots, path, versions, update.require_newer)
        slots = slots.masked_fill(rejected, -1)
        entries = entries | {path: versions.reshape((*slots.shape, *shape))}
    # An empty storage has nothing to check the patch against, or to apply it to.
    apply = records.plan_entries(slots, entries) if ring.stored() else lambda: None
    return apply, ConditionalUpdateResult(slots >= 0, rejected)


def without_record_dims(store: Store, generation: Any, index: Any) -> Callable[[Any], Any] | None:
    """If a batch repeats these over its records' own batch dimensions, what undoes that."""
    own = store.atomically(lambda: getattr(store.columns.schema, "batch", ()))
    return without_dims(own, generation, index)


def without_dims(own: tuple[int, ...], generation: Any, index: Any) -> Callable[[Any], Any] | None:
    """`without_record_dims`, for records whose batch size is `own`."""
    shape = tuple(getattr(generation, "shape", ()))
    lead = len(shape) - len(own)
    if not own or lead < 1 or shape[lead:] != own or isinstance(index, tuple):
        return None
    first = (*[slice(None)] * lead, *[slice(1)] * len(own))
    if not all((value == value[first]).all() for _, value in leaves(take_apart(index))):
        return None
    only = (*[slice(None)] * lead, *[0] * len(own))
    return lambda v: v[only] if tuple(getattr(v, "shape", ()))[: len(shape)] == shape else v


def _outdated(
    store: Store, slots: Tensor, path: Path, versions: Tensor, newer: bool
) -> tuple[Tensor, tuple[int, ...]]:
    """Which present slots' versions lose, and the shape of a stored version."""
    flat, given = slots.view(-1).numpy(), versions.reshape(-1).numpy()
    present = np.flatnonzero(flat >= 0)
    rejected = flat >= 0
    if not store.ring.stored():
        return torch.from_numpy(rejected).view(slots.shape), ()
    stored = store.columns.read_key(path, torch.from_numpy(np.append(flat[present], 0)))
    if stored is None:
        raise KeyError(f"the records have no {describe(path)}")
    stored = torch.as_tensor(stack(stored) if isinstance(stored, list) else stored, device="cpu")
    if stored[0].numel() != 1:
        raise ValueError(
            f"{describe(path)} must hold one number; it has shape {[*stored.shape[1:]]}"
        )
    current = stored.view(-1).numpy()[:-1]
    passing = present[given[present] > current if newer else given[present] >= current]
    ordered = passing[np.lexsort((given[passing], flat[passing]))]  # stable, so the last wins ties
    rejected[ordered[np.diff(flat[ordered], append=-1) != 0]] = False
    return torch.from_numpy(rejected).view(slots.shape), tuple(stored.shape[1:])

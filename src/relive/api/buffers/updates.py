"""Edits of some entries, and edits that apply only if the record is still the one that was read."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from relive.api.buffers.sampling import Sampling
from relive.api.buffers.writing import Writing
from relive.api.storages import indexing
from relive.engine.positions import slots_of
from relive.records.convert import to_slots, to_tensor
from relive.records.items import count_records, stack
from relive.records.structure import NestedKey, Path, as_path, describe, leaves, take_apart
from relive.runtime.refusals import is_refusal


@dataclass(frozen=True)
class ConditionalUpdateResult:
    """For each index: whether it was `updated`, and with versions whether one was too old."""

    updated: Tensor
    version_rejected: Tensor | None = None

    @property
    def batch_size(self) -> torch.Size:
        return self.updated.shape

    def __getitem__(self, index: Any) -> ConditionalUpdateResult:
        rejected = self.version_rejected
        return ConditionalUpdateResult(
            self.updated[index], None if rejected is None else rejected[index]
        )

    @property
    def updated_count(self) -> int:
        return int(self.updated.sum())

    @property
    def version_rejected_count(self) -> int:
        return 0 if self.version_rejected is None else int(self.version_rejected.sum())

    @property
    def stale_count(self) -> int:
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
    """The leaves of a TensorDict, or of a mapping whose keys may be nested."""
    if not isinstance(patch, Mapping):
        raise TypeError(f"expected a TensorDict or a mapping; got {type(patch).__name__}")
    entries = {
        (*as_path(key), *rest): value
        for key, entry in patch.items()
        for rest, value in leaves(take_apart(entry))
    }
    if under is None:
        return entries
    wanted = [as_path(key) for key in ([under] if isinstance(under, str) else under)]
    if absent := [w for w in wanted if not any(p[: len(w)] == w for p in entries)]:
        warnings.warn(f"the data has no {describe(absent[0])} to update with", stacklevel=3)
    return {p: v for p, v in entries.items() if any(p[: len(w)] == w for w in wanted)}


def _as_column(values: Any, path: Path) -> Tensor:
    """`[records, 1, ...]`, of values that may lack that second dimension."""
    tensor = to_tensor(values, path)
    return tensor if tensor.shape[1:2] == (1,) or not tensor.ndim else tensor[:, None]


class Updating(Writing, Sampling):
    def update_if_present(
        self,
        *,
        index: Any,
        generation: Any,
        patch: Any,
        version_key: NestedKey | None = None,
        version: Any = None,
        require_newer: bool = False,
    ) -> ConditionalUpdateResult:
        """Write `patch` to the records at `index` that are still of that `generation`.

        With `version_key`, `version` must also be at least the stored one (above it, with
        `require_newer`), and replaces it. Of duplicates the highest version wins, then the last.
        The writer must have `track_generations`. An invalid patch raises and changes nothing.
        """
        with self._engine.lock:
            apply, result = self._plan_update_of_patch(
                index, generation, patch, version_key, version, require_newer
            )
            apply()
        return result

    def submit_update_if_present(self, **arguments: Any) -> Future[ConditionalUpdateResult]:
        """`update_if_present` as a future. It is done when this returns.

        Batches that were prefetched by then may still hold the old values.
        """
        return as_future(lambda: self.update_if_present(**arguments))

    def set_(self, key: NestedKey, value: Any) -> Self:
        """Set one key of every stored record."""
        self[as_path(key)] = value
        return self

    def set_at_(self, key: NestedKey, value: Any, index: Any) -> Self:
        """Set one key of the records at `index`."""
        with self._engine.lock:
            self._engine.flush()
            self._storage._patch_key(as_path(key), index, value, self._dim_extend)
        return self

    def update_(
        self,
        input_dict_or_td: Any,
        clone: bool = False,
        *,
        keys_to_update: Iterable[NestedKey] | None = None,
    ) -> Self:
        """Set several keys of every record, all or none. Values are copied, whatever `clone`."""
        entries = entries_in(input_dict_or_td, keys_to_update)
        with self._engine.lock:
            swap = self._dim_extend if self._dim_extend < self._storage.ndim else 0
            slots = indexing.select((slice(None),), self._storage._ring().shape, swap)
            self._storage._plan_entries(slots, entries)()
        return self

    def read_all_in_order(self, end: int | None = None) -> Any:
        """`buffer[:end]`: the records in slot order."""
        return self[:end]

    def write_all(self, data: Any, end: int | None = None) -> None:
        """`buffer[:end] = data`, by default for as many records as `data` has."""
        self[: count_records(data) if end is None else end] = data

    def _plan_update_of_patch(
        self,
        index: Any,
        generation: Any,
        patch: Any,
        version_key: NestedKey | None = None,
        version: Any = None,
        require_newer: bool = False,
    ) -> tuple[Callable[[], None], ConditionalUpdateResult]:
        if pick := self._without_record_dims(generation, index):
            index, generation, version = map(pick, (index, generation, version))
        return self._plan_update(
            index, generation, entries_in(patch), version_key, version, require_newer
        )

    def _without_record_dims(self, generation: Any, index: Any) -> Callable[[Any], Any] | None:
        """If a batch repeats these over its records' own batch dimensions, what undoes that."""
        with self._engine.lock:
            own = getattr(getattr(self._engine.columns, "schema", None), "batch", ())
        shape = tuple(getattr(generation, "shape", ()))
        lead = len(shape) - len(own)
        if not own or lead < 1 or shape[lead:] != own or isinstance(index, tuple):
            return None
        first = (*[slice(None)] * lead, *[slice(1)] * len(own))
        if not all((value == value[first]).all() for _, value in leaves(take_apart(index))):
            return None
        only = (*[slice(None)] * lead, *[0] * len(own))
        return lambda v: v[only] if tuple(getattr(v, "shape", ()))[: len(shape)] == shape else v

    def _plan_update(
        self,
        index: Any,
        generation: Any,
        entries: dict[Path, Any],
        version_key: NestedKey | None,
        version: Any,
        newer: bool,
    ) -> tuple[Callable[[], None], ConditionalUpdateResult]:
        """With the lock held, check an update. Returns what applies it, and its result."""
        if not self._writer.tracks_generations:
            raise RuntimeError("conditional updates need a writer with track_generations=True")
        if (version_key is None) != (version is None) or (newer and version is None):
            raise ValueError(
                "give version_key and version together, and require_newer only with them"
            )
        ring, generations = self._storage._ring(), to_slots(generation)
        slots = slots_of(index, ring, (ring.period, *ring.lane_shape))
        if slots.numel() != generations.numel():
            raise ValueError(f"got {generations.numel()} generations for {slots.numel()} indices")
        slots = slots.masked_fill(slots >= ring.stored(), -1).view(generations.shape)
        slots, rejected = ring.still_present(slots, generations), None
        if slots.ndim == 2 and slots.shape[1] == 1:  # as in a batch of slices
            entries = {path: _as_column(values, path) for path, values in entries.items()}
        if version_key is not None:
            if (path := as_path(version_key)) in entries:
                raise ValueError(f"the patch must not hold {describe(path)}; version sets it")
            versions = to_tensor(version, path).cpu()
            versions = (
                versions.expand(slots.shape)
                if versions.numel() == 1 and not versions.ndim
                else versions.reshape(slots.shape)
            )
            rejected, shape = self._outdated(slots, path, versions, newer)
            slots = slots.masked_fill(rejected, -1)
            entries = entries | {path: versions.reshape((*slots.shape, *shape))}
        if not ring.stored():  # there is nothing to check the patch against, or to apply it to
            return lambda: None, ConditionalUpdateResult(slots >= 0, rejected)
        return self._storage._plan_entries(slots, entries), ConditionalUpdateResult(
            slots >= 0, rejected
        )

    def _outdated(
        self, slots: Tensor, path: Path, versions: Tensor, newer: bool
    ) -> tuple[Tensor, tuple[int, ...]]:
        """Which present slots' versions lose, and the shape of a stored version."""
        flat, given = slots.view(-1).numpy(), versions.reshape(-1).numpy()
        present = np.flatnonzero(flat >= 0)
        rejected = flat >= 0
        if not self._engine.ring.stored():
            return torch.from_numpy(rejected).view(slots.shape), ()
        stored = self._engine.columns.read_key(path, torch.from_numpy(np.append(flat[present], 0)))
        if stored is None:
            raise KeyError(f"the records have no {describe(path)}")
        stored = torch.as_tensor(
            stack(stored) if isinstance(stored, list) else stored, device="cpu"
        )
        if stored[0].numel() != 1:
            raise ValueError(
                f"{describe(path)} must hold one number; it has shape {[*stored.shape[1:]]}"
            )
        current = stored.view(-1).numpy()[:-1]
        passing = present[given[present] > current if newer else given[present] >= current]
        ordered = passing[
            np.lexsort((given[passing], flat[passing]))
        ]  # stable, so the last wins ties
        rejected[ordered[np.diff(flat[ordered], append=-1) != 0]] = False
        return torch.from_numpy(rejected).view(slots.shape), tuple(stored.shape[1:])

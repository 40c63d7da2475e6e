"""A local buffer's state, taken and restored as a whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.api.adapters import parts
from relive.api.adapters.transforms import Chain
from relive.api.buffers.backend import State
from relive.api.samplers.base import Sampler
from relive.api.storages.records import StorageRecords
from relive.api.storages.tensors import LazyTensorStorage
from relive.api.writers.base import Writer
from relive.checkpoint.saves import Save
from relive.checkpoint.torchrl_state import TorchRLCheckpoint
from relive.engine.store import Store
from relive.fields.variable import Json
from relive.indexes.usage import CALLS, RETURNED
from relive.pipeline.reading import Pipeline, checked_batches, quiesced
from relive.pipeline.source import StoreSource
from relive.records.items import private_copy
from relive.records.variable import JSON, TEXT
from relive.runtime.devices import CPU
from relive.runtime.interrupts import Outcome, all_or_none, contextmanager
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_custom
from relive.runtime.seeds import Seeds, generator_from

_SECTIONS = (
    *("_storage", "_sampler", "_writer", "_usage", "_transforms"),
    *("_batch_size", "_rng", "_next_is_none", "_prefetched"),
)


@dataclass(frozen=True)
class LocalState:
    sampler: Sampler
    writer: Writer
    records: StorageRecords
    source: StoreSource
    pipeline: Pipeline
    chain: Chain
    use_seeds: Callable[[Seeds], None]

    def copy(self) -> State:
        with quiesced([self.pipeline]):
            state: State = private_copy(self.snapshot(self.records.snapshot()))
            state["_sampler"] |= parts.named_values(self.sampler)
            state["_writer"] |= parts.named_values(self.writer)
        return state

    def save(self, save: Save, recipe: Callable[[], dict[str, Any]]) -> None:
        save.copy_rows()
        with quiesced([self.pipeline]):
            state = self.snapshot(self.records.snapshot_for(save))
            save.encode(state | {"_recipe": recipe()})

    def snapshot(self, storage: State) -> State:
        """Within `quiesced`: the state, not copied, around that of the storage."""
        return self._without_batches(storage) | {"_prefetched": self.pipeline.saved_batches()}

    def load(self, state: State) -> None:
        with loading_together([self.source.store]) as outcome:
            self.draft_load(state, outcome)

    def draft_load(self, state: State, outcome: Outcome) -> None:
        """Within `loading_together`, make a load part of its `outcome`."""
        batch_size, generator = checked_settings(state)
        prefetched, store = checked_batches(state["_prefetched"]), self.source.store
        store.flush()
        outcome.keep_state(self.chain.compose)
        for part in (self.sampler, self.writer):
            if is_custom(type(part), "state_dict"):  # which the draft does not cover
                outcome.keep_state(part)
        self.chain.compose.load_state_dict(state["_transforms"])
        with store.draft(outcome):
            store.restore_index(self.source.usage_name, state["_usage"])
            self.sampler.load_state_dict(state["_sampler"])
            self.writer.load_state_dict(state["_writer"])
            self.records.restore(state["_storage"])
        outcome.if_done(self._take_settings, batch_size, state["_next_is_none"] is True, generator)
        outcome.if_done(self.pipeline.resume_prefetch, prefetched)

    def from_torchrl(self, saved: TorchRLCheckpoint) -> State:
        """The state in one of TorchRL's checkpoints, with this buffer's for what that lacks."""
        store, traits = self.source.store, self.source.selector.traits
        if traits.consumes:
            raise ValueError("a consuming buffer cannot read TorchRL's format; use relive.load")
        ring = store.ring
        rows = saved.storage_state(ring.max_size, ring.ndim, _on_heap, indexed=store.indexed)
        state: State = store.atomically(lambda: private_copy(self._without_batches({})))
        counts = torch.tensor(saved.usage_counts(), device=CPU)
        state["_usage"]["arrays"]["counts"][[CALLS, RETURNED]] = counts
        if "arrays" in (sampler := state["_sampler"]):
            arrays = parts.initial_arrays(self.sampler)
            if traits.has_priorities:
                arrays |= {"settings": sampler["arrays"]["settings"]} | saved.priority_arrays()
            sampler["arrays"] = arrays
        return state | {
            "_storage": rows,
            "_batch_size": saved.settings.get("batch_size") or self.pipeline.batch_size,
            "_rng": saved.generator_state(),
            "_next_is_none": False,
            "_prefetched": [],
        }

    def _without_batches(self, storage: State) -> State:
        return {
            "_storage": storage,
            "_sampler": parts.snapshot_of(self.sampler),
            "_writer": parts.snapshot_of(self.writer),
            "_usage": self.source.usage.snapshot(),
            "_transforms": self.chain.compose.state_dict(),
            "_batch_size": self.pipeline.batch_size,
            "_rng": self.source.seeds.snapshot(),
            "_next_is_none": self.pipeline.next_is_none,
        }

    def _take_settings(
        self, batch_size: int | None, next_is_none: bool, generator: torch.Generator | None
    ) -> None:
        self.pipeline.batch_size, self.pipeline.next_is_none = batch_size, next_is_none
        if generator is not None:
            self.use_seeds(self.source.seeds.continued_from(generator))


def checked_settings(state: State) -> tuple[int | None, torch.Generator | None]:
    """The batch size and the generator of a buffer's state, if it has all its sections."""
    if missing := [name for name in _SECTIONS if name not in state]:
        raise ValueError(f"this is not the state of a Relive buffer: it lacks {missing[0]!r}")
    size, rng = state["_batch_size"], state["_rng"]
    return (
        None if size is None else whole_number("batch_size", size),
        None if rng is None else generator_from(rng),
    )


def _on_heap(arrays: list[tuple[str, NDArray[np.object_]]]) -> tuple[list[Tensor], list[Any]]:
    """As a storage saves these values: it gets a record for each, with a key for each form."""
    if not arrays:
        return [], []
    blank = dict.fromkeys((TEXT, JSON))
    records = [blank] + [blank | {form: value} for form, array in arrays for value in array.flat]
    storage = LazyTensorStorage(len(records), fields={JSON: Json()})
    storage.set(range(len(records)), records)
    saved, sizes = storage.state_dict(), [1, *(array.size for _, array in arrays)]
    columns = {form: c.split(sizes)[1:] for form, c in zip(blank, saved["fields"], strict=True)}
    references = [columns[form][n].view(array.shape) for n, (form, array) in enumerate(arrays)]
    return references, saved["pools"]


@contextmanager
def loading_together(stores: Sequence[Store]) -> Iterator[Outcome]:
    """The stores' buffers take the states that the block drafts, all or none."""
    with Store.all_held(stores), all_or_none() as outcome:
        yield outcome

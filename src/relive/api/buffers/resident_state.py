"""A resident buffer's state, in an ordinary buffer's format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from relive.api.adapters import parts
from relive.api.adapters.transforms import Chain
from relive.api.buffers.backend import State
from relive.api.buffers.state import checked_settings
from relive.api.samplers.base import Sampler
from relive.api.storages.resident import ResidentRecords
from relive.api.writers.base import Writer
from relive.checkpoint.saves import Save
from relive.device.reading import DevicePipeline
from relive.engine.columns import Snapshot
from relive.indexes.usage import CALLS, RETURNED, Usage
from relive.records.items import private_copy
from relive.runtime import callers
from relive.runtime.devices import CPU
from relive.runtime.numbers import UNBOUNDED, whole_number
from relive.runtime.seeds import Seeds

RANDOM_KEY = "_resident_random"  # which an ordinary buffer passes over


@dataclass(frozen=True)
class ResidentState:
    """As `LocalState`. All of it waits, and needs the store held."""

    sampler: Sampler
    writer: Writer
    records: ResidentRecords
    pipeline: DevicePipeline
    chain: Chain

    def copy(self) -> State:
        state: State = private_copy(self._around(self.records.store.snapshot()))
        state["_sampler"] |= parts.named_values(self.sampler)
        state["_writer"] |= parts.named_values(self.writer)
        return state

    def save(self, save: Save, recipe: dict[str, Any]) -> None:
        save.encode(self._around(self.records.snapshot_for(save)) | {"_recipe": recipe})

    def load(self, state: State) -> None:
        store, (batch_size, generator) = self.records.store, checked_settings(state)
        counts, seed = state["_usage"]["arrays"]["counts"].long().tolist(), state.get(RANDOM_KEY)
        if seed is not None:
            seed = whole_number("the random state", seed, -UNBOUNDED - 1)
        elif generator is not None:  # an ordinary buffer's, which then decides the batches here too
            seed = Seeds(generator).digest()
        with store.change() as outcome:
            outcome.keep_state(self.chain.compose)
            self.chain.compose.load_state_dict(state["_transforms"])
            store.restore(state["_storage"])
            self.sampler.load_state_dict(state["_sampler"])
            self.writer.load_state_dict(state["_writer"])
            outcome.if_done(self.pipeline.source.counts.set, counts[CALLS], counts[RETURNED])
            outcome.if_done(self._take_settings, batch_size, generator, seed)
        for check in store.faults.take():  # they were the old state's
            callers.warn(check.message)

    def _around(self, storage: Snapshot) -> State:
        source = self.pipeline.source
        counts = torch.tensor([*map(int, source.counts), 0], device=CPU)
        return {
            "_storage": storage,
            "_sampler": parts.snapshot_of(self.sampler),
            "_writer": {},
            "_usage": {"kind": Usage.kind, "config": {}, "arrays": {"counts": counts}},
            "_transforms": self.chain.compose.state_dict(),
            "_batch_size": self.pipeline.batch_size,
            "_rng": source.seeds.snapshot(),
            "_next_is_none": False,
            "_prefetched": [],
            RANDOM_KEY: int(source.random.counter),
        }

    def _take_settings(
        self, batch_size: int | None, generator: torch.Generator | None, seed: int | None
    ) -> None:
        source, self.pipeline.batch_size = self.pipeline.source, batch_size
        if generator is not None:
            source.seeds = source.seeds.continued_from(generator)
        if seed is not None:
            source.random.counter.set(seed)

"""A buffer's state, taken and restored as a whole."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

from relive.buffers.core import BufferCore
from relive.buffers.prefetch import Batch
from relive.engine.ring import CLEARS
from relive.engine.store import compact_copy
from relive.parts import Part, is_custom
from relive.seeds import generator_from

_SECTIONS = (
    "_storage",
    "_sampler",
    "_writer",
    "_usage",
    "_transforms",
    "_batch_size",
    "_rng",
    "_reading",
)


class Saving(BufferCore):
    def state_dict(self) -> dict[str, Any]:
        """A copy of all that decides the next batches: records, priorities, generator, prefetch."""
        ahead = self._prefetched()
        with self._store.lock:
            state: dict[str, Any] = compact_copy(self._snapshot_all(ahead))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state. One that does not fit raises and changes nothing."""
        if missing := [name for name in _SECTIONS if name not in state_dict]:
            raise ValueError(f"this is not the state of a Relive buffer: it lacks {missing[0]!r}")
        saved_rng, reading = state_dict["_rng"], state_dict["_reading"]
        generator = None if saved_rng is None else generator_from(saved_rng)
        ahead = [Batch(**copy.deepcopy(batch), clears=0) for batch in reading["prefetched"]]
        self._prefetched()
        transforms_before = copy.deepcopy(self._transform.state_dict())
        try:
            with self._store.change():
                self._transform.load_state_dict(state_dict["_transforms"])
                Part.load_state_dict(self, state_dict["_usage"])
                self._sampler.load_state_dict(state_dict["_sampler"])
                self._writer.load_state_dict(state_dict["_writer"])
                self._storage._restore(state_dict["_storage"])
        except BaseException:
            self._transform.load_state_dict(transforms_before)
            raise
        self._batch_size = state_dict["_batch_size"]
        self._next_is_none = reading["next_is_none"]
        if generator is not None:
            ours = self._seeds.generator
            reusable = ours is not None and ours.device == generator.device
            self.set_rng(ours.set_state(generator.get_state()) if ours and reusable else generator)
        self._resume_prefetch(reading["prefetch_size"], ahead)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if self._prefetcher is not None:
            self._resume_prefetch(self._prefetcher.batch_size, self._prefetcher.ready())

    def __getstate__(self) -> dict[str, Any]:
        self._prefetched()
        return vars(self)

    def _prefetched(self) -> list[Batch]:
        """Wait for the background threads. Batches from before an `empty` are dropped."""
        if self._prefetcher is None:
            return []
        ahead = self._prefetcher.ready()
        with self._store.lock:
            current = all(batch.clears == self._store.ring.counters[CLEARS] for batch in ahead)
        if not current:
            self._prefetcher.discard()
        return ahead if current else []

    def _resume_prefetch(self, batch_size: int | None, ahead: list[Batch]) -> None:
        if self._prefetcher is not None:
            with self._store.lock:
                clears = self._store.ring.counters[CLEARS]
            self._prefetcher.put(batch_size, [replace(batch, clears=clears) for batch in ahead])

    def _snapshot_all(self, ahead: list[Batch]) -> dict[str, Any]:
        """With the lock held, `state_dict` without the copy."""
        prefetched = [
            {
                name: copy.deepcopy(getattr(batch, name))
                for name in ("data", "info", "slots", "ran_out")
            }
            for batch in ahead
        ]
        return {
            "_storage": self._storage._snapshot(),
            "_sampler": _snapshot_of(self._sampler),
            "_writer": _snapshot_of(self._writer),
            "_usage": self._snapshot(),
            "_transforms": self._transform.state_dict(),
            "_batch_size": self._batch_size,
            "_rng": self._seeds.snapshot(),
            "_reading": {
                "next_is_none": self._next_is_none,
                "prefetch_size": None if self._prefetcher is None else self._prefetcher.batch_size,
                "prefetched": prefetched,
            },
        }


def _snapshot_of(part: Part) -> dict[str, Any]:
    return part.state_dict() if is_custom(type(part), "state_dict") else part._snapshot()

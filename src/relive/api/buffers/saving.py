"""A buffer's state, taken and restored as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor

from relive.api.buffers.core import BufferCore
from relive.api.parts import Part
from relive.checkpoint.folder import PathLike
from relive.checkpoint.hooks import Hook
from relive.checkpoint.saves import Save, as_checkpoint_error
from relive.checkpoint.torchrl_state import TorchRLCheckpoint, is_torchrl_checkpoint
from relive.engine.store import MID_CALL_MESSAGE, Store
from relive.indexes.usage import CALLS, RETURNED
from relive.pipeline.batch import Batch
from relive.pipeline.delivery import Delivery
from relive.pipeline.prefetch import Job
from relive.records.items import private_copy
from relive.runtime.devices import CPU
from relive.runtime.interrupts import Outcome, all_or_none, contextmanager
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_custom
from relive.runtime.seeds import generator_from
from relive.runtime.torch_modes import ordinary_tensors

_SECTIONS = (
    *("_storage", "_sampler", "_writer", "_usage", "_transforms"),
    *("_batch_size", "_rng", "_next_is_none", "_prefetched"),
)
_BATCH_FIELDS = {"size": int, "slots": Tensor, "info": dict, "ran_out": bool, "data": object}


class _NotForOthers(list[Any]):
    """Prefetched batches belong to this process: another one would serve them a second time."""


ForkingPickler.register(_NotForOthers, lambda _: (list, ()))


class Saving(BufferCore):
    def state_dict(self) -> dict[str, Any]:
        """A copy of all that decides the next batches: records, priorities, generator, prefetch."""
        with self._still() as prefetched:
            state: dict[str, Any] = private_copy(
                self._snapshot_all(self._storage._snapshot(), prefetched)
            )
            for name, part in (("_sampler", self._sampler), ("_writer", self._writer)):
                if not is_custom(type(part), "state_dict"):
                    state[name] |= part._named_values()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state. One that does not fit raises and changes nothing."""
        with self._loading(state_dict):
            pass

    @contextmanager
    def _loading(self, state_dict: dict[str, Any]) -> Iterator[None]:
        """The state is drafted on entry, and takes effect unless the block raises."""
        with loading_together([self]) as outcome:
            self._draft_load(state_dict, outcome)
            yield

    def _draft_load(self, state_dict: dict[str, Any], outcome: Outcome) -> None:
        """Within `loading_together`, make a load part of its `outcome`."""
        if missing := [name for name in _SECTIONS if name not in state_dict]:
            raise ValueError(f"this is not the state of a Relive buffer: it lacks {missing[0]!r}")
        saved_rng = state_dict["_rng"]
        generator = None if saved_rng is None else generator_from(saved_rng)
        batch_size = state_dict["_batch_size"]
        batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        with ordinary_tensors():
            prefetched = [_checked_batch(batch) for batch in state_dict["_prefetched"]]
        self._engine.flush()
        outcome.keep_state(self._transform)
        for part in (self._sampler, self._writer):
            if is_custom(type(part), "state_dict"):  # which the draft does not cover
                outcome.keep_state(part)
        self._transform.load_state_dict(state_dict["_transforms"])
        with self._engine.draft(outcome):
            Part.load_state_dict(self, state_dict["_usage"])
            self._sampler.load_state_dict(state_dict["_sampler"])
            self._writer.load_state_dict(state_dict["_writer"])
            self._storage._restore(state_dict["_storage"])
        next_is_none = state_dict["_next_is_none"] is True
        outcome.if_done(self._take_settings, batch_size, next_is_none, generator)
        outcome.if_done(self._resume_prefetch, prefetched)

    def _take_settings(
        self, batch_size: int | None, next_is_none: bool, generator: torch.Generator | None
    ) -> None:
        self._batch_size, self._next_is_none = batch_size, next_is_none
        if generator is not None:
            self._use_seeds(self._seeds.continued_from(generator))

    def loads(self, path: PathLike, *, allow_pickle: bool = False) -> None:
        """Continue from a checkpoint, be it Relive's or that of a tensor storage of TorchRL 0.15.

        One that is damaged or does not fit changes nothing.
        """
        if not is_torchrl_checkpoint(path):
            return super().loads(path, allow_pickle=allow_pickle)
        with as_checkpoint_error(path):
            self._load_torchrl(TorchRLCheckpoint(path))

    def _load_torchrl(self, saved: TorchRLCheckpoint) -> None:
        if "_engine" not in vars(self) or self._sampler._consumes:
            raise ValueError(
                "a remote or consuming buffer cannot read TorchRL's format; use relive.load"
            )
        storage = self._storage
        rows = saved.storage_state(storage.max_size, storage.ndim, indexed=self._engine.indexed)
        with self._engine.lock:
            state = private_copy(self._snapshot_all({}, []))
        state["_usage"]["arrays"]["counts"][[CALLS, RETURNED]] = torch.tensor(
            saved.usage_counts(), device=CPU
        )
        if "arrays" in (sampler := state["_sampler"]):
            arrays = self._sampler._initial_arrays()
            if self._sampler._has_priorities:
                arrays |= {"settings": sampler["arrays"]["settings"]} | saved.priority_arrays()
            sampler["arrays"] = arrays
        self._load(
            state
            | {
                "_storage": rows,
                "_batch_size": saved.settings.get("batch_size") or self._batch_size,
                "_rng": saved.generator_state(),
                "_next_is_none": False,
            }
        )

    def register_save_hook(self, hook: Hook) -> None:
        """See `Storage.register_save_hook`."""
        self._storage.register_save_hook(hook)

    def register_load_hook(self, hook: Hook) -> None:
        """See `Storage.register_load_hook`."""
        self._storage.register_load_hook(hook)

    def _saved_store(self) -> Store | None:
        return self._storage._saved_store()

    def _save(self, save: Save) -> None:
        save.copy_rows()
        with self._still() as prefetched:
            state = self._snapshot_all(self._storage._snapshot_for(save), prefetched)
            save.encode(self._role, state | {"_recipe": self._recipe()})

    def _load(self, state: dict[str, Any]) -> None:
        self.load_state_dict(self._after_hooks(state))

    def _after_hooks(self, state: dict[str, Any]) -> dict[str, Any]:
        return state | {"_storage": self._storage._hooks.after_load(state["_storage"])}

    def __getstate__(self) -> dict[str, Any]:
        with self._still() as prefetched:
            return vars(self) | {"_prefetched": _NotForOthers(private_copy(prefetched))}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        prefetched = attributes.pop("_prefetched")
        vars(self).update(attributes)
        if prefetched:
            with self._engine.lock:
                self._resume_prefetch(prefetched)

    @contextmanager
    def _still(self) -> Iterator[list[dict[str, Any]]]:
        with held_still([self]) as (prefetched,):
            yield prefetched

    def _prefetched(self) -> list[dict[str, Any]]:
        ring = self._engine.ring
        batches = (job.batch for job in self._queued_jobs() if job.error is None)
        return [self._as_saved(b) for b in batches if not ring.cleared_since(b.chosen_at)]

    def _as_saved(self, batch: Batch) -> dict[str, Any]:
        saved = {name: getattr(batch, name) for name in _BATCH_FIELDS}
        if (delivery := self._placing()) is not None:
            saved["data"] = delivery.taken_back(batch.data)
        return saved

    def _deliver_again(self, batch: Batch) -> None:
        if (delivery := self._placing()) is not None:
            batch.data = delivery(batch.data)

    def _placing(self) -> Delivery | None:
        """What decides where a batch lies, unless that is left to the user's code."""
        device = self._engine.columns.device
        has_code = self._transform._on_read or self._collate_fn is not None
        if self._delivery is not None or device in (None, CPU) or has_code:
            return self._delivery
        return Delivery(device=device)

    def _resume_prefetch(self, prefetched: list[dict[str, Any]]) -> None:
        self._discard_prefetched()
        if self._prefetcher is not None:
            now, self._prefetcher.steps = self._engine.ring.now(), self._transform._on_read
            batches = (Batch(**saved, chosen_at=now) for saved in prefetched)
            self._prefetcher.jobs.extend(Job(batch, self._deliver_again) for batch in batches)

    def _snapshot_all(
        self, storage: dict[str, Any], prefetched: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """With the lock held, `state_dict` without the copy."""
        return {
            "_storage": storage,
            "_sampler": _snapshot_of(self._sampler),
            "_writer": _snapshot_of(self._writer),
            "_usage": self._snapshot(),
            "_transforms": self._transform.state_dict(),
            "_batch_size": self._batch_size,
            "_rng": self._seeds.snapshot(),
            "_next_is_none": self._next_is_none,
            "_prefetched": prefetched,
        }


def all_locked(buffers: Sequence[BufferCore]) -> AbstractContextManager[Any]:
    return Store.all_held([buffer._engine for buffer in buffers])


@contextmanager
def loading_together(buffers: Sequence[Saving]) -> Iterator[Outcome]:
    """The buffers take the states that the block drafts, all or none."""
    with all_locked(buffers), all_or_none() as outcome:
        yield outcome


@contextmanager
def held_still(buffers: Sequence[Saving]) -> Iterator[list[list[dict[str, Any]]]]:
    """Hold the locks at an instant when every prefetched batch is complete; give each buffer's."""
    for buffer in buffers:
        if buffer._engine.is_held() and not buffer._engine.user_holds:
            raise RuntimeError(MID_CALL_MESSAGE)
        buffer._check_can_wait_for_jobs()
    while True:
        with all_locked(buffers):
            if all(job.done for buffer in buffers for job in buffer._queued_jobs()):
                yield [buffer._prefetched() for buffer in buffers]
                return
        for buffer in buffers:
            buffer._finished_jobs()


def _checked_batch(saved: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(saved[name], kind) for name, kind in _BATCH_FIELDS.items()):
        raise ValueError("a saved prefetched batch is invalid")
    return {name: private_copy(saved[name]) for name in _BATCH_FIELDS}


def _snapshot_of(part: Part) -> dict[str, Any]:
    return part.state_dict() if is_custom(type(part), "state_dict") else part._snapshot()

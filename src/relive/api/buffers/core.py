"""A buffer's parts and settings."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

import torch
from typing_extensions import Self

from relive.api.arguments import Argument
from relive.api.buffers.collate import InPlaceSampler
from relive.api.buffers.combinations import check_consuming, check_order
from relive.api.parts import Part
from relive.api.recipes import recipe_of
from relive.api.samplers.base import Sampler
from relive.api.samplers.consuming import ConsumingSampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.storages.builtin import BuiltinStorage
from relive.api.storages.checkpointers import StorageCheckpointerBase, checked_checkpointer
from relive.api.storages.lists import ListStorage
from relive.api.units.base import SampleUnit, Transition
from relive.api.writers.base import Writer
from relive.api.writers.round_robin import RoundRobinWriter
from relive.engine.header import ON_TRIAL
from relive.engine.ring import WRITTEN
from relive.engine.store import Store
from relive.indexes.usage import CALLS, RETURNED, Usage
from relive.pipeline.delivery import delivery_for
from relive.pipeline.prefetch import Job, Prefetcher
from relive.pipeline.transforms import Compose, DelayedChain, Inverted, Transform, chain_of
from relive.runtime.devices import Device
from relive.runtime.interrupts import all_or_none, contextmanager, finish
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_built_in, is_custom, is_torchrls
from relive.runtime.seeds import Seeds

T = TypeVar("T")

ROLES = ("storage", "sampler", "sample_unit", "writer")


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


class BufferCore(Part):
    _role = "buffer"
    _index_type = Usage
    _saved_options: ClassVar[tuple[str, ...]] = ("batch_size", "dim_extend", "prefetch")
    _shown_options: ClassVar[tuple[str, ...]] = ()  # by `repr`
    _owns_recipe = True  # false of a buffer that attached to another's storage
    _alive = True
    _default_writer: ClassVar[type[Writer]] = RoundRobinWriter

    collate_fn = Argument(lambda self: self._collate_fn, lambda self, f: self._set_collate_fn(f))
    generator = Argument(lambda self: self._rng, lambda self, generator: self.set_rng(generator))
    pin_memory = Argument(is_given=lambda self: self._delivery and self._delivery.pins)
    output_device = Argument(is_given=lambda self: self._delivery and self._delivery.device)
    consume_after_n_samples = Argument(is_given=lambda self: self._sampler._consumes)
    transform_factory = Argument()
    checkpointer = Argument(
        lambda self: self._storage.checkpointer,
        lambda self, given: self._storage._set_checkpointer(given),
    )

    def __init__(
        self,
        storage: Storage | Callable[[], Storage] | None = None,
        sampler: Sampler | Callable[[], Sampler] | None = None,
        writer: Writer | Callable[[], Writer] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        prefetch: int | None = None,
        transform: Transform | None = None,
        *,
        sample_unit: SampleUnit | Callable[[], SampleUnit] | None = None,
        transform_factory: Callable[[], Transform] | None = None,
        batch_size: int | None = None,
        dim_extend: int | None = None,
        output_device: Device | None = None,
        checkpointer: StorageCheckpointerBase | None = None,
        generator: torch.Generator | None = None,
        consume_after_n_samples: int | None = None,
        shared: bool = False,
        compilable: bool | None = None,
        delayed_init: bool | None = None,
        service_backend: str = "direct",
        service_backend_options: dict[str, Any] | None = None,
        transport: str = "auto",
        transport_options: None = None,
    ) -> None:
        if service_backend != "direct":
            raise ValueError(f"service_backend must be 'direct' or 'ray'; got {service_backend!r}")
        if service_backend_options or transport_options or transport not in ("auto", "direct"):
            raise ValueError("a transport, and options for it, need service_backend='ray'")
        checkpointer = None if checkpointer is None else checked_checkpointer(checkpointer)
        if consume_after_n_samples is not None:
            if type(make_part("sampler", sampler, Sampler, RandomSampler)) is not RandomSampler:
                raise ValueError("consume_after_n_samples makes the sampler, so give no other")
            sampler = ConsumingSampler(consume_after_n_samples)
        if transform is not None and transform_factory is not None:
            raise TypeError("pass transform or transform_factory, not both")
        self._transform = (
            DelayedChain(transform_factory or Compose)
            if delayed_init and transform is None
            else chain_of(transform if transform_factory is None else transform_factory())
        )
        self._batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        depth = prefetch_depth(prefetch)
        self._prefetcher = Prefetcher(depth) if depth else None
        self._collate_fn = self._checked_collate(collate_fn)
        self._delivery = delivery_for(pin_memory, output_device)
        self._given_dim_extend = (
            None if dim_extend is None else whole_number("dim_extend", dim_extend, 0)
        )
        self._seeds = Seeds(generator)
        self._unit: SampleUnit = make_part("sample_unit", sample_unit, SampleUnit, Transition)
        self._expands = type(self._unit) is not Transition
        self._ran_out = False  # whether the batch last returned ended an epoch
        self._next_is_none = False
        self._assemble(
            make_part("storage", storage, Storage, default_storage),
            make_part("sampler", sampler, Sampler, RandomSampler),
            make_part("writer", writer, Writer, self._default_writer),
        )
        self._storage._set_checkpointer(checkpointer)
        if shared:
            self.share()
        self._leave_recipe()
        self._engine.arena.words[ON_TRIAL] = 0

    def _assemble(self, storage: Storage, sampler: Sampler, writer: Writer) -> None:
        if not hasattr(storage, "_engine"):
            raise TypeError(
                f"{type(storage).__name__}.__init__ must call super().__init__(max_size)"
            )
        check_order(sampler, self._unit, writer)
        if sampler._consumes:
            check_consuming(
                storage,
                self._unit,
                writer,
                prefetch=self.prefetch,
                dim_extend=self._given_dim_extend,
            )
        writer.register_storage(storage)
        self._unit._bind(storage._engine)
        sampler._bind(storage._engine)
        self._bind(storage._engine)
        self._storage, self._sampler, self._writer = storage, sampler, writer
        self._engine = storage._engine
        given = self._given_dim_extend
        self._dim_extend = storage.ndim - 1 if given is None else given
        self._has_own_parts = (
            not isinstance(storage, BuiltinStorage)
            or is_custom(type(writer), "add", "extend")
            or is_custom(type(sampler), "add", "extend", "mark_update", "default_priority")
        )
        self._has_local_state = sampler.requires_shared_state or writer.requires_shared_state
        self._guards_sampling = self._has_local_state or not self._alive
        if self._seeds.generator is not None:
            self._use_seeds(self._seeds)

    @contextmanager
    def _changing_parts(self, *new_parts: object) -> Iterator[None]:
        """If the block raises, this buffer and its parts stay as they were."""
        with all_or_none() as outcome:
            outcome.keep_attributes(self, self._sampler, self._writer, self._unit, *new_parts)
            outcome.if_done(self._drop_jobs, self._engine)
            outcome.if_done(self._leave_recipe)
            yield

    @property
    def storage(self) -> Storage:
        return self._storage

    @property
    def sampler(self) -> Sampler:
        return self._sampler

    @property
    def writer(self) -> Writer:
        return self._writer

    @property
    def sample_unit(self) -> SampleUnit:
        return self._unit

    @property
    def transform(self) -> Compose:
        return self._transform

    @property
    def batch_size(self) -> int | None:
        return self._batch_size

    @property
    def prefetch(self) -> int:
        return 0 if self._prefetcher is None else self._prefetcher.depth

    @property
    def initialized(self) -> bool:
        """False with `delayed_init` and no `transform`, until the first write or read."""
        return not isinstance(self._transform, DelayedChain) or self._transform.is_made

    @property
    def dim_extend(self) -> int:
        """The dimension of `extend`'s input that counts steps; by default the storage's last."""
        return self._dim_extend

    @dim_extend.setter
    def dim_extend(self, value: int) -> None:
        value = whole_number("dim_extend", value, 0)
        if self._sampler._consumes:
            parts = self._storage, self._unit, self._writer
            check_consuming(*parts, prefetch=self.prefetch, dim_extend=value)
        self._given_dim_extend = self._dim_extend = value

    @property
    def write_count(self) -> int:
        """The steps written to the storage so far, including those since overwritten."""
        with self._engine.lock:
            count: int = self._engine.ring.counters[WRITTEN]
            return count

    def __len__(self) -> int:
        with self._engine.lock:
            if self._sampler._consumes:
                return self._sampler._available(self._storage, 1)
            return len(self._storage)

    def set_storage(
        self,
        storage: Storage | Callable[[], Storage],
        collate_fn: Callable[[Any], Any] | None = None,
    ) -> Storage:
        """Use another storage, and `collate_fn` if one is given. Returns the previous storage."""
        previous, collate_fn = self._storage, self._checked_collate(collate_fn)
        storage = make_part("storage", storage, Storage)
        with self._changing_parts():
            self._assemble(storage, self._sampler, self._writer)
            self._collate_fn = collate_fn or self._collate_fn
        return previous

    def set_sampler(self, sampler: Sampler | Callable[[], Sampler]) -> Sampler:
        """Use another sampler. Returns the previous one."""
        previous, sampler = self._sampler, make_part("sampler", sampler, Sampler)
        with self._changing_parts(sampler):
            self._assemble(self._storage, sampler, self._writer)
        return previous

    def set_writer(self, writer: Writer | Callable[[], Writer]) -> Writer:
        """Use another writer. Returns the previous one."""
        previous, writer = self._writer, make_part("writer", writer, Writer)
        with self._changing_parts(writer):
            self._assemble(self._storage, self._sampler, writer)
        return previous

    def set_rng(self, generator: torch.Generator | None) -> None:
        """Draw from `generator`, or with None from torch's global generator."""
        seeds = Seeds(generator)
        with self._changing_parts():
            self._use_seeds(seeds)

    def append_transform(self, transform: Transform, *, invert: bool = False) -> Self:
        """Add a last transform. With `invert` it applies on write, and its `inv` on read."""
        return self.insert_transform(len(self._transform), transform, invert=invert)

    def insert_transform(self, index: int, transform: Transform, *, invert: bool = False) -> Self:
        """`append_transform`, at a position, as in `list.insert`."""
        with self._changing_parts(self._transform):
            self._transform.insert(index, Inverted(transform) if invert else transform)
        return self

    @property
    def shared(self) -> bool:
        """Whether other processes that get this buffer use the same records and state."""
        return self._engine.shared

    def share(self, shared: bool = True) -> Self:
        """Move to shared memory, so that processes which get the buffer from now on use this one.

        They may get it by a fork or through `multiprocessing`. One on disk is always shared.
        """
        if shared:
            self._check_own_parts_shareable()
            self._engine.share()
        elif self.shared:
            raise ValueError("a shared buffer stays shared; copy.deepcopy makes an independent one")
        return self

    def stats(self) -> dict[str, Any]:
        """Sizes and counters, read at one instant."""
        with self._engine.lock:
            size, ring = len(self), self._engine.ring
            counts, capacity = self._state_in(self._engine).counts, ring.period * ring.lanes
            return {
                "size": size,
                "storage_size": len(self._storage),
                "sampleable_size": size,
                "write_count": self.write_count if self._writer._counts_writes else 0,
                "sample_calls": counts[CALLS],
                "samples_returned": counts[RETURNED],
                "prefetch_queue_size": len(self._queued_jobs()),
                "initialized": self.initialized,
                "capacity": capacity,
                "utilization": len(self._storage) / capacity,
            } | self._storage._stats()

    def __repr__(self) -> str:
        names = [
            *self._shown_options,
            "storage",
            "sampler",
            "writer",
            *["transform"] * (not self.initialized or bool(self._transform)),
            "batch_size",
        ]
        lines = "".join(f"    {name}={getattr(self, name)!r},\n" for name in names)
        return f"{type(self).__name__}(\n{lines}    size={len(self)},\n)"

    def _use_seeds(self, seeds: Seeds) -> None:
        self._seeds = self._sampler._seeds = self._writer._seeds = self._unit._seeds = seeds

    def _check_own_parts_shareable(self) -> None:
        for part in (self._sampler, self._writer):
            if part.requires_shared_state:
                raise RuntimeError(
                    f"other processes would not see the state of {type(part).__name__}; "
                    "if it keeps none, set requires_shared_state = False on it"
                )

    def _check_process(self) -> None:
        if self.shared and self._engine.home != os.getpid():
            self._check_own_parts_shareable()

    def _recipe(self) -> dict[str, Any]:
        """What `relive.load` and `relive.attach` need to make this buffer again."""
        options = {name: getattr(self, name) for name in self._saved_options}
        recipe = recipe_of(
            next(filter(is_built_in, type(self).__mro__)), options, self._bound().name
        )
        code = {"transform": len(self._transform), "collate_fn": self._collate_fn}
        parts = {role: getattr(self, role)._recipe() for role in ROLES}
        return recipe | parts | {"code": [name for name, given in code.items() if given]}

    def _leave_recipe(self) -> None:
        """A file holds the recipe of the first buffer that used it."""
        store = self._engine
        with store.lock:
            if store.arena.memory.on_disk and self._owns_recipe:
                recipe, left = self._recipe(), store.arena.meta.get("recipe")
                if left is None or (left["state"] == recipe["state"] and left != recipe):
                    with store.change():
                        store.arena.meta["recipe"] = recipe

    def _discard_prefetched(self) -> None:
        if self._prefetcher is not None and self._prefetcher.jobs:
            finish(self._drop_jobs, self._engine)

    def _drop_jobs(self, store: Store) -> None:
        if self._prefetcher is not None:
            with store.lock:
                for job in self._prefetcher.jobs:
                    store.deferred.pop(job.batch, None)
                self._prefetcher.jobs.clear()

    def _queued_jobs(self) -> list[Job]:
        return [] if self._prefetcher is None else list(self._prefetcher.jobs)

    def _check_can_wait_for_jobs(self) -> None:
        if self._prefetcher is not None and self._engine.user_holds and self._engine.is_held():
            raise RuntimeError(
                "prefetch threads wait for _replay_lock, so its holder cannot sample or save a "
                "buffer that prefetches; those calls lock by themselves"
            )

    def _finished_jobs(self) -> list[Job]:
        """Those that are queued now, once they are done. It must not hold the lock."""
        self._check_can_wait_for_jobs()
        with self._engine.lock:
            jobs = self._queued_jobs()
        for job in jobs:
            assert self._prefetcher is not None
            self._prefetcher.wait_for(job)
        return jobs

    def _set_collate_fn(self, collate_fn: Any) -> None:
        with self._changing_parts():
            self._collate_fn = self._checked_collate(collate_fn)

    def _checked_collate(self, collate_fn: Any) -> Callable[[Any], Any] | None:
        if collate_fn is not None and not callable(collate_fn):
            raise TypeError(f"collate_fn must be callable; got {type(collate_fn).__name__}")
        if isinstance(collate_fn, InPlaceSampler) and self._prefetcher is not None:
            raise ValueError("prefetch would overwrite InPlaceSampler's output while it is in use")
        checked: Callable[[Any], Any] | None = collate_fn
        return checked

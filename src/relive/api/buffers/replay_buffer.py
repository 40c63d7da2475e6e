"""The general buffer, of which the others are presets."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch
from torch import Tensor
from typing_extensions import Self

from relive.api.adapters.storages import resident_records_of, set_checkpointer
from relive.api.adapters.transforms import Chain, Compose, Inverted, chain_for, chain_of
from relive.api.arguments import Argument, InitSignature, alias_of
from relive.api.buffers.arguments import (
    as_keys,
    checked_collate,
    default_storage,
    make_part,
    prefetch_depth,
)
from relive.api.buffers.backend import Backend, State
from relive.api.buffers.exports import Exporter
from relive.api.buffers.local import LocalBackend, Parts, Preset
from relive.api.buffers.queries import Predicate
from relive.api.buffers.replay_lock import ReplayLock
from relive.api.buffers.resident import ResidentBackend
from relive.api.buffers.resizing import after_hooks, local_state
from relive.api.buffers.trajectory import Trajectory
from relive.api.buffers.updates import ConditionalUpdateResult, Update, as_future, entries_in
from relive.api.checkpointed import Checkpointed
from relive.api.samplers.base import Sampler
from relive.api.samplers.consuming import ConsumingSampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.storages.checkpointers import StorageCheckpointerBase, checked_checkpointer
from relive.api.units.base import SampleUnit, Transition
from relive.api.writers.base import Writer
from relive.api.writers.round_robin import RoundRobinWriter
from relive.checkpoint.folder import PathLike
from relive.checkpoint.hooks import Hook
from relive.checkpoint.saves import MemberName, as_checkpoint_error, loading
from relive.checkpoint.torchrl_state import TorchRLCheckpoint, is_torchrl_checkpoint
from relive.engine.header import ON_TRIAL
from relive.pipeline.base import Transform
from relive.pipeline.delivery import delivery_for
from relive.pipeline.rate_limit import limit_for
from relive.pipeline.reading import size_of_batch
from relive.records.items import count_records
from relive.records.structure import NestedKey, as_path
from relive.runtime.deadlines import Cancelled, Event, within
from relive.runtime.devices import Device
from relive.runtime.eager import traceable
from relive.runtime.interrupts import Expired, all_or_none
from relive.runtime.numbers import whole_number
from relive.runtime.origins import built_in_base, is_custom
from relive.runtime.seeds import Seeds
from relive.selectors.base import UsedUp

if TYPE_CHECKING:
    from relive.api.dataloader import ReplayBufferDataset

T = TypeVar("T")


class _PrivateName(Argument):
    """Assigning it takes effect in subclasses too. Before the constructor it is a plain value."""

    def __get__(self, holder: Any, owner: type) -> Any:
        if holder is None or self._read is None:
            return self
        if "_buffer_backend" not in vars(holder) and self._name in vars(holder):
            return vars(holder)[self._name]
        return self._read(holder)

    def __set__(self, holder: Any, value: Any) -> None:
        if "_buffer_backend" in vars(holder) and self._write is not None:
            self._write(holder, value)
        else:
            vars(holder)[self._name] = value


def _private_part(role: str) -> _PrivateName:
    """It passes by a subclass's own methods, which may use this name themselves."""
    return _PrivateName(
        attrgetter(f"_buffer_backend.{role}"),
        lambda buffer, part: getattr(built_in_base(type(buffer)), f"set_{role}")(buffer, part),
    )


def _set_min_size(backend: Backend, size: int | None) -> None:
    with all_or_none() as outcome:
        backend.set_rate_limit(limit_for(size), outcome)


class ReplayBuffer(Checkpointed):
    """Keeps records and serves batches of them. Safe to use from several threads.

    Args:
        storage: where records are kept; by default `ListStorage(1000)`.
        sampler: chooses the records of a batch; by default `RandomSampler`.
        writer: chooses where a new record goes; by default `RoundRobinWriter`.
            Each of these three may also be a function that returns one.
        sample_unit: expands each chosen record, as into a sequence or an n-step transition.
        collate_fn: makes a batch of what the storage returns; by default a list is stacked.
        pin_memory: return batches in pinned memory.
        prefetch: how many batches to make ahead on background threads.
        transform: applied to what is read; its `inv` method, if any, to what is written.
        transform_factory: a function that returns the transform.
        delayed_init: call that function only when the buffer is first used, so that each process
            which gets the buffer by then makes its own.
        checkpointer: becomes the storage's.
        batch_size: the default for `sample`; iteration needs it.
        min_size: nothing is served while the buffer holds fewer records than this.
        dim_extend: the dimension of `extend`'s input that counts steps.
        output_device: where batches go after the transforms; with `prefetch`, ahead of time.
        generator: the source of randomness; by default torch's global generator.
        consume_after_n_samples: short for `sampler=ConsumingSampler(n)`.
        shared: call `share`, so that other processes can use the buffer.
        service_backend: `"ray"` makes a `RayReplayBuffer` of this class, with
            `service_backend_options` as its further arguments.

    >>> import torch
    >>> from relive import LazyTensorStorage
    >>> buffer = ReplayBuffer(storage=LazyTensorStorage(1000), batch_size=32)
    >>> buffer.extend({"observation": torch.zeros(3, 4), "reward": torch.ones(3)})
    tensor([0, 1, 2])
    >>> buffer.sample()["observation"].shape
    torch.Size([32, 4])
    """

    _role = "buffer"
    _default_writer: ClassVar[type[Writer]] = RoundRobinWriter
    _shown_options: ClassVar[tuple[str, ...]] = ()  # by `repr`
    _buffer_backend: Backend

    _engine = property(lambda self: self._buffer_backend.pipeline.store)

    requires_shared_state = False
    collate_fn = alias_of("_collate_fn")
    generator = alias_of("_rng")
    pin_memory = Argument(is_given=lambda self: self._delivers("pins"))
    output_device = Argument(is_given=lambda self: self._delivers("device"))
    consume_after_n_samples = Argument(is_given=lambda self: type(self.sampler) is ConsumingSampler)
    transform_factory = Argument()
    min_size: Any = Argument(
        lambda self: getattr(self._buffer_backend.pipeline.source.rate_limit, "min_size", None),
        lambda self, size: _set_min_size(self._buffer_backend, size),
    )
    checkpointer = Argument(
        lambda self: self.storage.checkpointer,
        lambda self, given: set_checkpointer(self.storage, given),
    )

    # TorchRL's private names, which its users' programs rely on.
    _storage, _sampler, _writer = map(_private_part, ("storage", "sampler", "writer"))
    _transform = _PrivateName(
        lambda self: self._buffer_backend.chain.compose,
        lambda self, given: setattr(self._buffer_backend.chain, "compose", chain_of(given)),
    )
    _collate_fn = _PrivateName(
        lambda self: self._buffer_backend.pipeline.source.collate_fn,
        lambda self, given: self._buffer_backend.set_collate_fn(
            checked_collate(given, self.prefetch)
        ),
    )
    _rng = _PrivateName(
        lambda self: self._buffer_backend.pipeline.source.seeds.generator,
        lambda self, given: built_in_base(type(self)).set_rng(self, given),
    )
    _batch_size = _PrivateName(
        lambda self: self._buffer_backend.pipeline.batch_size,
        lambda self, size: setattr(self._buffer_backend.pipeline, "batch_size", size),
    )
    _dim_extend = _PrivateName(
        lambda self: self._buffer_backend.dim_extend,
        lambda self, dim: self._buffer_backend.set_dim_extend(dim),
    )
    _replay_lock = Argument(lambda self: ReplayLock(self._engine))
    _write_lock = Argument(lambda self: self._replay_lock)

    __signature__ = InitSignature()

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        if options.get("service_backend") != "ray":
            return super().__new__(cls)
        del options["service_backend"]
        options |= options.pop("service_backend_options", None) or {}
        remote: Self = cls.as_remote(options.pop("remote_config", None))(*arguments, **options)
        return remote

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
        min_size: int | None = None,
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
        chain = Chain(chain_for(transform, transform_factory, delayed=bool(delayed_init)))
        depth = prefetch_depth(prefetch)
        options: dict[str, Any] = {
            "batch_size": None if batch_size is None else whole_number("batch_size", batch_size),
            "dim_extend": None if dim_extend is None else whole_number("dim_extend", dim_extend, 0),
            "collate_fn": checked_collate(collate_fn, depth),
            "delivery": delivery_for(pin_memory, output_device),
        }
        seeds, preset = Seeds(generator), self._buffer_preset
        preset.rate_limit = limit_for(min_size) or preset.rate_limit
        unit: SampleUnit = make_part("sample_unit", sample_unit, SampleUnit, Transition)
        parts = Parts(
            make_part("storage", storage, Storage, default_storage),
            make_part("sampler", sampler, Sampler, RandomSampler),
            unit,
            make_part("writer", writer, Writer, self._default_writer),
        )
        kind = LocalBackend if resident_records_of(parts.storage) is None else ResidentBackend
        backend = kind(parts, preset, chain, seeds, prefetch=depth, **options)
        self._buffer_backend = backend
        set_checkpointer(parts.storage, checkpointer)
        if shared:
            self.share()
        if isinstance(backend, LocalBackend):
            if preset.rate_limit is not None and is_custom(type(self), "__len__", "write_count"):
                backend.limit_by(self)
            backend.leave_recipe()
            backend.store.arena.words[ON_TRIAL] = 0

    @classmethod
    def as_remote(cls, remote_config: Mapping[str, Any] | None = None) -> Callable[..., Any]:
        """What makes a `RayReplayBuffer` of this class, when it or its `remote` is called."""
        from relive.distributed.buffer import RayReplayBuffer

        make = functools.partial(
            RayReplayBuffer, replay_buffer_cls=cls, remote_config=remote_config
        )
        vars(make)["remote"] = functools.partial(make)
        return make

    # Parts and settings

    @property
    def storage(self) -> Storage:
        return self._buffer_backend.storage

    @property
    @traceable
    def sampler(self) -> Sampler:
        return self._buffer_backend.sampler

    @property
    @traceable
    def writer(self) -> Writer:
        return self._buffer_backend.writer

    @property
    def sample_unit(self) -> SampleUnit:
        return self._buffer_backend.sample_unit

    @property
    def transform(self) -> Compose:
        return self._buffer_backend.chain.compose

    @property
    @traceable
    def batch_size(self) -> int | None:
        return self._buffer_backend.pipeline.batch_size

    @property
    def prefetch(self) -> int:
        return self._buffer_backend.pipeline.prefetch

    @property
    def initialized(self) -> bool:
        """False with `delayed_init` and no `transform`, until the first write or read."""
        return self._buffer_backend.chain.is_made

    @property
    def dim_extend(self) -> int:
        """The dimension of `extend`'s input that counts steps; by default the storage's last."""
        return self._buffer_backend.dim_extend

    @dim_extend.setter
    def dim_extend(self, value: int) -> None:
        self._buffer_backend.set_dim_extend(whole_number("dim_extend", value, 0))

    def set_storage(
        self, storage: Storage | Callable[[], Storage], collate_fn: Transform | None = None
    ) -> Storage:
        """Use another `storage`, and `collate_fn` if one is given. Returns the previous storage."""
        previous, collate_fn = self.storage, checked_collate(collate_fn, self.prefetch)
        self._buffer_backend.set_parts(
            make_part("storage", storage, Storage), collate_fn=collate_fn
        )
        return previous

    def set_sampler(self, sampler: Sampler | Callable[[], Sampler]) -> Sampler:
        """Use another `sampler`. Returns the previous one."""
        previous = self.sampler
        self._buffer_backend.set_parts(sampler=make_part("sampler", sampler, Sampler))
        return previous

    def set_writer(self, writer: Writer | Callable[[], Writer]) -> Writer:
        """Use another `writer`. Returns the previous one."""
        previous = self.writer
        self._buffer_backend.set_parts(writer=make_part("writer", writer, Writer))
        return previous

    def set_rng(self, generator: torch.Generator | None) -> None:
        """Draw from `generator`, or with None from torch's global generator."""
        self._buffer_backend.set_seeds(Seeds(generator))

    def append_transform(self, transform: Transform, *, invert: bool = False) -> Self:
        """Add a last `transform`. With `invert` it applies on write, and its `inv` on read."""
        return self.insert_transform(len(self.transform), transform, invert=invert)

    def insert_transform(self, index: int, transform: Transform, *, invert: bool = False) -> Self:
        """`append_transform`, at position `index`, as in `list.insert`."""
        self._buffer_backend.insert_transform(index, Inverted(transform) if invert else transform)
        return self

    # Counts

    def __len__(self) -> int:
        return self._buffer_backend.length()

    @property
    def write_count(self) -> int:
        """The steps written to the storage so far, including those since overwritten."""
        return self._buffer_backend.write_count()

    def stats(self) -> dict[str, Any]:
        """Sizes and counters, read at one instant."""
        stats = self._buffer_backend.stats()
        if is_custom(type(self), "__len__"):
            stats["size"] = stats["sampleable_size"] = len(self)
        for name in ("write_count", "initialized"):
            if is_custom(type(self), name):
                stats[name] = getattr(self, name)
        return stats

    # Writing

    @traceable
    def add(self, data: Any) -> Any:
        """Write the record `data` and return its index, or None if the writer turns it down.

        Invalid data raises and changes nothing.
        """
        return self._buffer_backend.add(data)

    @traceable
    def extend(self, data: Any, *, update_priority: bool | None = None) -> Tensor:
        """Write a batch and return its indices; -1 marks a record that the writer turned down.

        Invalid data raises and changes nothing.

        Args:
            data: a list is a sequence of records. In anything else, dimension `dim_extend` of
                every tensor counts them.
            update_priority: for a `TensorDictReplayBuffer`.
        """
        return self._buffer_backend.extend(data, update_priority)

    @traceable
    def update_priority(self, index: Any, priority: Any) -> None:
        """Set the priorities at `index`, from one `priority` or one for each.

        Negative indices are skipped and the last duplicate wins. An index past the stored records,
        or a priority that is negative or not finite, raises and changes nothing.
        """
        self._buffer_backend.update_priority(index, priority)

    @traceable
    def mark_update(self, index: Any) -> None:
        """Give the records at `index` the priority of new ones."""
        self._buffer_backend.mark_update(index)

    def empty(self, empty_write_count: bool = True) -> None:
        """Forget every record, and with `empty_write_count` their number. The fields stay."""
        self._buffer_backend.empty(empty_write_count)

    # Sampling

    @traceable
    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        *,
        wait: bool = False,
        timeout: float | None = None,
        cancel_event: Event | None = None,
        keys: Iterable[NestedKey] | None = None,
    ) -> Any:
        """A batch of fresh tensors.

        Args:
            batch_size: by default the buffer's.
            return_info: also return a dict with the records' `index` and more.
            wait: sleep until there can be a batch.
            timeout: any wait, be it for the lock or for a prefetched batch, raises `TimeoutError`
                once the call has taken this many seconds.
            cancel_event: any wait raises `RuntimeError` once this is set.
            keys: gather and decode only these entries, which are all that transforms get.
        """
        pipeline, paths = self._buffer_backend.pipeline, None if keys is None else as_keys(keys)
        if timeout is None and cancel_event is None:
            batch = pipeline.sample(batch_size, paths, wait)
        else:
            batch = within(timeout, cancel_event, pipeline.sample, batch_size, paths, wait)
        return (batch.data, pipeline.info_of(batch)) if return_info else batch.data

    def can_sample(self, batch_size: int | None = None) -> bool:
        """Whether `sample(batch_size)` would give a batch now."""
        return self._buffer_backend.pipeline.can_sample(size_of_batch(batch_size, self.batch_size))

    def wait_until_sampleable(
        self,
        min_items: int | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> bool:
        """Sleep until `can_sample(min_items)`. False after `timeout` seconds or `cancel_event`."""
        size = size_of_batch(min_items, self.batch_size)
        try:
            within(timeout, cancel_event, self._buffer_backend.pipeline.wait_until_sampleable, size)
        except (Expired, Cancelled):
            return False
        return True

    def __iter__(self) -> Iterator[Any]:
        """Batches of `batch_size` records: until an epoch ends, or all records are consumed."""
        size_of_batch(None, self.batch_size)
        while True:
            try:
                batch = self.sample()
            except UsedUp:
                return
            last = self._buffer_backend.pipeline.ran_out
            yield batch
            if last:
                return

    def next(self) -> Any:
        """The next batch, or None: once at the end of each epoch, and while all is consumed."""
        pipeline = self._buffer_backend.pipeline
        if pipeline.next_is_none:
            pipeline.next_is_none = False
            return None
        try:
            batch = self.sample()
        except UsedUp:
            return None
        pipeline.next_is_none = pipeline.ran_out
        return batch

    def as_dataset(self, *, num_batches: int | None = None, **options: Any) -> ReplayBufferDataset:
        """An iterable dataset of batches, for a DataLoader; see `ReplayBufferDataset`."""
        from relive.api.dataloader import ReplayBufferDataset

        return ReplayBufferDataset(self, num_batches=num_batches, **options)

    # Stored records

    def __getitem__(self, index: Any) -> Any:
        """Records by position, or one key of all of them.

        Slices and keys give writable views, unless a transform applies; all else gives copies.
        """
        return self._buffer_backend.get(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Edit stored records, or one key of all of them. Their priorities stay as they are."""
        self._buffer_backend.set(index, value)

    def set_(self, key: NestedKey, value: Any) -> Self:
        """Set one `key` of every stored record to `value`."""
        self[as_path(key)] = value
        return self

    def set_at_(self, key: NestedKey, value: Any, index: Any) -> Self:
        """Set one `key` of the records at `index` to `value`."""
        self._buffer_backend.set_at(as_path(key), value, index)
        return self

    def update_(
        self,
        input_dict_or_td: Any,
        clone: bool = False,
        *,
        keys_to_update: Iterable[NestedKey] | None = None,
    ) -> Self:
        """Set several keys of every record, all or none.

        Args:
            input_dict_or_td: their values, which are copied whatever `clone` is.
            keys_to_update: take only these from it.
        """
        self._buffer_backend.update(entries_in(input_dict_or_td, keys_to_update))
        return self

    @traceable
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
        update = Update(index, generation, entries_in(patch), version_key, version, require_newer)
        return self._buffer_backend.update_if_present(update)

    def submit_update_if_present(self, **arguments: Any) -> Future[ConditionalUpdateResult]:
        """`update_if_present` as a future. It is done when this returns.

        Batches that were prefetched by then may still hold the old values.
        """
        return as_future(lambda: self.update_if_present(**arguments))

    def read_all_in_order(self, end: int | None = None) -> Any:
        """`buffer[:end]`: the records in slot order."""
        return self[:end]

    def write_all(self, data: Any, end: int | None = None) -> None:
        """`buffer[:end] = data`, by default for as many records as `data` has."""
        self[: count_records(data) if end is None else end] = data

    def query(
        self, predicate: Predicate | None = None, *, trajectory_key: NestedKey | None = None
    ) -> list[Trajectory]:
        """Copies of the episodes that `predicate` accepts, or of all: lane by lane, oldest first.

        As in sampling, a change of writer may end an episode. Other calls wait for the query.

        Transforms see a step at most once. Those that the predicate depends on run first, on
        batches of whole episodes; the rest run only on each match. A predicate made of `traj`
        depends on the transforms without `out_keys`, and those that write what it names.

        Args:
            predicate: a function of a `Trajectory`, or an expression of `traj`.
            trajectory_key: an id that changes between episodes. By default it is the first stored
                of `("collector", "traj_ids")`, "traj_ids" and "episode"; without any, an episode
                ends at `done`, `terminated` or `truncated`, or where "episode_index" changes.
        """
        if predicate is not None and not callable(predicate):
            raise TypeError("predicate must be a function, or a comparison such as traj.length > 5")
        return self._buffer_backend.query(predicate, trajectory_key)

    def export(
        self,
        exporter: Exporter[T],
        /,
        *,
        trajectory_key: NestedKey | None = None,
        step_key: NestedKey | None = None,
    ) -> T:
        """What `exporter.to_external(dataset)` makes of a map-style dataset of the stored records.

        They come untransformed and in slot order; with both keys, by trajectory and then by step.
        Other calls to the buffer wait for the exporter, which must read on the calling thread.
        """
        if not callable(getattr(exporter, "to_external", None)):
            raise TypeError(f"{type(exporter).__name__} has no method to_external(dataset)")
        if (trajectory_key is None) != (step_key is None):
            raise ValueError("give trajectory_key and step_key together")
        order = None if trajectory_key is None or step_key is None else (trajectory_key, step_key)
        return self._buffer_backend.export(exporter, order)

    # Other processes, and the end

    @property
    def shared(self) -> bool:
        """Whether other processes that get this buffer use the same records and state."""
        return self._buffer_backend.shared

    def share(self, shared: bool = True) -> Self:
        """Move to shared memory, so that processes which get the buffer from now on use this one.

        They may get it by a fork or through `multiprocessing`. One on disk is always shared, and
        none can go back: `shared=False` only checks that it is not.
        """
        if shared:
            self._buffer_backend.share()
        elif self.shared:
            raise ValueError("a shared buffer stays shared; copy.deepcopy makes an independent one")
        return self

    @property
    def is_alive(self) -> bool:
        """True until `shutdown`."""
        return self._buffer_backend.pipeline.is_alive

    @property
    def service_backend(self) -> str:
        """Where the records are: "direct" for a local buffer, "ray" for a remote one."""
        return "direct"

    def start(self) -> Self:
        """This buffer, which has run since it was made. It raises after `shutdown`."""
        if not self.is_alive:
            raise RuntimeError("this buffer was shut down, and cannot start again")
        return self

    def client(self) -> Self:
        """What to hand to those who use the buffer: for a local one, itself."""
        return self

    def synchronize(self) -> None:
        """Wait for the prefetched batches, which stay queued. Raises the first one's error."""
        self._buffer_backend.pipeline.synchronize()

    def shutdown(self, timeout: float | None = None) -> None:
        """Stop sampling: `synchronize`, and end the prefetch threads. It can be called twice.

        The buffer can still be written, indexed and saved, and other processes go on sampling
        theirs. Raises `TimeoutError` if a batch is still being made after `timeout` seconds.
        """
        also_synchronizes = is_custom(type(self), "synchronize") and self.is_alive
        within(timeout, None, self._buffer_backend.shut_down)
        if also_synchronizes:
            self.synchronize()

    # Saving

    def state_dict(self) -> State:
        """A copy of all that decides the next batches: records, priorities, generator, prefetch."""
        return self._buffer_backend.state_dict()

    def load_state_dict(self, state_dict: State) -> None:
        """Continue from `state_dict`, which may be that of a smaller buffer or a sharded one.

        One that does not fit raises and changes nothing.
        """
        if isinstance(backend := self._buffer_backend, LocalBackend | ResidentBackend):
            state_dict = local_state(backend, state_dict)
        backend.load_state_dict(state_dict)

    def loads(
        self,
        path: PathLike,
        *,
        allow_pickle: bool = False,
        shrink: bool = False,
        member: MemberName | None = None,
    ) -> None:
        """Continue from a checkpoint, be it Relive's or that of a tensor storage of TorchRL 0.15.

        Relive's may be that of a buffer with another `max_size` or number of shards. One that is
        damaged or does not fit changes nothing.

        Args:
            path: its folder.
            allow_pickle: unpickle the arbitrary objects in it, which can run any code.
            shrink: load into a smaller buffer, and drop the oldest episodes that have no room.
            member: if `path` is a `CheckpointGroup`'s checkpoint, the buffer's name in it.
        """
        if member is not None or not is_torchrl_checkpoint(path):
            with loading(path, self._role, allow_pickle=allow_pickle, member=member) as state:
                return self._saveable().load(state, **{"shrink": True} if shrink else {})
        with as_checkpoint_error(path):
            if not isinstance(self._buffer_backend, LocalBackend):
                raise ValueError(
                    "only an ordinary, local buffer reads TorchRL's format; use relive.load"
                )
            self._saveable().load(self._buffer_backend.state.from_torchrl(TorchRLCheckpoint(path)))

    def register_save_hook(self, hook: Hook) -> None:
        """See `Storage.register_save_hook`."""
        self.storage.register_save_hook(hook)

    def register_load_hook(self, hook: Hook) -> None:
        """See `Storage.register_load_hook`."""
        self.storage.register_load_hook(hook)

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        vars(twin).update(_buffer_backend=self._buffer_backend.copy())
        return twin

    def __repr__(self) -> str:
        has_transform = not self.initialized or bool(self.transform)
        names = [*self._shown_options, "storage", "sampler", "writer"]
        names += [*["transform"] * has_transform, "batch_size"]
        lines = "".join(f"    {name}={getattr(self, name)!r},\n" for name in names)
        return f"{type(self).__name__}(\n{lines}    size={len(self)},\n)"

    @property
    def _buffer_preset(self) -> Preset:
        """Subclasses fill it in before the backend is made, which then has it."""
        if isinstance(backend := vars(self).get("_buffer_backend"), LocalBackend | ResidentBackend):
            return backend.preset
        name = built_in_base(type(self)).__name__
        preset: Preset = vars(self).setdefault("_first_preset", Preset(name))
        return preset

    def _delivers(self, what: str) -> object:
        return getattr(self._buffer_backend.pipeline.delivery, what, None)

    def _saveable(self) -> _Saveable:
        return _Saveable(self._buffer_backend, self.load_state_dict)


class _Saveable:
    """A backend as a checkpoint sees it. A load goes through the buffer's own method."""

    def __init__(self, backend: Backend, load_state_dict: Callable[[State], None]) -> None:
        self.saved_store, self.row_bytes = backend.saved_store, backend.row_bytes
        self.save = backend.save
        self._backend, self._load_state_dict = backend, load_state_dict

    def load(self, state: State, *, shrink: bool = False) -> None:
        backend = self._backend
        if not isinstance(backend, LocalBackend | ResidentBackend):
            if shrink:
                raise ValueError("an ensemble or a mix loads only into members of the saved sizes")
            return self._load_state_dict(backend.after_hooks(state))
        self._load_state_dict(local_state(backend, after_hooks(backend, state), shrink=shrink))

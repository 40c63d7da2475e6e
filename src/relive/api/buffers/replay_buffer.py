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
from relive.api.buffers.local import LocalBackend
from relive.api.buffers.queries import Predicate
from relive.api.buffers.replay_lock import ReplayLock
from relive.api.buffers.resident import ResidentBackend
from relive.api.buffers.resizing import after_hooks, local_state
from relive.api.buffers.single import Parts, Preset, SingleBackend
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
    """Keeps records and serves batches of them. It is safe to use from several threads.

    A *record* is one item, such as a transition: a tensor, an array, a number, or a TensorDict,
    dict or tuple of these. A buffer has three parts. The storage keeps the records, the writer
    chooses the *slot* of each new one, and the sampler chooses the records of a batch. Each part,
    and the sample unit, may also be given as a function that returns one.

    Args:
        storage: where records are kept. None means `ListStorage(1000)`; `LazyTensorStorage` is
            the usual choice, and much faster.
        sampler: chooses the records of a batch. None means `RandomSampler`.
        writer: chooses where a new record goes. None means `RoundRobinWriter`, which replaces the
            oldest.
        collate_fn: makes a batch of what the storage returns. With None, a list is stacked.
        pin_memory: return batches in pinned memory, from which copies to a GPU are faster.
        prefetch: how many batches to make ahead on background threads. None means none.
        transform: a function or module that is applied to what is read. Its `inv` method, if it
            has one, is applied to what is written.
        sample_unit: expands each chosen record, as into a sequence or an n-step transition. None
            serves single records.
        transform_factory: a function that returns the transform, in place of `transform`.
        batch_size: the number of records that `sample` gives by default. Iteration needs it.
        dim_extend: the dimension of `extend`'s input that counts steps. None means the storage's
            last: 0 for a storage of one dimension, and 1 for `[envs, steps]`.
        output_device: where batches go after the transforms. None leaves them where they are.
        checkpointer: becomes the storage's `checkpointer`. None keeps the one that it has.
        generator: the source of randomness. None means torch's global generator.
        consume_after_n_samples: drop each record once it has been served this many times. It is
            short for `sampler=ConsumingSampler(n)`.
        shared: call `share`, so that other processes can use the buffer.
        compilable: accepted for TorchRL's programs. It changes nothing.
        delayed_init: call `transform_factory` only when the buffer is first used, so that each
            process which gets the buffer before then makes its own transform.
        service_backend: `"direct"` for a local buffer. `"ray"` makes a `RayReplayBuffer` of this
            class.
        service_backend_options: with `"ray"`, further arguments of `RayReplayBuffer`.
        transport: accepted for TorchRL's programs. A local buffer takes `"auto"` or `"direct"`.
        transport_options: accepted for TorchRL's programs. It must be None.
        min_size: serve nothing while the buffer holds fewer records than this: `can_sample` is
            false, and `sample` raises, or with `wait=True` sleeps. It applies again after `empty`,
            and a consuming buffer counts the records that are left. None sets no minimum.

    Attributes:
        min_size: as given. Assigning it takes effect in this process, except in a subclass of
            your own, which may use this name and the next three for its own values.
        collate_fn: as given. Assigning it takes effect.
        generator: as given. Assigning it calls `set_rng`.
        checkpointer: that of the storage.

    Raises:
        TypeError: if a part is of the wrong class, as one of TorchRL's is.
        ValueError: if the parts do not go together, a number is out of range, or `min_size` is
            more than the storage's `max_size`.

    Examples:
        >>> import torch
        >>> from relive import LazyTensorStorage
        >>> buffer = ReplayBuffer(storage=LazyTensorStorage(1000), batch_size=32, min_size=3)
        >>> buffer.can_sample()
        False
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
        """Get a factory for buffers of this class that run on Ray.

        Args:
            remote_config: options of the Ray actors, such as `num_gpus`. None takes the defaults.

        Returns:
            A function that takes this class's arguments and makes a `RayReplayBuffer`. Its `remote`
            attribute does the same.
        """
        from relive.distributed.buffer import RayReplayBuffer

        make = functools.partial(
            RayReplayBuffer, replay_buffer_cls=cls, remote_config=remote_config
        )
        vars(make)["remote"] = functools.partial(make)
        return make

    # Parts and settings

    @property
    def storage(self) -> Storage:
        """The part that keeps the records. `set_storage` replaces it."""
        return self._buffer_backend.storage

    @property
    @traceable
    def sampler(self) -> Sampler:
        """The part that chooses the records of a batch. `set_sampler` replaces it."""
        return self._buffer_backend.sampler

    @property
    @traceable
    def writer(self) -> Writer:
        """The part that chooses where new records go. `set_writer` replaces it."""
        return self._buffer_backend.writer

    @property
    def sample_unit(self) -> SampleUnit:
        """What each chosen record is expanded to; a `Transition` if nothing was given."""
        return self._buffer_backend.sample_unit

    @property
    def transform(self) -> Compose:
        """The chain of transforms, which is empty if there are none."""
        return self._buffer_backend.chain.compose

    @property
    @traceable
    def batch_size(self) -> int | None:
        """The number of records that `sample` gives by default, or None."""
        return self._buffer_backend.pipeline.batch_size

    @property
    def prefetch(self) -> int:
        """How many batches are made ahead; 0 if none are."""
        return self._buffer_backend.pipeline.prefetch

    @property
    def initialized(self) -> bool:
        """Whether the transform has been made, which `delayed_init` puts off until first use."""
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
        """Use another storage. The records stay in the old one, and prefetched batches are dropped.

        Args:
            storage: the new storage, or a function that returns it.
            collate_fn: a new `collate_fn`. None keeps the present one.

        Returns:
            The previous storage.

        Raises:
            ValueError: if it does not go with the other parts, or has no room for `min_size`.
        """
        previous, collate_fn = self.storage, checked_collate(collate_fn, self.prefetch)
        self._buffer_backend.set_parts(
            make_part("storage", storage, Storage), collate_fn=collate_fn
        )
        return previous

    def set_sampler(self, sampler: Sampler | Callable[[], Sampler]) -> Sampler:
        """Use another sampler on the stored records. Prefetched batches are dropped.

        Args:
            sampler: the new sampler, or a function that returns it.

        Returns:
            The previous sampler.

        Raises:
            ValueError: if it does not go with the other parts.
        """
        previous = self.sampler
        self._buffer_backend.set_parts(sampler=make_part("sampler", sampler, Sampler))
        return previous

    def set_writer(self, writer: Writer | Callable[[], Writer]) -> Writer:
        """Use another writer from now on.

        Args:
            writer: the new writer, or a function that returns it.

        Returns:
            The previous writer.

        Raises:
            ValueError: if it does not go with the other parts.
        """
        previous = self.writer
        self._buffer_backend.set_parts(writer=make_part("writer", writer, Writer))
        return previous

    def set_rng(self, generator: torch.Generator | None) -> None:
        """Use another source of randomness. Prefetched batches are dropped.

        Args:
            generator: what to draw from. None means torch's global generator.
        """
        self._buffer_backend.set_seeds(Seeds(generator))

    def append_transform(self, transform: Transform, *, invert: bool = False) -> Self:
        """Add a transform at the end of the chain.

        Args:
            transform: a function or module, which is applied to what is read. Its `inv` method,
                if it has one, is applied to what is written.
            invert: swap the two, so that the transform itself applies to what is written.

        Returns:
            This buffer.
        """
        return self.insert_transform(len(self.transform), transform, invert=invert)

    def insert_transform(self, index: int, transform: Transform, *, invert: bool = False) -> Self:
        """Add a transform anywhere in the chain.

        Args:
            index: its position, as in `list.insert`.
            transform: a function or module, as for `append_transform`.
            invert: apply it to what is written, and its `inv` to what is read.

        Returns:
            This buffer.
        """
        self._buffer_backend.insert_transform(index, Inverted(transform) if invert else transform)
        return self

    # Counts

    def __len__(self) -> int:
        """The number of stored records; in a consuming buffer, of those that are left."""
        return self._buffer_backend.length()

    @property
    def write_count(self) -> int:
        """The steps written to the storage so far, including those since overwritten."""
        return self._buffer_backend.write_count()

    def stats(self) -> dict[str, Any]:
        """Read the sizes and counters, all at one instant.

        Returns:
            A dict. `size` is `len(buffer)`, as is `sampleable_size`; `storage_size` also counts
            consumed records, and `utilization` is its share of `capacity`. `write_count`,
            `sample_calls` and `samples_returned` count the steps written, the batches served and
            their records. It also has `prefetch_queue_size` and `initialized`, and a storage that
            compresses adds its sizes in bytes.
        """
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
        """Write one record. A write that raises changes nothing.

        Args:
            data: the record, with no batch dimension. For a storage with `ndim=2` it is one step
                of every environment, `[envs]`.

        Returns:
            Its index, or None if the writer or a transform turns it down.

        Raises:
            ValueError: if its keys, shapes or values do not fit those of the first write.
            TypeError: if the storage cannot hold a value of its type.
        """
        return self._buffer_backend.add(data)

    @traceable
    def extend(self, data: Any, *, update_priority: bool | None = None) -> Tensor:
        """Write a batch of records. A write that raises changes nothing.

        Args:
            data: the batch. A list is a sequence of records. In anything else, dimension
                `dim_extend` of every tensor counts them.
            update_priority: for a `TensorDictReplayBuffer`. Here it must be None or False.

        Returns:
            Their indices, `[records]`, with -1 for a record that the writer turned down. For a
            storage with `ndim=2` they are `[records, 2]`: the step and the environment.

        Raises:
            ValueError: if the batch is empty, or its keys, shapes or values do not fit those of
                the first write.
            TypeError: if the storage cannot hold a value of its type.
        """
        return self._buffer_backend.extend(data, update_priority)

    @traceable
    def update_priority(self, index: Any, priority: Any) -> None:
        """Set the priorities of stored records, all or none.

        It cannot know if a record was overwritten since it was sampled;
        `TensorDictReplayBuffer.update_tensordict_priority` does. With a sampler that has no
        priorities, it only warns.

        Args:
            index: the records, as in a sample's info. Negative indices are skipped, and of
                duplicates the last wins.
            priority: one number for all, or one for each index, such as its absolute TD error.

        Raises:
            IndexError: if an index lies past the stored records.
            ValueError: if a priority is negative or not finite, or their number does not fit.
        """
        self._buffer_backend.update_priority(index, priority)

    @traceable
    def mark_update(self, index: Any) -> None:
        """Give stored records the priority that new ones get.

        Args:
            index: the records, as in a sample's info.
        """
        self._buffer_backend.mark_update(index)

    def empty(self, empty_write_count: bool = True) -> None:
        """Forget every record. The keys, shapes and dtypes of the first write still apply.

        Args:
            empty_write_count: also set `write_count`, and the counts of samples, back to zero.
        """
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
        """Draw a batch. Its tensors are copies, which later writes do not change.

        A resident buffer does not wait to find out that it has no batch to give. It returns zeros
        with index -1, and the error is raised by the next call that waits for the device.

        Args:
            batch_size: the number of records. None means the buffer's `batch_size`.
            return_info: also return a dict that says which records these are.
            wait: sleep until there can be a batch, as when another thread or process has written
                `min_size` records.
            timeout: the seconds after which any wait ends, be it for records, the lock or a
                prefetched batch. None waits without limit.
            cancel_event: an event of `threading` or `multiprocessing`, which ends any wait when it
                is set.
            keys: gather and decode only these entries, which are then all that transforms get.
                None means all.

        Returns:
            The batch, or with `return_info` the pair `(batch, info)`. The info has the records'
            `index`, and what the sampler and the sample unit add, such as `priority_weight`.

        Raises:
            RuntimeError: if there is no batch size; if the buffer is empty or under its
                `min_size`, and `wait` is false; or if it was shut down or the wait was cancelled.
            TimeoutError: if a wait outlasts `timeout`. The message says what it was for.
            KeyError: if the records lack one of `keys`.

        Examples:
            >>> buffer = ReplayBuffer()
            >>> buffer.add(torch.tensor(7))
            0
            >>> buffer.sample(2, return_info=True)
            (tensor([7, 7]), {'index': tensor([0, 0])})
        """
        pipeline, paths = self._buffer_backend.pipeline, None if keys is None else as_keys(keys)
        if timeout is None and cancel_event is None:
            batch = pipeline.sample(batch_size, paths, wait)
        else:
            batch = within(timeout, cancel_event, pipeline.sample, batch_size, paths, wait)
        return (batch.data, pipeline.info_of(batch)) if return_info else batch.data

    def can_sample(self, batch_size: int | None = None) -> bool:
        """Find out whether there is a batch to give, without drawing one.

        Args:
            batch_size: its number of records. None means the buffer's `batch_size`.

        Returns:
            Whether `sample(batch_size)` would give a batch now. A sampler that draws with
            replacement needs only one record for that, unless the buffer has a `min_size`.

        Raises:
            RuntimeError: if there is no batch size.
        """
        return self._buffer_backend.pipeline.can_sample(size_of_batch(batch_size, self.batch_size))

    def wait_until_sampleable(
        self,
        min_items: int | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> bool:
        """Sleep until `can_sample(min_items)` is true.

        Args:
            min_items: the size of the batch to wait for. None means the buffer's `batch_size`. To
                wait for a number of stored records, give the buffer a `min_size`.
            timeout: the most seconds to wait. None waits without limit.
            cancel_event: an event that ends the wait when it is set.

        Returns:
            True once there is a batch; False if the wait timed out or was cancelled, or the buffer
            was shut down.

        Raises:
            RuntimeError: if there is no batch size.
        """
        size = size_of_batch(min_items, self.batch_size)
        try:
            within(timeout, cancel_event, self._buffer_backend.pipeline.wait_until_sampleable, size)
        except (Expired, Cancelled):
            return False
        return True

    def __iter__(self) -> Iterator[Any]:
        """Iterate over batches of `batch_size` records. It never waits for records.

        Yields:
            Batches, as from `sample`: until the sampler's epoch ends or all records are consumed,
            and otherwise for ever.
        """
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
        """Draw the next batch of `batch_size` records, for a loop that cannot hold an iterator.

        Returns:
            The batch. None comes once after the end of each epoch, and whenever all records are
            consumed.
        """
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
        """Make an iterable dataset of batches, for a `DataLoader` with `batch_size=None`.

        The buffer moves to shared memory if it can, so that the workers see later writes.

        Args:
            num_batches: how many batches one pass gives. None goes on until an epoch ends.
            **options: passed on to `ReplayBufferDataset`, such as `wait` and `timeout`.

        Returns:
            The dataset.

        Raises:
            RuntimeError: if the buffer has no `batch_size`.
        """
        from relive.api.dataloader import ReplayBufferDataset

        return ReplayBufferDataset(self, num_batches=num_batches, **options)

    # Stored records

    def __getitem__(self, index: Any) -> Any:
        """Read records by position, or one key of all of them.

        Args:
            index: a key, or whatever indexes a tensor. Positions are slots, so in a full buffer
                the first is not the oldest.

        Returns:
            The records, after the transforms. Slices and keys of a tensor storage give writable
            views, unless a transform applies; its other indices give copies.
        """
        return self._buffer_backend.get(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Edit stored records, or one key of all of them. Their priorities stay as they are.

        Args:
            index: a key, or whatever indexes a tensor.
            value: the new values. Keys that it lacks keep theirs.
        """
        self._buffer_backend.set(index, value)

    def set_(self, key: NestedKey, value: Any) -> Self:
        """Set one key of every stored record. No transform applies.

        Args:
            key: the entry to set, which may be nested.
            value: one value for each record, or one for all.

        Returns:
            This buffer.
        """
        self[as_path(key)] = value
        return self

    def set_at_(self, key: NestedKey, value: Any, index: Any) -> Self:
        """Set one key of some stored records. No transform applies.

        Args:
            key: the entry to set, which may be nested.
            value: one value for each of those records, or one for all.
            index: the records; whatever indexes a tensor.

        Returns:
            This buffer.
        """
        self._buffer_backend.set_at(as_path(key), value, index)
        return self

    def update_(
        self,
        input_dict_or_td: Any,
        clone: bool = False,
        *,
        keys_to_update: Iterable[NestedKey] | None = None,
    ) -> Self:
        """Set several keys of every stored record, all or none. No transform applies.

        Args:
            input_dict_or_td: a dict or a TensorDict, with one value for each record under each key.
            clone: accepted for TorchRL's programs. The values are always copied.
            keys_to_update: take only these keys from it. None takes all.

        Returns:
            This buffer.

        Raises:
            KeyError: if the records lack one of the keys.
            ValueError: if a value has the wrong shape.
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
        """Edit sampled records, except those that have been overwritten since.

        This suits values that are computed later or elsewhere, such as recurrent states. A slot's
        *generation* grows whenever its record is replaced; samples carry it if the writer has
        `track_generations=True`. A call that raises changes nothing.

        Args:
            index: the records, as in a sample's `index`.
            generation: their generations, as in that sample's `index_generation`.
            patch: a dict or a TensorDict of new values, with one for each index.
            version_key: a stored key that holds each record's version. None compares no versions.
            version: the patch's version, or one for each index. It must be at least the stored
                one, which it then replaces. Of duplicates the highest wins, and then the last.
            require_newer: `version` must be above the stored one.

        Returns:
            Which records were updated, and which were refused for their version.

        Raises:
            RuntimeError: if the writer does not track generations.
            KeyError: if the records lack a key of `patch`.
            ValueError: if shapes do not fit, or only one of `version_key` and `version` is given.
        """
        update = Update(index, generation, entries_in(patch), version_key, version, require_newer)
        return self._buffer_backend.update_if_present(update)

    def submit_update_if_present(self, **arguments: Any) -> Future[ConditionalUpdateResult]:
        """Call `update_if_present`, and wrap its outcome in a future.

        Batches that were prefetched by then may still hold the old values.

        Args:
            **arguments: passed on to `update_if_present`.

        Returns:
            A future that is already done. It holds the result, or the error of invalid arguments.
        """
        return as_future(lambda: self.update_if_present(**arguments))

    def read_all_in_order(self, end: int | None = None) -> Any:
        """Read the stored records in slot order, as `buffer[:end]` does.

        Args:
            end: how many to read. None reads all.

        Returns:
            The records.
        """
        return self[:end]

    def write_all(self, data: Any, end: int | None = None) -> None:
        """Edit the stored records in slot order, as `buffer[:end] = data` does.

        Args:
            data: their new values.
            end: how many to edit. None means as many as `data` has.
        """
        self[: count_records(data) if end is None else end] = data

    def query(
        self, predicate: Predicate | None = None, *, trajectory_key: NestedKey | None = None
    ) -> list[Trajectory]:
        """Find the stored episodes that meet a condition. Other calls wait for the query.

        As in sampling, an episode may also end where another thread or process took over writing.

        Transforms see a step at most once. Those that the predicate depends on run first, on
        batches of whole episodes; the rest run only on each match. A predicate made of `traj`
        depends on the transforms without `out_keys`, and those that write what it names.

        Args:
            predicate: a function of a `Trajectory`, or an expression of `traj` such as
                `traj.total_reward > 100`. None accepts all.
            trajectory_key: an id that changes between episodes. None means the first stored of
                `("collector", "traj_ids")`, "traj_ids" and "episode"; without any, an episode
                ends at `done`, `terminated` or `truncated`, or where "episode_index" changes.

        Returns:
            Copies of the episodes: environment by environment, and the oldest first.

        Raises:
            KeyError: if the records have no key that shows where episodes end.
            ValueError: if the buffer consumes records or has a max-value writer, which scatter an
                episode's steps.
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
        """Hand the stored records, untransformed, to a converter for another library.

        Other calls to the buffer wait for the exporter, which must read on the calling thread. To
        write a dataset in a known format, use `export_dataset`.

        Args:
            exporter: an object whose `to_external(dataset)` takes a map-style dataset of records.
            trajectory_key: an integer id of each record's episode. With it, records come by
                episode and then by step; with None, in slot order.
            step_key: each record's step within its episode. Give both keys or neither.

        Returns:
            What `to_external` returns.

        Raises:
            TypeError: if `exporter` has no `to_external`.
            KeyError: if the records lack one of the two keys.
            ValueError: if only one is given, or a step is negative or comes twice in an episode.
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

        They may get it by a fork or through `multiprocessing`. A buffer on disk is always shared.

        Args:
            shared: False only checks that the buffer is not shared, since none can go back.

        Returns:
            This buffer.

        Raises:
            ValueError: if its storage cannot be shared, as one of Python objects or on a GPU; or
                if `shared` is false and it is shared already.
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
        """Check that the buffer is running, as it has been since it was made.

        Returns:
            This buffer.

        Raises:
            RuntimeError: after `shutdown`.
        """
        if not self.is_alive:
            raise RuntimeError("this buffer was shut down, and cannot start again")
        return self

    def client(self) -> Self:
        """Get what to hand to those who use the buffer, in code that also runs with a remote one.

        Returns:
            For a local buffer, itself.
        """
        return self

    def synchronize(self) -> None:
        """Wait for the prefetched batches, which stay queued, and raise the first one's error.

        A resident buffer waits for its device, and raises what went wrong there.
        """
        self._buffer_backend.pipeline.synchronize()

    def shutdown(self, timeout: float | None = None) -> None:
        """Stop sampling: `synchronize`, and end the prefetch threads. It can be called twice.

        The buffer can still be written, indexed and saved, and other processes go on sampling.

        Args:
            timeout: the most seconds to wait for prefetched batches. None waits without limit.

        Raises:
            TimeoutError: if a batch is still being made after `timeout`.
        """
        also_synchronizes = is_custom(type(self), "synchronize") and self.is_alive
        within(timeout, None, self._buffer_backend.shut_down)
        if also_synchronizes:
            self.synchronize()

    # Saving

    def state_dict(self) -> State:
        """Copy all that decides the next batches. To save to disk, `dumps` needs less memory.

        Returns:
            The records, the priorities or the epoch, the counters, the transforms' weights, the
            batch size, the generator's state and the prefetched batches.
        """
        return self._buffer_backend.state_dict()

    def load_state_dict(self, state_dict: State) -> None:
        """Continue from a saved state. One that does not fit changes nothing.

        Args:
            state_dict: what `state_dict` returned. It may be that of a smaller or a sharded buffer.

        Raises:
            ValueError: if it is not a buffer's state, or does not fit this buffer's parts.
        """
        if isinstance(backend := self._buffer_backend, SingleBackend):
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
        """Continue from a checkpoint. One that is damaged or does not fit changes nothing.

        It may be that of a buffer with another `max_size` or number of shards, or one that
        TorchRL 0.15 wrote for a tensor storage. To make a new buffer from it, use `relive.load`.

        Args:
            path: the folder that `dumps` wrote.
            allow_pickle: unpickle the arbitrary objects in it, which can run any code.
            shrink: load into a smaller buffer, and drop the oldest episodes that have no room.
            member: if `path` is a `CheckpointGroup`'s checkpoint, the buffer's name in it.

        Raises:
            CheckpointError: if the checkpoint is missing, damaged, too new or does not fit, has
                no such member, or holds pickles that are not allowed.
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
        """Have a function change the records on their way into each checkpoint.

        Args:
            hook: passed on to the storage's `register_save_hook`, which describes it.
        """
        self.storage.register_save_hook(hook)

    def register_load_hook(self, hook: Hook) -> None:
        """Have a function change the records on their way out of each checkpoint.

        Args:
            hook: passed on to the storage's `register_load_hook`, which describes it.
        """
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
        if isinstance(backend := vars(self).get("_buffer_backend"), SingleBackend):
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
        if not isinstance(backend, SingleBackend):
            if shrink:
                raise ValueError("an ensemble or a mix loads only into members of the saved sizes")
            return self._load_state_dict(backend.after_hooks(state))
        self._load_state_dict(local_state(backend, after_hooks(backend, state), shrink=shrink))

"""The handle of a buffer that lives in Ray actors."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar, cast

from typing_extensions import Self

from relive.api.arguments import Argument
from relive.api.buffers.core import prefetch_depth
from relive.api.buffers.exports import Exporter
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.buffers.trajectory import Trajectory
from relive.checkpoint.hooks import Hook, Hooks
from relive.checkpoint.saves import Save
from relive.distributed import saving
from relive.distributed.ahead import Ahead
from relive.distributed.backends import OneShard, Outcome
from relive.distributed.cluster import connect
from relive.distributed.courier import Courier, Errand, Limit
from relive.distributed.launch import RemoteConfig, actor_options, end, launch, portable
from relive.distributed.many import ManyShards
from relive.distributed.methods import METHODS, Effect
from relive.distributed.remote_parts import RemotePart
from relive.distributed.shard import ITSELF, Outdated, ShardError
from relive.pipeline.delivery import delivery_for
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, lookup
from relive.runtime.deadlines import Cancelled, Event, deadline_after, retried
from relive.runtime.eager import outside_compile
from relive.runtime.interrupts import Expired, finish
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

_INDEXED = ("_engine", "indexed")


def _part(role: str) -> Any:
    return property(lambda self: RemotePart(self, role), doc=f"The shards' {role}, from afar.")


def _up_to_date(method: Method) -> Method:
    """Repeat a call that was refused because another handle had changed a setting."""

    @functools.wraps(method)
    def call(self: RayReplayBuffer, /, *arguments: Any, **options: Any) -> Any:
        while True:
            try:
                return method(self, *arguments, **options)
            except Outdated:
                self._start_afresh()

    return cast(Method, call)


class RayReplayBuffer(ReplayBuffer):
    """A `replay_buffer_cls(*args, **options)` in each of `num_shards` Ray actors, used as one.

    It can be passed to tasks and actors. Give parts as functions that make them.

    Args:
        ray_init_config: for `ray.init`, unless Ray is in use already. Without an `address`, a
            cluster starts on this machine, on loopback.
        remote_config: options of the actors, such as `num_gpus`; or a list with each shard's.
        num_shards: each has the given storage, and draws are those of one buffer with them all.
        call_timeout: the seconds after which a shard that has not answered raises `ShardError`.
        prefetch: how many batches one request brings; another is in flight while they last.
    """

    generator = Argument(write=lambda self, generator: self.set_rng(generator))
    collate_fn, pin_memory, output_device = Argument(), Argument(), Argument()
    transform_factory, checkpointer, consume_after_n_samples = Argument(), Argument(), Argument()

    def __init__(
        self,
        *args: Any,
        replay_buffer_cls: Callable[..., ReplayBuffer] = ReplayBuffer,
        ray_init_config: Mapping[str, Any] | None = None,
        remote_config: RemoteConfig = None,
        delayed_init: bool | None = None,
        num_shards: int = 1,
        call_timeout: float = 120.0,
        transport: str = "auto",
        transport_options: None = None,
        **options: Any,
    ) -> None:
        if "_shards" in vars(self):  # `ReplayBuffer(service_backend="ray")` has made it already
            return
        if transport not in ("auto", "ray") or transport_options:
            raise ValueError("the one transport is Ray's object store, which has no options")
        if not 0 < call_timeout < math.inf:
            raise ValueError(
                f"call_timeout must be a positive number of seconds; got {call_timeout}"
            )
        placing = actor_options(remote_config, whole_number("num_shards", num_shards))
        depth = prefetch_depth(options.pop("prefetch", None))
        self._delivery = delivery_for(
            options.pop("pin_memory", False), options.pop("output_device", None)
        )
        seeds = Seeds(options.pop("generator", None))
        make = functools.partial(
            replay_buffer_cls, *map(portable, args), **{k: portable(v) for k, v in options.items()}
        )
        ray = connect(ray_init_config)
        self._courier = Courier()
        links = launch(ray, self._courier, make, placing, seeds, call_timeout)
        self._shards: OneShard | None = self._courier.run(
            lambda: ManyShards(links, None, seeds) if len(links) > 1 else OneShard(links)
        )
        self._unclaimed: dict[object, Errand[Outcome]] = {}  # draws that outlasted a timeout
        self._ahead = Ahead(depth) if depth else None
        self._hooks, self._owner = Hooks(), True
        self._ran_out = self._next_is_none = False
        if depth and self._backend.facts.sampling_uses_up:
            self.close()
            raise ValueError("prefetch would use up records, or a budget, that nobody asked for")

    storage, sampler, writer = _part("storage"), _part("sampler"), _part("writer")
    sample_unit, transform = _part("sample_unit"), _part("transform")

    @property
    def shards(self) -> list[RayReplayBuffer]:
        """A handle for each shard alone, whose indices start at 0."""
        handles = [copy.copy(self) for _ in self._backend.links]
        for handle, link in zip(handles, self._backend.links, strict=True):
            handle._shards, handle._ahead = OneShard([link], self._backend.facts), None
        return handles

    @property
    def batch_size(self) -> int | None:
        return self._backend.facts.batch_size

    _batch_size = batch_size

    @property
    def prefetch(self) -> int:
        return 0 if self._ahead is None else self._ahead.depth

    @property
    def dim_extend(self) -> int:
        return int(self._ask("attribute", ("dim_extend",)))

    @dim_extend.setter
    def dim_extend(self, value: int) -> None:
        self._set_attribute(("dim_extend",), value)

    @property
    def priority_key(self) -> Any:
        return self._ask("attribute", ("priority_key",))

    @priority_key.setter
    def priority_key(self, key: NestedKey) -> None:
        self._ask("attribute", ("priority_key",))  # which raises if the shards have none
        self._set_attribute(("priority_key",), key)

    @property
    def prioritized_sampler(self) -> Any:
        """The `sampler`, if the shards are prioritized buffers."""
        self._ask("attribute", ("prioritized_sampler", "alpha"))
        return self.sampler

    @property
    def write_count(self) -> int:
        return sum(self._ask_all("attribute", ("write_count",)))

    @property
    def shared(self) -> bool:
        """Always true: whoever gets the handle uses the same records."""
        return True

    def share(self, shared: bool = True) -> Self:
        if not shared:
            raise ValueError("a remote buffer is always shared")
        return self

    @_up_to_date
    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        include_info: bool | None = None,
        *,
        wait: bool = False,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> Any:
        """As that of `replay_buffer_cls`."""
        size = self._size_of_batch(batch_size)
        limited = timeout is not None or cancel_event is not None
        limit = Limit(deadline_after(timeout), cancel_event) if limited else None
        if wait:
            draw = functools.partial(self._draw, size, return_info, include_info, wait, limit)
            sample, ran_out = retried(draw, timeout, cancel_event)
        else:
            sample, ran_out = self._draw(size, return_info, include_info, wait, limit)
        vars(self)["_ran_out"] = ran_out
        return sample if self._delivery is None else self._delivery(sample)

    def wait_until_sampleable(
        self,
        min_items: int | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> bool:
        limit = Limit(deadline_after(timeout), cancel_event)

        def attempt() -> bool:
            if not self._courier.run(lambda: self.can_sample(min_items), limit):
                raise Expired
            return True

        try:
            return retried(attempt, timeout, cancel_event)
        except (Expired, Cancelled):
            return False

    @_up_to_date
    def query(
        self,
        predicate: Callable[[Trajectory], bool] | None = None,
        *,
        trajectory_key: NestedKey | None = None,
    ) -> list[Trajectory]:
        """Each shard's matches in turn. `predicate` runs there, and sees the shard's `index`."""
        backend = self._backend
        each = self._ask_all("query", predicate, trajectory_key=trajectory_key)
        if isinstance(backend, ManyShards) and self._ask("attribute", _INDEXED):
            for number, found in enumerate(each):
                for data in (trajectory.data for trajectory in found):
                    if (index := lookup(data, (INDEX_KEY,))) is not None:
                        data.set(INDEX_KEY, index + number * backend._stride)
        return [trajectory for found in each for trajectory in found]

    @_up_to_date
    def export(
        self,
        exporter: Exporter[T],
        /,
        *,
        trajectory_key: NestedKey | None = None,
        step_key: NestedKey | None = None,
    ) -> T:
        """A copy of `exporter` runs in the shard, and again if that restarts meanwhile."""
        if len(self._backend.links) > 1:
            raise TypeError("each shard exports its own records; use buffer.shards[k].export")
        made: T = self._ask("export", exporter, trajectory_key=trajectory_key, step_key=step_key)
        return made

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = saving.whole_state(self._backend, self._courier, lambda own: own)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._load_state(state_dict, None)

    def register_save_hook(self, hook: Hook) -> None:
        """It belongs to this handle, and gets each shard's records in turn."""
        self._hooks.on_save.append(hook)

    def register_load_hook(self, hook: Hook) -> None:
        self._hooks.on_load.append(hook)

    def close(self) -> None:
        """Let go of the shards, and end them if this handle made them. It can be called twice."""
        finish(self._close)

    def shutdown(self, timeout: float | None = None) -> None:
        """`close`, which waits for nothing and so meets any `timeout`."""
        deadline_after(timeout)
        self.close()

    def synchronize(self) -> None:
        """Wait until the shards have served this handle's requests, prefetch included.

        Raises the first error of a prefetched batch, which `sample` then skips.
        """
        len(self)  # each shard answers in the order asked
        if self._ahead is not None and (error := self._courier.run(self._ahead.settle)) is not None:
            raise error

    @property
    def is_alive(self) -> bool:
        """Whether this handle is open and every shard answers."""
        if self._shards is None:
            return False
        try:
            len(self)
        except ShardError:
            return False
        return True

    @property
    def service_backend(self) -> str:
        return "ray"

    def client(self) -> Self:
        """A handle that cannot end the shards, as any copy is."""
        return copy.copy(self)

    def clients(self, num_clients: int) -> list[Self]:
        """A `client()` for each of `num_clients` consumers."""
        return [self.client() for _ in range(whole_number("num_clients", num_clients))]

    @property
    def transport_kind(self) -> str:
        """How records travel: always "ray", through its object store."""
        return "ray"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        """The attributes that only `replay_buffer_cls` has are read from the first shard."""
        if hasattr(type(self), name) or not self._is_the_shards(name):
            return object.__getattribute__(self, name)  # for its error
        return self._ask("attribute", (name,))

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_the_shards(name) and not hasattr(type(self), name):
            self._set_attribute((name,), value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        own = {"_owner": False, "_hooks": Hooks(), "_ahead": copy.copy(self._ahead)}
        return vars(self) | own | {"_shards": copy.copy(self._backend), "_unclaimed": {}}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)

    def __repr__(self) -> str:
        if self._shards is None:
            return "RayReplayBuffer(closed)"
        return (
            f"RayReplayBuffer(num_shards={len(self._shards.links)}, batch_size={self.batch_size})"
        )

    @property
    def _backend(self) -> OneShard:
        if self._shards is None:
            raise RuntimeError("this buffer was closed")
        return self._shards

    @property
    def _actors(self) -> list[Any]:
        return [link.actor for link in self._backend.links]

    @property
    def _engine(self) -> NoReturn:  # type: ignore[override]
        raise TypeError("an ensemble or a DataLoader needs a local buffer, not a RayReplayBuffer")

    _sampler = _storage = _engine

    def _is_the_shards(self, name: str) -> bool:
        shards = vars(self).get("_shards")
        return shards is not None and name in shards.facts.attributes

    def _close(self) -> None:
        if self._shards is not None and self._owner:
            end(self._shards.links)
        self._shards = None

    def _ask(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        link = self._backend.links[0]
        return self._courier.run(lambda: link.call(name, *arguments, **options))

    def _ask_all(self, name: str, /, *arguments: Any, **options: Any) -> list[Any]:
        backend = self._backend
        return self._courier.run(lambda: backend.everywhere(name, *arguments, **options))

    def _draw(
        self, size: int, with_info: bool, include_info: bool | None, wait: bool, limit: Limit | None
    ) -> tuple[Any, bool]:
        """A sample, and whether it ended an epoch. With `wait`, `Expired` says not yet."""
        backend, ahead = self._backend, self._ahead if include_info is None else None
        options: dict[str, Any] = {"wait": True, "timeout": 0} if wait else {}
        if include_info is not None:
            options["include_info"] = include_info

        def work() -> Outcome:
            if ahead is not None:
                return ahead.take(backend, size, options)
            return backend.request_batches(1, size, with_info, options, ahead=False)()[0]

        kind = size, with_info or ahead is not None, include_info
        outcome = self._claim(kind, limit) if self._unclaimed else None
        if outcome is None and ahead is not None:
            outcome = ahead.pop(size)
        if outcome is None:
            outcome = self._outcome_of(Errand(work), kind, limit)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome if with_info or ahead is None else (outcome[0][0], outcome[1])

    def _outcome_of(self, errand: Errand[Outcome], kind: object, limit: Limit | None) -> Outcome:
        if (overdue := self._courier.see_through(errand, limit)) is not None:
            self._unclaimed[kind] = errand  # its records may be used up, so they must be served
            raise overdue
        return errand.result()

    def _claim(self, kind: object, limit: Limit | None) -> Outcome | None:
        """What an earlier call stopped waiting for, unless that found the buffer not ready."""
        if (errand := self._unclaimed.pop(kind, None)) is None:
            return None
        try:
            outcome = self._outcome_of(errand, kind, limit)
        except Expired:
            if kind in self._unclaimed:
                raise
            return None
        return None if isinstance(outcome, Expired) else outcome

    @_up_to_date
    def _call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        if METHODS[name] is Effect.WRITE:
            if not arguments:
                arguments = tuple(options.pop(n) for n in ("data", "tensordicts") if n in options)
            if self._backend.facts.writers_wait:
                return self._write_in_turn(name, arguments, options)
        return self._courier.run(lambda: self._carry_out(name, arguments, options))

    def _write_in_turn(self, name: str, arguments: Any, options: dict[str, Any]) -> Any:
        """A shard serves one call at a time and must not sleep, so the caller asks again."""
        timeout, cancel_event = options.pop("timeout", None), options.pop("cancel_event", None)
        limit, backend = Limit(deadline_after(timeout), cancel_event), self._backend

        def attempt() -> Any:
            # A write cannot be called back, so the limit is on the wait for the shard to be free.
            if timeout is not None or cancel_event is not None:
                self._courier.run(lambda: backend.everywhere("__len__"), limit)
            return self._courier.run(lambda: backend.call(name, *arguments, **options, timeout=0))

        return retried(attempt, timeout, cancel_event)

    def _carry_out(self, name: str, arguments: Any, options: dict[str, Any]) -> Any:
        if name == "set_storage":
            arguments, options = (
                tuple(map(portable, arguments)),
                {k: portable(v) for k, v in options.items()},
            )
        result = self._backend.call(name, *arguments, **options)
        if METHODS[name] is Effect.SETTING or name == "empty":
            self._start_afresh()
        if name == "stats" and self._ahead is not None:
            result["prefetch_queue_size"] = len(self._ahead.ready)
        return self if result is ITSELF else result

    def _set_attribute(self, path: tuple[str, ...], value: Any) -> None:
        backend = self._backend

        def work() -> None:
            backend.everywhere("set_attribute", path, value)
            if path in (("sampler", "alpha"), ("sampler", "beta")):  # which schedules keep setting
                return
            if backend.facts.has_epochs:  # the records that were prefetched belong to the epoch
                backend.refresh()
            else:
                self._start_afresh()

        self._courier.run(work)

    def _start_afresh(self) -> None:
        def work() -> None:
            self._backend.refresh()
            self._next_is_none = False
            self._unclaimed.clear()
            if self._ahead is not None:
                self._ahead.discard()

        self._courier.run(work)

    def _saved_store(self) -> None:
        return None

    def _save(self, save: Save) -> None:
        saving.save_to(save, self._backend, self._courier, self._hooks)

    def _load(self, state: dict[str, Any]) -> None:
        self._load_state(state, self._hooks)

    def _load_state(self, state: dict[str, Any], hooks: Hooks | None) -> None:
        def work() -> None:
            saving.load_into(self._backend, state, hooks)
            self._start_afresh()

        self._courier.run(work, patience=math.inf)  # it reads files that the caller holds open


def _forwarding(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(TensorDictReplayBuffer, name))
    def forward(self: RayReplayBuffer, /, *arguments: Any, **options: Any) -> Any:
        return self._call(name, *arguments, **options)

    return forward


for _name in METHODS.keys() - vars(RayReplayBuffer).keys():
    setattr(RayReplayBuffer, _name, _forwarding(_name))
outside_compile(RayReplayBuffer)

"""The handle of a buffer that lives in Ray actors."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self, TypeVar, cast

from relive.buffers.delivery import delivery_for
from relive.buffers.exporting import Exporter
from relive.buffers.replay_buffer import ReplayBuffer
from relive.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.buffers.trajectory import Trajectory
from relive.buffers.waiting import Cancelled, Event, deadline_after, retried
from relive.checkpoint.hooks import Hook, Hooks
from relive.checkpoint.saves import Save
from relive.distributed import saving
from relive.distributed.ahead import Ahead
from relive.distributed.backends import OneShard
from relive.distributed.cluster import connect, load_ray
from relive.distributed.launch import RemoteConfig, actor_options, launch, portable
from relive.distributed.many import ManyShards
from relive.distributed.methods import METHODS, Effect
from relive.distributed.remote_parts import RemotePart
from relive.distributed.shard import ITSELF, Outdated
from relive.engine.schema import INDEX_KEY
from relive.engine.structure import NestedKey, lookup
from relive.parts import whole_number
from relive.seeds import Seeds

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
        depth = whole_number("prefetch", options.pop("prefetch", None) or 0, 0)
        self._delivery = delivery_for(
            options.pop("pin_memory", False), options.pop("output_device", None)
        )
        seeds = Seeds(options.pop("generator", None))
        make = functools.partial(
            replay_buffer_cls, *map(portable, args), **{k: portable(v) for k, v in options.items()}
        )
        links = launch(connect(ray_init_config), make, placing, seeds, call_timeout)
        many = len(links) > 1
        self._shards: OneShard | None = ManyShards(links, None, seeds) if many else OneShard(links)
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
        return int(self._backend.links[0].call("attribute", ("dim_extend",)))

    @dim_extend.setter
    def dim_extend(self, value: int) -> None:
        self._set_attribute(("dim_extend",), value)

    @property
    def priority_key(self) -> Any:
        return self._backend.links[0].call("attribute", ("priority_key",))

    @property
    def prioritized_sampler(self) -> Any:
        """The `sampler`, if the shards are prioritized buffers."""
        self._backend.links[0].call("attribute", ("prioritized_sampler", "alpha"))
        return self.sampler

    @property
    def write_count(self) -> int:
        return sum(self._backend.everywhere("attribute", ("write_count",)))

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
        size, backend = self._size_of_batch(batch_size), self._backend
        options: dict[str, Any] = {"wait": True, "timeout": 0} if wait else {}

        def attempt() -> tuple[Any, bool]:
            if self._ahead is not None and include_info is None:
                sample, ran_out = self._ahead.take(backend, size, options)
                return sample if return_info else sample[0], ran_out
            own = options if include_info is None else options | {"include_info": include_info}
            return backend.request_batches(1, size, return_info, own, ahead=False)()[0]

        sample, self._ran_out = retried(attempt, timeout, cancel_event) if wait else attempt()
        return sample if self._delivery is None else self._delivery(sample)

    def wait_until_sampleable(
        self,
        min_items: int | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> bool:
        def attempt() -> bool:
            if not self.can_sample(min_items):
                raise TimeoutError
            return True

        try:
            return retried(attempt, timeout, cancel_event)
        except (TimeoutError, Cancelled):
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
        each = backend.everywhere("query", predicate, trajectory_key=trajectory_key)
        if isinstance(backend, ManyShards) and backend.links[0].call("attribute", _INDEXED):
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
        link, *others = self._backend.links
        if others:
            raise TypeError("each shard exports its own records; use buffer.shards[k].export")
        made: T = link.call("export", exporter, trajectory_key=trajectory_key, step_key=step_key)
        return made

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = saving.whole_state(self._backend, lambda own: own)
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
        shards, self._shards = self._shards, None
        if shards is not None and self._owner and load_ray().is_initialized():
            for link in shards.links:
                load_ray().kill(link.actor)

    def shutdown(self, timeout: float | None = None) -> None:
        """`close`, which waits for nothing and so meets any `timeout`."""
        deadline_after(timeout)
        self.close()

    def synchronize(self) -> None:
        """Wait until the shards have served this handle's requests, prefetch included."""
        len(self)  # each shard answers in the order asked

    @property
    def is_alive(self) -> bool:
        """Whether this handle is open and every shard answers."""
        try:
            self.synchronize()
        except RuntimeError:
            return False
        return True

    @property
    def service_backend(self) -> str:
        return "ray"

    def client(self) -> Self:
        """A handle that cannot end the shards, as any copy is."""
        return copy.copy(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        own = {"_owner": False, "_hooks": Hooks(), "_ahead": copy.copy(self._ahead)}
        return vars(self) | own | {"_shards": copy.copy(self._backend)}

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

    @_up_to_date
    def _call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        backend, effect = self._backend, METHODS[name]
        if effect is Effect.WRITE and not arguments and "data" in options:
            arguments = (options.pop("data"),)
        if effect is Effect.WRITE and backend.facts.writers_wait:
            limits = options.pop("timeout", None), options.pop("cancel_event", None)
            # A shard serves one call at a time and must not sleep, so the caller asks again.
            return retried(lambda: backend.call(name, *arguments, **options, timeout=0), *limits)
        if name == "set_storage":
            arguments, options = (
                tuple(map(portable, arguments)),
                {k: portable(v) for k, v in options.items()},
            )
        result = backend.call(name, *arguments, **options)
        if effect is Effect.SETTING or name == "empty":
            self._start_afresh()
        if name == "stats" and self._ahead is not None:
            result["prefetch_queue_size"] = len(self._ahead.ready)
        return self if result is ITSELF else result

    def _set_attribute(self, path: tuple[str, ...], value: Any) -> None:
        self._backend.everywhere("set_attribute", path, value)
        if path not in (("sampler", "alpha"), ("sampler", "beta")):  # which schedules keep setting
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._backend.refresh()
        self._next_is_none = False
        if self._ahead is not None:
            self._ahead.discard()

    def _saved_store(self) -> None:
        return None

    def _save(self, save: Save) -> None:
        saving.save_to(save, self._backend, self._hooks)

    def _load(self, state: dict[str, Any]) -> None:
        self._load_state(state, self._hooks)

    def _load_state(self, state: dict[str, Any], hooks: Hooks | None) -> None:
        saving.load_into(self._backend, state, hooks)
        self._start_afresh()


def _forwarding(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(TensorDictReplayBuffer, name))
    def forward(self: RayReplayBuffer, /, *arguments: Any, **options: Any) -> Any:
        return self._call(name, *arguments, **options)

    return forward


for _name in METHODS.keys() - vars(RayReplayBuffer).keys():
    setattr(RayReplayBuffer, _name, _forwarding(_name))

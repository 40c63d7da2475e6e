"""The storage, sampler, writer and transform of a remote buffer, as its handle shows them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from relive.distributed.service import Method

if TYPE_CHECKING:
    from relive.distributed.buffer import RayReplayBuffer


class RemotePart:
    """Reading an attribute asks the first shard, and setting one tells them all."""

    _buffer: RayReplayBuffer
    _role: str

    def __init__(self, buffer: RayReplayBuffer, role: str) -> None:
        vars(self).update(_buffer=buffer, _role=role)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        backend = self._buffer._backend
        if self._role == "storage" and name in ("ndim", "max_size"):
            return getattr(backend.facts, name)
        value = backend.links[0].call("attribute", (self._role, name))
        return partial(self._call, name) if isinstance(value, Method) else value

    def __setattr__(self, name: str, value: Any) -> None:
        self._buffer._set_attribute((self._role, name), value)

    def __len__(self) -> int:
        lengths = self._buffer._backend.everywhere("describe", self._role, len)
        return sum(lengths) if self._role == "storage" else int(lengths[0])

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return str(self._buffer._backend.links[0].call("describe", self._role, repr))

    def _call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        backend = self._buffer._backend
        if len(backend.links) > 1:
            raise TypeError(
                f"each shard has its own {self._role}; use buffer.shards[k].{self._role}"
            )
        return backend.call("call_attribute", (self._role, name), *arguments, **options)

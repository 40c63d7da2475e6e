"""The storage, sampler, writer and transform of a remote buffer, as its handle shows them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from relive.distributed.service import Method
from relive.runtime.eager import outside_compile

if TYPE_CHECKING:
    from relive.distributed.buffer import RayReplayBuffer


@outside_compile
class RemotePart:
    """Reading an attribute asks the first shard, and setting one tells them all."""

    _buffer: RayReplayBuffer
    _role: str

    def __init__(self, buffer: RayReplayBuffer, role: str) -> None:
        vars(self).update(_buffer=buffer, _role=role)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        buffer = self._buffer
        if self._role == "storage" and name in ("ndim", "max_size"):
            return getattr(buffer._backend.facts, name)
        if self._role == "storage" and name in ("register_save_hook", "register_load_hook"):
            return getattr(buffer, name)  # it is the handle that saves
        if self._role == "sampler" and name == "ran_out" and buffer.prefetch:
            return buffer._ran_out  # the shard is ahead
        value = buffer._ask("attribute", (self._role, name))
        return partial(self._call, name) if isinstance(value, Method) else value

    def __setattr__(self, name: str, value: Any) -> None:
        self._buffer._set_attribute((self._role, name), value)

    def __len__(self) -> int:
        lengths = self._buffer._ask_all("describe", self._role, len)
        return sum(lengths) if self._role == "storage" else int(lengths[0])

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return str(self._buffer._ask("describe", self._role, repr))

    def _call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        if len(self._buffer._backend.links) > 1:
            raise TypeError(
                f"each shard has its own {self._role}; use buffer.shards[k].{self._role}"
            )
        return self._buffer._ask("call_attribute", (self._role, name), *arguments, **options)

"""Proxies for the storage, sampler, writer and transform of a remote buffer."""

from __future__ import annotations

from functools import partial
from typing import Any

from relive.api.ensembles.members import PartElsewhere
from relive.distributed.client.backend import RemoteBackend
from relive.distributed.server.service import RemoteMethod
from relive.runtime.eager import outside_compile


@outside_compile
class RemotePart(PartElsewhere):
    """Reads attributes from the first shard, and sets them in all shards."""

    _buffer_backend: RemoteBackend
    _role: str

    def __init__(self, backend: RemoteBackend, role: str) -> None:
        vars(self).update(_buffer_backend=backend, _role=role)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        backend = self._buffer_backend
        if self._role == "storage":
            if name in ("ndim", "max_size"):
                return getattr(backend.router.config, name)
            if name in ("register_save_hook", "register_load_hook"):  # the client runs hooks
                return (backend.hooks.on_save if "save" in name else backend.hooks.on_load).append
        if self._role == "sampler" and name == "ran_out" and backend.pipeline.prefetch:
            return backend.pipeline.ran_out  # the shard has already drawn later batches
        value = backend.call_first("attribute", (self._role, name))
        return partial(self._call, name) if isinstance(value, RemoteMethod) else value

    def __setattr__(self, name: str, value: Any) -> None:
        self._buffer_backend.set_attribute((self._role, name), value)

    def __len__(self) -> int:
        lengths = self._buffer_backend.broadcast("describe", self._role, len)
        return sum(lengths) if self._role == "storage" else int(lengths[0])

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return str(self._buffer_backend.call_first("describe", self._role, repr))

    def _call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        if (self._role, name) == ("sampler", "increment_consumer_version"):
            return self._buffer_backend.broadcast("call_attribute", (self._role, name))[0]
        if len(self._buffer_backend.router.connections) > 1:
            raise TypeError(
                f"each shard has its own {self._role}; use buffer.shards[k].{self._role}"
            )
        return self._buffer_backend.call_first(
            "call_attribute", (self._role, name), *arguments, **options
        )

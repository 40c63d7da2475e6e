"""A buffer that other processes call through `torch.distributed.rpc`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import xxhash
from torch import Tensor
from torch.distributed import rpc
from torch.utils.data import Dataset

from relive import _native
from relive.api.arguments import ABSENT
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.checkpointed import Checkpointed
from relive.records.structure import NestedKey
from relive.runtime.compat import caller_of, is_foreign_thread
from relive.runtime.eager import outside_compile
from relive.runtime.interrupts import always, contextmanager

_METHODS = (
    "__getitem__",
    "__len__",
    "__setitem__",
    *(
        name
        for name in dir(TensorDictReplayBuffer)
        if not name.startswith("_")
        and inspect.isfunction(inspect.getattr_static(TensorDictReplayBuffer, name))
    ),
)


class RemoteTensorDictReplayBuffer(TensorDictReplayBuffer):
    """A `TensorDictReplayBuffer` whose methods also serve `torch.distributed.rpc`.

    With `rref = rpc.remote(owner, RemoteTensorDictReplayBuffer, kwargs=...)`, call either
    `rref.rpc_sync().sample(3)` or
    `rpc.rpc_sync(owner, RemoteTensorDictReplayBuffer.sample, args=(rref, 3))`. Where a local call
    returns the buffer, one of its parts or a dataset, a remote one returns a reference to that.

    RPC does not say who is calling, so an episode ends with every remote write, unless the next
    write names the same `caller`.

    Args:
        priority_key: with a prioritized sampler, the entry that holds priorities.
        *args: passed on to `TensorDictReplayBuffer`.
        **options: passed on to `TensorDictReplayBuffer`, such as `storage` and `batch_size`.

    Examples:
        >>> import torch
        >>> from relive import LazyTensorStorage
        >>> buffer = RemoteTensorDictReplayBuffer(storage=LazyTensorStorage(100))
        >>> buffer.extend({"reward": torch.ones(3)}, caller="actor 1")
        tensor([0, 1, 2])
    """

    def __init__(self, priority_key: NestedKey = "td_error", *args: Any, **options: Any) -> None:
        self._buffer_preset.class_name = TensorDictReplayBuffer.__name__  # for `load` and `attach`
        super().__init__(priority_key, *args, **options)

    def add(self, data: Any, *, caller: str | None = None) -> Any:
        """Write one record, as `TensorDictReplayBuffer.add` does.

        Args:
            data: the record, a TensorDict or a dict.
            caller: a name for this stream of steps. Consecutive writes under one name continue an
                episode. With None, every write that comes through RPC starts a new one.

        Returns:
            Its index, or None if the writer or a transform turns it down.

        Raises:
            TypeError: if `caller` is not a string.
        """
        with _writing_as(caller):
            return super().add(data)

    def extend(
        self,
        data: Any = ABSENT,
        *,
        update_priority: bool | None = None,
        caller: str | None = None,
        tensordicts: Any = ABSENT,
    ) -> Tensor:
        """Write a batch of records, as `TensorDictReplayBuffer.extend` does.

        Args:
            data: a TensorDict, a dict of tensors, or a list of records.
            update_priority: with False, `priority_key` is only stored.
            caller: a name for this stream of steps. Consecutive writes under one name continue an
                episode. With None, every write that comes through RPC starts a new one.
            tensordicts: another name for `data`.

        Returns:
            The records' indices.

        Raises:
            TypeError: if `caller` is not a string.
        """
        with _writing_as(caller):
            return super().extend(data, update_priority=update_priority, tensordicts=tensordicts)


@contextmanager
def _writing_as(caller: str | None) -> Iterator[None]:
    if caller is None:
        # RPC's threads, which Python did not start, each serve any number of callers.
        if not is_foreign_thread():
            yield
            return
        name = 0
    elif isinstance(caller, str):
        name = xxhash.xxh3_64_intdigest(caller.encode()) >> 2 or 1
    else:
        raise TypeError(f"caller must be a string, such as the RPC worker's name; got {caller!r}")
    with always(_native.name_writer, 0):
        _native.name_writer(name)
        yield


def _serving(name: str) -> Callable[..., Any]:
    method = getattr(RemoteTensorDictReplayBuffer, name)

    @functools.wraps(method)
    def serve(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, RemoteTensorDictReplayBuffer):
            result = method(self, *args, **kwargs)
        else:
            result = getattr(_buffer_behind(self), name)(*args, **kwargs)
        # Check the calling frame, not the thread: a function that RPC runs may make local calls.
        called_from = caller_of(inspect.currentframe())
        return _reply(result) if called_from.startswith(rpc.__name__) else result

    # RPC pickles a function as these names.
    serve.__module__, serve.__qualname__ = __name__, f"RemoteTensorDictReplayBuffer.{name}"
    return serve


def _buffer_behind(reference: Any) -> RemoteTensorDictReplayBuffer:
    buffer = reference.local_value() if hasattr(reference, "local_value") else reference
    if not isinstance(buffer, RemoteTensorDictReplayBuffer):
        raise TypeError(
            "the first argument must be a RemoteTensorDictReplayBuffer or an RRef to one; "
            f"got {type(buffer).__name__}"
        )
    return buffer


def _reply(result: Any) -> Any:
    if isinstance(result, Checkpointed | Dataset):  # a copy would bring the records along
        return rpc.RRef(result)
    return result.result() if isinstance(result, Future) else result


for _name in _METHODS:
    setattr(RemoteTensorDictReplayBuffer, _name, _serving(_name))
outside_compile(RemoteTensorDictReplayBuffer)

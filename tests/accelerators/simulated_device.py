"""An accelerator named "sim" that computes on the CPU, and is as strict as a real one.

It refuses to mix its tensors with the host's, and notices whatever would make the host wait for it.
A copy on a side stream is made as late as it may be: when work that waited for it runs. Its target
serves other streams only after `record_stream`. Pinned memory is reused as early as torch may
reuse it. It cannot be uninstalled.
"""

import ctypes
import math
import threading
import weakref
from collections import defaultdict, deque
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

NAME = "sim"
_DLPACK_OTHER_DEVICE = 12
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_TAKE_HOST_INDICES = {"index", "index_put_", "_index_put_impl_"}
_ANSWER_THE_HOST = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2"}

_this_thread = threading.local()
_working = threading.RLock()
_pinned = []  # every block of pinned memory
_unused = defaultdict(list)  # some of those, by size
_busy = set()  # streams with a queue
_waits = []
_library = []
_empty, _deepcopy = torch.empty, Tensor.__deepcopy__


class Stream:
    def __init__(self, device=None):
        self.device = torch.device(NAME, 0)
        self.queue, self.done = deque(), 0

    def record_event(self):
        with _working:
            return Event(self, self.done + len(self.queue))

    def wait_event(self, event):
        self.put(partial(event.stream.work, event.position))

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def synchronize(self):
        self.record_event().synchronize()

    def put(self, step):
        with _working:
            self.queue.append(step)
            _busy.add(self)

    def work(self, until=math.inf):
        with _working:
            while self.queue and self.done < until:
                self.done += 1
                self.queue.popleft()()
            if not self.queue:
                _busy.discard(self)


class Event:
    def __init__(self, stream, position):
        self.stream, self.position = stream, position

    def synchronize(self):
        _waits.append("synchronize")
        self.stream.work(self.position)


class Module(_DummyBackendModule):
    """What `torch.cuda` is to a GPU."""

    Stream = Stream
    default = None

    def current_stream(self, device=None):
        return getattr(_this_thread, "stream", self.default)

    def set_stream(self, stream):
        _this_thread.stream = stream

    def synchronize(self, device=None):
        _waits.append("synchronize")
        for stream in list(_busy):
            stream.work()

    @contextmanager
    def stream(self, stream):
        before, _this_thread.stream = self.current_stream(), stream
        try:
            yield
        finally:
            _this_thread.stream = before


def install():
    _setup_privateuseone_for_python_backend(NAME, Module())
    Module.default = Stream()
    fallback = torch.library.Library("_", "IMPL")
    fallback.fallback(_run, "PrivateUse1")
    aten = torch.library.Library("aten", "IMPL")
    aten.impl("_copy_from", _copy, "PrivateUse1")
    aten.impl("_to_copy", _converted, "PrivateUse1")
    _library.extend([fallback, aten])
    Tensor.pin_memory, Tensor.is_pinned = _pin, _is_pinned
    Tensor.record_stream, torch.empty = _record_stream, _maybe_pinned
    # Torch's own copies the storage, for which this device has no allocator.
    Tensor.__deepcopy__ = lambda it, memo: it.clone() if _is_ours(it) else _deepcopy(it, memo)


@contextmanager
def never_waiting():
    _waits.clear()
    yield
    assert not _waits, f"the host waited for the device in {_waits}"


def _maybe_pinned(*shape, pin_memory=False, **options):
    model = _empty(*shape, **options)
    if not (pin_memory and model.numel()):
        return model
    assert model.is_cpu
    unused = _unused[size := 1 << (model.nbytes - 1).bit_length()]
    with _working:
        if not unused:
            _pinned.append(np.empty(size, np.uint8))
            unused.append(_pinned[-1])
        block = unused.pop()
    block.fill(0x55)
    lent = block[: model.nbytes]
    weakref.finalize(lent, unused.append, block)
    storage = torch.from_numpy(lent).untyped_storage()
    storage.is_block = True
    return model.set_(storage, 0, model.shape)


def _pin(tensor):
    assert tensor.is_cpu
    if _is_pinned(tensor):
        return tensor
    if tensor.is_nested:
        parts = _pin(tensor.values()), tensor.offsets(), tensor.lengths()
        return torch.nested.nested_tensor_from_jagged(*parts, tensor._ragged_idx)
    assert not any(
        n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return _maybe_pinned(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)


def _is_pinned(tensor):
    """By its address, as CUDA tells."""
    storage = _storage_of(tensor)
    return hasattr(storage, "is_block") or any(
        0 <= storage.data_ptr() - block.ctypes.data < block.size for block in _pinned
    )


def _record_stream(tensor, stream):
    getattr(_storage_of(tensor), "streams", set()).add(stream)


def _storage_of(tensor):
    return (tensor._values if tensor.is_nested else tensor).untyped_storage()


def _start_work(tensors):
    """Work runs at once, so the queue of its stream goes first."""
    stream = torch.sim.current_stream()
    stream.work()
    for tensor in filter(_is_ours, tensors):
        if stream not in getattr(tensor.untyped_storage(), "streams", [stream]):
            raise RuntimeError("a tensor from another stream was used without record_stream")


def _is_ours(value):
    return isinstance(value, Tensor) and value.device.type == NAME


def _on_host(value):
    """The same memory, as a CPU tensor that does not own it."""
    if isinstance(value, torch.device) and value.type == NAME:
        return torch.device("cpu")
    return _alias(value) if _is_ours(value) else value


def _alias(value):
    storage = value.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    layout = value.storage_offset(), value.shape, value.stride()
    return _empty(0, dtype=value.dtype).set_(alias, *layout)


def _on_device(value):
    if not isinstance(value, Tensor):
        return value
    capsule = torch.utils.dlpack.to_dlpack(value)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(address + 8).value = _DLPACK_OTHER_DEVICE
    return torch._C._from_dlpack(capsule)


def _copy(source, target, non_blocking=False):
    if _is_ours(source) != _is_ours(target) and source.numel():
        if not (non_blocking and _is_pinned(source)):
            _waits.append(f"a copy to {target.device}")
        elif (stream := torch.sim.current_stream()) is not Module.default:
            _on_host(target).fill_(1)
            target.untyped_storage().streams = {stream}
            # Torch holds a block back for a copy only if it knows the source's storage.
            is_known = hasattr(source.untyped_storage(), "is_block")
            stream.put(partial(_arrive, source if is_known else _alias(source), target))
            return target
    _start_work([source, target])
    return _arrive(source, target)


def _arrive(source, target):
    _on_host(target).copy_(_on_host(source))
    return target


def _converted(source, *, dtype=None, device=None, non_blocking=False, **layout):
    """Torch's own would ask for pinned memory."""
    target = torch.empty(source.shape, dtype=dtype or source.dtype, device=device or source.device)
    return _copy(source, target, non_blocking)


def _rewrapped(value, parameter):
    """torch gives a kernel in Python the number in place of the tensor that wrapped it."""
    is_number = isinstance(value, int | float) and str(parameter.type) == "Tensor"
    return (
        torch.tensor(value, dtype=torch.float64 if type(value) is float else None)
        if is_number
        else value
    )


def _run(op, *args, **kwargs):
    name = op.overloadpacket.__name__
    args = tuple(map(_rewrapped, args, op._schema.arguments))
    if op.is_view:
        return op.redispatch(_CPU_KERNEL, *args, **kwargs)
    tensors = [t for t in pytree.tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
    if not name.startswith("empty"):
        _start_work(tensors)
    if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
        if name not in _TAKE_HOST_INDICES or not all(map(_is_ours, args[0:3:2])):
            raise RuntimeError(f"{op} got tensors on both {NAME} and the CPU")
        _waits.append(f"{name}, for its indices")
    by_mask = name in _TAKE_HOST_INDICES and any(
        index is not None and index.dtype is torch.bool for index in args[1]
    )
    if name in _ANSWER_THE_HOST or by_mask:
        _waits.append(name)
    if "out" in kwargs and not kwargs["out"].numel():  # which the alias could not grow
        options = {key: value for key, value in kwargs.items() if key != "out"}
        made = op(*pytree.tree_map(_on_host, args), **options, out=_on_host(kwargs["out"]).clone())
        kwargs["out"].data = _on_device(made)
        return kwargs["out"]
    result = op(*pytree.tree_map(_on_host, args), **pytree.tree_map(_on_host, kwargs))
    if not (op._schema.is_mutable and op._schema.returns):
        return pytree.tree_map(_on_device, result)
    written = [value for value in kwargs.values() if isinstance(value, Tensor)] or [args[0]]
    return tuple(written) if isinstance(result, tuple) else written[-1]

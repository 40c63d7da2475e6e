"""An accelerator named "sim" that computes on the CPU, and is as strict as a real one.

It refuses to mix its tensors with the host's, notices whatever would make the host wait for it,
and delivers a copy on a side stream only when that is synchronized. It cannot be uninstalled.
"""

import ctypes
import threading
from contextlib import contextmanager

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
_pinned = set()  # storages, kept so that no address comes twice
_waits = []
_library = []


class Stream:
    def __init__(self, device=None):
        self.copies = []

    def synchronize(self):
        while self.copies:
            target, source = self.copies.pop()
            _on_host(target).copy_(source)


class Module(_DummyBackendModule):
    """What `torch.cuda` is to a GPU."""

    Stream = Stream
    default = Stream()

    def current_stream(self, device=None):
        return getattr(_this_thread, "stream", self.default)

    def synchronize(self, device=None):
        _waits.append("synchronize")

    @contextmanager
    def stream(self, stream):
        before, _this_thread.stream = self.current_stream(), stream
        try:
            yield
        finally:
            _this_thread.stream = before


def install():
    _setup_privateuseone_for_python_backend(NAME, Module())
    fallback = torch.library.Library("_", "IMPL")
    fallback.fallback(_run, "PrivateUse1")
    aten = torch.library.Library("aten", "IMPL")
    aten.impl("_copy_from", _copy, "PrivateUse1")
    aten.impl("_to_copy", _converted, "PrivateUse1")
    _library.extend([fallback, aten])
    Tensor.pin_memory, Tensor.is_pinned = _pin, _is_pinned
    Tensor.record_stream = lambda tensor, stream: None


@contextmanager
def never_waiting():
    _waits.clear()
    yield
    assert not _waits, f"the host waited for the device in {_waits}"


def _pin(tensor):
    assert tensor.is_cpu
    if not _is_pinned(tensor):
        tensor = tensor.clone()
        _pinned.add(tensor.untyped_storage())
    return tensor


def _is_pinned(tensor):
    return tensor.untyped_storage() in _pinned


def _is_ours(value):
    return isinstance(value, Tensor) and value.device.type == NAME


def _on_host(value):
    """The same memory, as a CPU tensor that does not own it."""
    if isinstance(value, torch.device) and value.type == NAME:
        return torch.device("cpu")
    if not _is_ours(value):
        return value
    storage = value.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    layout = value.storage_offset(), value.shape, value.stride()
    return torch.empty(0, dtype=value.dtype).set_(alias, *layout)


def _on_device(value):
    if not isinstance(value, Tensor):
        return value
    capsule = torch.utils.dlpack.to_dlpack(value)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(address + 8).value = _DLPACK_OTHER_DEVICE
    return torch._C._from_dlpack(capsule)


def _copy(source, target, non_blocking=False):
    if _is_ours(source) != _is_ours(target):
        if not (non_blocking and _is_pinned(source)):
            _waits.append(f"a copy to {target.device}")
        elif (stream := torch.sim.current_stream()) is not Module.default:
            _on_host(target).fill_(1)
            stream.copies.append((target, source))
            return target
    _on_host(target).copy_(_on_host(source))
    return target


def _converted(source, *, dtype=None, device=None, non_blocking=False, **layout):
    """Torch's own would ask for pinned memory."""
    target = torch.empty(source.shape, dtype=dtype or source.dtype, device=device or source.device)
    return _copy(source, target, non_blocking)


def _run(op, *args, **kwargs):
    name = op.overloadpacket.__name__
    if op.is_view:
        return op.redispatch(_CPU_KERNEL, *args, **kwargs)
    tensors = [t for t in pytree.tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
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
    if not op._schema.is_mutable:
        return pytree.tree_map(_on_device, result)
    written = [value for value in kwargs.values() if isinstance(value, Tensor)] or [args[0]]
    return tuple(written) if isinstance(result, tuple) else written[-1]

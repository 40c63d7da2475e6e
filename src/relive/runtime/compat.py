"""What differs between the supported versions of Python, torch, tensordict and safetensors.

Nothing here imports a library until it is asked about.
"""

from __future__ import annotations

import ctypes
import fcntl
import functools
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    import torch
    from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def major_and_minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


# Python

if sys.version_info >= (3, 11):

    def add_note(error: BaseException, note: str) -> None:
        error.add_note(note)

    def qualified_name(code: CodeType) -> str:
        return code.co_qualname

else:

    class Note(Exception):
        """Python 3.10 prints an exception's cause, but not its notes."""

    def add_note(error: BaseException, note: str) -> None:
        notes = vars(error).setdefault("__notes__", [])
        notes.append(note)
        shown = Note(note)
        shown.__cause__, error.__cause__ = error.__cause__, shown

    def qualified_name(code: CodeType) -> str:
        return code.co_name


# A Python that was built against an old C library, as conda's are, lacks newer calls and constants.
F_OFD_GETLK: int = getattr(fcntl, "F_OFD_GETLK", 36)
F_OFD_SETLK: int = getattr(fcntl, "F_OFD_SETLK", 37)
_MFD_CLOEXEC = 1


def memfd_create(name: str) -> int:
    """The descriptor of a new file in memory, which has no path."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    libc = ctypes.CDLL(None, use_errno=True)
    if not hasattr(libc, "memfd_create"):  # before glibc 2.27
        with tempfile.TemporaryFile(prefix=name, dir="/dev/shm") as file:
            return os.dup(file.fileno())
    fd: int = libc.memfd_create(name.encode(), _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


# torch


@functools.cache
def torch_version() -> tuple[int, ...]:
    import torch

    return major_and_minor(torch.__version__)


def current_accelerator(check_available: bool = False) -> torch.device | None:
    import torch

    if torch_version() >= (2, 7):
        return torch.accelerator.current_accelerator(check_available=check_available)
    return torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None


def tensor_of(reference: weakref.ref[Tensor]) -> Tensor | None:
    """In older torch, a tensor that only its views keep alive must be told of its new owner."""
    tensor: Any = reference()
    if hasattr(tensor, "_fix_weakref"):
        tensor._fix_weakref()
    return cast("Tensor | None", tensor)


def draw(
    function: Callable[..., Any],
    generator: torch.Generator,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Calls a random function of torch. In older ones `rand_like` and its kin take no generator."""
    import torch

    fill = _FILLS.get(function.__name__)
    if fill is None or hasattr(torch.ops.aten.rand_like, "generator"):
        return function(*args, **{**kwargs, "generator": generator})
    options = dict(kwargs)
    named = [options.pop(name) for name in ("input", "low", "high") if name in options]
    model, *bounds = *args, *named
    requires_grad = options.pop("requires_grad", False)
    drawn = getattr(torch.empty_like(model, **options), fill)(*bounds, generator=generator)
    return drawn.requires_grad_(requires_grad)


_FILLS = {"rand_like": "uniform_", "randn_like": "normal_", "randint_like": "random_"}


def new_jagged(values: Tensor, offsets: Tensor, shortest: int, longest: int) -> Tensor:
    """`torch.nested.nested_tensor_from_jagged`, which takes longer than a batch's gather."""
    jagged = _jagged_maker()(values, offsets)
    # Without these, torch pads each row to the length of all together.
    jagged._metadata_cache.update(min_seqlen=_as_size(shortest), max_seqlen=_as_size(longest))
    return cast("Tensor", jagged)


@functools.lru_cache(maxsize=1024)  # the extremes of batches recur
def _as_size(length: int) -> Tensor:
    """An empty tensor of that length, which is how torch keeps one."""
    import torch

    return torch.empty(length, 0, device="cpu")


@functools.cache
def _jagged_maker() -> Callable[[Tensor, Tensor], Any]:
    """torch's private constructor, or where that gives the same, one that skips its slow part.

    That part is handing a symbolic size to C++, which asks Python for every size anyway.
    """
    import torch
    from torch.nested._internal import nested_tensor

    internal: Any = nested_tensor
    kind, keys = internal.NestedTensor, torch._C.DispatchKey
    flags: Any = torch._C.DispatchKeySet(keys.NestedTensor).add(keys.AutogradNestedTensor)

    def make(values: Tensor, offsets: Tensor) -> Any:
        rows, (total, *rest), strides = offsets.shape[0] - 1, values.shape, values.stride()
        made: Any = torch.Tensor._make_wrapper_subclass(
            kind,
            (rows, total, *rest),
            (0, *strides),
            dtype=values.dtype,
            layout=torch.jagged,
            device=values.device,
            dispatch_sizes_strides_policy="sizes",
            dispatch_layout=True,
            _extra_dispatch_keys=flags,
            storage_size=values.untyped_storage().size(),
        )
        length = internal.get_tensor_symint(offsets)
        made._ragged_idx, made._size = 1, (rows, length, *rest)
        made._strides = length if strides[0] == 1 else length * strides[0], *strides
        kind.__init__(made, values, offsets)
        return made

    def described(jagged: Any) -> str:
        shape = jagged.shape, jagged.stride(), jagged.numel(), jagged.is_contiguous()
        return repr((sorted(vars(jagged)), shape, torch._C._dispatch_keys(jagged)))

    trial = torch.zeros(3, 2, device="cpu"), torch.tensor([0, 1, 3], device="cpu")
    try:
        return make if described(make(*trial)) == described(kind(*trial)) else kind
    except (AttributeError, TypeError):  # one of those parts has changed
        return cast("Callable[[Tensor, Tensor], Any]", kind)


def never_compiled(function: F, *, traceable: bool = False) -> F:
    """`function` or a stand-in, which `torch.compile` runs as it is, with all that it calls.

    One that is `traceable` first tries to be part of its caller's graph.
    """
    from torch._C._dynamo import eval_frame
    from torch.compiler import is_dynamo_compiling

    frames: Any = eval_frame
    if not traceable:
        vars(function)["_torchdynamo_disable"] = True
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
        return function

    # torch 2.6 can skip a function, but not the calls that it makes.
    if function.__globals__ is globals():  # a stand-in already
        return function

    @functools.wraps(function)
    def uncompiled(*args: object, **kwargs: object) -> Any:
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        callback = frames.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            frames.set_eval_frame(callback)

    stand_in: Any = uncompiled
    frames.skip_code(stand_in.__code__)
    return cast("F", uncompiled)


def run_while_tracing(function: F) -> F:
    """`torch.compiler.assume_constant_result`, which would import the whole compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def reorders_unsafely() -> bool:
    """Whether the compiler may move a read past a write in place, as that of torch 2.6 does."""
    from torch._inductor import config

    return torch_version() < (2, 7) and config.reorder_for_peak_memory


def keep_address(tensor: Tensor) -> Tensor:
    """Tell the compiler that `tensor` never moves, so that a CUDA graph may change it in place."""
    from torch._dynamo import mark_static_address

    mark_static_address(tensor, guard=False)
    return tensor


def caller_of(frame: FrameType | None) -> str:
    """The module that called the function of `frame`, perhaps through its stand-in."""
    caller = frame and frame.f_back
    if caller is not None and caller.f_globals is globals():
        caller = caller.f_back
    return "" if caller is None else caller.f_globals.get("__name__", "")


def is_foreign_thread() -> bool:
    """Whether Python did not start this thread."""
    return isinstance(threading.current_thread(), threading._DummyThread)


# Ray


def ray_constants(ray: Any) -> Any:
    """The settings that Ray read from the environment when it was imported."""
    return ray._private.ray_constants


def set_ray_group(method: object, group: str) -> None:
    """As `ray.method(concurrency_group=group)`, for a class that is made before Ray is imported."""
    vars(method)["__ray_concurrency_group__"] = group


def ray_token(ray: Any) -> str:
    """The one that this process shows its cluster; empty without token authentication."""
    return str(ray._raylet.AuthenticationTokenLoader.instance().get_raw_token())


def reread_ray_token(ray: Any) -> None:
    """Before `ray.init`: have Ray look at the environment again, for the mode and the token."""
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


# tensordict

# Attributes that some versions fill in on first use, so that a new TensorDict need not have them.
TENSORDICT_CACHES = frozenset({"_validate_value_cached"})


@functools.cache
def tensordict_version() -> tuple[int, ...]:
    import tensordict

    return major_and_minor(tensordict.__version__)


def stack_batches(stack: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    """`stack(items)`. Before 0.9, tensordict refuses unlike batch sizes, and drops names."""
    from tensordict import LazyStackedTensorDict, TensorDictBase

    is_old = tensordict_version() < (0, 9)
    if is_old and isinstance(items[0], TensorDictBase) and len({i.batch_size for i in items}) > 1:
        return LazyStackedTensorDict(*items)
    stacked = stack(items)
    # Older versions leave this after a lazy stack, and then cannot stack in any new process.
    if os.environ.get("LAZY_LEGACY_OP") == "None":
        os.environ.pop("LAZY_LEGACY_OP", None)
    if is_old:
        _name_after(stacked, items)
    return stacked


def _name_after(stacked: Any, items: list[Any]) -> None:
    from tensordict import LazyStackedTensorDict, is_tensor_collection
    from tensordict.utils import is_non_tensor

    if isinstance(stacked, LazyStackedTensorDict):  # which asks its members
        return
    if any(names := items[0].names) and all(item.names == names for item in items):
        stacked.names = [None, *names]
    for key, entry in stacked.items():
        if is_tensor_collection(entry) and not is_non_tensor(entry):
            _name_after(entry, [item.get(key) for item in items])


# safetensors


def serialize_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Contiguous CPU tensors in the safetensors format."""
    import safetensors

    # safetensors.torch.save makes checks that would take a quarter of a save's time.
    specs: dict[str, Any] = {}
    for name, tensor in tensors.items():
        spec: Any = {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}
        if hasattr(safetensors, "TensorSpec"):
            address = tensor.data_ptr() or 1
            specs[name] = safetensors.TensorSpec(**spec, data_ptr=address, data_len=tensor.nbytes)
        else:  # before 0.8
            specs[name] = spec | {"data": ctypes.string_at(tensor.data_ptr(), tensor.nbytes)}
    return bytes(safetensors.serialize(specs))

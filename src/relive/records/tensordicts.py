"""Making and reading TensorDicts: the only use of their private parts, with public fallbacks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    TensorDictBase,
    is_non_tensor,
    is_tensorclass,
)

from relive import _native
from relive.runtime.compat import TENSORDICT_CACHES, torch_version
from relive.runtime.devices import CPU, send
from relive.runtime.tracing import is_tracing

Entries = dict[Any, Any]
Names = tuple[str | None, ...]  # of dimensions; empty if none of them has one
# A TensorDict's keys, batch size, device and names.
Outline = tuple[tuple[str, ...], torch.Size, torch.device | None, list[str | None] | None]
ENTRIES_ATTRIBUTE = "_tensordict"


def _new_checked(entries: Entries, batch_size: torch.Size, device: torch.device | None) -> Any:
    return TensorDict(entries, batch_size=batch_size, device=device)


def _new_unchecked(entries: Entries, batch_size: torch.Size, device: torch.device | None) -> Any:
    made = object.__new__(TensorDict)
    made._tensordict = entries
    made._batch_size = batch_size
    made._device = device
    made._td_dim_names = None
    return made


def _private_parts_work() -> bool:
    """Whether our constructor sets exactly what the public one does."""
    arguments = {"a": torch.zeros((), device=CPU)}, torch.Size(), CPU
    try:
        ours, public = vars(_new_unchecked(*arguments)), vars(_new_checked(*arguments))
    except AttributeError:  # one of them is gone, or cannot be set
        return False
    public = {name: value for name, value in public.items() if name not in TENSORDICT_CACHES}
    return bool(ours == public) and type(public[ENTRIES_ATTRIBUTE]) is dict


def _new_traceable(entries: Entries, batch_size: torch.Size, device: torch.device | None) -> Any:
    """torch 2.6 cannot compile the making of a mapping without its constructor."""
    return (_new_checked if is_tracing() else _new_unchecked)(entries, batch_size, device)


_FAST = _private_parts_work()

# Entries must already have the batch's leading shape and device.
new_tensordict: Callable[[Entries, torch.Size, torch.device | None], Any] = (
    _new_checked if not _FAST else _new_traceable if torch_version() < (2, 7) else _new_unchecked
)
# The class whose instances hold a plain dict in ENTRIES_ATTRIBUTE, if any.
DICT_HOLDER: Any = TensorDict if _FAST else None


def tensordict_layout(
    entries: Entries, batch_size: torch.Size, device: torch.device | None
) -> _native.Holder:
    """How native code makes an instance of DICT_HOLDER, as `new_tensordict` would."""
    attributes = vars(_new_unchecked({}, batch_size, device))
    del attributes[ENTRIES_ATTRIBUTE]
    return _native.Holder(TensorDict, ENTRIES_ATTRIBUTE, entries, attributes)


def as_names(names: Sequence[str | None]) -> Names:
    return tuple(names) if any(names) else ()


def names_of(data: Any) -> Names:
    """The names of a TensorDict's dimensions. A lazy stack has none if its members disagree."""
    if isinstance(data, LazyStackedTensorDict) and len({*map(names_of, data.tensordicts)}) > 1:
        return ()
    return as_names(data.names)


def name_of_stack(data: LazyStackedTensorDict) -> str | None:
    """That of the dimension along which its members are stacked."""
    return names[data.stack_dim] if (names := names_of(data)) else None


def is_batched(data: object) -> bool:
    """Whether `data` has a batch size of its own."""
    return (isinstance(data, TensorDictBase) or is_tensorclass(data)) and not is_non_tensor(data)


def unwrapped(value: Any) -> Any:
    """What a TensorDict's non-tensor entry holds; any other value as it is."""
    if isinstance(value, NonTensorData):
        return value.data
    return value.tolist() if isinstance(value, NonTensorStack) else value


def non_tensor(values: Any, shape: Sequence[int]) -> Any:
    """The entry of a TensorDict of this batch `shape` that gives `values`, lists nested as deep."""
    if not shape:
        return NonTensorData(values, batch_size=())
    if 0 in shape:
        return NonTensorData(None, batch_size=shape)
    if len(shape) == 1:
        return _stacker()(values)
    return NonTensorStack(*[non_tensor(value, shape[1:]) for value in values])


def _stack_checked(values: Sequence[Any]) -> Any:
    return NonTensorStack(*[NonTensorData(value, batch_size=()) for value in values])


@functools.cache
def _stacker() -> Callable[[Sequence[Any]], Any]:
    """One that copies the attributes of a model, if that gives what the constructors do.

    Those take longer for a batch's texts than it takes to gather all of its tokens.
    """
    placeholder = "the value"
    model = _stack_checked([placeholder])

    def stack(values: Sequence[Any]) -> Any:
        classes = NonTensorData, TensorDict
        members = _native.replicas(model.tensordicts[0], placeholder, classes, (*values,))
        whole = object.__new__(NonTensorStack)
        vars(whole).update(vars(model), tensordicts=members, _batch_size=torch.Size([len(members)]))
        return whole

    values = ["a", None]
    return (
        stack
        if _are_copies(stack(values), stack(values), _stack_checked(values))
        else _stack_checked
    )


def _are_copies(one: Any, other: Any, expected: Any) -> bool:
    """Whether both have the attributes that are `expected`, and share nothing that can change."""
    if type(one) is not type(expected):
        return False
    if isinstance(one, int | str | tuple | torch.device | None):
        return bool(one == expected)
    if one is other or not (isinstance(one, list | dict) or hasattr(one, "__dict__")):
        return False
    parts = [
        dict(enumerate(each)) if type(each) is list else each if type(each) is dict else vars(each)
        for each in (one, other, expected)
    ]
    return parts[0].keys() == parts[2].keys() and all(
        _are_copies(*(part[key] for part in parts)) for key in parts[0]
    )


def put_entries(batch: Any, entries: Entries, lead_dims: int) -> None:
    """`put_entry` for each key and value."""
    if batch.__class__ is not DICT_HOLDER or batch._device is not CPU:
        own = None
    else:
        size = batch._batch_size
        own = batch._tensordict if len(size) == lead_dims else None
    for key, value in entries.items():
        if own is None:
            put_entry(batch, key, value, lead_dims)
        elif type(key) is str:
            own[key] = value
        elif (
            len(key) == 2
            and (inner := own.get(key[0])).__class__ is DICT_HOLDER
            and inner._batch_size == size
        ):
            inner._tensordict[key[1]] = value
        elif len(key) == 2 and inner is None and batch._td_dim_names is None:
            own[key[0]] = new_tensordict({key[1]: value}, size, CPU)
        else:
            batch.set(key, value)


def put_entry(batch: Any, key: Any, value: Any, lead_dims: int) -> None:
    """Add a value for each record to a batch of ours, repeated over its further dimensions."""
    size = batch.batch_size
    if (device := batch.device) not in (None, CPU):
        is_tensor, change = isinstance(value, torch.Tensor), functools.partial(send, device=device)
        value = change(value) if is_tensor else value.apply(change, device=device)
    if -1 in size and batch.stack_dim < lead_dims:  # records of unlike batch sizes
        for member, own in zip(batch.tensordicts, value.unbind(batch.stack_dim), strict=True):
            put_entry(member, key, own, lead_dims - 1)
        return
    # Flags that were read from the records have those dimensions already.
    if len(size) > lead_dims and not (
        value.dtype is torch.bool and value.shape[: len(size)] == size
    ):
        lead, rest = value.shape[:lead_dims], value.shape[lead_dims:]
        padded = value.reshape((*lead, *[1] * (len(size) - lead_dims), *rest))
        value = padded.expand((*size, *rest)).contiguous()
    batch.set(key, value)


def entries_of_tensordict(batch: Any) -> Entries:
    """The entries of an instance of DICT_HOLDER, which must not be changed."""
    entries: Entries = batch._tensordict
    return entries


def entries_of_each(records: Iterable[Any]) -> list[Any]:
    """`entries_of_tensordict` for those that are of DICT_HOLDER; the others as they are."""
    return [each._tensordict if type(each) is DICT_HOLDER else each for each in records]


def names_of_tensordict(batch: Any) -> list[str | None] | None:
    """The dimension names of an instance of DICT_HOLDER, if it has any."""
    return None if batch._td_dim_names is None else list(batch._td_dim_names)


def flatten_tensordict(batch: Any) -> tuple[Iterable[Any], Outline, tuple[str, ...]]:
    """The values, the outline and the keys of an instance of DICT_HOLDER."""
    keys = tuple(entries := batch._tensordict)
    return entries.values(), (keys, batch._batch_size, batch._device, batch._td_dim_names), keys


def unflatten_tensordict(outline: Outline, values: Iterable[Any]) -> Any:
    keys, size, device, names = outline
    made = _new_unchecked(dict(zip(keys, values, strict=False)), size, device)
    if names:
        name_dims(made, list(names))
    return made


def name_dims(batch: Any, names: list[str | None]) -> None:
    """Give a new batch of ours valid names, which those nested in it have already."""
    if not any(names):
        return
    if batch.__class__ is DICT_HOLDER:
        batch._td_dim_names = names
    else:
        batch.names = names


def replace_entry(batch: Any, path: tuple[Any, ...], value: torch.Tensor) -> None:
    """Replace an entry of a batch of ours, of any kind, by one of the same shape and device."""
    for key in path:
        holder = batch._tensordict if batch.__class__ is DICT_HOLDER else batch
        batch = holder.get(key)
    if isinstance(holder, dict):
        holder[key] = value
    else:
        holder.set(key, value)

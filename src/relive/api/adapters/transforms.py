"""Functions applied to records on their way in and out of a buffer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any

import cloudpickle
import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import nn
from typing_extensions import Self

from relive.pipeline.base import Data, Transform
from relive.records.items import as_tensordict, private_copy, stack
from relive.records.structure import is_batched
from relive.runtime.devices import Device
from relive.runtime.origins import is_torchrls
from relive.runtime.tracing import is_tracing


class Compose:
    """A chain of transforms, which is itself a transform. It can be indexed and edited as a list.

    Modules are put in eval mode when they are appended or inserted, and when a buffer takes the
    chain.

    Args:
        *transforms: functions or modules, each of which takes a batch and returns one. One that
            has an `inv` method also changes what a buffer writes.

    Raises:
        TypeError: if one is not callable.

    Examples:
        >>> Compose(lambda x: x + 1, lambda x: x * 2)(3)
        8
    """

    _members: list[Transform]
    _on_read: list[Transform]
    _on_write: list[Transform]

    def __init__(self, *transforms: Transform) -> None:
        self._use(transforms)

    @property
    def transforms(self) -> list[Transform]:
        """The transforms, in order. Changing them changes the chain."""
        return _Members(self)

    @transforms.setter
    def transforms(self, transforms: Iterable[Transform]) -> None:
        self._use(transforms)

    def append(self, transform: Transform) -> None:
        """Add a transform at the end.

        Args:
            transform: a function or a module.
        """
        self.insert(len(self), transform)

    def insert(self, index: int, transform: Transform) -> None:
        """Add a transform anywhere.

        Args:
            index: its position, as in `list.insert`.
            transform: a function or a module.
        """
        _set_mode(transform, False)
        self._use([*self._members[:index], transform, *self._members[index:]])

    def pop(self, index: int = -1) -> Transform:
        """Remove a transform.

        Args:
            index: its position; by default the last.

        Returns:
            The transform.
        """
        return self.transforms.pop(index)

    def to(
        self,
        *arguments: Any,
        device: Device | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> Self:
        """Move or cast the modules among the transforms.

        Args:
            *arguments: passed on to each module's `to`, such as a device.
            device: where to move them. None leaves that to `arguments`.
            dtype: the floating-point type to cast them to. None leaves that to `arguments`.
            **options: passed on to each module's `to`, such as `non_blocking`.

        Returns:
            This chain.
        """
        options |= {k: v for k, v in {"device": device, "dtype": dtype}.items() if v is not None}
        for transform in self._members:
            if (module := _module_of(transform)) is not None:
                module.to(*arguments, **options)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set the mode of the modules among the transforms.

        Args:
            mode: True for training mode, and False for eval mode.

        Returns:
            This chain.
        """
        for transform in self._members:
            _set_mode(transform, mode)
        return self

    def eval(self) -> Self:
        """Put the modules among the transforms in eval mode.

        Returns:
            This chain.
        """
        return self.train(False)

    def __call__(self, data: Data) -> Data:
        """Apply the transforms in order, as a buffer does to what it reads.

        Args:
            data: a batch or a record, which a transform may change in place.

        Returns:
            What the last transform returns.

        Raises:
            TypeError: if a transform returns None.
        """
        return run_steps(self._on_read, data, None)

    def inv(self, data: Data) -> Data:
        """Apply the transforms' `inv` methods in reverse order, as a buffer does to what it writes.

        Args:
            data: a batch or a record, which a transform may change in place.

        Returns:
            The result, or None if one of TorchRL's transforms holds the data back for later steps.
        """
        return run_steps(self._on_write, data, None)

    def _use(self, transforms: Iterable[Transform]) -> None:
        members = list(transforms)
        if odd := [transform for transform in members if not callable(transform)]:
            raise TypeError(f"a transform must be callable; got {type(odd[0]).__name__}")
        steps = [_steps_of(transform) for transform in members]
        on_read = [read for read, _ in steps if read is not None]
        on_write = [write for _, write in reversed(steps) if write is not None]
        vars(self).update(_members=members, _on_read=on_read, _on_write=on_write)  # all or none

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if "transforms" in attributes:  # as release 1 pickled them
            self._members = vars(self).pop("transforms")

    def state_dict(self) -> dict[str, Any]:
        """Get the state of the transforms that have one.

        Returns:
            Each one's `state_dict`, under its position as text.
        """
        return {name: module.state_dict() for name, module in self._stateful().items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Give each transform its saved state.

        Args:
            state_dict: what `state_dict` returned.

        Raises:
            ValueError: if it has a state for a position whose transform takes none.
        """
        stateful = self._stateful()
        if unknown := [name for name in state_dict if state_dict[name] and name not in stateful]:
            raise ValueError(f"the saved transform at position {unknown[0]} has no counterpart")
        for name, module in stateful.items():
            module.load_state_dict(state_dict.get(name, {}))

    def _stateful(self) -> dict[str, Any]:
        plain = (t.transform if isinstance(t, Inverted) else t for t in self._members)
        return {str(n): module for n, module in enumerate(plain) if hasattr(module, "state_dict")}

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Transform]:
        return iter(self._members)

    def __getitem__(self, index: int) -> Transform:
        return self._members[index]

    def __setitem__(self, index: int, transform: Transform) -> None:
        _set_mode(transform, False)
        self.transforms[index] = transform

    def __delitem__(self, index: int) -> None:
        del self.transforms[index]

    def __repr__(self) -> str:
        return f"Compose({', '.join(map(repr, self._members))})"


def _passed_on(name: str) -> Any:
    def edit(members: _Members, *arguments: Any, **options: Any) -> Any:
        result = getattr(list, name)(members, *arguments, **options)
        members.chain._use(members)
        return result

    return edit


class _Members(list[Transform]):
    """A chain's transforms as a list, whose changes reach the chain."""

    def __init__(self, chain: Compose) -> None:
        super().__init__(chain)
        self.chain = chain

    append, extend, insert = map(_passed_on, ("append", "extend", "insert"))
    pop, remove, clear = map(_passed_on, ("pop", "remove", "clear"))
    reverse, sort, __iadd__ = map(_passed_on, ("reverse", "sort", "__iadd__"))
    __setitem__, __delitem__ = map(_passed_on, ("__setitem__", "__delitem__"))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class DelayedChain(Compose):
    """A buffer's chain that is made when it is first used, in whichever process that is."""

    def __init__(self, make: Callable[[], Transform | None]) -> None:
        self._make = make

    @property
    def is_made(self) -> bool:
        return "_members" in vars(self)

    def __getattr__(self, name: str) -> Any:
        if name not in ("_members", "_on_read", "_on_write"):
            raise AttributeError(f"'Compose' object has no attribute {name!r}")
        # If several threads make one at once, all take the first.
        chain = vars(self).setdefault("_chain", chain_of(self._make()))
        if not self.is_made:
            self._use(chain if type(chain) is Compose else [chain])
        return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_made:
            return Compose, tuple(self)
        return _delayed_chain, (cloudpickle.dumps(self._make),)  # a factory is often a lambda

    def __repr__(self) -> str:
        return super().__repr__() if self.is_made else f"Compose(<made by {self._make!r}>)"


def _delayed_chain(pickled: bytes) -> DelayedChain:
    return DelayedChain(cloudpickle.loads(pickled))


def chain_of(transform: Transform | None) -> Compose:
    """The chain of a buffer that is given `transform`."""
    if transform is None:
        return Compose()
    return (transform if isinstance(transform, Compose) else Compose(transform)).eval()


def chain_for(
    transform: Transform | None, factory: Callable[[], Transform] | None, *, delayed: bool
) -> Compose:
    if transform is not None and factory is not None:
        raise TypeError("pass transform or transform_factory, not both")
    if delayed and transform is None:
        return DelayedChain(factory or Compose)
    return chain_of(transform if factory is None else factory())


class Chain:
    """A buffer's `Compose`, as the pipeline's `Transforms`. Its `inv` only ever gets copies."""

    # These run no Python code.
    on_read: Any = property(attrgetter("compose._on_read"))
    on_write: Any = property(attrgetter("compose._on_write"))

    def __init__(self, compose: Compose) -> None:
        self.compose = compose

    @property
    def is_made(self) -> bool:
        return not isinstance(self.compose, DelayedChain) or self.compose.is_made

    @property
    def writes_tensordicts(self) -> bool:
        """Whether the first step of a write makes TensorDicts of dicts."""
        return _takes_tensordicts(self.on_write[0])

    def apply(self, data: Data) -> Data:
        return self.compose(data)

    def inverted_record(self, data: Data, dims: int) -> Data:
        """`inv` of data whose first `dims` dimensions count records; None if it is held back."""
        return self._inverted(self._copy(data), dims)

    def inverted_batch(self, data: Data, dims: int) -> Data:
        """The same, but a list is one of records."""
        data = self._copy(data)
        if not isinstance(data, list):
            return self._inverted(data, dims)
        if self.writes_tensordicts:
            data = [as_tensordict(each, dims - 1) if _is_dict(each) else each for each in data]
        if data and all(map(is_batched, data)):
            return self._inverted(stack(data), dims)
        return [self._inverted(record, dims - 1) for record in data]

    def inverted_edit(self, value: Data, dims: int) -> Data:
        is_batch = isinstance(value, list) and dims and self.writes_tensordicts
        if (
            value := (self.inverted_batch if is_batch else self.inverted_record)(value, dims)
        ) is None:
            raise ValueError("a transform holds back what is written, so records cannot be edited")
        return value

    def _copy(self, data: Data) -> Data:
        return private_copy(data)

    def _inverted(self, data: Data, dims: int) -> Data:
        if type(self.compose).inv is not Compose.inv:
            return self.compose.inv(data)
        return run_steps(self.on_write, data, dims)


class TracedChain(Chain):
    """A `Chain` in Python that the compiler can trace."""

    @property
    def on_read(self) -> Any:
        return self.compose._on_read

    @property
    def on_write(self) -> Any:
        return self.compose._on_write

    def _copy(self, data: Data) -> Data:
        if not is_tracing():
            return private_copy(data)
        if type(data) is dict:
            return {key: self._copy(entry) for key, entry in data.items()}
        return tuple(map(self._copy, data)) if type(data) is tuple else data.clone()


class Inverted:
    """A transform applied on write; its `inv`, if it has one, is applied on read."""

    def __init__(self, transform: Transform) -> None:
        if not callable(transform):
            raise TypeError(f"a transform must be callable; got {type(transform).__name__}")
        self.transform = transform

    def __call__(self, data: Data) -> Data:
        return self.transform.inv(data) if hasattr(self.transform, "inv") else data

    def inv(self, data: Data) -> Data:
        return self.transform(data)

    def __repr__(self) -> str:
        return f"Inverted({self.transform!r})"


def _steps_of(transform: Transform) -> tuple[Transform | None, Transform | None]:
    """What to apply on read and on write."""
    if isinstance(transform, Inverted):
        return getattr(transform.transform, "inv", None), transform.transform
    return transform, getattr(transform, "inv", None)


def _module_of(transform: Transform) -> nn.Module | Compose | None:
    module = transform.transform if isinstance(transform, Inverted) else transform
    return module if isinstance(module, nn.Module | Compose) else None


def _set_mode(transform: Transform, training: bool) -> None:
    if (module := _module_of(transform)) is not None:
        module.train(training)


def run_steps(steps: Iterable[Transform], data: Data, dims: int | None) -> Data:
    """A dict becomes a TensorDict of `dims` dimensions for a step that takes nothing else.

    If that number is not known, it becomes a dict again afterwards.
    """
    converted = False
    for step in steps:
        if _is_dict(data) and _takes_tensordicts(step):
            data, converted = as_tensordict(data, dims or 0), True
        data = step(data)
        if data is None:
            if _may_hold_back(step):
                return None
            raise TypeError(f"the transform {step!r} returned None; it must return the data")
    if converted and dims is None and isinstance(data, TensorDictBase):
        return data.to_dict()
    return data


def _is_dict(data: object) -> bool:
    return isinstance(data, Mapping) and not isinstance(data, TensorDictBase)


def _takes_tensordicts(step: Transform) -> bool:
    owner = getattr(step, "__self__", step)
    if isinstance(owner, Compose):
        return any(map(_takes_tensordicts, owner._on_read if owner is step else owner._on_write))
    return isinstance(owner, TensorDictModuleBase) or _is_torchrls(owner)


def _may_hold_back(step: Transform) -> bool:
    """A TorchRL transform's `inv` returns None while it waits for later steps."""
    owner = getattr(step, "__self__", None)
    return isinstance(owner, Compose) or _is_torchrls(owner)


def _is_torchrls(owner: object) -> bool:
    return any(map(is_torchrls, type(owner).__mro__))

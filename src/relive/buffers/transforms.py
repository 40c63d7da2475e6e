"""Functions applied to records on their way in and out of a buffer."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Transform = Callable[[Any], Any]


class Compose:
    """A chain of transforms, each any callable or module.

    Calling it applies them in order. `inv` applies the `inv` method of those that have one, in
    reverse order; a buffer does that to what it writes.

    >>> Compose(lambda x: x + 1, lambda x: x * 2)(3)
    8
    """

    def __init__(self, *transforms: Transform) -> None:
        self.transforms: list[Transform] = []
        self._on_read: list[Transform] = []
        self._on_write: list[Transform] = []
        for transform in transforms:
            self.append(transform)

    def append(self, transform: Transform) -> None:
        self.insert(len(self), transform)

    def insert(self, index: int, transform: Transform) -> None:
        if not callable(transform):
            raise TypeError(f"a transform must be callable; got {type(transform).__name__}")
        if not -len(self) <= index <= len(self):
            raise IndexError(f"cannot insert at {index} among {len(self)} transforms")
        self.transforms.insert(index, transform)
        steps = [_steps_of(transform) for transform in self.transforms]
        self._on_read = [read for read, _ in steps if read is not None]
        self._on_write = [write for _, write in reversed(steps) if write is not None]

    def __call__(self, data: Any) -> Any:
        return _run(self._on_read, data)

    def inv(self, data: Any) -> Any:
        return _run(self._on_write, data)

    def state_dict(self) -> dict[str, Any]:
        return {name: module.state_dict() for name, module in self._stateful().items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        stateful = self._stateful()
        if unknown := [name for name in state_dict if state_dict[name] and name not in stateful]:
            raise ValueError(f"the saved transform at position {unknown[0]} has no counterpart")
        for name, module in stateful.items():
            module.load_state_dict(state_dict.get(name, {}))

    @contextmanager
    def _loading(self, state_dict: dict[str, Any]) -> Iterator[None]:
        """Load a state, and go back to the present one if that or the block raises."""
        before = copy.deepcopy(self.state_dict())
        try:
            self.load_state_dict(state_dict)
            yield
        except BaseException:
            self.load_state_dict(before)
            raise

    def _stateful(self) -> dict[str, Any]:
        plain = (t.transform if isinstance(t, Inverted) else t for t in self.transforms)
        return {str(n): module for n, module in enumerate(plain) if hasattr(module, "state_dict")}

    def __len__(self) -> int:
        return len(self.transforms)

    def __iter__(self) -> Iterator[Transform]:
        return iter(self.transforms)

    def __getitem__(self, index: int) -> Transform:
        return self.transforms[index]

    def __repr__(self) -> str:
        return f"Compose({', '.join(map(repr, self.transforms))})"


def chain_of(transform: Transform | None) -> Compose:
    if isinstance(transform, Compose):
        return transform
    return Compose() if transform is None else Compose(transform)


class Inverted:
    """A transform applied on write; its `inv`, if it has one, is applied on read."""

    def __init__(self, transform: Transform) -> None:
        if not callable(transform):
            raise TypeError(f"a transform must be callable; got {type(transform).__name__}")
        self.transform = transform

    def __call__(self, data: Any) -> Any:
        return self.transform.inv(data) if hasattr(self.transform, "inv") else data

    def inv(self, data: Any) -> Any:
        return self.transform(data)

    def __repr__(self) -> str:
        return f"Inverted({self.transform!r})"


def _steps_of(transform: Transform) -> tuple[Transform | None, Transform | None]:
    """What to apply on read and on write."""
    if isinstance(transform, Inverted):
        return getattr(transform.transform, "inv", None), transform.transform
    return transform, getattr(transform, "inv", None)


def _run(steps: Iterable[Transform], data: Any) -> Any:
    for step in steps:
        data = step(data)
        if data is None:
            if _may_hold_back(step):
                return None
            raise TypeError(f"the transform {step!r} returned None; it must return the data")
    return data


def _may_hold_back(step: Transform) -> bool:
    """A TorchRL transform's `inv` returns None while it waits for later steps."""
    owner = type(getattr(step, "__self__", None))
    return any(kind.__module__.startswith("torchrl.") for kind in owner.__mro__)

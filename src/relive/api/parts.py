"""What samplers, writers and buffers have in common: configuration, and state kept in a store."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, cached_property
from typing import Any, ClassVar

import torch

from relive.api.checkpointed import Checkpointed
from relive.api.recipes import constructor_arguments, recipe_of
from relive.engine.binding import Binding
from relive.engine.index import Index
from relive.engine.store import Store
from relive.fields.object_columns import ObjectColumns
from relive.records.items import private_copy
from relive.runtime.numbers import UNBOUNDED, whole_number
from relive.runtime.origins import is_built_in, is_custom
from relive.runtime.seeds import Seeds

SavedWords = dict[str, tuple[str, int]]  # for each name, an array of the state and a place in it


def describe_part(part: object, **facts: Any) -> str:
    arguments = ", ".join(f"{k}={v!r}" for k, v in (constructor_arguments(part) | facts).items())
    return f"{type(part).__name__}({arguments})"


def setting(
    *, replaces: str | None = None, fixed: bool = False, found: Callable[[Any], Any] | None = None
) -> Any:
    """Declares an attribute of a part that takes effect when it is assigned, or else raises.

    Any value but None unsets the setting that this one `replaces`. A `fixed` one always raises.
    While it is None, reading it gives what `found` finds.
    """
    return _Setting(replaces, fixed) if found is None else _FoundSetting(replaces, fixed, found)


class _Setting:
    """It has no `__get__`, so reading one runs no Python code."""

    def __init__(self, replaces: str | None, fixed: bool) -> None:
        self._replaces, self._fixed = replaces, fixed

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, part: Part, value: Any) -> None:
        own, name = vars(part), self._name
        kind: type = type(part)
        if not own.keys() >= _settings_of(kind):  # it is still being constructed
            own[name] = value
        elif type(value) is type(own[name]) in (bool, int, str) and value == own[name]:
            pass
        elif self._fixed and value is not own[name]:
            raise AttributeError(
                f"{name} cannot change; make another {kind.__name__} with the new value"
            )
        elif self._replaces and value is not None:
            part._reconfigure({name: value, self._replaces: None})
        else:
            part._reconfigure({name: value})


class _FoundSetting(_Setting):
    def __init__(self, replaces: str | None, fixed: bool, found: Callable[[Any], Any]) -> None:
        super().__init__(replaces, fixed)
        self._found = found

    def __get__(self, part: Part | None, owner: type) -> Any:
        if part is None:
            return self
        given = vars(part).get(self._name)
        return self._found(part) if given is None else given


@cache
def _settings_of(cls: type) -> frozenset[str]:
    return frozenset(n for n in dir(cls) if isinstance(inspect.getattr_static(cls, n), _Setting))


class Part(Checkpointed):
    """Settings, plus the arrays of an optional `Index`.

    The state lives in the store of the storage that the part serves, and moves with it.
    """

    _index_type: type[Index] | None = None
    _shares_state = False  # whether all parts with the same state configuration can use one state
    _needs_order = False  # whether it takes consecutive slots for consecutive steps
    _signs_of_state: ClassVar[tuple[str, ...]] = ("state_dict",)  # if a subclass overrides them
    _binding: Binding | None = None
    # What `state_dict` also gives under TorchRL's names: state, which a load takes from there;
    # and attributes, which it leaves alone.
    _saved_words: ClassVar[SavedWords] = {}
    _saved_settings: ClassVar[tuple[str, ...]] = ()

    @cached_property
    def _seeds(self) -> Seeds:
        return Seeds()

    @property
    def _rng(self) -> torch.Generator | None:
        """The buffer's generator; None stands for torch's global one."""
        return self._seeds.generator

    @_rng.setter
    def _rng(self, generator: torch.Generator | None) -> None:
        self._seeds = Seeds(generator)

    @cached_property
    def requires_shared_state(self) -> bool:
        """Whether the part may keep state that other processes would not see.

        True of users' own parts; set it to False on a class that keeps none.
        """
        base = next(filter(is_built_in, type(self).__mro__))
        return inspect.isabstract(base) or is_custom(type(self), *self._signs_of_state)

    def _recipe(self) -> dict[str, Any]:
        state = None if self._binding is None else self._binding.name
        return recipe_of(
            type(self), constructor_arguments(self) if is_built_in(type(self)) else {}, state
        )

    def _configure(self) -> None:
        """Check the settings, and compute what follows from them. It assigns none of them."""

    def _normalize(self, **settings: Any) -> None:
        """For `_configure`: keep these values in place of the equal ones that were given."""
        vars(self).update(settings)

    def _reconfigure(self, settings: dict[str, Any]) -> None:
        """Take up new settings, all or none, and index the records anew if they call for it."""
        own, binding = vars(self), self._binding
        with nullcontext() if binding is None else binding.store.lock:
            before, config = dict(own), None if binding is None else self._state_config()
            try:
                own.update(settings)
                self._configure()
                if binding is not None and self._state_config() != config:
                    if binding.store.shared and not self._shares_state:
                        raise AttributeError(
                            f"{next(iter(settings))} cannot change in a shared or disk-backed "
                            f"buffer, whose {self._role} has one index for all processes"
                        )
                    self._bind_anew(binding.store, idle=binding.idle)
            except BaseException:
                own.update(before)
                raise

    def _state_config(self) -> dict[str, Any]:
        return {}

    def _initial_arrays(self) -> dict[str, torch.Tensor]:
        return {}

    def _bind(self, store: Store, *, idle: bool = False) -> None:
        old = self._binding
        if self._index_type is not None and (old is None or old.store is not store):
            self._bind_anew(store, idle=idle)

    def _bind_anew(self, store: Store, *, idle: bool) -> None:
        assert self._index_type is not None
        old, kind, config = self._binding, self._index_type, self._state_config()
        if self._shares_state:
            name = store.find_index(kind, config) or store.add_index(kind, config)
        else:
            saved = (
                {"kind": kind.kind, "arrays": self._initial_arrays()}
                if old is None
                else self._copy_of_state()
            )
            with store.change():
                name = store.add_index(kind, config)
                store.restore_index(name, saved)
        self._binding = Binding(store, name, idle=idle, owns=not self._shares_state)

    def _bound(self) -> Binding:
        if self._binding is None:
            self._bind(Store(UNBOUNDED, 1, ObjectColumns(None)), idle=True)
        assert self._binding is not None
        return self._binding

    def _state_in(self, store: Store) -> Any:
        """The state, for a caller that holds the lock of `store`."""
        binding = self._binding
        if binding is None or binding.store is not store:
            return self._state_elsewhere(store)
        return store.index(binding.name)

    def _state_elsewhere(self, store: Store) -> Any:
        """The state in a store that this part is not bound to."""
        if self._binding is None or self._binding.idle:
            raise RuntimeError(f"give a buffer its {self._role} with set_{self._role}")
        raise RuntimeError(
            f"this {type(self).__name__} now serves another storage; give each storage its own"
        )

    def _snapshot(self) -> dict[str, Any]:
        """`state_dict` without the copy, for a caller that holds the lock."""
        if self._index_type is None:
            return {}
        binding = self._bound()
        return binding.store.indexes[binding.name].snapshot()

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, made of tensors and plain values."""
        if self._index_type is None:
            return self._named_values()
        with self._bound().store.lock:
            return self._copy_of_state() | self._named_values()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over a saved state. One that does not fit raises and changes nothing."""
        expected = self._index_type.kind if self._index_type else None
        only_words = bool(state_dict) and state_dict.keys() <= self._saved_words.keys()
        if state_dict.get("kind") != expected and not only_words:
            raise ValueError(
                f"{type(self).__name__} keeps {expected or 'no state'}, "
                f"but the saved one has {state_dict.get('kind') or 'none'}"
            )
        if expected:
            binding = self._bound()
            with binding.store.lock:
                state = self._copy_of_state() if only_words else state_dict
                binding.store.restore_index(binding.name, self._with_words(state, state_dict))

    def _copy_of_state(self) -> dict[str, Any]:
        with self._bound().store.lock:
            state: dict[str, Any] = private_copy(Part._snapshot(self))
        return state

    def _word(self, name: str) -> float:
        """One of `_saved_words`."""
        array, place = self._saved_words[name]
        store = self._bound().store
        with store.lock:
            value: float = self._state_in(store).saved(array)[place].item()
            return value

    def _named_values(self) -> dict[str, Any]:
        words = {name: self._word(name) for name in self._saved_words}
        return words | {name: getattr(self, name) for name in self._saved_settings}

    def _with_words(self, state: dict[str, Any], words: dict[str, Any]) -> dict[str, Any]:
        arrays = dict(state["arrays"])
        for name in self._saved_words.keys() & words.keys():
            array, place = self._saved_words[name]
            values = arrays[array] = arrays[array].clone()
            whole = not values.is_floating_point()
            values[place] = whole_number(name, words[name], -UNBOUNDED) if whole else words[name]
        return state | {"arrays": arrays}

    def __repr__(self) -> str:
        return describe_part(self)

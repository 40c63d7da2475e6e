"""What samplers, sample units and writers have in common: settings, and an index in a store."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, cached_property, partial
from operator import attrgetter, is_
from typing import Any, ClassVar, TypeVar

import torch

from relive.api.checkpointed import Checkpointed
from relive.api.recipes import constructor_arguments, recipe_of
from relive.engine.binding import Binding, IndexStore
from relive.engine.index import Config, Index
from relive.engine.store import Store
from relive.fields.object_columns import ObjectColumns
from relive.pipeline.stages import Records
from relive.records.items import private_copy
from relive.runtime.numbers import UNBOUNDED, whole_number
from relive.runtime.origins import built_in_base, is_built_in, is_custom
from relive.runtime.seeds import Seeds

T = TypeVar("T")
State = dict[str, Any]  # what `state_dict` gives
SavedWords = dict[str, tuple[str, int]]  # for each name, an array of the index and a place in it


def describe_part(part: object, **facts: object) -> str:
    arguments = ", ".join(f"{k}={v!r}" for k, v in (constructor_arguments(part) | facts).items())
    return f"{type(part).__name__}({arguments})"


def setting(
    *, replaces: str | None = None, fixed: bool = False, found: Callable[[Any], Any] | None = None
) -> Any:
    """Declares an attribute that takes effect when it is assigned, or else raises.

    Any value but None unsets the setting that this one `replaces`. A `fixed` one always raises.
    While it is None, reading it gives what `found` finds. Its owner has `_reconfigure(settings)`.
    """
    return _Setting(replaces, fixed) if found is None else _FoundSetting(replaces, fixed, found)


class _Setting:
    """It has no `__get__`, so reading one runs no Python code."""

    def __init__(self, replaces: str | None, fixed: bool) -> None:
        self._replaces, self._fixed = replaces, fixed

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, part: Part, value: object) -> None:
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
        else:
            unset = {self._replaces: None} if self._replaces and value is not None else {}
            part._reconfigure({name: value} | unset)  # noqa: SLF001  (it is a member of `part`)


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
    members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
    return frozenset(name for name, value in members.items() if isinstance(value, _Setting))


class _FollowedSettings:
    """The `_core_settings` of a subclass that hides settings behind properties or class attributes.

    No assignment reports their changes, so they are compared at each use.
    """

    def __init__(self, names: frozenset[str]) -> None:
        self._names = names

    def __get__(self, part: Part | None, owner: type) -> object:
        if part is None:
            return self
        own, values = vars(part), [getattr(part, name) for name in self._names]
        seen = own.get("_followed_values")
        if seen is None or not all(map(is_, values, seen)):
            settings = part._make_core_settings()  # noqa: SLF001
            own.update(_core_settings=settings, _followed_values=values)
        return own["_core_settings"]

    def __set__(self, part: Part, settings: object) -> None:
        vars(part)["_core_settings"] = settings


class PartLink:
    """The `Link` through which a selector, expander or placer follows its part."""

    settings: Any = property(attrgetter("_part._core_settings"))  # which runs no Python code

    def __init__(self, part: Part, records: Records, index: Callable[[], Any]) -> None:
        self._part, self.store, self.ring, self.index = part, records.store, records.ring, index


class Part(Checkpointed):
    """Settings, and perhaps an index, which lives in the store that the part serves.

    Whatever changes is in the part's own attributes, so putting those back undoes a change.
    """

    _index_type: type[Index] | None = None
    _shares_index = False  # whether all parts with the same `_index_config` use one index
    _signs_of_state: ClassVar[tuple[str, ...]] = ("state_dict",)  # if a subclass overrides them
    _binding: Binding | None = None
    _assigned_seeds: Seeds | None = None  # of a `_rng` that was assigned, in place of the buffer's
    # What `state_dict` also gives under TorchRL's names: words of the index, which a load takes
    # from there, and attributes, which it leaves alone.
    _saved_words: ClassVar[SavedWords] = {}
    _saved_settings: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        own, *inherited = map(_settings_of, cls.__mro__)
        if hidden := frozenset().union(*inherited) - own:
            cls._core_settings = _FollowedSettings(hidden)  # type: ignore[assignment]

    @cached_property
    def _seeds(self) -> Seeds:
        return Seeds()

    @property
    def _rng(self) -> torch.Generator | None:
        """The buffer's generator; None stands for torch's global one."""
        return self._seeds.generator

    @_rng.setter
    def _rng(self, generator: torch.Generator | None) -> None:
        self._seeds = self._assigned_seeds = Seeds(generator)

    @cached_property
    def requires_shared_state(self) -> bool:
        """Whether the part may keep state that other processes would not see.

        True of users' own parts; set it to False on a class that keeps none.
        """
        kind = type(self)
        return inspect.isabstract(built_in_base(kind)) or is_custom(kind, *self._signs_of_state)

    def state_dict(self) -> State:
        """Copy the state, such as priorities or the place in an epoch.

        Returns:
            Tensors and plain values, which `load_state_dict` takes.
        """
        if self._index_type is None:
            return self._named_values()
        return self._bound().store.atomically(lambda: self._copy_of_index() | self._named_values())

    def load_state_dict(self, state_dict: State) -> None:
        """Continue from a saved state. One that does not fit raises and changes nothing.

        Args:
            state_dict: what `state_dict` returned.

        Raises:
            ValueError: if it is the state of another kind of part.
        """
        expected = self._index_type.kind if self._index_type else None
        only_words = bool(state_dict) and state_dict.keys() <= self._saved_words.keys()
        if state_dict.get("kind") != expected and not only_words:
            raise ValueError(
                f"{type(self).__name__} keeps {expected or 'no state'}, "
                f"but the saved one has {state_dict.get('kind') or 'none'}"
            )
        if expected:
            self._bound().store.atomically(self._restore_index, state_dict, only_words)

    def __repr__(self) -> str:
        return describe_part(self)

    def _recipe(self) -> dict[str, Any]:
        arguments = constructor_arguments(self) if is_built_in(type(self)) else {}
        return recipe_of(
            type(self), arguments, None if self._binding is None else self._binding.name
        )

    def _make_core_settings(self) -> Any:
        """Check the settings, and return them in the form that the core takes."""

    @cached_property
    def _core_settings(self) -> Any:
        """Made on first use if a user's subclass has skipped our constructor."""
        return self._make_core_settings()

    def _normalize(self, **settings: object) -> None:
        """Keep these checked values in place of the equal ones that were given."""
        vars(self).update(settings)

    def _reconfigure(self, settings: dict[str, object]) -> None:
        """Take up new settings, all or none, and index the records anew if they call for it."""
        binding = self._binding
        if binding is not None and not binding.store.is_held():
            return binding.store.atomically(self._reconfigure, settings)
        own = vars(self)
        before, config = dict(own), binding and self._index_config()
        try:
            own.update(settings)
            self._core_settings = self._make_core_settings()
            if binding is not None and self._index_config() != config:
                if binding.store.shared and not self._shares_index:
                    raise AttributeError(
                        f"{next(iter(settings))} cannot change in a shared or disk-backed "
                        f"buffer, whose {self._role} has one index for all processes"
                    )
                self._bind_anew(binding.store, idle=binding.idle)
        except BaseException:
            self.__dict__ = before
            raise

    def _index_config(self) -> Config:
        return {}

    def _initial_arrays(self) -> dict[str, torch.Tensor]:
        return {}

    def _make_link(self, records: Records) -> PartLink:
        """Moves the index to the store of `records`."""
        self._bind(records.store)
        return PartLink(self, records, partial(self._index_in, records.store))

    def _bind(self, store: IndexStore, *, idle: bool = False) -> None:
        old = self._binding
        if self._index_type is not None and (old is None or old.store is not store):
            self._bind_anew(store, idle=idle)

    def _bind_anew(self, store: IndexStore, *, idle: bool) -> None:
        assert self._index_type is not None
        kind, config = self._index_type, self._index_config()
        if self._shares_index:
            name = store.find_index(kind, config) or store.add_index(kind, config)
        else:
            if self._binding is None:
                saved = {"kind": kind.kind, "arrays": self._initial_arrays()}
            else:
                saved = self._binding.store.atomically(self._copy_of_index)
            with store.change():
                name = store.add_index(kind, config)
                store.restore_index(name, saved)
        self._binding = Binding(store, name, idle=idle, owns=not self._shares_index)

    def _bound(self) -> Binding:
        """A part that has no storage yet keeps its index in a store of its own."""
        if self._binding is None:
            self._bind(Store(UNBOUNDED, 1, ObjectColumns(None)), idle=True)
        assert self._binding is not None
        return self._binding

    def _index_in(self, store: IndexStore) -> Any:
        """Held."""
        binding = self._binding
        if binding is None or binding.store is not store:
            return self._index_elsewhere(store)
        return store.index(binding.name)

    def _index_elsewhere(self, store: IndexStore) -> Index:
        """Held. The index in a store that this part is not bound to."""
        if self._binding is None or self._binding.idle:
            raise RuntimeError(f"give a buffer its {self._role} with set_{self._role}")
        raise RuntimeError(
            f"this {type(self).__name__} now serves another storage; give each storage its own"
        )

    def _with_index(self, function: Callable[[Any], T]) -> T:
        """Call `function` atomically, with the index."""
        store = self._bound().store
        return store.atomically(lambda: function(self._index_in(store)))

    def _snapshot(self) -> State:
        """Held. The index's arrays, not copied."""
        if self._index_type is None:
            return {}
        binding = self._bound()
        snapshot: State = binding.store.indexes[binding.name].snapshot()
        return snapshot

    def _copy_of_index(self) -> State:
        copy: State = private_copy(self._snapshot())
        return copy

    def _word(self, name: str) -> float:
        """One of `_saved_words`."""
        array, place = self._saved_words[name]
        return self._with_index(lambda index: index.saved(array)[place].item())  # type: ignore[no-any-return]

    def _named_values(self) -> State:
        words = {name: self._word(name) for name in self._saved_words}
        return words | {name: getattr(self, name) for name in self._saved_settings}

    def _restore_index(self, given: State, only_words: bool) -> None:
        binding, saved = self._bound(), self._copy_of_index() if only_words else given
        arrays = dict(saved["arrays"])
        for name in self._saved_words.keys() & given.keys():
            array, place = self._saved_words[name]
            values = arrays[array] = arrays[array].clone()
            whole = not values.is_floating_point()
            values[place] = whole_number(name, given[name], -UNBOUNDED) if whole else given[name]
        binding.store.restore_index(binding.name, saved | {"arrays": arrays})

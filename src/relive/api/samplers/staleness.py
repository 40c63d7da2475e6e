"""Prefers the records of recent policies, and leaves out those that are too old."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from relive.api.parts import SavedWords, setting
from relive.api.samplers.base import BuiltinSampler
from relive.api.storages.base import Storage
from relive.engine.positions import Info
from relive.indexes.groups import (
    UNREADABLE,
    Floats,
    Grouped,
    Integers,
    from_sortable,
    one_number_each,
    pack,
    to_sortable,
)
from relive.records.convert import to_scores
from relive.records.structure import NestedKey, as_path, describe
from relive.runtime.numbers import UNBOUNDED, whole_number

STALENESS_KEY = "staleness"
_CONSUMER_VERSION, _MAX_STALENESS = range(2)  # words of `Versions.settings`
_UNSAVED: Any = "not saved"  # in a recipe, so that the default never stands in for a function


class NoneEligible(RuntimeError):
    """There is no batch until a write or a new setting. The argument says what must come."""

    def __str__(self) -> str:
        return f"cannot sample without {self.args[0]}"


class Versions(Grouped):
    """The records grouped by policy version, oldest first."""

    kind = "versions"

    def declare(self) -> None:
        super().declare()
        self.watched = [tuple(self.config["key"])]
        self.settings = self.array("settings", np.int64, [0, self.config["max_staleness"]])

    def cleared(self) -> None:
        self.settings[_CONSUMER_VERSION] = 0
        self.rebuild()

    def within_bound(self) -> tuple[Floats, Integers]:
        """The staleness and the number of records of each version that is fresh enough."""
        self.require_readable()
        consumer, bound = self.settings.tolist()
        first = 0
        if bound >= 0:
            oldest = to_sortable(np.array([consumer - bound], np.float64))
            (first,) = self.groups.ranks(pack(oldest, 0))
        keys, sizes = self.groups.at(np.arange(first, len(self.groups)))
        if not len(keys):
            raise NoneEligible(
                f"a record within max_staleness={bound} of consumer_version={consumer}"
            )
        return consumer - from_sortable(keys), sizes

    def _read(self, slots: Tensor) -> tuple[Integers, int]:
        (path,) = self.watched
        values = self.columns.entries(self.watched, slots)[path]
        versions = one_number_each(values, len(slots), path, _first)
        return np.where(np.isfinite(versions), to_sortable(versions), UNREADABLE), 0


def _first(table: Floats, axis: int) -> Floats:
    return table.take([0], axis).ravel()


class StalenessAwareSampler(BuiltinSampler):
    """Draws with replacement, in proportion to a weight of each record's staleness.

    The staleness is `consumer_version` less the record's `version_key`, and is in the info as
    `staleness`. Records staler than `max_staleness` are not drawn, unless that is negative. The
    weight is `1 / (staleness + 1)`, or `staleness_weight_fn(staleness)`, which must work element by
    element: it gets a float32 tensor with one value for each version, not for each record.

    >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
    >>> sampler = StalenessAwareSampler(max_staleness=1)
    >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler)
    >>> _ = buffer.extend({"policy_version": torch.tensor([0, 1, 2])})
    >>> sampler.consumer_version = 3
    >>> buffer.sample(3)["policy_version"]
    tensor([2, 2, 2])
    """

    _index_type = Versions
    _saved_words: ClassVar[SavedWords] = {
        "consumer_version": ("settings", _CONSUMER_VERSION),
        "max_staleness": ("settings", _MAX_STALENESS),
    }
    staleness_weight_fn: Callable[[Tensor], Tensor] | None = setting()
    version_key: NestedKey = setting()

    def __init__(
        self,
        max_staleness: int = -1,
        staleness_weight_fn: Callable[[Tensor], Tensor] | None = None,
        version_key: NestedKey = "policy_version",
        *,
        replacement: bool = True,
    ) -> None:
        self._check_replacement(replacement)
        self._initial_bound = whole_number("max_staleness", max_staleness, -UNBOUNDED)
        self.staleness_weight_fn, self.version_key = staleness_weight_fn, version_key
        self._configure()

    def _configure(self) -> None:
        weigh = self.staleness_weight_fn
        if not (callable(weigh) or weigh in (None, _UNSAVED)):
            raise TypeError(f"staleness_weight_fn must be callable; got {weigh!r}")
        self._path = as_path(self.version_key)

    def _state_config(self) -> dict[str, Any]:
        return {"key": list(self._path), "max_staleness": self._initial_bound}

    def _recipe(self) -> dict[str, Any]:
        recipe = super()._recipe()
        if recipe["arguments"].get("staleness_weight_fn") is not None:
            recipe["arguments"]["staleness_weight_fn"] = _UNSAVED
        return recipe

    @property
    def consumer_version(self) -> int:
        """The version of the policy being trained: 0 at first, and after `empty`."""
        return int(self._word("consumer_version"))

    @consumer_version.setter
    def consumer_version(self, value: int) -> None:
        value = whole_number("consumer_version", value, -UNBOUNDED)
        if abs(value) > 2**53:
            warnings.warn("versions beyond 2**53 are rounded, and so is staleness", stacklevel=2)
        self._set(_CONSUMER_VERSION, value)

    @property
    def max_staleness(self) -> int:
        return int(self._word("max_staleness"))

    @max_staleness.setter
    def max_staleness(self, value: int) -> None:
        self._set(_MAX_STALENESS, whole_number("max_staleness", value, -UNBOUNDED))

    def increment_consumer_version(self) -> None:
        """Add one, atomically across processes."""
        with self._bound().store.lock:
            self.consumer_version += 1

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        versions: Versions = self._state_in(storage._engine)
        staleness, sizes = versions.within_bound()
        masses = (self._weights(staleness) * sizes).cumsum()
        rng = np.random.default_rng(self._seeds.next())
        chosen = (masses / masses[-1]).searchsorted(rng.random(batch_size), "right")
        # The fresh versions are the last in the order, so their ranks count back from its end.
        ends = sizes.cumsum()
        ranks = stored - ends[-1] + ends[chosen] - 1 - rng.integers(sizes[chosen])
        slots = torch.from_numpy(versions.records.at(ranks)[2].copy())
        return slots, {STALENESS_KEY: torch.from_numpy(staleness[chosen].astype(np.float32))}

    def _blocked_reason(self, storage: Storage, batch_size: int) -> str | None:
        if storage._ring().stored():
            try:
                self._weights(self._state_in(storage._engine).within_bound()[0])
            except NoneEligible as error:
                return str(error.args[0])
        return super()._blocked_reason(storage, batch_size)

    def _weights(self, staleness: Floats) -> Floats:
        if self.staleness_weight_fn is None:
            if staleness[-1] <= -1:
                raise NoneEligible(
                    f"a consumer_version of at least {self.consumer_version - staleness[-1]:.15g}, "
                    f"the newest {describe(self._path)}; it is {self.consumer_version}"
                )
            return 1 / (staleness + 1)
        if self.staleness_weight_fn == _UNSAVED:
            raise RuntimeError(
                "this buffer had a weight function, and functions are not saved; "
                "set buffer.sampler.staleness_weight_fn again"
            )
        result = self.staleness_weight_fn(torch.from_numpy(staleness.astype(np.float32)))
        weights: Floats = to_scores(result, ("staleness_weight_fn",)).double().numpy()
        if weights.shape != staleness.shape:
            raise ValueError(
                f"staleness_weight_fn must keep the shape {list(staleness.shape)}; "
                f"got {list(weights.shape)}"
            )
        if (invalid := ~np.isfinite(weights) | (weights < 0)).any():
            raise ValueError(
                "staleness_weight_fn must give finite weights that are not negative; "
                f"got {weights[invalid][0]} for staleness {staleness[invalid][0]}"
            )
        if not weights.any():
            raise NoneEligible("a record to which staleness_weight_fn gives a weight above zero")
        return weights / float(weights.max())

    def _set(self, word: int, value: int) -> None:
        store = self._bound().store
        with store.lock:
            store.wake()  # first, so that no exception leaves a waiter asleep
            self._state_in(store).settings[word] = value

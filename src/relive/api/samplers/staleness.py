"""Prefers the records of recent policies, and leaves out those that are too old."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from relive.api.parts import SavedWords, setting
from relive.api.samplers.base import BuiltinSampler
from relive.engine.index import Config
from relive.indexes.versions import CONSUMER_VERSION, MAX_STALENESS, Versions
from relive.records.structure import NestedKey, as_path
from relive.runtime import callers
from relive.runtime.numbers import UNBOUNDED, whole_number
from relive.selectors.staleness import StalenessSelector, StalenessSettings

_UNSAVED = "not saved"  # in a recipe, so that the default never stands in for a function


class StalenessAwareSampler(BuiltinSampler):
    """Prefers the records of recent policies, and can leave out those that are too old.

    A record's staleness is `consumer_version` minus the policy version that it holds. Records are
    drawn with replacement, in proportion to a weight of their staleness, which the info gives as
    `staleness`.

    Args:
        max_staleness: staler records are never drawn. A negative value means no limit.
        staleness_weight_fn: gives the weights from the staleness. None means `1 / (staleness + 1)`.
            It must work element by element: it gets a float32 tensor with one value for each
            version, not for each record. Checkpoints do not hold it.
        version_key: the key that holds the version of the policy that made a record.
        replacement: must be True, since this sampler has no variant without replacement.

    Raises:
        TypeError: if `staleness_weight_fn` is not callable.

    Examples:
        >>> import torch
        >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
        >>> sampler = StalenessAwareSampler(max_staleness=1)
        >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler)
        >>> _ = buffer.extend({"policy_version": torch.tensor([0, 1, 2])})
        >>> sampler.consumer_version = 3
        >>> buffer.sample(3)["policy_version"]
        tensor([2, 2, 2])
    """

    _index_type, _selector_type = Versions, StalenessSelector
    _saved_words: ClassVar[SavedWords] = {
        "consumer_version": ("settings", CONSUMER_VERSION),
        "max_staleness": ("settings", MAX_STALENESS),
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
        self._core_settings = self._make_core_settings()

    def _make_core_settings(self) -> StalenessSettings:
        weigh = self.staleness_weight_fn
        if not (callable(weigh) or weigh in (None, _UNSAVED)):
            raise TypeError(f"staleness_weight_fn must be callable; got {weigh!r}")
        self._index_config()  # which checks the key
        return StalenessSettings(weigh)

    def _index_config(self) -> Config:
        return {"key": list(as_path(self.version_key)), "max_staleness": self._initial_bound}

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
            callers.warn("versions beyond 2**53 are rounded, and so is staleness")
        self._set_word(CONSUMER_VERSION, value)

    @property
    def max_staleness(self) -> int:
        """The most staleness of a record that is drawn; negative for no limit. It can be set."""
        return int(self._word("max_staleness"))

    @max_staleness.setter
    def max_staleness(self, value: int) -> None:
        self._set_word(MAX_STALENESS, whole_number("max_staleness", value, -UNBOUNDED))

    def increment_consumer_version(self) -> None:
        """Add one to `consumer_version`, atomically across processes."""
        self._with_index(lambda _: setattr(self, "consumer_version", self.consumer_version + 1))

    def _set_word(self, word: int, value: int) -> None:
        def assign(versions: Versions) -> None:
            self._bound().store.wake()  # first, so that no exception leaves a waiter asleep
            versions.settings[word] = value

        self._with_index(assign)

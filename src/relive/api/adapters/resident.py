"""The parts that a resident buffer can have, as their counterparts on the device."""

from __future__ import annotations

from typing import Any

from relive.api.parts import Part
from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.samplers.slices import PrioritizedSliceSampler, SliceSampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.units.base import SampleUnit, Transition
from relive.api.units.n_step import NStep
from relive.api.units.windows import Window
from relive.api.writers.base import Writer
from relive.api.writers.round_robin import RoundRobinWriter, TensorDictRoundRobinWriter
from relive.device import expanders, selectors
from relive.device.reading import Unit
from relive.device.store import DeviceStore
from relive.pipeline.expanders.marks import SliceMarks
from relive.runtime.origins import built_in_base, is_custom

_SELECTORS: dict[type, type[selectors.DeviceSelector]] = {
    RandomSampler: selectors.UniformSelector,
    PrioritizedSampler: selectors.PrioritizedSelector,
    SliceSampler: selectors.SliceSelector,
    PrioritizedSliceSampler: selectors.PrioritizedSliceSelector,
}
_EXPANDERS: dict[type, Any] = {
    Transition: None,
    NStep: expanders.n_steps,
    Window: expanders.windows,
}
_WRITERS = (RoundRobinWriter, TensorDictRoundRobinWriter)
_HOOKS = (
    *("sample", "can_sample", "ran_out", "expand", "add", "extend", "_empty"),
    *("update_priority", "mark_update", "default_priority", "state_dict", "load_state_dict"),
)


class _Link:
    """A `DeviceLink`, in Python that the compiler can trace. It moves the part's index there."""

    def __init__(self, part: Part, store: DeviceStore) -> None:
        part._bind(store)
        self._part, self.store = part, store

    @property
    def settings(self) -> Any:
        return self._part._core_settings

    def index(self) -> Any:
        return self._part._index_in(self.store)


def check_parts(sampler: Sampler, unit: SampleUnit, writer: Writer) -> None:
    """Raise unless they all have a counterpart. It changes nothing."""
    for part, known in ((sampler, _SELECTORS), (unit, _EXPANDERS), (writer, _WRITERS)):
        kind = type(part)
        if built_in_base(kind) not in known:
            raise ValueError(
                f"a resident buffer's {part._role} must be one of "
                f"{', '.join(each.__name__ for each in known)}; got {kind.__name__}"
            )
        if own := [name for name in _HOOKS if hasattr(kind, name) and is_custom(kind, name)]:
            raise ValueError(f"a resident buffer would not call {kind.__name__}.{own[0]}")
    if isinstance(sampler, SliceSampler):
        if sampler.fragmented or sampler.ends is not None or sampler.trajectories is not None:
            raise ValueError("a resident buffer's slices take no fragmented, ends or trajectories")
        selectors.check_fixed_shape(sampler._core_settings)


def selector_for(sampler: Sampler, store: DeviceStore) -> selectors.DeviceSelector:
    return _SELECTORS[built_in_base(type(sampler))](_Link(sampler, store))


def marks_for(selector: selectors.DeviceSelector) -> SliceMarks | None:
    link: Any = selector.link  # whose table is read as the columns of a `Store` are
    return (
        SliceMarks(link, natively=False) if isinstance(selector, selectors.SliceSelector) else None
    )


def unit_for(unit: SampleUnit, store: DeviceStore) -> Unit | None:
    expand = _EXPANDERS[built_in_base(type(unit))]
    return None if expand is None else Unit(_Link(unit, store), expand)


def register(writer: Writer, storage: Storage, store: DeviceStore) -> None:
    if isinstance(writer, TensorDictRoundRobinWriter):
        store.mark_indexed()
    writer._storage = storage

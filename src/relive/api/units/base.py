"""The base classes of sample units."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from relive.api.adapters.storages import records_of
from relive.api.parts import Part
from relive.api.storages.base import Storage
from relive.engine.binding import IndexStore
from relive.engine.index import Index
from relive.engine.positions import Info, index_of, slots_of
from relive.indexes.episodes import Episodes
from relive.pipeline.expanders.episodes import EpisodeExpander
from relive.selectors.base import Selection


class SampleUnit(Part, ABC):
    """The base class of sample units, which turn each sampled record into what a batch holds.

    The records that the sampler chose are called anchors, and the batch size counts them. A unit
    expands each into a window of steps, say, or an n-step transition. A subclass implements
    `expand`, and keeps no state.
    """

    _role = "sample_unit"

    @abstractmethod
    def expand(self, index: Any, info: Info, storage: Storage) -> tuple[Any, Info]:
        """Turn the anchors into the records of the batch. A buffer calls this after its sampler.

        Args:
            index: the anchors, as the sampler returned them.
            info: the sampler's facts about them, such as their weights.
            storage: the storage that holds them.

        Returns:
            The batch's index, and its info. Entries about the anchors must be made to fit the new
            index.
        """


class Transition(SampleUnit):
    """Each anchor is one record of the batch, as without a unit."""

    def expand(self, index: Any, info: Info, storage: Storage) -> tuple[Any, Info]:
        return index, info


class EpisodeUnit(SampleUnit):
    """A facade of the `EpisodeRule` that its `_make_core_settings` makes."""

    _index_type = Episodes
    _shares_index = True

    def expand(self, index: Any, info: Info, storage: Storage) -> tuple[Any, Info]:
        link = self._make_link(records_of(storage))

        def expand() -> tuple[Any, Info]:
            anchors = Selection(slots_of(index, link.ring()), info)
            made = EpisodeExpander(link).expand(anchors, self._seeds)
            return index_of(made.slots, link.store.ring), made.info

        return link.store.atomically(expand)

    def _index_elsewhere(self, store: IndexStore) -> Index:
        self._bind(store)  # the index holds nothing of the unit's own
        index: Index = self._index_in(store)
        return index

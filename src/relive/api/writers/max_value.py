"""Keeps the records of highest rank."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive.api.adapters.storages import records_of
from relive.api.parts import setting
from relive.api.storages.base import Storage
from relive.api.writers.base import BuiltinWriter
from relive.engine.index import Config
from relive.indexes.ranks import Ranks
from relive.pipeline.placers import RankedPlacer, RankSettings, only_slot
from relive.records.convert import check_reduction
from relive.records.structure import NestedKey, as_path


class TensorDictMaxValueWriter(BuiltinWriter):
    """Keeps the records of highest rank, such as those with the best reward.

    Once the storage is full, a new record replaces the one of lowest rank, if it ranks higher. For
    a record that is not kept, `add` returns None and `extend` returns -1. The storage must have
    `ndim=1`.

    Args:
        rank_key: the key to rank by. None means `("next", "reward")`.
        reduction: how a record's several values there become its rank: "max", "min", "mean",
            "median" or "sum".
        compilable: accepted for TorchRL's programs, and has no effect.

    Raises:
        ValueError: if `reduction` is unknown.

    Examples:
        >>> import torch
        >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
        >>> writer = TensorDictMaxValueWriter(rank_key="score")
        >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(2), writer=writer)
        >>> buffer.extend({"score": torch.tensor([5.0, 1.0, 3.0, 2.0])})
        tensor([ 0, -1,  1, -1])
    """

    _index_type = Ranks
    rank_key: NestedKey = setting()
    reduction: str = setting()

    def __init__(
        self, rank_key: NestedKey | None = None, reduction: str = "sum", compilable: bool = False
    ) -> None:
        self.rank_key = ("next", "reward") if rank_key is None else rank_key
        self.reduction = reduction
        self._core_settings = self._make_core_settings()

    def register_storage(self, storage: Storage) -> None:
        if storage.ndim != 1:
            raise ValueError(f"{type(self).__name__} needs a storage with ndim=1")
        records_of(storage).store.mark_indexed()
        super().register_storage(storage)

    def add(self, data: Any) -> int | None:
        return only_slot(self.extend([data]))

    def extend(self, data: Any) -> Tensor:
        slots: Tensor = self._make_placer().write(data, 0)
        return slots

    def get_insert_index(self, data: Any) -> int | None:
        """Tell where `add` would put a record now. This writes and reserves nothing.

        Args:
            data: the record, which needs only its `rank_key`.

        Returns:
            The slot, or None if the record would not be kept.
        """
        placer = self._make_placer()
        return only_slot(placer.choose_slots(placer.ranks([data]))[0])

    def _make_core_settings(self) -> RankSettings:
        check_reduction(self.reduction)
        return RankSettings(as_path(self.rank_key), self.reduction)

    def _index_config(self) -> Config:
        return {"key": list(as_path(self.rank_key)), "reduction": self.reduction}

    def _make_placer(self) -> RankedPlacer:
        records = records_of(self._storage)
        return RankedPlacer(self._make_link(records), records)

"""The flags that show where each slice of a batch starts and ends."""

from __future__ import annotations

import torch
from torch import Tensor

from relive import _native
from relive.engine.binding import Link
from relive.engine.boundaries import dotted
from relive.engine.positions import MASK_KEY, Info, key_of
from relive.pipeline.base import Data
from relive.records.convert import to_tensor
from relive.records.items import stack
from relive.records.structure import Path, as_path
from relive.runtime import devices
from relive.runtime.seeds import Seeds
from relive.selectors.base import Selection
from relive.selectors.slices import Layout, SliceSettings


class SliceMarks:
    """Adds the marks to the info of a `SliceSelector`'s selection, joined with the stored flags."""

    records_per_anchor = 1
    _natively = True

    def __init__(self, link: Link[SliceSettings, object], *, natively: bool = True) -> None:
        """A graph would miss what is done `natively`."""
        self.link, self._natively = link, natively

    def expand(self, selection: Selection, seeds: Seeds) -> Selection:
        settings = self.link.settings
        marks = self._marks(settings, selection.extra)  # type: ignore[arg-type]
        if not settings.is_flat:
            shape = selection.slots.shape
            marks = {key: torch.unflatten(flags, 0, shape) for key, flags in marks.items()}
        selection.info.update(marks)
        selection.extra = None
        return selection

    def adds(self, key: Path) -> bool:
        settings = self.link.settings
        ends = settings.end_paths or () if settings.is_flat else [as_path(settings.slice_end_key)]
        return key in ends or (key == MASK_KEY and settings.has_mask)

    def needs(self, extra: None) -> None:
        return None

    def finish(self, data: Data, extra: None) -> Data:
        return data

    def _marks(self, settings: SliceSettings, layout: Layout) -> Info:
        slots, starts, ends, real = layout
        stored, init = (
            self.link.store.columns.entries(settings.flag_paths, slots),
            settings.init_path,
        )
        marks: Info = {}
        if not settings.is_flat:
            marks[settings.slice_end_key] = ends
        elif settings.end_paths is not None:
            _, done, terminated = settings.end_paths
            truncated_key, done_key, terminated_key = settings.end_keys
            marks[done_key] = flags = self._either(_flags(stored[done]), ends)
            if flags.numel() > ends.numel():  # every agent is cut off
                ends = self._either(torch.zeros_like(flags), ends)
            marks[truncated_key] = ends
            final = _flags(stored[terminated])
            marks[terminated_key] = (
                self._dotted(terminated, slots, ends) if final is None else final
            )
        if init is not None and (first := _flags(stored[init])) is not None:
            marks[key_of(init)] = self._either(first, starts)
        if settings.has_mask:
            marks[MASK_KEY] = real
        return marks

    def _either(self, stored: Tensor | None, marks: Tensor) -> Tensor:
        if stored is None:
            return marks.clone()
        if self._natively and stored.is_cpu:
            return _native.either(stored.contiguous(), marks)
        marks = marks if marks.device == stored.device else devices.send(marks, stored.device)
        return stored | marks.view(-1, *[1] * (stored.ndim - 1))

    def _dotted(self, path: Path, slots: Tensor, ends: Tensor) -> Tensor:
        """The flags under LeRobot's name for `path`, shaped as `ends`; else all unset."""
        values = self.link.store.columns.read_key(dotted(path), slots)
        if (flags := _flags(values)) is None or flags.numel() != ends.numel():
            return torch.zeros_like(ends)
        return flags.reshape(ends.shape)


def _flags(values: object) -> Tensor | None:
    """The entries as booleans, unless a record lacks its own."""
    if values is None or (type(values) is Tensor and values.dtype is torch.bool):
        return values
    if isinstance(values, list):
        return None if any(value is None for value in values) else _flags(stack(values))
    return to_tensor(values, ()).bool()

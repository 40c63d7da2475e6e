"""What a kind of field is, and what the columns ask of a field."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.columns import Recall
from relive.engine.ring import Ring
from relive.fields.tables import Table
from relive.heap.copies import Copies
from relive.heap.heap import Heap, HeapSnapshot
from relive.records.schema import Leaf
from relive.records.structure import Path

Values = list[Any]  # for each path of a field its `Column`, or None if the write lacks it


class Kind:
    """A user's choice of how to keep a key: a frozen dataclass, which `kinds.py` gives a `Field`.

    Files hold its class's name and its attributes: JSON's scalars, dtypes and codecs.
    """


class Place(NamedTuple):
    """Where a field is kept."""

    arena: Arena
    ring: Ring
    table: Table  # the native one, except on an accelerator
    numbers: list[int]  # of its columns in the table, one for each of its paths
    columns: list[Tensor]  # those columns, as `[slots, values of a record]`


class Write(NamedTuple):
    """What a field may need to know of a write, beside its own values."""

    columns: Mapping[Path, Any]  # as `Values` has them
    records: int  # step by step, and within a step lane by lane
    lanes: int
    is_edit: bool
    in_format_1: bool  # whether release 1 is to read what is stored
    recall: Recall | None
    memory: dict[Any, Any]  # for its own use: it lasts between this process's writes to a storage
    precoded: Mapping[Path, Copies] = {}  # by a field's first given path; its values are then blank


class Field:
    """How a key is kept, perhaps with its twin under "next". This class keeps them dense.

    Each path has one column in the table, which is journalled and written with all the others. So
    a field only chooses what its columns hold: the values, other values, or references to a heap.
    An instance is a view, remade whenever the manifest changes. "Held" methods run with the lock.
    """

    heap: Heap | None = None
    referring: tuple[Path, ...] = ()  # the paths whose columns hold references to `heap`
    gathers_natively = True  # whether the table gives the values as they are to be read
    decodes_slowly = False  # if so, a read calls `copy_out` of all fields, in place of `gather`

    def __init__(self, paths: tuple[Path, ...], leaf: Leaf) -> None:
        self.paths, self.leaf = paths, leaf

    def column(self, path: Path) -> Leaf:
        """What each record holds for `path`. Zeros there must read as zeros."""
        return self.leaf

    def map(self, place: Place) -> None:
        """Held. Find, or draft, the arrays that it needs beside its columns."""
        if self.referring:
            self.heap = self.open_heap(place.arena)

    def open_heap(self, arena: Arena) -> Heap:
        """Held. That of a field with `referring` paths."""
        raise NotImplementedError

    def encode(self, values: Values) -> Any:
        """Do the slow part of a write, or refuse it. Runs without the lock, and maybe unmapped."""
        return values

    def encode_write(self, values: Values, write: Write) -> Any:
        """`encode`, for a field that needs more than its values."""
        return self.encode(values)

    def precode(self, given: list[Any], write: Write) -> Copies | None:
        """Unmapped. The values of all its paths, encoded for a field in another process."""
        return None

    def takes(self, copies: Copies) -> bool:
        """Whether `encode_write` takes what that `precode` made, without its being decoded."""
        return False

    def hints(self) -> dict[Any, Any]:
        """Held. What that `precode` should have in its `memory`; None for what is not known yet."""
        return {}

    def heap_bytes(self, encoded: Any) -> int:
        """The most that writing this adds to its heap, as far as is known without the lock."""
        return 0

    def write(self, encoded: Any, slots: Tensor | None, *, cannot_grow: bool) -> Values:
        """Held. What the write will put in its columns. No stored record may read differently.

        A field with a heap gets the `slots`, which are distinct or -1. It stores there what the
        columns will refer to, and counts each reference once; or else raises `HeapFull`.
        """
        values: Values = encoded
        return values

    def encodings(self, slots: Tensor) -> Callable[[], Mapping[bytes, Any]]:
        """Held. As `Columns.encodings`, for a field that is lossy."""
        return dict

    def gather(self, columns: list[Tensor], paths: list[Path]) -> list[Any]:
        """The values, from what the table gave for these `paths`. May run without the lock."""
        return columns

    def copy_out(self, columns: list[Tensor], paths: list[Path]) -> Callable[[], list[Any]]:
        """Held. `gather` in two steps. What it returns is called later, without the lock.

        That is given all of a batch at once, and must depend on nothing that a write can change.
        """
        values = self.gather(columns, paths)
        return lambda: values

    def copies(self, columns: list[Tensor]) -> Copies | None:
        """Held. What `columns` refer to, for another process to decode; None if that is no gain."""
        return None

    def compact(self, slots: Tensor) -> None:
        """Held. Free what the write to `slots`, now committed or refused, has made needless."""

    def detach(self, slots: Tensor, *, cannot_grow: bool) -> None:
        """Held. Let no record depend on those in `slots`, which are to be forgotten."""

    def snapshot(self, *, counted: bool) -> HeapSnapshot:
        """Held. What a field with a heap keeps outside its columns."""
        assert self.heap is not None
        return self.heap.snapshot(counted=counted)

    def restore(self, arena: Arena, saved: HeapSnapshot, room: int) -> None:
        """Held, and unmapped. Draft the arrays of that snapshot. Its heap may take `room` bytes."""
        self.open_heap(arena).restore(saved, room)

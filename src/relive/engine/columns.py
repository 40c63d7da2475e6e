"""The interface between a store and whatever holds its records."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.ring import Ring
from relive.records.schema import INDEX_KEY, broadcast
from relive.records.structure import Path, nest, take
from relive.records.tensordicts import put_entries

ONE_STEP = -1  # in place of a step axis: the data is a single step
Change = Callable[[], AbstractContextManager[object]]  # `Store.change`
# For each key, the slots that all under it is read from in place of the batch's own. They have the
# batch's shape and perhaps more dimensions, which those entries get too. The longest key wins.
Sources = Mapping[Path, Tensor]
Keys = tuple[Path, ...]  # only what is under these is read
Recall = Callable[[Path], Mapping[bytes, Any]]  # `Columns.encodings` of what an edit replaces
Snapshot = dict[str, Any]
DATASET_KEY = "dataset"  # of a snapshot that only says which dataset has its records
_BYTES_OF_AN_OBJECT = 256  # a guess


@dataclass(frozen=True)
class Checked:
    """Input that was found valid; nothing has changed yet."""

    lead: tuple[int, ...]  # the shape of its records: steps first, if it has them
    values: Any
    schema: Any = None  # set when the columns must first grow to hold it
    encoded: Sequence[Any] = ()  # by each field that is not dense, or None if it was given nothing
    paths: Sequence[Path] = ()  # of the `values`, if they are columns
    heap_bytes: int = 0  # the most that the fields will add to their heaps


class Encoder(Protocol):
    """`Columns.check` for the columns as they were at one moment, so that it needs no lock."""

    @property
    def basis(self) -> object:
        """Equal among encoders whose results are interchangeable."""

    def __call__(
        self, data: Any, lead_dims: int, swap: int, partial: bool, recall: Recall | None = None
    ) -> Checked: ...


@dataclass(frozen=True)
class Encoded:
    """Stands for `data` in a write. Should the columns change first, it is checked again."""

    data: Any
    terms: tuple[object, int, int, bool]  # the encoder's basis, and its other arguments
    checked: Checked
    columns: tuple[tuple[Path, Tensor], ...] = ()  # dense ones, which were known only later

    def with_column(self, path: Path, column: Tensor) -> Encoded:
        return Encoded(self.data, self.terms, self.checked, (*self.columns, (path, column)))


class OverLimit(MemoryError):
    """A write would fit within `max_bytes`, were about `lacking` bytes freed."""

    def __init__(self, message: str, lacking: int, bytes_in: Callable[[Tensor], Tensor]) -> None:
        super().__init__(message)
        self.lacking, self.bytes_in = lacking, bytes_in  # which gives those of each slot

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryError, self.args


def match_nothing(data: Any, step_axis: int) -> None:
    return None


def copy_fields(fields: Any, targets: list[Tensor]) -> None:
    """`fields` is a list of tensors, or a checkpoint's table that streams itself."""
    if not isinstance(fields, list):
        fields.copy_into(targets)
        return
    for target, values in zip(targets, fields, strict=True):
        target.copy_(values)


class Columns(ABC):
    """The store calls these with its lock held. Only `write` and `write_at` touch records."""

    grows: ClassVar[bool] = True  # whether slots are allocated as they are needed
    device: torch.device | None = None  # of the records, if they have one
    readable = True
    lists_records: ClassVar[bool] = False  # whether `read` gives a list of records
    has_views = False  # whether every field has a `view_of_capacity`
    takes_hooks = True  # whether users' save and load hooks can be given the records
    decode_snapshot: Callable[[Snapshot], Snapshot] | None = None  # for those hooks
    wraps = False  # whether the records lie in tensors that users own
    schema: Any = None  # if all records have the same
    # Gives rows ready to write, if its data needs neither converting nor explaining.
    match: Callable[[Any, int], Sized | None] = staticmethod(match_nothing)
    encoder: Encoder | None = None  # if it has one, `check` also takes `Encoded` data
    decodes_slowly = False  # if so, `unlocked_reader` copies what it needs, and cannot tear
    shortest_share = 0  # if they are one rank's share of a dataset, the fewest that any rank has
    compacts = False  # whether `compact` follows each write
    table: Any = None  # the native table, which a shared journal needs
    native_columns: Mapping[Path, int] = {}  # if reading these of `table` gives the records
    writes_natively = False  # whether `table` takes records as they are given

    @property
    def record_bytes(self) -> int:
        """What a record takes once it is read, on average; 0 if that is not known."""
        return 0

    def map(self, arena: Arena, ring: Ring) -> None:
        """Take up the arena's current manifest."""
        self.ring = ring

    @abstractmethod
    def check(self, data: Any, lead_dims: int, swap: int = 0, *, partial: bool = False) -> Checked:
        """Validate and convert. `swap` is exchanged with the first dimension."""

    def check_writable(self) -> None:  # noqa: B027
        """Raise if the records must stay as they are. Such columns raise in `check` too."""

    def encodings(self, path: Path, slots: Tensor) -> Callable[[], Mapping[bytes, Any]]:
        """How a lossy key's values in `slots` are stored, by a digest of how they read.

        What it returns needs no lock.
        """
        return dict

    def grow(self, arena: Arena, checked: Checked) -> None:
        """Draft the columns that `checked.schema` adds."""
        raise NotImplementedError

    def stage(
        self, checked: Checked, change: Change, slots: Tensor | None, *, partial: bool = False
    ) -> Sized:
        """Rows ready to write to `slots`, or at the cursor. In `change` it may add arrays."""
        values: Sized = checked.values
        return values

    def write(self, rows: Any, first: int) -> None:
        ring = self.ring
        self.write_at(rows, ring.slots_from(first // ring.lanes, len(rows) // ring.lanes))

    @abstractmethod
    def write_at(self, rows: Any, slots: Tensor) -> None:
        """Negative slots are skipped and the last duplicate wins. Repeating it changes nothing."""

    def overwriting(self) -> None:  # noqa: B027
        """New records are about to replace some that users may have views of."""

    def compact(self, slots: Tensor) -> None:  # noqa: B027
        """Free what a write to `slots`, now committed, has made needless."""

    def detach(self, slots: Tensor, change: Change) -> None:  # noqa: B027
        """The records from those in `slots`, one row, to the end are about to be forgotten."""

    def keep(self, arena: Arena, slots: Tensor) -> None:
        """Draft columns with only the records of `slots`, first. Needed after an `OverLimit`."""
        raise NotImplementedError

    def clear(self) -> None:  # noqa: B027
        """Let go of what the records held."""

    @abstractmethod
    def read(self, slots: Tensor, sources: Sources | None = None, keys: Keys | None = None) -> Any:
        """The records in `slots`. A key that they lack raises KeyError."""

    def unlocked_reader(
        self, slots: Tensor, sources: Sources | None, keys: Keys | None
    ) -> Callable[[], Any] | None:
        """If there is one, a `read` that can run without the lock, though it may tear."""
        return None

    def with_index(self, data: Any, slots: Tensor) -> Any:
        """What was read from `slots`, with each record's row under "index". Needs no lock."""
        if isinstance(data, TensorDictBase):
            lanes = self.ring.lanes
            put_entries(data, {INDEX_KEY: slots if lanes == 1 else slots // lanes}, slots.ndim)
        return data

    def as_batch(
        self, data: Any, dims: int, inner: tuple[Any, ...] = (), *, annotated: bool = False
    ) -> Any:
        """What was read from slots of `dims` dimensions, as `storage.get` returns it.

        `inner` indexes each record. An `annotated` batch will get entries along those dimensions.
        """
        return take(data, (slice(None),) * dims + inner) if inner else data

    def as_edit(self, value: Any, slots: Tensor, swap: int, path: Path) -> Any:
        """The patch that gives the records in `slots` this `value` at `path`, which may be ()."""
        value = nest(path, value)
        return value if self.schema is None else broadcast(self.schema, value, tuple(slots.shape))

    def view(self, index: tuple[Any, ...], swap: int) -> Any:
        """Writable views of the records at an index of integers and slices, or None."""
        return None

    def view_of_key(self, path: Path, swap: int) -> Tensor | None:
        """A writable view of one entry of every record, or None."""
        return None

    def view_of_capacity(self, path: Path) -> Tensor:
        """With `has_views`, a writable view of one field in every slot, filled or not."""
        raise NotImplementedError

    def held_bytes(self) -> int:
        """Roughly what the stored records take."""
        return self.ring.stored() * ((self.record_bytes or _BYTES_OF_AN_OBJECT) + 8)

    def stats(self) -> dict[str, Any]:
        """What these columns add to a buffer's `stats`."""
        return {}

    @abstractmethod
    def read_key(self, path: Path, slots: Tensor) -> Tensor | list[Any] | None:
        """One entry of those records, or None if they lack it."""

    def entries(self, paths: Sequence[Path], slots: Tensor) -> dict[Path, Any]:
        """`read_key` for each path, but a list has None only for the records that lack it."""
        return {path: self.read_key(path, slots) for path in paths}

    def is_addressable(self, paths: Sequence[Path]) -> bool:
        """Whether native code can read these entries, if the records have them, where they are."""
        return False

    def address(self, path: Path) -> Any:
        """If so, one entry of every slot as a tensor, or None if the records lack it."""
        return None

    def view_edits(self, path: Path) -> int:
        """Changes whenever this process edits an entry through a view."""
        return 0

    def why_unshareable(self) -> str | None:
        return "only a CPU tensor storage keeps its records where other processes can see them"

    def prepare_to_share(self) -> None:  # noqa: B027
        """Make what lies outside the arena visible to other processes."""

    def classes(self) -> list[type]:
        """The importable classes, known to a snapshot only by name, that records are built of."""
        return []

    @abstractmethod
    def snapshot(self) -> dict[str, Any]:
        """The stored records, not copied."""

    @abstractmethod
    def restore(self, arena: Arena, ring: Ring, saved: dict[str, Any]) -> Callable[[], None] | None:
        """Draft columns that hold the saved records.

        It may return a step for when the draft is mapped. If it `wraps`, that step cannot be
        undone, so it runs only when the load is certain, and must not fail.
        """

    @abstractmethod
    def blank(self) -> Columns:
        """Empty columns of the same kind."""

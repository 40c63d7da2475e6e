"""The buffers in a checkpoint or a file, as something that can be read a piece at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.checkpoint.codec import Decoder
from relive.checkpoint.folder import MANIFEST, FolderReader, reading
from relive.checkpoint.saves import blaming
from relive.checkpoint.tables import StoredTable
from relive.engine.files import FILE_NAME
from relive.engine.frame_columns import OPTIONS_KEY, FrameColumns
from relive.engine.frame_pool import Stacks, load_zstd
from relive.engine.priorities import Priorities
from relive.engine.ring import period_of
from relive.engine.schema import from_json
from relive.engine.structure import Path, leaves
from relive.inspection.damage import checkpoint_in
from relive.storages.reopen import reopen_storage

_LIVE_PIECE_BYTES = 4 << 20  # what is copied while writers wait
_LENGTH_BITS = 24  # of a frame's reference


@dataclass
class Source:
    """One buffer. `schema` is None unless it holds tensors."""

    name: str
    storage: str
    ring: dict[str, Any]  # as `Ring.snapshot` gives it
    priorities: Tensor | None
    schema: Any = None
    cuts: list[int] = field(default_factory=list)  # the rows at which pieces start
    # Rows [begin, end) of each field; of one with frames, their references.
    read: Callable[[int, int], list[Tensor]] = lambda begin, end: []
    # For each field with frames, what decodes one record's last frame from its references.
    decoders: dict[Path, Callable[[int], Tensor]] = field(default_factory=dict)
    frame_bytes: int = 0

    @property
    def lane_shape(self) -> tuple[int, ...]:
        return tuple(self.ring["lane_shape"] or ())

    @property
    def period(self) -> int:
        return period_of(self.ring["max_size"], self.lane_shape)

    @property
    def rows(self) -> int:
        return int(min(self.ring["head"], self.period))

    def oldest_first(self) -> list[tuple[int, int]]:
        oldest = self.ring["head"] % self.period if self.ring["head"] > self.period else 0
        ranges = itertools.pairwise(sorted({*self.cuts, 0, oldest, self.rows}))
        return sorted(ranges, key=lambda rows: (rows[0] - oldest) % self.period)


@contextmanager
def sources_in(path: FilePath) -> Iterator[list[Source]]:
    directory = path.parent if path.name == FILE_NAME else path
    if (directory / FILE_NAME).exists() and (path != directory or not (path / MANIFEST).exists()):
        with blaming(directory / FILE_NAME):
            source = _live(directory)
        yield [source]
        return
    with reading(checkpoint_in(path)) as folder, blaming(folder.manifest):
        state = _Outline(folder, allow_pickle=False).page(folder.body["state"])
        yield [_saved(folder, name, buffer) for name, buffer in _buffers(state, "")]


def _live(directory: FilePath) -> Source:
    storage = reopen_storage(directory.absolute())
    store, columns = storage._engine, storage._columns
    with store.lock:
        ring = store.ring.snapshot()
        states = (state for state in store.states.values() if isinstance(state, Priorities))
        priorities = next((torch.from_numpy(s.raw[: len(storage)]) for s in states), None)
        source = Source("buffer", type(storage).__name__, ring, priorities, columns.schema)
        tensors = [*columns.tensors.values()]
        if isinstance(columns, FrameColumns) and columns.schema is not None:
            source.frame_bytes = sum(pool.held_bytes for pool, _ in columns.table.pools)
            for number, (stacks, paths) in enumerate(columns._cameras(columns.schema)):
                source.decoders |= dict.fromkeys(paths, _live_decoder(store, number, stacks))

    def read(begin: int, end: int) -> list[Tensor]:
        with store.lock:
            return [tensor[begin:end].clone() for tensor in tensors]

    step = max(_LIVE_PIECE_BYTES // max(sum(tensor[0].nbytes for tensor in tensors), 1), 1)
    source.cuts, source.read = list(range(0, source.rows, step)), read
    return source


def _live_decoder(store: Any, number: int, stacks: Stacks) -> Callable[[int], Tensor]:
    def decode(reference: int) -> Tensor:
        with store.lock:
            return _one_frame(store.columns.table.pools[number][0].frames, stacks, reference)

    return decode


def _one_frame(frames: _native.Frames, stacks: Stacks, reference: int) -> Tensor:
    model = torch.empty(stacks.frame_shape, dtype=stacks.field.dtype)
    return frames.decode([torch.tensor([reference])], model, stacks.frame_bytes, 1)[0]


class _Outline(Decoder):
    """Leaves large values on disk, and needs neither pickles nor the records' classes."""

    def decode(self, node: Any) -> Any:
        match node:
            case {"table": table} | {"tensor": {"table": table}}:
                return table
            case {"tensor": tensor}:
                return super().decode({"tensor": tensor | {"device": "cpu"}})
            case dict() if not node.keys() & {"dict", "page", "tuple", "size", "float"}:
                return None
        return super().decode(node)


def _buffers(state: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(state, dict) and {"max_size", "head"} <= state.keys():
        yield name or "storage", {"_storage": state}
    elif isinstance(state, dict) and "_storage" in state:
        yield name or "buffer", state
    elif isinstance(state, dict | list):
        for key, child in state.items() if isinstance(state, dict) else enumerate(state):
            yield from _buffers(child, f"{name}/{key}" if name else str(key).lstrip("_"))


def _saved(folder: FolderReader, name: str, state: dict[str, Any]) -> Source:
    def whole(value: Any) -> Any:
        return StoredTable(folder, value).read()[0] if isinstance(value, dict) else value

    storage = state["_storage"]
    ring = storage.get("ring", storage)
    priorities = whole(state.get("_sampler", {}).get("arrays", {}).get("priorities"))
    kind = (
        "FrameStorage"
        if OPTIONS_KEY in storage
        else "tensors"
        if "schema" in storage
        else "objects"
    )
    kind = state.get("_recipe", {}).get("storage", {}).get("class", kind)
    source = Source(name, kind, ring | {"stamps": whole(ring["stamps"])}, priorities)
    if not (fields := storage.get("fields")):
        return source
    source.schema = from_json(storage["schema"])
    # Rows that passed through Ray were saved a field at a time.
    tables = [fields] if isinstance(fields, dict) else fields
    longest: list[Any] = max(
        (t["pieces"] for t in tables if isinstance(t, dict)), key=len, default=[]
    )
    source.cuts = list(itertools.accumulate(rows for _, rows, _ in longest))
    source.read = lambda begin, end: [part for t in tables for part in _rows(folder, t, begin, end)]
    if OPTIONS_KEY in storage:
        options = storage[OPTIONS_KEY]
        cameras = FrameColumns(options)._cameras(source.schema)
        for (stacks, paths), pool in zip(cameras, storage["pools"], strict=True):
            heap = [table if isinstance(table, dict) else table[0] for table in pool["tables"]]
            source.frame_bytes += sum(math.prod(_shape(table)) for table in heap)
            decoder = _saved_decoder(
                folder, heap, whole(pool["dictionary"]), stacks, options["codec"]
            )
            source.decoders |= dict.fromkeys(paths, decoder)
    if len(list(leaves(source.schema))) != sum(
        len(t["columns"]) if isinstance(t, dict) else 1 for t in tables
    ):
        raise ValueError("the saved fields do not match their description")
    return source


def _saved_decoder(
    folder: FolderReader, heap: list[Any], dictionary: Tensor, stacks: Stacks, codec: str | None
) -> Callable[[int], Tensor]:
    def decode(reference: int) -> Tensor:
        """Through a heap that holds only this frame."""
        offset, length = divmod(reference, 1 << _LENGTH_BITS)
        stored = np.zeros(length, np.uint8)
        for table in heap if length else ():
            lines, line = _shape(table)
            if 0 <= offset < lines * line:
                (part,) = _rows(folder, table, offset // line, -(-(offset + length) // line))
                stored[:] = part.numpy().ravel()[offset % line :][:length]
            offset -= lines * line
        own = _native.Heap(np.zeros(4, np.int64), np.zeros(length, np.uint32), [stored], 1)
        zstd = load_zstd() if codec else None
        frames = _native.Frames(
            own, stacks.frame_bytes, np.zeros(4, np.uint64), dictionary.numpy(), zstd
        )
        return _one_frame(frames, stacks, length)

    return decode


def _shape(table: Any) -> list[int]:
    return list(table["columns"][0]["shape"] if isinstance(table, dict) else table.shape)


def _rows(folder: FolderReader, table: Any, begin: int, end: int) -> list[Tensor]:
    """Rows [begin, end) of a table's columns, from only the pieces that hold them."""
    if isinstance(table, Tensor):
        return [table[begin:end]]
    starts = np.cumsum([0, *(rows for _, rows, _ in table["pieces"])])
    first, last = np.searchsorted(starts, begin, "right") - 1, np.searchsorted(starts, end)
    rows, skipped = int(starts[last] - starts[first]), int(starts[first])
    columns = [column | {"shape": [rows, *column["shape"][1:]]} for column in table["columns"]]
    part = StoredTable(folder, {"columns": columns, "pieces": table["pieces"][first:last]})
    return [column[begin - skipped : end - skipped] for column in part.read()]

"""Reads the buffers in a checkpoint, leaving their records on disk."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.checkpoint.decoder import Decoder
from relive.checkpoint.folder import FolderReader
from relive.checkpoint.tables import StoredTable
from relive.engine.columns import DATASET_KEY
from relive.engine.memory import FileMemory
from relive.engine.store import Store
from relive.fields.frames import ImagesField
from relive.fields.kinds import Kinds, stored_schema
from relive.fields.reopening import columns_for
from relive.fields.shared_next import FOLLOWING, SharedNext
from relive.fields.variable import VariableField
from relive.heap.heap import LENGTH_BITS, heap_of, heap_of_copies
from relive.inspection.live import frames_in
from relive.inspection.source import SMALL_HEAP_BYTES, Source, full_ring
from relive.records.schema import Schema, from_json
from relive.records.structure import Path, leaves

_OF_VALUES = {"dtype", "shape", "number", "in"}  # of the description of a tensor
_UNUSED = {"items", "compressed", "records", "hooked", "_prefetched", "_transforms"}


def saved_sources(folder: FolderReader) -> Iterator[Source]:
    """One at a time. Whatever else the checkpoint holds, such as a model, is not read."""
    for name, chunk, tree in _buffers(folder.body["state"], "", ""):
        page = {"chunk": chunk, "value": tree}
        state = _LazyDecoder(folder, allow_pickle=False).page(page)
        source = _source(folder, name, state if "_storage" in state else {"_storage": state})
        storage = next((value for key, value in tree["dict"] if key == "_storage"), tree)
        source.frames = _frame_reader(folder, page | {"value": storage})
        yield source


def member_names(folder: FolderReader) -> list[str] | None:
    """Those of a group; None for any other checkpoint."""
    if folder.body["kind"] != "group":
        return None
    return [str(name) for name, _ in folder.body["state"]["value"]["dict"]]


class _LazyDecoder(Decoder):
    """Leaves large values on disk, and needs neither pickles nor the records' classes."""

    def decode(self, node: Any) -> Any:
        match node:
            case {"table": table} | {"tensor": {"table": table}}:
                return table
            case {"tensor": tensor}:
                place = {key: tensor[key] for key in tensor.keys() & _OF_VALUES}
                return super().decode({"tensor": place})
            case {"dict": pairs}:
                wanted = (pair for pair in pairs if type(pair[0]) is str and pair[0] not in _UNUSED)
                return {key: self.decode(value) for key, value in wanted}
            case {"tuple": items} | {"size": items}:
                return tuple(self.decode(items) or ())
            case {"pages": _} | {"float": _}:
                return super().decode(node)
            case dict():
                return None
        return super().decode(node)


def _buffers(node: Any, name: str, chunk: str) -> Iterator[tuple[str, str, Any]]:
    """The name and the encoded state of each buffer or storage, and its page's chunk."""
    children: list[Any] = []
    match node:
        case {"chunk": own, "value": tree} | {"page": {"chunk": own, "value": tree}}:
            yield from _buffers(tree, name, own)
        case {"dict": pairs} | {"ordered_dict": [pairs, _]}:
            keys = {key for key, _ in pairs if type(key) is str}
            if {"_storage", "_usage"} <= keys:
                yield name or "buffer", chunk, {"dict": pairs}
            elif {"max_size", "head", "stamps"} <= keys:
                yield name or "storage", chunk, {"dict": pairs}
            else:
                children = pairs
        case list():
            children = list(enumerate(node))
    for key, child in children:
        yield from _buffers(child, f"{name}/{key}" if name else str(key).lstrip("_"), chunk)


def _source(folder: FolderReader, name: str, state: dict[str, Any]) -> Source:
    storage = state["_storage"]
    if DATASET_KEY in storage:  # whose records stayed in their files
        path, steps = storage[DATASET_KEY]["path"], storage[DATASET_KEY]["steps"]
        return Source(name, f"the dataset at {path}", full_ring(steps), None)
    ring = storage.get("ring", storage)
    stamps = ring["stamps"]
    priorities = _whole(folder, state.get("_sampler", {}).get("arrays", {}).get("priorities"))
    source = Source(name, _storage_name(state), ring, priorities)
    source.stamps = lambda begin, end: _rows(folder, stamps, begin, end)[0]
    if not (fields := storage.get("fields")):
        return source
    source.schema = schema = from_json(storage["schema"])
    # Rows that passed through Ray were saved a field at a time.
    tables = [fields] if isinstance(fields, dict) else fields
    columns = sum(len(table["columns"]) if isinstance(table, dict) else 1 for table in tables)
    if columns != len(list(leaves(schema))):
        raise ValueError("the saved fields do not match their description")
    pieces = [table["pieces"] for table in tables if isinstance(table, dict)]
    source.cuts = list(
        itertools.accumulate(rows for _, rows, _ in max(pieces, key=len, default=()))
    )
    source.read = lambda begin, end: [part for t in tables for part in _rows(folder, t, begin, end)]
    _add_fields(source, schema, folder, storage)
    return source


def _storage_name(state: dict[str, Any]) -> str:
    name: str | None = state.get("_recipe", {}).get("storage", {}).get("class")
    if name is not None:
        return name
    if "frames" in state["_storage"]:
        return "FrameStorage"
    return "tensors" if "schema" in state["_storage"] else "objects"


def _add_fields(
    source: Source, schema: Schema, folder: FolderReader, storage: dict[str, Any]
) -> None:
    """Make `source` give what was written, rather than what its columns hold."""
    fields = Kinds.described_in(storage).fields(schema)
    stored = dict(leaves(stored_schema(schema, fields)))
    source.record_bytes = sum(leaf.nbytes for leaf in stored.values())
    read, linked = source.read, {}
    for field, pool in zip(
        (f for f in fields if f.referring), storage.get("pools", ()), strict=True
    ):
        heap = [table if isinstance(table, dict) else table[0] for table in pool["tables"]]
        source.heap_bytes += (nbytes := sum(math.prod(_shape(table)) for table in heap))
        if isinstance(field, ImagesField):
            source.framed.update(field.paths)
        elif isinstance(field, VariableField):
            source.variable_bytes, source.gather = nbytes, _gatherer(folder, heap, field, nbytes)
        elif isinstance(field, SharedNext):
            zeros = torch.zeros(1, stored[field.paths[0]].nbytes, dtype=torch.uint8)
            linked[field.paths] = torch.cat([zeros, *(_whole(folder, table) for table in heap)])

    dense = (field for field in fields if not isinstance(field, VariableField))
    dtypes = {p: f.leaf.dtype for f in dense for p in f.paths if p not in source.framed}

    def read_values(begin: int, end: int) -> list[Tensor]:
        columns = dict(zip(stored, read(begin, end), strict=True))
        after = end % source.rows
        later = dict(zip(stored, read(after, after + 1), strict=True)) if linked else {}
        for (path, twin), lines in linked.items():
            links, following = columns[twin].long(), torch.cat([columns[path][1:], later[path]])
            values, follows = lines[links.clamp(min=0)], links == FOLLOWING
            values[follows] = following.reshape(*links.shape, -1).view(torch.uint8)[follows]
            columns[twin] = values.view(following.dtype).view(following.shape)
        return [column.to(dtypes.get(path, column.dtype)) for path, column in columns.items()]

    source.read = read_values


def _gatherer(
    folder: FolderReader, heap: list[Any], field: VariableField, nbytes: int
) -> Callable[[Path, Tensor, Tensor], Any]:
    """A small heap is read once. Of a large one, only the values that are asked for are."""

    @functools.cache
    def whole() -> Any:
        return heap_of(bytearray().join(_whole(folder, table).numpy().data for table in heap))

    def gather(path: Path, slots: Tensor, references: Tensor) -> Any:
        if nbytes <= SMALL_HEAP_BYTES:
            return field.decode([references], [path], whole())[0]
        copies, own = heap_of_copies(functools.partial(_stored, folder, heap), references)
        return field.decode([own], [path], copies)[0]

    return gather


def _frame_reader(folder: FolderReader, page: dict[str, Any]) -> Callable[[Path, Tensor], Tensor]:
    """A frame may need others' bytes, so the first read loads the storage into a temporary file."""

    @functools.cache
    def loaded() -> Store:
        saved = Decoder(folder, allow_pickle=False).page(page)
        store = Store(
            saved["max_size"], saved["ndim"], columns_for(saved), FileMemory.scratch(None)
        )
        store.restore(saved)
        return store

    return lambda path, slots: frames_in(loaded(), path, slots)


def _stored(folder: FolderReader, heap: list[Any], reference: int) -> bytes:
    offset, length = divmod(reference, 1 << LENGTH_BITS)
    stored = bytes(length)
    for table in heap if length else ():
        lines, line = _shape(table)
        if 0 <= offset < lines * line:
            (part,) = _rows(folder, table, offset // line, -(-(offset + length) // line))
            stored = part.numpy().ravel()[offset % line :][:length].tobytes()
        offset -= lines * line
    return stored


def _whole(folder: FolderReader, value: Any) -> Any:
    return StoredTable(folder, value).read()[0] if isinstance(value, dict) else value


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

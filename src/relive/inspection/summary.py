"""What a checkpoint's buffers hold, read one piece at a time."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from relive.checkpoint.codec import Decoder
from relive.checkpoint.folder import FolderReader, reading
from relive.checkpoint.saves import blaming
from relive.checkpoint.tables import StoredTable
from relive.engine.convert import dtype_name
from relive.inspection.damage import checkpoint_in

Track = Callable[[list[Any]], Iterable[Any]]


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


class _Range:
    def __init__(self) -> None:
        self.low: float | None = None
        self.high: float | None = None
        self.nan = self.inf = 0

    def add(self, values: Tensor) -> None:
        if values.is_complex():
            values = values.to(torch.complex128).abs()
        if values.is_floating_point():
            values = values.double()
            self.nan += int(values.isnan().sum())
            self.inf += int(values.isinf().sum())
            values = values[values.isfinite()]
        if values.numel():
            low, high = values.numpy().min().item(), values.numpy().max().item()
            self.low = low if self.low is None else min(low, self.low)
            self.high = high if self.high is None else max(high, self.high)

    def report(self) -> dict[str, Any]:
        return {"min": self.low, "max": self.high, "nan": self.nan, "inf": self.inf}


def summarize(path: Path, track: Track) -> list[dict[str, Any]]:
    with reading(checkpoint_in(path)) as folder, blaming(folder.manifest):
        state = _Outline(folder, allow_pickle=False).page(folder.body["state"])
        return [{"name": name} | _buffer(folder, b, track) for name, b in _buffers(state, "")]


def _buffers(state: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(state, dict) and "_storage" in state:
        yield name or "buffer", state
    elif isinstance(state, dict | list):
        for key, child in state.items() if isinstance(state, dict) else enumerate(state):
            yield from _buffers(child, f"{name}/{key}" if name else str(key))


def _buffer(folder: FolderReader, state: dict[str, Any], track: Track) -> dict[str, Any]:
    storage = state["_storage"]
    report = {"capacity": storage.get("max_size"), "fields": None}
    table = storage.get("fields")
    if not (isinstance(table, dict) and "pieces" in table) or "pools" in storage:
        return report
    columns, ranges = list(StoredTable(folder, table)), _ranges(folder, table, track)
    report["fields"] = [
        {"key": key, "dtype": dtype_name(c.dtype), "shape": list(c.shape), "bytes": c.nbytes} | r
        for key, c, r in zip(_keys(storage["schema"], ""), columns, ranges, strict=True)
    ]
    return report


def _keys(schema: dict[str, Any], name: str) -> Iterator[str]:
    if "children" not in schema:
        yield name or "data"
    for key, child in schema.get("children", []):
        yield from _keys(child, f"{name}.{key}" if name else str(key))


def _ranges(folder: FolderReader, table: dict[str, Any], track: Track) -> list[dict[str, Any]]:
    ranges = [_Range() for _ in table["columns"]]
    for piece in track(table["pieces"]):
        columns = [c | {"shape": [piece[1], *c["shape"][1:]]} for c in table["columns"]]
        part = StoredTable(folder, {"columns": columns, "pieces": [piece]})
        for seen, values in zip(ranges, part.read(), strict=True):
            seen.add(values)
    return [seen.report() for seen in ranges]

"""A checkpoint of TorchRL 0.15, translated into the parts of a Relive buffer's state."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.checkpoint.folder import MANIFEST, PathLike, full_path
from relive.checkpoint.torchrl_files import ArrayFile, Folder, NonTensors, StoredRows
from relive.engine.ring import period_of
from relive.records.schema import INDEX_KEY, Leaf, to_json
from relive.records.structure import Branch, as_names, describe, leaves, map_tree
from relive.records.variable import JSON, TEXT, Text
from relive.runtime.devices import CPU

_BUFFER_FILE, _SAMPLER_FILE = "buffer_metadata.json", "sampler_metadata.json"
# From arrays of values, each with its form, their references and the snapshots of their heaps.
OnHeap = Callable[[list[tuple[str, NDArray[np.object_]]]], tuple[list[Tensor], list[Any]]]


def is_torchrl_checkpoint(path: PathLike) -> bool:
    folder = full_path(path)
    signs = (folder / _BUFFER_FILE, folder / "storage" / "storage_metadata.json")
    return not (folder / MANIFEST).exists() and any(sign.exists() for sign in signs)


class TorchRLCheckpoint:
    """Reads the metadata and checks each array's size; the records stay on disk."""

    keeps_generator = True  # false if the buffer is to go on with its own

    def __init__(self, path: PathLike) -> None:
        self._root = root = Folder(full_path(path))
        self.settings = root.json(_BUFFER_FILE)
        if self.settings.get("consume_after_n_samples") is not None:
            raise ValueError("it is that of a consuming buffer, whose used records would return")
        storage = root.folder("storage")
        meta = storage.json("storage_metadata.json")
        self._tree = storage.pytree(meta["metadata"]) if meta["is_pytree"] else storage.tensordict()
        self._files: dict[Any, ArrayFile | NonTensors] = dict(leaves(self._tree))
        if not any(math.prod(file.shape) for file in self._files.values()):
            raise ValueError("its storage holds no tensor")
        # Some of a pytree's files may have more rows than the storage uses.
        self._has_spare_rows = bool(meta["is_pytree"])
        self._shape = min((file.shape for file in self._files.values()), key=lambda s: s[0])
        self._records = _count(meta, "len")
        self.writer = self._metadata_of("writer", "metadata.json")
        self.sampler = self._metadata_of("sampler", _SAMPLER_FILE)
        if self.prioritized and self.sampler.get("_schema_version") != 1:
            raise ValueError("its priorities are not in the format of TorchRL 0.15")

    @property
    def prioritized(self) -> bool:
        return "_alpha" in self.sampler

    @property
    def indexed(self) -> bool:
        """Whether a TensorDict buffer wrote it."""
        is_tensordict = getattr(self._tree, "kind", None) == "tensordict"
        return is_tensordict and ((INDEX_KEY,) in self._files or "rank_key" in self.writer)

    def layout(self) -> tuple[int, int]:
        """`max_size` and `ndim`. Neither is saved, but `len` counts records, the cursor rows."""
        rows = self._shape[0]
        written = min(_count(self.writer, "write_count", rows), rows)
        for stored in (written, _count(self.writer, "cursor", rows), rows):
            for ndim in range(1, len(self._shape) + 1):
                if self._misfit(ndim) is None and stored * self._lanes(ndim) == self._records:
                    return rows * self._lanes(ndim), ndim
        return rows, 1

    def storage_state(
        self, max_size: int, ndim: int, on_heap: OnHeap, *, indexed: bool
    ) -> dict[str, Any]:
        if (misfit := self._misfit(ndim)) is not None:
            raise ValueError(f"{misfit}, which does not fit a storage with ndim={ndim}")
        rows, lane_shape, lanes = self._shape[0], self._shape[1:ndim], self._lanes(ndim)
        saved_size, saved_ndim = self.layout()
        if saved_size != rows * lanes or period_of(max_size, lane_shape) != rows:
            raise ValueError(
                f"the saved storage has max_size={saved_size} and ndim={saved_ndim}, "
                f"but this one has max_size={max_size} and ndim={ndim}"
            )
        stored, odd = divmod(self._records, lanes)
        cursor = _count(self.writer, "cursor", 0)
        if odd or stored > rows or cursor > rows:
            raise ValueError(
                f"the length {self._records} and the cursor {cursor} do not fit {rows} rows"
            )
        tree = self._tree
        if indexed and isinstance(tree, Branch):
            kept = {key: child for key, child in tree.children.items() if key != INDEX_KEY}
            tree = replace(tree, children=kept)
        columns = dict(leaves(tree))
        objects = {p: f.array[:stored] for p, f in columns.items() if isinstance(f, NonTensors)}
        forms = {path: TEXT if _is_text(array) else JSON for path, array in objects.items()}
        references, pools = on_heap([(forms[p], a) for p, a in objects.items()])
        columns.update(zip(objects, references, strict=True))
        schema = map_tree(
            tree,
            lambda path, file: Leaf(
                torch.uint8 if path in forms else file.dtype,
                file.shape[ndim:],
                form=forms.get(path),
            ),
            lambda branch: replace(
                branch, batch=branch.batch[ndim:], names=as_names(branch.names[ndim:])
            ),
        )
        return {
            "max_size": max_size,
            "ndim": ndim,
            "lane_shape": list(lane_shape),
            "head": stored if stored < rows else rows + cursor % rows,
            "write_count": _count(self.writer, "write_count", stored),
            "many_writers": False,
            "stamps": self._stamps(stored),
            "schema": to_json(schema),
            "fields": StoredRows([*columns.values()], stored),
            "pools": pools,
        }

    def priority_arrays(self) -> dict[str, Tensor]:
        """TorchRL saves masses, `(priority + eps) ** alpha`. Without any, each priority is 1."""
        if not self.prioritized:
            return {"priorities": torch.ones(self._records, dtype=torch.float64, device=CPU)}
        alpha, beta, eps = (float(self.sampler[name]) for name in ("_alpha", "_beta", "_eps"))
        shape = [int(self.sampler["_max_capacity"])]
        file = self._root.folder("sampler").array("sumtree", "float64", shape)
        masses = file.read(self._records)
        if not (masses.isfinite() & (masses >= 0)).all():
            raise ValueError(f"{file.path} holds a priority that is negative or not finite")
        raw = (masses ** (1 / alpha) - eps).clamp_(min=0) if alpha else torch.ones_like(masses)
        raw[raw == 0] = -0.0  # to the tree, a plain zero is a slot that has no priority yet
        highest = (self.sampler["_max_priority"] or [None])[0]
        if highest is None:
            highest = float(raw.max()) if len(raw) else 1.0
        settings = torch.tensor([alpha, beta, eps, highest], dtype=torch.float64, device=CPU)
        return {"settings": settings, "priorities": raw}

    def usage_counts(self) -> list[int]:
        return [_count(self.settings, name, 0) for name in ("sample_calls", "sampled_items")]

    def generator_state(self) -> dict[str, Any] | None:
        if "rng_state" not in self._root or not self.keeps_generator:
            return None
        file = self._root.folder("rng_state").tensordict().children["rng_state"]
        if file.shape != torch.Generator().get_state().shape:  # that of an accelerator
            return None
        return {"device": "cpu", "state": file.read(file.shape[0])}

    def _metadata_of(self, part: str, name: str) -> dict[str, Any]:
        """Parts without state write nothing; arrays without their metadata are damage."""
        if part not in self._root:
            return {}
        folder = self._root.folder(part)
        expected = part == "writer" or name in folder or "sumtree.memmap" in folder
        return folder.json(name) if expected else {}

    def _lanes(self, ndim: int) -> int:
        return math.prod(self._shape[1:ndim])

    def _misfit(self, ndim: int) -> str | None:
        for path, file in self._files.items():
            lead = file.shape[:ndim]
            first = int(self._has_spare_rows)
            if len(lead) < ndim or lead[first:] != self._shape[first:ndim] or 0 in lead:
                return f"{describe(path)} is saved with shape {list(file.shape)}"
        return None

    def _stamps(self, stored: int) -> Tensor:
        if (shape := self.writer.get("generation_shape")) is None:
            return torch.ones(stored, dtype=torch.int64, device=CPU)
        file = self._root.folder("writer").array("generation", "int64", shape)
        return file.read(stored).clamp_(0, 2**62) + 1


def _is_text(values: NDArray[np.object_]) -> bool:
    return all(isinstance(value, Text) for value in values.flat)


def _count(metadata: dict[str, Any], name: str, default: int | None = None) -> int:
    value = metadata.get(name, default)
    if type(value) is not int or not 0 <= value < 2**62:
        raise ValueError(f"the saved {name} must be a count; got {value!r:.80}")
    return value

"""Users' functions that change a storage's records on their way to and from a checkpoint."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from relive.engine.columns import Snapshot
from relive.records.items import private_copy
from relive.records.schema import conform, from_json, to_json
from relive.records.splitting import split_records
from relive.records.structure import builder, leaves, map_tree
from relive.runtime import callers
from relive.runtime.devices import CPU
from relive.runtime.refusals import is_refusal

Hook = Callable[..., Any]
NO_HOOKS_MESSAGE = (
    "a FrameStorage, a resident storage, or one with text, fields= or share_next=True, takes no "
    "hooks, which would need all its records decoded in memory"
)


class Hooks:
    """Hooks are code, so a copy in another process starts without them."""

    def __init__(self, decode: Callable[[Snapshot], Snapshot] | None = None) -> None:
        """`decode` turns a snapshot's records into those that users wrote."""
        self._decode = decode
        self.on_save: list[Hook] = []
        self.on_load: list[Hook] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Hooks, (self._decode,)

    def before_save(self, saved: Snapshot, path: Path) -> Snapshot:
        """A storage's snapshot, with whatever the hooks make of its records under "hooked"."""
        saved = self._decode(saved) if self._decode else saved
        if (key := _records_key(saved)) is None:
            return saved
        data = _run(self.on_save, _as_data(saved, private_copy(saved[key])), path=path)
        return saved | {key: None, "hooked": data}

    def after_load(self, saved: Snapshot) -> Snapshot:
        saved = self._decode(saved) if self._decode and self.on_load else saved
        if ("hooked" not in saved and not self.on_load) or (key := _records_key(saved)) is None:
            return saved
        if "hooked" in saved:
            data = saved["hooked"]
            if not self.on_load:
                callers.warn("a save hook changed these records, and no load hook is registered")
        else:
            data = _as_data(
                saved, saved[key].read() if hasattr(saved[key], "copy_into") else saved[key]
            )
        data = _run(self.on_load, data, out=None)
        if key != "fields":
            return saved | {key: data}
        records = split_records(data, saved["ndim"])
        optional = {path for path, field in leaves(from_json(saved["schema"])) if field.optional}
        schema = map_tree(
            records.schema, lambda path, field: replace(field, optional=path in optional)
        )
        values = conform(dict(leaves(schema)), records, partial=False)
        fields = [torch.unflatten(value, 0, records.lead) for value in values if value is not None]
        return saved | {"schema": to_json(schema), "fields": fields}


def _records_key(saved: Snapshot) -> str | None:
    if "frames" in saved or "kinds" in saved:
        raise TypeError(NO_HOOKS_MESSAGE)
    if saved.get("schema") is not None:
        return "fields"
    return next((key for key in ("items", "records") if key in saved), None)


def _as_data(saved: Snapshot, records: Any) -> Any:
    if _records_key(saved) != "fields":
        return records
    shape = torch.Size(records[0].shape[: saved["ndim"]])
    return builder(from_json(saved["schema"]), CPU)([field.cpu() for field in records], shape)


def _run(hooks: list[Hook], data: Any, **extra: object) -> Any:
    for hook in hooks:
        try:
            inspect.signature(hook).bind(data, **extra)
            keywords = extra
        except (TypeError, ValueError) as error:
            if not is_refusal(error):
                raise
            keywords = {}
        data = hook(data, **keywords)
        if data is None:
            raise TypeError(f"the hook {hook!r} returned None; it must return the data")
    return data

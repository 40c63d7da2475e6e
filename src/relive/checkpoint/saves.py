"""Saving a state to a checkpoint, and loading one."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from relive.checkpoint.decoder import Decoder
from relive.checkpoint.encoder import Encoded, Encoder, WrittenTable
from relive.checkpoint.folder import CheckpointError, PathLike, reading
from relive.checkpoint.folder_writer import FolderWriter, writing
from relive.checkpoint.sizes import piece_bytes_for
from relive.checkpoint.tables import Pieces, TableWriter
from relive.engine.store import Store
from relive.fields.frame_columns import FrameColumns
from relive.runtime.eager import outside_compile
from relive.runtime.interrupts import contextmanager
from relive.runtime.refusals import is_refusal
from relive.runtime.torch_modes import ordinary_tensors

_BYTES_OF_AN_OBJECT, _BYTES_IF_UNKNOWN = 256, 32 << 20  # guesses, which only size the pieces


class Save:
    """One save: `copy_rows`, `encode`, then `publish`. Only `encode` holds the lock."""

    def __init__(
        self, folder: FolderWriter, subject: Checkpointed, allow_pickle: bool | None
    ) -> None:
        self.directory = folder.directory
        self._folder, self._store, self._allow_pickle = folder, subject._saved_store(), allow_pickle
        self._is_part = False  # whether it saves one of several stores
        self._copied: tuple[Any, Any, Pieces] | None = None
        self._pickled: set[str] = set()
        size = piece_bytes_for(subject._bytes_of_rows(), folder.previous.get("piece_bytes"))
        self._tables = TableWriter(folder, size)
        self._made_plain: set[str] = set()
        on_plain = None if allow_pickle else self._note_plain
        self._encoder = Encoder(folder, self._tables, self._note_pickle, on_plain)

    def of(self, store: Store | None) -> Save:
        """The same save, for the rows of one of several stores."""
        part = copy.copy(self)
        part._store, part._is_part = store, True
        return part

    def nested(self, member: Checkpointed) -> Encoded:
        """Save `member` as its own `dumps` would, to be a value within this save's state."""
        part = self.of(member._saved_store())
        member._save(part)
        return part._encoded

    def written(self, state: Any) -> Encoded:
        """Encode a value of this save's state now, so that its memory can go."""
        return self._encoder.part(state)

    def copy_rows(self) -> None:
        """Write the records while others go on; `encode` redoes those that they changed."""
        if self._store is None:
            return
        with self._store.lock:
            ring, fields = self._store.ring, self._store.snapshot().get("fields")
            moment = ring.now()
        if fields and self._is_table(fields):
            self._copied = ring, moment, self._tables.write(fields, {}, owner=self._store)

    def with_rows_written(self, saved: dict[str, Any]) -> dict[str, Any]:
        """With the lock held, a storage's snapshot whose fields are in chunks."""
        if not isinstance(saved.get("fields"), list) or not saved["fields"]:
            return saved
        unchanged: Pieces = {}
        if self._store is not None and self._copied and self._copied[0] is self._store.ring:
            ring, moment, pieces = self._copied
            unchanged = {
                rows: name
                for rows, name in pieces.items()
                if not ring.rows_changed_since(moment, *rows)
            }
        if self._is_table(fields := saved["fields"]):
            pieces = self._tables.write(fields, unchanged, owner=self._store)
            saved = saved | {"fields": WrittenTable(fields, pieces)}
        else:
            saved = saved | {"fields": [field.detach().as_subclass(Tensor) for field in fields]}
        for pool in saved.get("pools", ()):  # as tables too, so that they load without a copy
            pool["tables"] = [
                WrittenTable(t, self._tables.write(t, {})) if self._is_table(t) else t
                for t in pool["tables"]
            ]
        return saved

    def encode(self, kind: str, state: dict[str, Any]) -> None:
        if self._is_part:
            self._encoded = self._encoder.part(state)
        else:
            page = self._encoder.root(state)
            self._body = {"kind": kind, "piece_bytes": self._tables.piece_bytes, "state": page}

    def publish(self) -> None:
        self._folder.publish(self._body, self._encoder.used)
        if self._made_plain:
            names = ", ".join(sorted(self._made_plain))
            message = f"saved only the values of each {names}; allow_pickle=True keeps the rest"
            warnings.warn(message, stacklevel=3)
        if self._pickled and self._allow_pickle is None:
            names = ", ".join(sorted(self._pickled))
            warnings.warn(
                f"pickled objects of type {names}; loading needs allow_pickle=True", stacklevel=3
            )

    def _note_plain(self, value: Any) -> None:
        self._made_plain.add(type(value).__name__)

    def _note_pickle(self, value: Any) -> None:
        if self._allow_pickle is not None and not self._allow_pickle:
            raise TypeError(f"saving a {type(value).__name__} needs allow_pickle=True")
        self._pickled.add(type(value).__name__)

    def _is_table(self, columns: Sequence[Tensor]) -> bool:
        """The rows of many small stores share chunks instead."""
        return not self._is_part or 2 * sum(c.nbytes for c in columns) > self._tables.piece_bytes


@contextmanager
def loading(path: PathLike, kind: str, *, allow_pickle: bool) -> Iterator[Any]:
    """The saved state, whose records stay on disk. Errors in the block name the manifest."""
    with reading(path) as folder, as_checkpoint_error(folder.manifest):
        if folder.body["kind"] != kind:
            raise ValueError(f"it is that of a {folder.body['kind']}, not of a {kind}")
        with ordinary_tensors():  # an optimizer, for one, keeps the tensors that it is given
            state = Decoder(folder, allow_pickle=allow_pickle).page(folder.body["state"])
        yield state


@contextmanager
def as_checkpoint_error(path: PathLike, verb: str = "load") -> Iterator[None]:
    """Errors that bad data causes in the block become a `CheckpointError` that names `path`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, CheckpointError) or not is_refusal(error):
            raise
        plain = type(error) in (ValueError, LookupError)
        cause = str(error) if plain else f"it is damaged or does not fit: {error!r}"
        raise CheckpointError(f"cannot {verb} {path}: {cause}") from error


class Checkpointed:
    """`dumps` and `loads`, with their aliases, for whatever has a `state_dict`."""

    _role = "part"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        outside_compile(cls)

    def dumps(self, path: PathLike, *, allow_pickle: bool | None = None) -> None:
        """Save to the folder `path`, which keeps its last checkpoint until this one is whole.

        Arbitrary Python objects are pickled with a warning: silently if `allow_pickle` is true,
        and not at all if it is false.
        """
        with writing(path) as folder:
            if (found := folder.previous.get("kind", self._role)) != self._role:
                raise FileExistsError(
                    f"{folder.directory} holds the checkpoint of a {found}, not a {self._role}"
                )
            save = Save(folder, self, allow_pickle)
            self._save(save)
            save.publish()

    def loads(self, path: PathLike, *, allow_pickle: bool = False) -> None:
        """Continue from a checkpoint. One that is damaged or does not fit changes nothing."""
        with loading(path, self._role, allow_pickle=allow_pickle) as state:
            self._load(state)

    def save(self, path: PathLike, **options: Any) -> None:
        """An alias of `dumps`."""
        self.dumps(path, **options)

    dump = save

    def load(self, path: PathLike, **options: Any) -> None:
        """An alias of `loads`."""
        self.loads(path, **options)

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not implement state_dict")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not implement load_state_dict")

    def _saved_store(self) -> Store | None:
        return None

    def _only_store(self) -> Store | None:
        """None of a buffer that is remote, or made of others."""
        return self._saved_store() if "_engine" in vars(self) else None

    def _bytes_of_rows(self) -> int:
        """Roughly, to size the pieces."""
        if (store := self._only_store()) is None:
            return _BYTES_IF_UNKNOWN if self._role == "buffer" else 0
        with store.lock:
            columns = store.columns
            if isinstance(columns, FrameColumns):
                return columns.held_bytes()
            return store.ring.stored() * ((columns.record_bytes or _BYTES_OF_AN_OBJECT) + 8)

    def _save(self, save: Save) -> None:
        save.encode(self._role, self.state_dict())

    def _load(self, state: dict[str, Any]) -> None:
        self.load_state_dict(state)

"""Saving a state to a checkpoint, and loading one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from relive.checkpoint.decoder import StoredState, listed
from relive.checkpoint.encoder import Encoded, Encoder, WrittenTable, tree_at
from relive.checkpoint.folder import CheckpointError, FolderReader, PathLike, reading
from relive.checkpoint.folder_writer import (
    ChunkWriter,
    Delivered,
    FolderWriter,
    Inbox,
    InboxWriter,
    writing,
)
from relive.checkpoint.sizes import piece_bytes_for
from relive.checkpoint.tables import Pieces, TableWriter
from relive.engine.ring import Moment, Ring
from relive.engine.store import Store
from relive.runtime import callers
from relive.runtime.failures import Unreachable
from relive.runtime.interrupts import always, contextmanager
from relive.runtime.refusals import is_refusal

UNKNOWN_BYTES = 32 << 20  # a guess, which only sizes the pieces

MemberName = str | tuple[str, ...]  # a tuple leads through groups within groups


class Saveable(Protocol):
    """What a checkpoint is made of, and loaded into."""

    def saved_store(self) -> Store | None:
        """The store whose rows `Save.copy_rows` may write while others go on using it."""

    def row_bytes(self) -> int:
        """Roughly what its records take; 0 only if it has none."""

    def save(self, save: Save) -> None:
        """Give its state to `save.encode`."""

    def load(self, state: dict[str, Any]) -> None:
        """Take over a saved state, wholly or not at all."""


def dump(subject: Saveable, path: PathLike, kind: str, *, allow_pickle: bool | None) -> None:
    """Replace the checkpoint in the folder `path`, if it is of this `kind` or there is none."""
    with writing(path) as folder:
        if (found := folder.previous.get("kind", kind)) != kind:
            raise FileExistsError(
                f"{folder.directory} holds the checkpoint of a {found}, not a {kind}"
            )
        size = piece_bytes_for(subject.row_bytes(), folder.previous.get("piece_bytes"))
        earlier = folder.previous.get("state")
        tables = TableWriter(folder, size, earlier)
        encoder = Encoder(folder, tables, allow_pickle)
        subject.save(save := Save(folder, tables, encoder, subject.saved_store(), earlier))
        folder.publish({"kind": kind, "piece_bytes": size, "state": save.tree}, encoder.used)
    if names := ", ".join(sorted(encoder.made_plain)):
        message = f"saved only the values of each {names}; allow_pickle=True keeps the rest"
        callers.warn(message)
    if allow_pickle is None and (names := ", ".join(sorted(encoder.pickled))):
        message = f"pickled objects of type {names}; loading needs allow_pickle=True"
        callers.warn(message)


class Order(NamedTuple):
    """All that another process needs to write a part of a checkpoint."""

    inbox: Inbox
    piece_bytes: int
    allow_pickle: bool | None
    earlier: object


class Part(NamedTuple):
    """What came of an `Order`."""

    tree: object
    chunks: Delivered
    pickled: set[str]
    made_plain: set[str]


def dump_part(order: Order, store: Store | None, give: Callable[[Save], None]) -> Part | None:
    """Write the state that `give` encodes; or nothing, if the folder is out of reach from here."""
    folder = InboxWriter(order.inbox)
    if not folder.is_in_reach():
        return None
    with always(folder.close):
        tables = TableWriter(folder, order.piece_bytes, order.earlier)
        encoder = Encoder(folder, tables, order.allow_pickle)
        give(save := Save(folder, tables, encoder, store, order.earlier))
        chunks = folder.deliver(encoder.used)
        return Part({"page": save.tree}, chunks, encoder.pickled, encoder.made_plain)


class Save:
    """One subject's share of a save: `copy_rows`, and then with the lock held `encode`."""

    tree: object  # what `encode` made

    def __init__(
        self,
        folder: ChunkWriter,
        tables: TableWriter,
        encoder: Encoder,
        store: Store | None,
        earlier: object = None,
        *,
        is_part: bool = False,
    ) -> None:
        """`earlier` is the subject's tree in the previous checkpoint, if that is known."""
        self.directory = folder.directory
        self._folder, self._tables, self._encoder = folder, tables, encoder
        self._store, self._earlier, self._is_part = store, earlier, is_part
        self._copied: tuple[Ring, Moment, Pieces] | None = None

    def of(self, store: Store | None, *keys: object) -> Save:
        """The same save, for the rows of one of several stores, whose state is under `keys`."""
        earlier = tree_at(self._earlier, *keys) if keys else None
        return Save(self._folder, self._tables, self._encoder, store, earlier, is_part=True)

    def nested(self, member: Saveable, *keys: object) -> Encoded:
        """Save `member` as its own `dumps` would, to be the value under `keys` of this state."""
        member.save(part := self.of(member.saved_store(), *keys))
        return Encoded(part.tree)

    def order(self, *keys: object) -> Order:
        """For another process's `dump_part`, of the value under `keys` of this state."""
        assert isinstance(self._folder, FolderWriter)
        size, allow_pickle = self._tables.piece_bytes, self._encoder.allow_pickle
        return Order(self._folder.new_inbox(), size, allow_pickle, tree_at(self._earlier, *keys))

    def accept(self, part: Part) -> Encoded:
        assert isinstance(self._folder, FolderWriter)
        self._folder.accept(part.chunks)
        self._tables.count(part.tree)
        self._encoder.used.update(part.chunks.sizes)
        self._encoder.pickled |= part.pickled
        self._encoder.made_plain |= part.made_plain
        return Encoded(part.tree)

    def written(self, state: object) -> Encoded:
        """Encode a value of this save's state now, so that its memory can go."""
        return self._encoder.part(state)

    def copy_rows(self) -> None:
        """Write the records while others go on; `encode` redoes those that they changed."""
        if (store := self._store) is None:
            return
        ring, moment, fields = store.atomically(
            lambda: (store.ring, store.ring.now(), store.snapshot().get("fields"))
        )
        if fields and self._is_table(fields):
            self._copied = ring, moment, self._tables.write(fields, {}, owner=self._store)

    def with_rows_written(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Held. A storage's snapshot, with its records in chunks.

        Its "fields" are tensors with a row for each of the ring's. Any "tables", however deep, are
        lists of other such lists. Its "format" is the oldest that can hold it, by default 1.
        """
        self._folder.version = max(self._folder.version, saved.get("format", 1))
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
        return {**self._with_tables_written(saved)}

    def encode(self, state: dict[str, Any] | Encoded) -> None:
        self.tree = self._encoder.part(state).tree if self._is_part else self._encoder.root(state)

    def _with_tables_written(self, value: object) -> Any:
        if type(value) is list:
            return [*map(self._with_tables_written, value)]
        if type(value) is not dict:
            return value
        return {
            key: [*map(self._table, item)] if key == "tables" else self._with_tables_written(item)
            for key, item in value.items()
        }

    def _table(self, columns: list[Tensor]) -> WrittenTable | list[Tensor]:
        """A table loads without a copy."""
        is_table = self._is_table(columns)
        return WrittenTable(columns, self._tables.write(columns, {})) if is_table else columns

    def _is_table(self, columns: Sequence[Tensor]) -> bool:
        """The rows of many small stores share chunks instead."""
        return not self._is_part or 2 * sum(c.nbytes for c in columns) > self._tables.piece_bytes


@contextmanager
def loading(
    path: PathLike, *kinds: str, allow_pickle: bool, member: MemberName | None = None
) -> Iterator[Any]:
    """The saved state, whose records stay on disk. Errors in the block name the manifest.

    With a `member`, it is the state of that member of a group.
    """
    with reading(path, whole=member is None) as folder, as_checkpoint_error(folder.manifest):
        state = _stored(folder, kinds, allow_pickle, member).read()
        if member is not None and kinds in (("buffer",), ("queue",)):
            _check_kind(state, member, kinds[0])
        yield state


@contextmanager
def loading_some(
    path: PathLike, names: Iterable[str], *, allow_pickle: bool, member: MemberName | None
) -> Iterator[dict[str, Any]]:
    """As `loading` for a group, but only the members with these `names` are read."""
    with reading(path, whole=False) as folder, as_checkpoint_error(folder.manifest):
        group = _stored(folder, ["group"], allow_pickle, member)
        found = {name: group.member(name) for name in names}
        yield {name: state.read() for name, state in found.items()}


def _stored(
    folder: FolderReader, kinds: Sequence[str], allow_pickle: bool, member: MemberName | None
) -> StoredState:
    kind, state = folder.body["kind"], StoredState(folder, folder.body["state"], allow_pickle)
    if member is None:
        if kind in kinds:
            return state
        hint = f"; pass member= one of {listed(state.members())}" if kind == "group" else ""
        raise ValueError(f"it is that of a {kind}, not of a {kinds[0]}{hint}")
    if kind != "group":
        raise ValueError(f"it is that of a {kind}, and only a group has members; leave out member=")
    for name in member if isinstance(member, tuple) and member else [member]:
        state = state.member(name)
    return state


def kind_of_member(state: object) -> str | None:
    """Tells a queue's or a buffer's state by its keys, since a group stores no kinds."""
    keys = state.keys() if isinstance(state, dict) else set()
    return "queue" if "_ledger" in keys else "buffer" if keys & {"_recipe", "_shards"} else None


def _check_kind(state: object, member: MemberName, kind: str) -> None:
    if kind_of_member(state) != kind:
        raise ValueError(f"its member {member!r} is not a {kind}")


@contextmanager
def as_checkpoint_error(path: PathLike, verb: str = "load") -> Iterator[None]:
    """Errors that bad data causes in the block become a `CheckpointError` that names `path`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, CheckpointError | Unreachable) or not is_refusal(error):
            raise
        plain = type(error) in (ValueError, LookupError)
        cause = str(error) if plain else f"it is damaged or does not fit: {error!r}"
        raise CheckpointError(f"cannot {verb} {path}: {cause}") from error

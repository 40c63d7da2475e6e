"""Which frames travel between a handle and its shards as they are stored, and which records packed.

The caller then does the encoding and decoding. Wherever a user's code in the shard might look at
the pixels, they travel plain.
"""

from __future__ import annotations

import contextvars
import json
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import cloudpickle

from relive.api.adapters.buffers import local_backend_of
from relive.api.adapters.transforms import DelayedChain
from relive.api.buffers.local import LocalBackend
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.units.hindsight import Hindsight
from relive.distributed.listed import packed, with_rows_packed
from relive.fields.encoder import encoded_ahead
from relive.fields.images import LOSSY_CODECS, Images
from relive.fields.kinds import Kinds
from relive.fields.precoded import Precoded
from relive.fields.tensor_columns import TensorColumns
from relive.fields.undecoded import read_for_pickling
from relive.heap.codec import Codec, recipe_of_codec
from relive.media import jpeg, video
from relive.pipeline.placers import ConsumingPlacer, RoundRobinPlacer
from relive.runtime.origins import is_built_in, is_custom
from relive.runtime.refusals import is_from_handler, unless_faulty

T = TypeVar("T")
Ask = Callable[[Callable[[Any], Any]], Any]  # gives a function of the shard's service, run there

_HINTS_LAST = 256  # writes; a load may bring another dictionary
_is_plain = contextvars.ContextVar("frames_travel_plain", default=False)


@dataclass(frozen=True)
class Encodings:
    """What a handle may do for a shard."""

    packs_records: bool
    encodes_writes: bool = False
    ndim: int = 1
    indexed: bool = False
    layout: str = ""  # says what `kinds` are, in words that no process changes
    # Pickled, so that a handle which cannot import a user's codec still gets the other facts.
    kinds: bytes | None = field(default=None, repr=False, compare=False)


@dataclass
class _Writer:
    kinds: Kinds | None  # None if this process cannot encode them
    writes: int = 0
    asks_at: int = 0


def encodings_of(buffer: ReplayBuffer) -> Encodings:
    """In a shard."""
    backend = local_backend_of(buffer)
    store, chain = backend.store, backend.chain
    # Any other storage would keep a whole write alive for one record's view of it.
    packs = isinstance(store.columns, TensorColumns)
    if (kinds := _travelling_kinds(backend)) is None:
        return Encodings(packs)
    needs_pixels = (
        isinstance(chain.compose, DelayedChain)  # which asking it would make
        or chain.on_write
        or type(backend.placer) not in (RoundRobinPlacer, ConsumingPlacer)
        or is_custom(type(buffer), "add", "extend")
    )
    layout, pickled = json.dumps(kinds.description(with_limit=False)), cloudpickle.dumps(kinds)
    return Encodings(packs, not needs_pixels, backend.storage.ndim, store.indexed, layout, pickled)


def common_encodings(each: Iterable[object]) -> object:
    """In a caller. Shards that were set up apart get their writes as they are given."""
    first, *others = each
    return first if all(other == first for other in others) else Encodings(packs_records=False)


def read_encoded(buffer: ReplayBuffer, read: Callable[[], object]) -> object:
    """In a shard. What arrives as the result of `read`."""
    backend = local_backend_of(buffer)
    columns = backend.store.columns
    if not isinstance(columns, TensorColumns) or columns.has_views or _runs_users_code(buffer):
        return read()

    def read_packed() -> object:
        return with_rows_packed(read()) if columns.ragged_paths else read()

    is_plain = _is_plain.get() or _travelling_kinds(backend) is None
    return read_packed() if is_plain else read_for_pickling(read_packed)


def can_decode(encodings: object) -> bool:
    """In a caller. If not, its calls must run `with_plain_frames`."""
    assert isinstance(encodings, Encodings)
    return encodings.kinds is None or _kinds_here(encodings.kinds) is not None


def with_plain_frames(call: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
    """In a shard."""
    context = contextvars.copy_context()
    context.run(_is_plain.set, True)
    return context.run(call, *arguments, **options)


def written_encoded(
    encodings: object, data: Any, step_axis: int, memory: dict[Any, Any], ask: Ask | None = None
) -> object:
    """In a caller. What arrives as data for the shard's `add` or `extend`.

    It stands alone. `memory` is one writer's for one shard, and only saves work and room there.
    Unless a writer can `ask` for the shard's zstd dictionary, the shard may compress frames again.
    """
    assert isinstance(encodings, Encodings)
    if encodings.encodes_writes and (kinds := _prepared(encodings, memory, ask)) is not None:
        try:
            given = kinds, encodings.ndim, data, step_axis, memory
            data = encoded_ahead(*given, indexed=encodings.indexed)
        except Exception as error:  # bad data is for the shard to explain, as is a codec's error
            if is_from_handler(error):
                raise
    if type(data) is Precoded:
        return replace(data, data=packed(data.data))
    return packed(data) if encodings.packs_records else data


def _prepared(encodings: Encodings, memory: dict[Any, Any], ask: Ask | None) -> Kinds | None:
    """The kinds to encode a write by, once `memory` has the shard's hints."""
    assert encodings.kinds is not None
    if _Writer not in memory:
        memory[_Writer] = _Writer(_kinds_here(encodings.kinds))
    writer: _Writer = memory[_Writer]
    is_due = writer.writes >= writer.asks_at and writer.kinds and _takes_hints(writer.kinds)
    if ask is not None and is_due:
        hints = ask(_hints_in) or {}
        memory.update({key: hint for key, hint in hints.items() if hint is not None})
        is_settled = hints and None not in hints.values()
        writer.asks_at += _HINTS_LAST if is_settled else min(writer.writes + 1, _HINTS_LAST)
    writer.writes += 1
    return writer.kinds


def _takes_hints(kinds: Kinds) -> bool:
    """zstd needs the shard's dictionary, and a user's codec the dtype that the shard keeps."""
    return any(codec == "zstd" or isinstance(codec, Codec) for codec in _codecs(kinds))


def _hints_in(service: Any) -> dict[Any, Any]:
    store = local_backend_of(service.buffer).store

    def held() -> dict[Any, Any]:
        fields = store.columns.fields if isinstance(store.columns, TensorColumns) else []
        return {key: hint for each in fields for key, hint in each.hints().items()}

    return store.atomically(held)


def _runs_users_code(buffer: ReplayBuffer) -> bool:
    """On a batch that it reads; or else whether it keeps or moves the batch itself."""
    backend = local_backend_of(buffer)
    unit, pipeline = backend.sample_unit, backend.pipeline
    return bool(
        backend.chain.on_read
        or backend.source.runs_users_code
        or isinstance(unit, Hindsight)  # for its `reward_fn`
        or not (is_built_in(type(unit)) and is_built_in(type(backend.sampler)))
        or is_custom(type(buffer), "sample", "__getitem__")
        or not backend.records.is_direct
        or pipeline.prefetcher is not None
        or pipeline.delivery is not None
    )


def _kinds_here(pickled: bytes) -> Kinds | None:
    """None unless this process has all their codecs."""
    kinds: Kinds | None = unless_faulty(pickle.loads, pickled)
    if kinds is None:
        return None
    lossy = (codec for codec in _codecs(kinds) if codec in LOSSY_CODECS)
    libraries = (jpeg.simplejpeg if codec == "jpeg" else video.av for codec in lossy)
    return kinds if all(map(unless_faulty, libraries)) else None


def _codecs(kinds: Kinds) -> list[object]:
    return [kind.codec for kind in kinds.by_path.values() if isinstance(kind, Images)]


def _travelling_kinds(backend: LocalBackend) -> Kinds | None:
    """Those of a built-in storage that has images, whose codecs another process can have too."""
    columns = backend.store.columns
    if not (isinstance(columns, TensorColumns) and backend.records.is_direct):
        return None
    codecs = _codecs(columns.kinds)
    return columns.kinds if codecs and all(map(_travels, codecs)) else None


def _travels(codec: object) -> bool:
    """A user's must be known by its arguments, or a handle could not tell it from its successor."""
    if not isinstance(codec, Codec):
        return True
    is_known = recipe_of_codec(codec)["arguments"] is not None
    return is_known and unless_faulty(cloudpickle.dumps, codec) is not None

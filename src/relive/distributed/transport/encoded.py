"""Decides which frames travel in their stored encoding, and which records travel by column.

The client then does the encoding and decoding. Frames travel as plain pixels whenever a user's code
in the shard might look at them.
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
from relive.distributed.transport.columnar import packed, with_rows_packed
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
CallShard = Callable[[Callable[[Any], Any]], Any]  # runs a function of the shard's `Service`

_HINTS_LIFETIME = 256  # writes; a load may bring another zstd dictionary
_is_plain = contextvars.ContextVar("frames_travel_plain", default=False)


@dataclass(frozen=True)
class Encodings:
    """What encoding a client may do on a shard's behalf."""

    packs_records: bool
    encodes_writes: bool = False
    ndim: int = 1
    indexed: bool = False
    layout: str = ""  # describes `kinds`, identically in every process
    # Pickled, so that a client which cannot import a user's codec can still read the config.
    kinds: bytes | None = field(default=None, repr=False, compare=False)


@dataclass
class _EncoderState:
    kinds: Kinds | None  # None if this process cannot encode them
    writes: int = 0
    next_hints_at: int = 0


def encodings_of(buffer: ReplayBuffer) -> Encodings:
    """Server side: what the clients of `buffer` may encode."""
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
    """Client side. If the shards' encodings differ, writes are sent as they are given."""
    first, *others = each
    return first if all(other == first for other in others) else Encodings(packs_records=False)


def read_encoded(buffer: ReplayBuffer, read: Callable[[], object]) -> object:
    """Server side: a stand-in that unpickles as the result of `read`."""
    backend = local_backend_of(buffer)
    columns = backend.store.columns
    if not isinstance(columns, TensorColumns) or columns.has_views or _runs_users_code(buffer):
        return read()

    def read_packed() -> object:
        return with_rows_packed(read()) if columns.ragged_paths else read()

    is_plain = _is_plain.get() or _travelling_kinds(backend) is None
    return read_packed() if is_plain else read_for_pickling(read_packed)


def can_decode(encodings: object) -> bool:
    """Client side. If false, the shard must run this client's requests `with_plain_frames`."""
    assert isinstance(encodings, Encodings)
    return encodings.kinds is None or _kinds_here(encodings.kinds) is not None


def with_plain_frames(call: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
    """Server side: run `call` so that the frames which it reads travel decoded."""
    context = contextvars.copy_context()
    context.run(_is_plain.set, True)
    return context.run(call, *arguments, **options)


def encode_write(
    encodings: object,
    data: Any,
    step_axis: int,
    cache: dict[Any, Any],
    call_shard: CallShard | None = None,
) -> object:
    """Client side: a stand-in that unpickles as the data for the shard's `add` or `extend`.

    The result depends on no earlier message. `cache` belongs to one writer and one shard, and only
    saves time and memory. Without `call_shard`, which fetches the shard's zstd dictionary, the
    shard may have to compress the frames again.
    """
    assert isinstance(encodings, Encodings)
    if encodings.encodes_writes and (kinds := _prepared(encodings, cache, call_shard)) is not None:
        try:
            given = kinds, encodings.ndim, data, step_axis, cache
            data = encoded_ahead(*given, indexed=encodings.indexed)
        except Exception as error:  # send it plain, and let the shard report the error
            if is_from_handler(error):
                raise
    if type(data) is Precoded:
        return replace(data, data=packed(data.data))
    return packed(data) if encodings.packs_records else data


def _prepared(
    encodings: Encodings, cache: dict[Any, Any], call_shard: CallShard | None
) -> Kinds | None:
    """The kinds to encode a write with. Fetches the shard's hints into `cache` when due."""
    assert encodings.kinds is not None
    if _EncoderState not in cache:
        cache[_EncoderState] = _EncoderState(_kinds_here(encodings.kinds))
    writer: _EncoderState = cache[_EncoderState]
    is_due = writer.writes >= writer.next_hints_at and writer.kinds and _takes_hints(writer.kinds)
    if call_shard is not None and is_due:
        hints = call_shard(_hints_in) or {}
        cache.update({key: hint for key, hint in hints.items() if hint is not None})
        is_settled = hints and None not in hints.values()
        writer.next_hints_at += (
            _HINTS_LIFETIME if is_settled else min(writer.writes + 1, _HINTS_LIFETIME)
        )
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
    """Whether a user's code sees a batch in the shard, or the shard keeps or moves it."""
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
    """Unpickle the kinds. None if this process lacks one of their codecs."""
    kinds: Kinds | None = unless_faulty(pickle.loads, pickled)
    if kinds is None:
        return None
    lossy = (codec for codec in _codecs(kinds) if codec in LOSSY_CODECS)
    libraries = (jpeg.simplejpeg if codec == "jpeg" else video.av for codec in lossy)
    return kinds if all(map(unless_faulty, libraries)) else None


def _codecs(kinds: Kinds) -> list[object]:
    return [kind.codec for kind in kinds.by_path.values() if isinstance(kind, Images)]


def _travelling_kinds(backend: LocalBackend) -> Kinds | None:
    """The kinds of a built-in storage with images, if clients can have its codecs too."""
    columns = backend.store.columns
    if not (isinstance(columns, TensorColumns) and backend.records.is_direct):
        return None
    codecs = _codecs(columns.kinds)
    return columns.kinds if codecs and all(map(_travels, codecs)) else None


def _travels(codec: object) -> bool:
    """A user's codec must expose its arguments, or a client could not see that it changed."""
    if not isinstance(codec, Codec):
        return True
    is_known = recipe_of_codec(codec)["arguments"] is not None
    return is_known and unless_faulty(cloudpickle.dumps, codec) is not None

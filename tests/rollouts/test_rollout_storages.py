"""LazyStackStorage and CompressedListStorage."""

import io
import pickle
import zlib
from collections import namedtuple

import numpy as np
import pytest
import torch
from helpers import assert_same, assert_whole, episodes, priorities_of, seeded, steps
from tensordict import LazyStackedTensorDict, NonTensorData, TensorDict, lazy_stack, tensorclass

import relive
from relive import (
    CompressedListStorage,
    LazyStackStorage,
    LazyTensorStorage,
    ListStorage,
    ReplayBuffer,
    TensorDictReplayBuffer,
)

both = pytest.mark.parametrize("kind", [LazyStackStorage, CompressedListStorage])
Pair = namedtuple("Pair", "left right")


@tensorclass
class Answer:
    tokens: torch.Tensor
    text: str


def rollout(number):
    fields = {
        "id": torch.tensor(number),
        "tokens": torch.arange(number + 1),
        "log_probs": torch.full((40 + number,), -0.3, dtype=torch.bfloat16),
        "text": f"answer {number}",
        "turns": NonTensorData([{"role": "user", "number": number}]),
    }
    return TensorDict(fields)


def rollouts(count):
    return [rollout(number) for number in range(count)]


def assert_rollouts(batch):
    assert len(batch)
    for record in batch:
        expected = rollout(int(record["id"]))
        for key in ("tokens", "log_probs", "text"):
            assert_same(record[key], expected[key])
        assert record["turns"] == expected["turns"]


def squeeze(tensor):
    return zlib.compress(tensor.numpy().tobytes())


def expand(data, metadata):
    flat = torch.frombuffer(bytearray(zlib.decompress(data)), dtype=metadata["dtype"])
    return flat.view(metadata["shape"])


@both
@pytest.mark.parametrize("pack", [list, lazy_stack])
def test_ragged_records_come_back_with_their_index(kind, pack):
    buffer = TensorDictReplayBuffer(storage=kind(5), generator=seeded())
    buffer.extend(pack(rollouts(7)))
    batch = buffer.sample(16)
    assert batch.batch_size == (16,)
    assert torch.equal(batch["index"], batch["id"] % 5)
    assert_rollouts(batch)
    assert buffer["id"].tolist() == [5, 6, 2, 3, 4]
    assert buffer[-1]["text"] == "answer 4"


@both
@pytest.mark.parametrize("buffer_kind", [ReplayBuffer, TensorDictReplayBuffer])
def test_nothing_shares_memory_with_stored_records(kind, buffer_kind):
    def spoil(record):
        record["tokens"].add_(9)
        record["turns"][0]["number"] = -1
        record["text"] = "spoilt"

    buffer, given = buffer_kind(storage=kind(3)), rollouts(3)
    buffer.add(given[0])
    buffer.extend(given[1:])
    for record in (*given, *buffer.sample(6), *buffer[:], buffer[0], *buffer.storage):
        spoil(record)
    assert_rollouts(buffer[:])


@both
def test_a_state_dict_shares_no_objects_with_the_records(kind):
    def spoil(value):
        if isinstance(value, set):
            value.clear()
        elif isinstance(value, NonTensorData):
            spoil(value.data)
        elif isinstance(value, dict | TensorDict):
            spoil(list(value.values()))
        elif isinstance(value, list | tuple):
            for entry in value:
                spoil(entry)

    storage = kind(1)
    storage.set(0, TensorDict(tags=NonTensorData({"kept"})))
    spoil(storage.state_dict())
    assert storage[0]["tags"] == {"kept"}


@both
@pytest.mark.parametrize(
    "parts",
    [
        lambda: {"sample_unit": relive.NStep(3, gamma=0.5)},
        lambda: {"sample_unit": relive.Sequence(3)},
        lambda: {"sampler": relive.SliceSampler(slice_len=2)},
        lambda: {"sampler": relive.SamplerWithoutReplacement()},
        lambda: {"sampler": relive.PrioritizedSampler(12, 0.7, 0.5)},
        lambda: {"sampler": relive.PrioritizedSliceSampler(12, 0.7, 0.5, slice_len=2)},
        lambda: {"writer": relive.TensorDictMaxValueWriter(rank_key="id")},
        lambda: {"prefetch": 2},
    ],
)
def test_every_part_gives_what_it_gives_on_a_tensor_storage(kind, parts):
    batches = []
    for storage in (kind(12), LazyTensorStorage(12)):
        buffer = TensorDictReplayBuffer(storage=storage, generator=seeded(), **parts())
        buffer.extend(episodes(4, 5))
        buffer.extend(episodes(3, 4, first=9))
        batches.append([buffer.sample(8).to_dict() for _ in range(3)])
    assert_same(*batches)


@both
def test_priorities_follow_a_ragged_batch(kind):
    buffer = TensorDictReplayBuffer(
        storage=kind(4), sampler=relive.PrioritizedSampler(4, 1, 1), generator=seeded()
    )
    buffer.extend(rollouts(4))
    batch = buffer.sample(32)
    batch["td_error"] = batch["id"] + 1.0
    buffer.update_tensordict_priority(batch)
    assert priorities_of(buffer) == pytest.approx([1, 2, 3, 4])


@both
def test_edits_and_emptying(kind):
    buffer = TensorDictReplayBuffer(storage=kind(4))
    buffer.extend(rollouts(3))
    buffer["score"] = torch.arange(3.0)
    assert buffer["score"].tolist() == [0, 1, 2]
    buffer[1] = rollout(8)
    assert buffer["id"].tolist() == [0, 8, 2]
    assert_rollouts(buffer[:])
    buffer.empty()
    assert len(buffer) == len(buffer[:]) == 0


@both
def test_a_refused_write_changes_nothing(kind):
    buffer = TensorDictReplayBuffer(storage=kind(2))
    buffer.extend(rollouts(2))
    with pytest.raises(ValueError, match="holds TensorDicts"):
        buffer.extend([rollout(5), "text"])
    assert buffer["id"].tolist() == [0, 1]
    assert buffer.write_count == 2


@both
@pytest.mark.parametrize("way", ["state_dict", "pickle", "loads", "load"])
def test_a_copy_continues_with_the_same_batches(kind, way, tmp_path):
    buffer, other = (TensorDictReplayBuffer(storage=kind(70), generator=seeded()) for _ in "ab")
    buffer.extend(rollouts(75))
    if way == "state_dict":
        other.load_state_dict(buffer.state_dict())
    elif way == "pickle":
        other = pickle.loads(pickle.dumps(buffer))
    else:
        buffer.dumps(tmp_path)
        if way == "loads":
            other.loads(tmp_path)
        else:
            other = relive.load(tmp_path)
    assert type(other.storage) is kind
    assert other.add(rollout(3)) == buffer.add(rollout(3)) == 5
    batch = other.sample(20)
    assert torch.equal(batch["id"], buffer.sample(20)["id"])
    assert_rollouts(batch)


@both
@pytest.mark.parametrize("on_save", [False, True])
def test_hooks_see_records(kind, on_save, tmp_path):
    def doubled(records):
        return [record.set("id", record["id"] * 2) for record in records]

    buffer = ReplayBuffer(storage=kind(3))
    buffer.extend(rollouts(3))
    if on_save:
        buffer.register_save_hook(doubled)
    buffer.register_load_hook(doubled)
    buffer.dumps(tmp_path)
    buffer.loads(tmp_path)
    assert buffer["id"].tolist() == ([0, 4, 8] if on_save else [0, 2, 4])


@both
def test_tensorclasses_and_gradients(kind):
    storage = kind(2)
    storage.set(0, Answer(torch.ones(2, requires_grad=True) * 2, "a"))
    storage.set(1, Answer(torch.ones(2), "b"))
    batch = ReplayBuffer(storage=storage)[:]
    assert type(batch) is Answer
    assert batch[1].text == "b"
    assert batch.tokens.tolist() == [[2, 2], [1, 1]]
    assert not batch.tokens.requires_grad


@pytest.mark.parametrize(
    ("stack_dim", "shape"), [(0, (4, 2, 3)), (1, (2, 4, 3)), (-1, (2, 3, 4)), (-3, (4, 2, 3))]
)
def test_records_stack_along_stack_dim(stack_dim, shape, tmp_path):
    buffer = ReplayBuffer(storage=LazyStackStorage(stack_dim=stack_dim))
    for length in range(1, 5):
        buffer.add(TensorDict({"tokens": torch.zeros(2, 3, length)}, [2, 3]))
    buffer.dumps(tmp_path)
    for batch in (buffer.sample(4), buffer[:], relive.load(tmp_path).sample(4)):
        assert type(batch) is LazyStackedTensorDict
        assert batch.batch_size == shape
    assert buffer[2].batch_size == (2, 3)


def test_records_of_other_keys_and_lengths_stack():
    storage = LazyStackStorage()
    storage.set(range(2), [steps(2), steps(3).set("extra", torch.ones(3))])
    short, long = storage[:].tensordicts
    assert (len(short), len(long)) == (2, 3)
    assert "extra" in long
    assert "extra" not in short
    assert storage[:, 1]["id"].tolist() == [1, 1]


def test_a_stack_dim_that_cannot_work_is_refused():
    with pytest.raises(TypeError, match="stack_dim"):
        LazyStackStorage(stack_dim="last")
    with pytest.raises(ValueError, match="stack_dim=1"):
        LazyStackStorage(stack_dim=1).set(0, rollout(0))
    buffer = TensorDictReplayBuffer(storage=LazyStackStorage(stack_dim=-1))
    buffer.add(steps(2))
    with pytest.raises(ValueError, match="use stack_dim=0"):
        buffer.sample(2)
    buffer[0] = rollout(0)
    assert buffer.sample(2)["index"].tolist() == [0, 0]


@pytest.mark.parametrize(
    "name",
    [
        "uint8",
        "int8",
        "int16",
        "uint16",
        "int32",
        "int64",
        "uint64",
        "float8_e4m3fn",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "complex128",
        "bool",
    ],
)
def test_compression_keeps_every_bit(name, tmp_path):
    dtype = getattr(torch, name)
    top = 2 if dtype is torch.bool else 256
    bits = torch.randint(top, (1, 64), dtype=torch.uint8, generator=seeded()).repeat(8, 1)
    full = bits.view(dtype)
    records = [full, full.T, full[0, 0], full[:0], full[:1, 0]]
    buffer = ReplayBuffer(storage=CompressedListStorage(5))
    buffer.extend(records)
    buffer.dumps(tmp_path)
    storage = relive.load(tmp_path).storage
    assert storage.to_bytestream(full) == bits.numpy().tobytes()
    for read, written in zip(storage, records, strict=True):
        assert (read.dtype, read.shape) == (dtype, written.shape)
        assert storage.to_bytestream(read) == storage.to_bytestream(written)


def test_compression_keeps_any_structure():
    record = {
        "pair": Pair(torch.tensor([1j]).conj(), np.zeros((9, 9), np.float32).T),
        "rest": [None, "text", (1, 2.5), np.zeros(0), np.array(["a", "bc"])],
        3: TensorDict({"a": torch.ones(2, 1)}, [2], device="cpu", names=["time"]),
    }
    storage = CompressedListStorage(1)
    storage.set(0, record)
    assert_same(storage[0], record)
    assert (storage[0][3].names, storage[0][3].device) == (["time"], torch.device("cpu"))


def test_bytes_counts_what_is_stored():
    sizes = {}
    for level in (0, 3, 22):
        storage = CompressedListStorage(4, compression_level=level)
        assert storage.bytes() == 0
        storage.set(range(4), torch.zeros(4, 100, 100))
        sizes[level] = storage.bytes()
    assert sizes[0] == 160_000
    assert 0 < sizes[22] < sizes[3] < 1600


def test_a_compressed_state_is_plain_data_that_a_list_storage_refuses():
    storage, other, file = CompressedListStorage(3), CompressedListStorage(3), io.BytesIO()
    storage.set(range(3), steps(3))
    torch.save(storage.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_whole(torch.stack(other[:]))
    with pytest.raises(ValueError, match="saved storage"):
        ListStorage(3).load_state_dict(storage.state_dict())


def test_custom_functions_must_be_given_again_to_load(tmp_path):
    def storage():
        return CompressedListStorage(9, compression_fn=squeeze, decompression_fn=expand)

    buffer = ReplayBuffer(storage=storage())
    buffer.extend(steps(9))
    buffer.dumps(tmp_path)
    with pytest.raises(Exception, match="compression_fn, which is not stored"):
        relive.load(tmp_path)
    assert_whole(relive.load(tmp_path, storage=storage()).sample(5))
    assert_whole(pickle.loads(pickle.dumps(buffer)).sample(5))


def test_custom_functions_that_work_in_place_touch_only_copies():
    storage = CompressedListStorage(
        1, compression_fn=lambda x: x.add_(1), decompression_fn=lambda x, _: x.sub_(1)
    )
    storage.set(0, given := torch.zeros(3))
    storage[0].add_(5)
    assert storage[0].tolist() == given.tolist() == [0, 0, 0]


def test_a_failing_compression_changes_nothing():
    storage = CompressedListStorage(2, compression_fn=squeeze, decompression_fn=expand)
    storage.set(range(2), torch.zeros(2, 1))
    with pytest.raises(TypeError, match="BFloat16"):
        storage.set(range(2), [torch.ones(1), torch.ones(1, dtype=torch.bfloat16)])
    assert torch.cat(storage[:]).tolist() == [0, 0]


def test_a_batch_decompresses_only_what_it_needs():
    calls = []

    def counting(data, metadata):
        calls.append(metadata["shape"])
        return expand(data, metadata)

    storage = CompressedListStorage(200, compression_fn=squeeze, decompression_fn=counting)
    buffer = ReplayBuffer(storage=storage, sample_unit=relive.NStep(3, gamma=0.5))
    buffer.extend(episodes(100, 100))
    buffer.sample(4)
    assert calls.count((20, 20)) == 4


def test_bad_compression_arguments_are_refused():
    with pytest.raises(TypeError, match="both be functions"):
        CompressedListStorage(1, compression_fn=squeeze)
    for level in (-1, 23):
        with pytest.raises(ValueError, match="compression_level"):
            CompressedListStorage(1, compression_level=level)
    storage = CompressedListStorage(1, compression_fn=squeeze, decompression_fn=lambda x, _: x)
    storage.set(0, torch.ones(1))
    with pytest.raises(TypeError, match="must return a tensor"):
        storage.get(0)

import json
import threading
from collections import namedtuple
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import assert_same, assert_whole, priorities_of, seeded, start_process, steps
from tensordict import LazyStackedTensorDict, TensorDict, tensorclass

import relive
from relive import (
    CheckpointError,
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    PrioritizedSampler,
    RandomSampler,
    RateLimitedReplayBuffer,
    ReplayBuffer,
    RoundRobinWriter,
    SamplerWithoutReplacement,
    TensorDictMaxValueWriter,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
    TensorStorage,
)

Pair = namedtuple("Pair", "left right")


@tensorclass
class Step:
    observation: torch.Tensor
    note: str


def run(buffer, turns, first):
    batches = []
    for turn in range(first, first + turns):
        buffer.extend(steps(30, 30 * turn))
        batches.append(batch := buffer.sample())
        buffer.update_tensordict_priority(batch.copy().set("td_error", batch["id"] / 7))
    return batches


@pytest.mark.parametrize(
    "sampler", [RandomSampler, SamplerWithoutReplacement, lambda: PrioritizedSampler(100, 0.7, 0.5)]
)
@pytest.mark.parametrize(
    "writer", [RoundRobinWriter, lambda: TensorDictMaxValueWriter(("next", "reward"))]
)
@pytest.mark.parametrize("prefetch", [None, 2])
def test_a_resumed_run_gives_the_same_batches(any_storage, sampler, writer, prefetch, tmp_path):
    def make(generator=None):
        parts = {"storage": any_storage(100), "sampler": sampler, "writer": writer}
        return TensorDictReplayBuffer(**parts, batch_size=7, prefetch=prefetch, generator=generator)

    original, resumed = make(seeded()), make()
    run(original, 5, 0)
    original.dumps(tmp_path)
    expected = run(original, 4, 5)
    resumed.loads(tmp_path)
    for buffer in (resumed, relive.load(tmp_path)):
        assert repr(buffer) == repr(original)
        assert_same(run(buffer, 4, 5), expected)
        assert buffer.stats() == original.stats()


def test_load_rebuilds_each_kind_of_buffer(tmp_path):
    buffers = [
        RateLimitedReplayBuffer(samples_per_insert=2, min_size=2, storage=LazyTensorStorage(9)),
        relive.PrioritizedReplayBuffer(
            0.5, 0.5, dtype=torch.float64, storage=TensorStorage(steps(6).reshape(3, 2), ndim=2)
        ),
        TensorDictPrioritizedReplayBuffer(0.5, 0.5, ("a", "b"), storage=LazyTensorStorage(9)),
    ]
    for buffer in buffers:
        for _ in ("before", "after the first write"):
            buffer.save(tmp_path)
            loaded = relive.load(tmp_path, shared=True)
            assert (type(loaded), loaded.stats(), loaded.shared) == (
                type(buffer),
                buffer.stats(),
                True,
            )
            assert_same(loaded.state_dict(), buffer.state_dict())
            buffer.extend(steps(6).reshape(2, 3))
            buffer.sample(2)
    assert loaded.priority_key == ("a", "b")


def test_code_is_passed_to_load_again(tmp_path):
    layer, buffer = torch.nn.Linear(2, 1), ReplayBuffer(LazyTensorStorage(9))
    buffer.append_transform(layer).extend(torch.ones(1, 2))
    buffer.dump(tmp_path)
    with pytest.warns(UserWarning, match="transform"):
        assert relive.load(tmp_path)[0].tolist() == [1, 1]
    assert relive.load(tmp_path, transform=torch.nn.Linear(2, 1))[0] == layer(torch.ones(2))


def test_parts_save_alone(tmp_path):
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(9))
    buffer.update_priority(buffer.extend(steps(2)), [2.0, 3.0])
    other = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyMemmapStorage(9))
    for role in ("storage", "sampler", "writer"):
        getattr(buffer, role).dumps(tmp_path / role)
        getattr(other, role).load(tmp_path / role)
    assert (other["id"].tolist(), priorities_of(other)) == ([0, 1], [2, 3])
    with pytest.raises(CheckpointError, match="of a storage, not of a buffer"):
        other.loads(tmp_path / "storage")
    with pytest.raises(FileExistsError, match="of a storage"):
        other.sampler.dumps(tmp_path / "storage")


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.uint16, torch.float8_e5m2, torch.complex128]
)
def test_every_dtype(dtype, tmp_path):
    data = {
        "many": torch.rand(500, 30).mul(9).to(dtype),
        "one": torch.ones(500).to(dtype),
        "none": torch.ones(500, 0).to(dtype),
    }
    buffer = ReplayBuffer(LazyTensorStorage(500))
    buffer.extend(data)
    buffer.dumps(tmp_path)
    for key, values in relive.load(tmp_path)[:].items():
        assert (values.dtype, values.tolist()) == (dtype, data[key].tolist())


def test_text_ragged_records_and_plain_objects_need_no_pickle(tmp_path):
    items = [
        *(
            "naïve \0 \ud800 text",
            b"\xff",
            None,
            True,
            2**80,
            float("inf"),
            1j,
            {1, 2},
            list(range(200)),
        ),
        {
            "items": (1, [2.5]),
            3: Pair(torch.ones(2), np.arange(6.0).reshape(2, 3).T),
            (1, 2): np.int8(3),
        },
        *(np.str_(""), np.array(["a", "bc"]), *[list(range(512))] * 200),
        *(torch.arange(n) for n in (0, 1, 500_000)),
        *(TensorDict(tokens=torch.arange(n), deep={"a": torch.ones(1)}) for n in range(150)),
    ]
    text = TensorDict({"a": torch.ones(2), "prompt": "hello"}, [2], names=["time"])
    ragged = LazyStackedTensorDict(*(TensorDict(a=torch.ones(n), word=str(n)) for n in (1, 2)))
    buffer = ReplayBuffer(ListStorage())
    buffer.extend([*items, text, ragged, Step(torch.ones(1), "note")])
    buffer.dumps(tmp_path, allow_pickle=False)
    *loaded, text, ragged, step = relive.load(tmp_path).storage[:]
    assert_same(loaded, items)
    assert len(list(tmp_path.iterdir())) < 30
    assert (text["prompt"], text.names) == ("hello", ["time"])
    assert (ragged[1]["a"].tolist(), ragged["word"]) == ([1, 1], ["1", "2"])
    assert (type(step), step.note) == (Step, "note")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickles_run_only_when_allowed(tmp_path):
    buffer, folder, sprung = ReplayBuffer(), tmp_path / "saved", tmp_path / "sprung"
    buffer.extend([Fraction(1, 3), Trap(sprung)])
    with pytest.raises(TypeError, match="Fraction needs allow_pickle"):
        buffer.dumps(folder, allow_pickle=False)
    with pytest.warns(UserWarning, match="Fraction, Trap"):
        buffer.dumps(folder)
    for load in (relive.load, buffer.loads):
        with pytest.raises(CheckpointError, match="allow_pickle=True"):
            load(folder)
    assert not sprung.exists()
    assert relive.load(folder, allow_pickle=True)[0] == Fraction(1, 3)
    assert sprung.exists()


def test_hooks_change_what_is_saved_but_not_the_buffer(tmp_path):
    def shrink(records, path):
        assert path == tmp_path
        records["observation"].zero_()
        return records.select("id")

    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(900))
    buffer.extend(steps(900))
    buffer.register_save_hook(shrink)
    buffer.dumps(tmp_path)
    assert_whole(buffer[:])
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 30_000
    with (
        pytest.warns(UserWarning, match="no load hook"),
        pytest.raises(CheckpointError, match="absent"),
    ):
        buffer.loads(tmp_path)
    buffer.empty()
    buffer.register_load_hook(lambda saved: steps(len(saved)))
    buffer.loads(tmp_path)
    assert_same(buffer[:].exclude("index"), steps(900))


def files_in(folder):
    return {path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.parametrize("filled", [20_000, 50_000])
def test_a_repeated_save_writes_little_and_sees_edits_through_views(tmp_path, filled):
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(50_000))
    buffer.extend(steps(filled))
    buffer.dumps(tmp_path)
    first = files_in(tmp_path)
    total = sum(size for size, _ in first.values())
    assert total < 1.1 * filled * (433 + 16)
    buffer.extend(steps(filled // 100, filled))
    buffer["id"][9000] = -1
    buffer.dumps(tmp_path)
    written = sum(size for _, (size, _) in files_in(tmp_path).items() - first.items())
    assert written < 0.05 * total
    assert_same(relive.load(tmp_path)[:], buffer[:])


def test_scattered_changes_are_saved_as_patches(tmp_path):
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(50_000))
    buffer.extend(steps(50_000).set("odd", torch.zeros(50_000, 2, dtype=torch.complex64)))
    shares = []
    for turn in range(20):
        before = files_in(tmp_path)
        buffer.dumps(tmp_path)
        now = files_in(tmp_path)
        written = sum(size for _, (size, _) in now.items() - before.items())
        shares.append(written / sum(size for size, _ in now.values()))
        assert_same(relive.load(tmp_path).state_dict(), buffer.state_dict())
        slots = torch.randint(50_000, (500,))
        buffer[slots] = steps(500, turn).set("odd", torch.rand(500, 2, dtype=torch.complex64))
        buffer.update_priority(slots, torch.rand(500))
    assert shares[0] == 1
    assert shares[1] < 0.05
    assert sum(shares[1:]) / 19 < 0.15


def test_chunks_are_plain_safetensors_and_other_files_stay(tmp_path):
    foreign = [tmp_path / "notes.txt", tmp_path / f"{'0' * 32}.safetensors"]
    for path in foreign:
        path.write_text("mine")
    buffer = ReplayBuffer(LazyTensorStorage(3))
    for first in (0, 10):
        buffer.extend(torch.arange(first, first + 3))
        buffer.dumps(tmp_path)
    chunks = json.loads((tmp_path / "manifest.json").read_text())["body"]["chunks"]
    assert set(tmp_path.iterdir()) == {
        *foreign,
        *(tmp_path / n for n in [*chunks, "manifest.json"]),
    }
    assert [10, 11, 12] in [
        safetensors.torch.load_file(tmp_path / name)["0"].tolist() for name in chunks
    ]


def test_saving_holds_no_second_copy(tmp_path):
    def peak_megabytes():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000

    buffer = ReplayBuffer(LazyTensorStorage(2000))
    buffer.extend(torch.rand(2000, 25_000))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_megabytes()
    buffer.dumps(tmp_path)
    assert peak_megabytes() - before < 40


@pytest.mark.parametrize("writer", ["thread", "process"])
def test_a_checkpoint_is_of_one_instant_while_others_write(tmp_path, writer):
    buffer = TensorDictPrioritizedReplayBuffer(
        1, 1, storage=LazyTensorStorage(20_000), shared=writer == "process"
    )
    buffer.extend(steps(20_000).set("td_error", torch.arange(20_000.0)))
    stop = threading.Event()

    def write():
        while not stop.wait(0.0005):
            data = steps(70, buffer.write_count)
            buffer.extend(data.set("td_error", data["id"].float()))

    worker = start_process(write) if writer == "process" else threading.Thread(target=write)
    if writer == "thread":
        worker.start()
    try:
        counts = set()
        for _ in range(5):
            buffer.dumps(tmp_path)
            loaded = relive.load(tmp_path)
            counts.add(count := loaded.write_count)
            assert_whole(loaded[:])
            assert sorted(loaded["id"].tolist()) == list(range(count - 20_000, count))
            assert priorities_of(loaded) == loaded["id"].tolist()
        assert len(counts) > 1
    finally:
        stop.set() if writer == "thread" else worker.kill()

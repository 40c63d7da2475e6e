"""Relive's own checkpoints and disk-backed buffers as datasets."""

import pickle
import shutil
from pathlib import Path

import pytest
import torch
from demonstrations import CAMERA, LENGTHS, assert_intact, demonstrations, pictures, saved
from helpers import assert_same, episodes, killed_at
from tensordict import TensorDict

import relive
from relive import CheckpointError, open_dataset
from relive.fields import Cast, Images, Json, Ragged

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"


def files_in(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


@pytest.fixture(params=["checkpoint", "disk"])
def kept(request, tmp_path):
    """Writes some batches to a buffer whose records end up in `tmp_path`, and returns it."""

    def write(*batches, size=100, **options):
        place = {"scratch_dir": tmp_path} if request.param == "disk" else {}
        storage = relive.LazyMemmapStorage(size, **options, **place)
        buffer = relive.TensorDictReplayBuffer(storage=storage)
        for batch in batches:
            buffer.extend(batch)
        if not place:
            buffer.dumps(tmp_path)
        return buffer

    return write


@pytest.mark.parametrize(
    "options",
    [{}, {"share_next": True}, {"fields": {CAMERA: Images(), "action": Cast(torch.bfloat16)}}],
)
def test_a_wrapped_ring_reads_oldest_first_and_is_left_as_it_was(kept, tmp_path, options):
    steps = demonstrations()
    steps["next", CAMERA] = pictures(steps["id"] + 1)
    kept(steps[:20], steps[20:], size=23, **options)
    before = files_in(tmp_path)
    data = open_dataset(tmp_path, sampler=relive.SliceSampler(slice_len=2))
    assert (data.format, data.episodes) == ("relive", {0: 7, 1: 3, 2: 7, 3: 6})
    assert_same(data[:].exclude("index"), steps[7:].cpu())
    assert_intact(pickle.loads(pickle.dumps(data)).sample(8))
    assert_same(open_dataset(tmp_path, episodes=[1])[:].exclude("index"), steps[14:17].cpu())
    assert files_in(tmp_path) == before


def test_ragged_values_json_and_none(kept, tmp_path):
    records = [
        {
            "episode": n // 2,
            "tokens": torch.arange(n),
            "meta": {"n": [n]},
            "note": [None, "a"][n % 2],
        }
        for n in range(6)
    ]
    kept(records, fields={"tokens": Ragged(), "meta": Json()})
    batch = open_dataset(tmp_path, episodes=[0, 2])[:]
    assert [len(tokens) for tokens in batch["tokens"].unbind()] == [0, 1, 4, 5]
    assert list(batch["meta"]) == [{"n": [n]} for n in (0, 1, 4, 5)]
    assert list(batch["note"]) == [None, "a", None, "a"]


def test_many_text_keys_keep_their_own_values(kept, tmp_path):
    records = [{f"text {key}": f"{key}: {n % (key + 1)}" for key in range(12)} for n in range(9)]
    kept(records)
    data = open_dataset(tmp_path)
    assert {key: data[key] for key in records[0]} == {
        k: [r[k] for r in records] for k in records[0]
    }


def test_lanes_lie_end_to_end_and_no_window_joins_them(kept, tmp_path):
    lanes = torch.stack([episodes(2, 4)[:5], episodes(3, 2, first=10)])
    kept(lanes.set(CAMERA, pictures(lanes["id"])), ndim=2)
    sampler = relive.SamplerWithoutReplacement(shuffle=False)
    data = open_dataset(tmp_path, sample_unit=relive.Window({"id": [1]}), sampler=sampler)
    assert [*data.episodes.values()] == [2, 3, 3, 2]
    assert torch.equal(data[CAMERA], pictures(lanes["id"].view(-1)))
    assert data.sample(10)["id"].view(-1).tolist() == [1, 1, 3, 4, 4, 11, 12, 12, 14, 14]


def test_records_without_marks_are_one_episode(kept, tmp_path):
    kept(demonstrations().select("id"))
    data = open_dataset(tmp_path)
    assert data.episodes == {0: sum(LENGTHS)} and set(data[0].keys()) == {"id", "index"}


@pytest.mark.parametrize("kind", ["checkpoints", "files"])
@pytest.mark.parametrize("name", ["slices", "frames"])
def test_the_files_of_release_1_open(tmp_path, kind, name):
    shutil.unpack_archive(FORMAT_1 / kind / f"{name}.zip", tmp_path)
    rows = open_dataset(tmp_path)[:].exclude("index")
    buffer = (relive.attach if kind == "files" else relive.load)(tmp_path)
    oldest_first = torch.arange(len(buffer)).roll(-buffer.write_count)
    expected = TensorDict(buffer[oldest_first], len(buffer)).exclude("index")
    assert_same(rows, expected.cpu())


def test_a_checkpoint_with_patches_is_read_in_place(tmp_path):
    steps = demonstrations([100] * 3)
    buffer = relive.load(saved(tmp_path, steps))
    stale = open_dataset(tmp_path)
    buffer[150] = steps[150] = steps[7]
    buffer.dumps(tmp_path)
    assert '.safetensors"]' in (tmp_path / "manifest.json").read_text()
    before = files_in(tmp_path)
    assert_same(open_dataset(tmp_path)[:].select(*steps.keys()), steps.cpu())
    assert files_in(tmp_path) == before and stale[150]["id"] == 150
    saved(tmp_path, demonstrations())
    with pytest.raises(CheckpointError, match="a later save may have replaced it"):
        stale[150]


def test_a_later_write_to_the_file_is_an_error_and_not_a_wrong_frame(tmp_path):
    buffer = relive.ReplayBuffer(relive.LazyMemmapStorage(30, scratch_dir=tmp_path))
    buffer.extend(demonstrations())
    data = open_dataset(tmp_path)
    sent = pickle.dumps(data)
    buffer.extend(demonstrations(first=100))
    assert data["id"].tolist() == [*range(30)]
    for read in (lambda: data[0], lambda: pickle.loads(sent)):
        with pytest.raises(RuntimeError, match="written since it was opened"):
            read()


def test_a_write_that_a_kill_cut_short_is_whole_or_absent(tmp_path):
    buffer = relive.ReplayBuffer(relive.LazyMemmapStorage(30, scratch_dir=tmp_path))
    buffer.extend(demonstrations())
    buffer.extend(demonstrations())  # which makes room in the journal
    new, newest = demonstrations(first=100), set()
    for line in range(0, 200, 5):
        if not killed_at(line, lambda: buffer.extend(new), ("transaction.py",)):
            break
        before = files_in(tmp_path)
        assert_intact(rows := open_dataset(tmp_path)[:])
        assert files_in(tmp_path) == before and rows["id"].diff().eq(1).all()
        newest.add(int(rows["id"][-1]))
    assert newest == {29, 129}


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_what_is_not_one_buffer_of_columns_is_refused(tmp_path):
    objects = relive.ReplayBuffer()
    objects.add(Unpickled())
    objects.dumps(tmp_path / "objects", allow_pickle=True)
    saved(tmp_path / "bare", torch.arange(3), relive.ReplayBuffer)
    data = open_dataset(saved(tmp_path / "data", demonstrations()))
    data.dumps(tmp_path / "place")
    relive.CheckpointGroup({"data": data}).dumps(tmp_path / "group")
    relive.ReplayBufferEnsemble(data).dumps(tmp_path / "ensemble")
    relive.LazyTensorStorage(5).dumps(tmp_path / "empty")
    relive.LazyMemmapStorage(5, scratch_dir=tmp_path / "unused")
    relive.attach(tmp_path / "queue", create=lambda: relive.RolloutQueue(5, stages=["train"]))
    cut = shutil.copytree(tmp_path / "data", tmp_path / "cut")
    max(cut.iterdir(), key=lambda file: file.stat().st_size).write_bytes(b"cut")
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk" / "buffer.relive").write_bytes(b"")
    for name, message in {
        "objects": "Python objects",
        "bare": "dicts with text for keys",
        "place": "only holds a sampler's place",
        "group": "that of a group",
        "ensemble": "several buffers",
        "empty": "holds no records",
        "unused": "holds no records",
        "queue": "that of a queue",
        "cut": "safetensors is truncated",
        "disk": "buffer.relive.*empty",
    }.items():
        with pytest.raises(ValueError, match=message):
            open_dataset(tmp_path / name)

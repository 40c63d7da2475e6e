"""An opened dataset among other buffers."""

import shutil

import lerobot_recordings as recordings
import pytest
import torch
from demonstrations import CAMERA, LENGTHS, assert_intact, demonstrations, saved
from helpers import assert_same, priorities_of, seeded
from torch.utils.data import DataLoader

import relive
from relive import OfflineToOnlineReplayBuffer, Window, open_dataset
from relive.fields import Images

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("data"), demonstrations())


def mix(dataset, **options):
    storage = relive.LazyTensorStorage(50, fields={CAMERA: Images()})
    options = {"online_storage": storage, "batch_size": 8, "generator": seeded()} | options
    return OfflineToOnlineReplayBuffer(dataset, **options)


def online_steps():
    return demonstrations([4, 4], first=100).exclude("frame_index")


@pytest.mark.parametrize("ends", ["episode_index", ("next", "done"), "next.done"])
def test_half_of_each_batch_is_online_with_the_same_windows(path, ends, recwarn):
    buffer = mix(path, episodes=[1, 2], sample_unit=Window({"action": range(3)}), prefetch=1)
    steps = online_steps()
    if ends != "episode_index":
        steps = steps.exclude("episode_index").set(ends, steps["id"] % 4 == 3)
    buffer.extend(steps)
    for _ in range(10):
        assert_intact(batch := buffer.sample())
        assert (batch["id"] >= 100).tolist() == [False] * 4 + [True] * 4
        last = torch.tensor([13, 16, 103, 107])
        last = last[torch.searchsorted(last, batch["id"])][:, None]
        wanted = batch["id"][:, None] + torch.arange(3)
        assert torch.equal(batch["action"][..., 0], wanted.minimum(last).float())
        assert torch.equal(batch["is_pad", "action"], wanted > last)
    assert [str(each.message) for each in recwarn if "frame_index" in str(each.message)] == []
    assert set(buffer.sample(keys=["task"]).keys()) <= {"task", "is_pad"}


@pytest.mark.parametrize("storage", [relive.LazyTensorStorage, relive.LazyStackStorage])
@pytest.mark.parametrize("kind", ["mix", "ensemble"])
def test_images_of_bytes_and_of_floats_are_not_joined(path, kind, storage):
    def scaled(steps):
        return steps.set(CAMERA, steps[CAMERA] / 255)

    def sample(dataset, steps):
        if kind == "mix":
            online = buffer = mix(dataset, online_storage=storage(8))
        else:
            online = relive.TensorDictReplayBuffer(storage=storage(8))
            buffer = relive.ReplayBufferEnsemble(dataset, online, sample_from_all=True)
        online.extend(steps)
        return buffer.sample(8)

    with pytest.raises(TypeError, match=f"{CAMERA}.*uint8 in the dataset, but torch.float32"):
        sample(open_dataset(path), scaled(demonstrations([8])))
    with pytest.raises(TypeError, match=r"float32 in the dataset, but torch.uint8"):
        sample(open_dataset(path, transform=scaled), demonstrations([8]))
    batch = sample(open_dataset(path, transform=scaled), scaled(demonstrations([8])))
    assert 0 < batch[CAMERA].max() <= 1


@pytest.mark.parametrize("unit", [None, Window({CAMERA: [-1, 0]})])
def test_grey_images_of_bytes_and_of_floats_are_not_joined(tmp_path, unit):
    steps = demonstrations([8])
    grey = steps[CAMERA][:, 0]
    path = saved(tmp_path, steps.set(CAMERA, grey))
    buffer = mix(path, online_storage=relive.LazyTensorStorage(8), sample_unit=unit)
    buffer.extend(steps.set(CAMERA, grey / 255))
    with pytest.raises(TypeError, match=f"{CAMERA}.*uint8 in the dataset, but torch.float32"):
        buffer.sample()


def test_other_dtypes_are_still_promoted(path):
    steps = demonstrations([8])
    buffer = mix(path)
    buffer.extend(steps.clone().set("action", torch.ones(8, 2, dtype=torch.uint8)))
    assert buffer.sample()["action"].dtype is torch.float32
    buffer = mix(relive.load(path), online_storage=relive.LazyTensorStorage(8))
    buffer.extend(steps.set(CAMERA, steps[CAMERA].float()))
    assert_intact(buffer.sample())


def test_priorities_reach_both_sides(path):
    sampler = relive.PrioritizedSampler(50, 1.0, 1.0, eps=0)
    buffer = mix(open_dataset(path, episodes=[2], sampler=sampler))
    buffer.extend(online_steps())
    batch = buffer.sample(400)
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"].float()))
    assert priorities_of(buffer.offline_buffer) == [14, 15, 16]
    assert priorities_of(buffer.online_buffer)[:8] == [*range(100, 108)]


@pytest.mark.parametrize("kind", ["mix", "ensemble"])
def test_a_checkpoint_has_the_online_records_and_a_place_in_the_dataset(path, tmp_path, kind):
    def make():
        options = {"sample_unit": Window({"action": [0, 1]}), "generator": seeded(1)}
        data = open_dataset(path, sampler=relive.SamplerWithoutReplacement(True), **options)
        if kind == "mix":
            return (buffer := mix(data)), buffer
        options = {"sample_unit": Window({"action": [0, 1]}), "generator": seeded(2)}
        online = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(8), **options)
        return relive.ReplayBufferEnsemble(data, online, batch_size=8, sample_from_all=True), online

    buffer, online = make()
    online.extend(demonstrations([4, 4], first=100))
    assert_intact(buffer.sample().reshape(-1))
    buffer.dumps(tmp_path)
    state, expected = buffer.state_dict(), [buffer.sample() for _ in range(10)]
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 20 * 3 * 32 * 32
    (loaded, _), (restored, _) = make(), make()
    loaded.loads(tmp_path)
    restored.load_state_dict(state)
    for each in (loaded, restored, relive.load(tmp_path), relive.load(tmp_path, dataset=path)):
        assert_same([each.sample() for _ in range(10)], expected)


def test_workers_serve_a_mix(path):
    buffer = mix(path)
    buffer.extend(online_steps())
    options = {"collate_fn": relive.tensordict_collate, "multiprocessing_context": "fork"}
    batches = list(DataLoader(buffer.as_dataset(num_batches=3), None, num_workers=1, **options))
    assert [int((batch["id"] >= 100).sum()) for batch in batches] == [4] * 3
    assert_intact(batches[-1])


def test_prefilling_makes_a_copy_that_can_be_written(path):
    storage = relive.LazyTensorStorage(50, fields={CAMERA: Images()})
    buffer = relive.prefill_replay_buffer(relive.ReplayBuffer(storage), path, chunk_size=7)
    buffer.extend(demonstrations([2], first=sum(LENGTHS)))
    assert buffer["id"].tolist() == [*range(sum(LENGTHS) + 2)]
    assert_intact(buffer[:])


def test_a_lerobot_dataset_mixes_with_a_live_camera(tmp_path):
    for library in ("av", "pyarrow", "PIL", "simplejpeg"):
        pytest.importorskip(library)
    shutil.unpack_archive(recordings.FIXTURES / "v3.tar.xz", tmp_path)
    camera, unit = recordings.CAMERA, Window({recordings.CAMERA: [-1, 0]})
    storage = relive.LazyTensorStorage(50, fields={camera: Images("h264")})
    buffer = mix(tmp_path / "av1", episodes=[1], online_storage=storage, sample_unit=unit)
    sides = buffer.offline_buffer, buffer.online_buffer
    for step in open_dataset(tmp_path / "av1", episodes=[0])[:].unbind(0):
        buffer.add(step.exclude("index", "dataset_index", "frame_index"))
    batch, info = buffer.sample(return_info=True)
    assert batch["episode_index"].tolist() == [1] * 4 + [0] * 4
    for row, place in zip(batch.unbind(0), info["index"].unbind(0), strict=True):
        side, slot = sides[place["buffer_ids"]], int(place["index"])
        assert torch.equal(row[camera], side[[max(slot - 1, 0), slot]][camera])
        assert row["task"] == side[slot]["task"]

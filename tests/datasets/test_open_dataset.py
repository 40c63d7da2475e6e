"""What holds of an opened dataset, whatever its format."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from demonstrations import CAMERA, LENGTHS, assert_intact, demonstrations, saved
from helpers import assert_same, episodes, priorities_of, seeded
from tensordict import TensorDict
from torch.utils.data import DataLoader

import relive
from relive import SamplerWithoutReplacement, Window, open_dataset

STEPS, FRAME_BYTES = sum(LENGTHS), 3 * 32 * 32


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("data"), demonstrations())


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


def test_it_is_indexed_like_a_buffer(path):
    data = open_dataset(path)
    assert (len(data), data.episodes, data.path) == (STEPS, dict(enumerate(LENGTHS)), path)
    assert_same(data[:].exclude("index"), demonstrations().cpu())
    assert data[-1]["task"] == "task 7" and data[[4, 2]]["index"].tolist() == [4, 2]
    assert torch.equal(data[CAMERA], demonstrations()[CAMERA])
    assert data["task"] == demonstrations()["task"]
    assert set(data.sample(3, keys=["action"]).keys()) == {"action", "index"}
    assert [each.length for each in data.query()] == [*LENGTHS]


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize(
    "sampler",
    [
        relive.RandomSampler,
        SamplerWithoutReplacement,
        relive.ConsumingSampler,
        lambda: relive.PrioritizedSampler(STEPS, 0.6, 0.4),
        lambda: relive.SliceSampler(slice_len=3),
        lambda: relive.SliceSamplerWithoutReplacement(slice_len=3),
        lambda: relive.PrioritizedSliceSampler(STEPS, 0.6, 0.4, slice_len=3),
        lambda: relive.PromptGroupSampler(num_groups=2, group_key="task"),
    ],
)
def test_every_sampler_serves_it(path, sampler, prefetch):
    if prefetch and sampler is relive.ConsumingSampler:
        with pytest.raises(ValueError, match="prefetch"):
            open_dataset(path, sampler=sampler, prefetch=prefetch)
        return
    data = open_dataset(path, sampler=sampler, prefetch=prefetch, batch_size=6)
    for _ in range(4):
        assert_intact(batch := data.sample())
        if isinstance(data.sampler, relive.SliceSampler):
            assert (batch["frame_index"].view(-1, 3).diff() == 1).all()


@pytest.mark.parametrize("is_live", [False, True])
def test_windows_stop_at_the_episode_index(path, is_live):
    unit = Window({"id": [-1, 0, 2], CAMERA: [-1, 0, 2]})
    options = {"sample_unit": unit, "sampler": SamplerWithoutReplacement(shuffle=False)}
    if is_live:
        data = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(99), **options)
        data.extend(demonstrations())
    else:
        data = open_dataset(path, **options)
    assert_intact(batch := data.sample(STEPS))
    assert batch["id"][3:6].tolist() == [[2, 3, 4], [3, 4, 4], [5, 5, 7]]
    assert batch["is_pad", CAMERA][5].tolist() == [True, False, False]


@pytest.mark.parametrize("storage", [relive.LazyTensorStorage, relive.ListStorage])
def test_flags_still_end_slices_beside_an_episode_index(storage):
    sampler = relive.SliceSampler(slice_len=2)
    buffer = relive.TensorDictReplayBuffer(storage=storage(9), sampler=sampler)
    buffer.extend(episodes(2, 2, 2).set("episode_index", torch.zeros(6, dtype=torch.int64)))
    assert set(buffer.sample(200)["id"][::2].tolist()) == {0, 2, 4}


@pytest.mark.parametrize("storage", [relive.LazyTensorStorage, relive.ListStorage])
@pytest.mark.parametrize(
    ("flag", "other", "lasts"),
    [
        ("next.done", None, [2, 3, 6, 7]),
        ("next.terminated", None, [2, 3, 6, 7]),
        ("next.truncated", None, [2, 3, 6, 7]),
        ("next.done", "episode_index", [3, 7]),
        ("next.done", ("next", "done"), [3, 7]),
    ],
)
def test_lerobots_flags_end_episodes_where_nothing_else_does(storage, flag, other, lasts):
    ids = torch.arange(8)
    steps = TensorDict({"id": ids, flag: ids % 4 >= 2}, 8)  # set twice, as in PushT
    if other is not None:
        steps[other] = ids // 4 if other == "episode_index" else ids % 4 == 3
    options = {
        "sample_unit": Window({"id": [1]}),
        "sampler": SamplerWithoutReplacement(shuffle=False),
    }
    windows = relive.TensorDictReplayBuffer(storage=storage(8), **options)
    slices = relive.ReplayBuffer(storage=storage(8), sampler=relive.SliceSampler(slice_len=2))
    for buffer in (windows, slices):
        buffer.extend(steps)
    assert ids[windows.sample(8)["is_pad", "id"][:, 0]].tolist() == lasts
    assert set(slices.sample(400)["id"][::2].tolist()) == set(range(8)) - set(lasts)


@pytest.mark.parametrize("is_live", [False, True])
def test_slices_are_terminated_where_lerobots_flag_is(tmp_path, is_live):
    steps = demonstrations([3, 3]).select("id", "episode_index")
    steps["next.terminated"] = steps["id"] == 2
    data = (relive.load if is_live else open_dataset)(saved(tmp_path, steps))
    data.set_sampler(relive.SliceSampler(slice_len=3))
    for _ in range(4):  # of which the later ones could be fused
        batch = data.sample(120)
        assert torch.equal(batch["next", "terminated"], batch["id"][:, None] == 2)


@pytest.mark.parametrize("keys", [{}, {"reward_key": "next.reward", "done_key": "next.done"}])
def test_n_step_says_what_to_use_on_lerobots_keys(tmp_path, keys):
    steps = demonstrations([4]).update({"next.reward": torch.ones(4), "next.done": torch.zeros(4)})
    data = open_dataset(saved(tmp_path, steps), sample_unit=relive.NStep(3, 0.5, **keys))
    with pytest.raises(KeyError, match=r"no next observation.*Window"):
        data.sample(2)


def with_lerobots_keys(folder):
    steps = demonstrations([4, 3])
    steps["observation.state"], steps["goal"] = steps["id"][:, None].float(), -torch.ones(7, 1)
    steps["next.reward"], steps["next.terminated"] = (
        torch.ones(7),
        torch.isin(steps["id"], torch.tensor([3, 6])),
    )
    return open_dataset(saved(folder, steps))


def test_n_step_runs_on_lerobots_keys_once_they_are_exported(tmp_path):
    relive.export_dataset(with_lerobots_keys(tmp_path / "data"), tmp_path / "steps.npz")
    in_order = {"sampler": SamplerWithoutReplacement(shuffle=False), "batch_size": 7}
    data = open_dataset(tmp_path / "steps.npz", sample_unit=relive.NStep(2, 0.5), **in_order)
    later = data.sample()["next"]
    assert later["reward"].flatten().tolist() == [1.5, 1.5, 1.5, 1, 1.5, 1.5, 1]
    assert later["observation"].flatten().tolist() == [2, 3, 3, 3, 6, 6, 6]


def test_hindsight_runs_on_a_datasets_storage_with_lerobots_keys(tmp_path):
    def reward(batch):
        return (batch["observation.state"] == batch["goal"]).float()

    data = with_lerobots_keys(tmp_path)
    keys = {"goal_key": "goal", "achieved_goal_key": "observation.state"}
    options = {"storage": data.storage, "strategy": "final", "her_ratio": 1, **keys}
    with pytest.raises(KeyError, match="set reward_key"):
        relive.HERReplayBuffer(reward, **options).sample(2)
    batch = relive.HERReplayBuffer(reward, reward_key="next.reward", **options).sample(32)
    assert torch.equal(batch["goal"][:, 0], 3.0 + 3 * batch["episode_index"])
    assert torch.equal(batch["next.reward"], batch["next.terminated"].float())
    assert (data["goal"] == -1).all()


def test_n_step_returns_and_transforms(tmp_path):
    options = {
        "sample_unit": relive.NStep(3, 0.5),
        "transform": lambda batch: batch.set("x", batch["id"] + 1),
    }
    live = relive.TensorDictReplayBuffer(
        storage=relive.LazyTensorStorage(11), generator=seeded(), **options
    )
    live.extend(steps := episodes(4, 7))
    options["sample_unit"] = relive.NStep(3, 0.5)
    data = open_dataset(saved(tmp_path, steps), generator=seeded(), **options)
    for _ in range(4):
        assert_same(data.sample(8), live.sample(8))


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.add(data[0]),
        lambda data: data.extend(data[:2]),
        lambda data: data.empty(),
        lambda data: data.set_("action", 0),
        lambda data: data.set_at_("task", "other", 0),
        lambda data: data.update_({"id": torch.zeros(STEPS)}),
        lambda data: data.write_all(data[:2]),
        lambda data: data.storage.set(0, data[1]),
        lambda data: data.storage._storage.__setitem__(0, data[1]),
        lambda data: setattr(data.storage, "_len", 3),
        lambda data: relive.ReplayBuffer(data.storage).extend(data[:2]),
    ],
)
@pytest.mark.parametrize("keys", [("id", "action"), ("id", "action", "task", CAMERA)])
def test_every_change_is_refused(tmp_path, change, keys):
    steps = demonstrations().select(*keys)
    data = open_dataset(saved(tmp_path, steps))
    with pytest.raises(RuntimeError, match="read-only"):
        change(data)
    for copied in (data["action"], data[:]["action"], data[0]["action"], data.storage[1:]["id"]):
        copied.fill_(-1)
    assert_same(data[:].exclude("index"), steps.cpu())


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_reads_the_same_files(path, clone):
    data = open_dataset(path, episodes=[1, 3], sampler=SamplerWithoutReplacement(), batch_size=4)
    first, twin = data.sample(), clone(data)
    assert sorted(ids([first, *twin])) == [*range(5, 14), *range(17, 24)]
    assert_intact(twin.sample())
    assert twin.episodes == {1: 9, 3: 7} and len(pickle.dumps(data)) < data[CAMERA].nbytes // 2
    with pytest.raises(RuntimeError, match="read-only"):
        twin.empty()


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_workers_share_an_epoch(path, method):
    data = open_dataset(path, sampler=SamplerWithoutReplacement(), batch_size=4)
    options = {"collate_fn": relive.tensordict_collate, "multiprocessing_context": method}
    loaders = [DataLoader(data.as_dataset(), None, num_workers=2, **options)]
    if method == "fork":
        loaders += [
            DataLoader(each, 8, True, num_workers=1, **options)
            for each in (data, data.storage.as_dataset())
        ]
    for loader in loaders:
        batches = list(loader)
        assert sorted(ids(batches)) == [*range(STEPS)]
        for batch in batches:
            assert_intact(batch)


def test_a_subset_keeps_the_order_and_takes_priorities(tmp_path):
    steps = demonstrations().set("index", torch.arange(STEPS))
    path = saved(tmp_path, steps, relive.ReplayBuffer)
    assert "dataset_index" not in open_dataset(path)[0]
    sampler = relive.PrioritizedSampler(13, 1.0, 1.0, eps=0)
    data = open_dataset(path, episodes=torch.tensor([4, 3]), sampler=sampler)
    assert [*data.episodes] == [3, 4] and data["dataset_index"].tolist() == [*range(17, 30)]
    batch = data.sample(500)
    data.update_tensordict_priority(batch.set("td_error", batch["id"].float()))
    assert priorities_of(data) == [*range(17, 30)]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"episodes": [0, 5]}, ValueError, "no episode 5; it has 5, numbered from 0 to 4"),
        ({"episodes": [1, 1]}, ValueError, "episode 1 twice"),
        ({"episodes": []}, ValueError, "at least one"),
        ({"episodes": [-1]}, ValueError, "at least 0"),
        ({"episodes": [True]}, ValueError, "integer"),
        ({"episodes": "train"}, ValueError, "no subset of episodes 'train': it names none"),
        ({"episodes": 3}, TypeError, "list of episode numbers"),
        ({"episodes": torch.tensor(3)}, TypeError, "list of episode numbers"),
        ({"rank": 1}, ValueError, "less than world_size"),
        ({"world_size": 3, "episodes": [0, 1]}, ValueError, "an episode for each rank"),
        ({"storage": relive.ListStorage(1)}, TypeError, "its own storage"),
    ],
)
def test_bad_arguments_are_named(path, options, error, message):
    with pytest.raises(error, match=message):
        open_dataset(path, **options)


def test_what_is_no_dataset_is_refused(tmp_path, monkeypatch, path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(FileNotFoundError, match=r"no dataset at .*lerobot/pusht"):
        open_dataset("lerobot/pusht")
    with pytest.raises(FileNotFoundError, match=f"{tmp_path}/door-v0.*minari download"):
        open_dataset("minari:door-v0")
    for unknown in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ValueError, match=r"no format that Relive reads.*LeRobot.*HDF5"):
            open_dataset(unknown)
    with pytest.raises(ValueError, match="call open_dataset in each process"):
        relive.attach(tmp_path / "shared", create=lambda: open_dataset(path))


def test_ranks_get_disjoint_and_even_shares(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 30, 40).tolist()
    path, chosen = saved(tmp_path, episodes(*lengths)), range(3, 40)
    ranks = [open_dataset(path, episodes=chosen, rank=r, world_size=3) for r in range(3)]
    assert sorted(ids(rank[:] for rank in ranks)) == [*range(sum(lengths[:3]), sum(lengths))]
    sizes = [*map(len, ranks)]
    assert max(sizes) - min(sizes) <= 2
    assert {rank.batches_per_epoch(4) for rank in ranks} == {min(sizes) // 4}
    for rank in ranks:
        assert_same(rank.statistics(), open_dataset(path, episodes=chosen).statistics())


def test_with_drop_last_every_rank_has_as_many_batches(path):
    def share(rank, drop_last):
        sampler = SamplerWithoutReplacement(drop_last)
        options = {"rank": rank, "world_size": 2, "sampler": sampler, "batch_size": 2}
        return copy.deepcopy(open_dataset(path, episodes=[0, 1], **options))

    assert sorted(ids([*share(0, False), *share(1, False)])) == [*range(14)]
    for data in (share(0, True), share(1, True)):
        epochs = [ids(each) for each in [data, data.as_dataset()] * 10]
        assert {len(set(epoch)) for epoch in epochs} == {4} == {2 * data.batches_per_epoch()}
        assert set().union(*epochs) == set(data["id"].tolist())


def test_statistics_are_those_of_the_chosen_episodes(path):
    data = open_dataset(path, episodes=[0, 3], transform=lambda batch: batch.select("id"))
    steps = demonstrations()[[*range(5), *range(17, 24)]]
    found = data.statistics()
    assert set(found) == set(steps.keys()) - {"task"}
    for key, axes, shape in [("id", 0, ()), ("action", 0, (2,)), (CAMERA, (0, 2, 3), (3, 1, 1))]:
        values = steps[key].double().numpy()
        expected = {name: getattr(values, name)(axes) for name in ("mean", "std", "min", "max")}
        expected |= {f"q{q:02}": np.quantile(values, q / 100, axes) for q in (1, 10, 50, 90, 99)}
        assert found[key].pop("count") == 12
        expected = {name: torch.tensor(v).float().view(shape) for name, v in expected.items()}
        torch.testing.assert_close(found[key], expected)
    assert [*data.statistics("action")] == ["action"]
    with pytest.raises(KeyError, match="no key 'reward'"):
        data.statistics(["reward"])
    with pytest.raises(TypeError, match="'task' holds no real numbers"):
        data.statistics(["task"])


def test_a_camera_is_estimated_from_a_bounded_sample(tmp_path):
    camera = torch.randint(100, (1500, 32, 32, 3), dtype=torch.uint8) + torch.arange(3).byte() * 50
    steps = episodes(1500).set(("next", "camera"), camera)
    found = open_dataset(saved(tmp_path, steps)).statistics(["next"])
    assert found["next", "camera"]["count"] == 1000 and found["next", "reward"]["count"] == 1500
    assert found["next", "camera"]["mean"].tolist() == pytest.approx([49.5, 99.5, 149.5], abs=0.2)


def test_a_grey_camera_has_one_channel_and_a_table_has_none(tmp_path):
    grey = torch.randint(256, (20, 32, 48), dtype=torch.uint8)
    steps = episodes(20).update({"grey": grey, "board": grey[:, :8, :8], "table": grey.float()})
    found = open_dataset(saved(tmp_path, steps)).statistics()
    torch.testing.assert_close(found["grey"]["mean"], grey.float().mean().view(1, 1))
    assert found["board"]["mean"].shape == (8, 8) and found["table"]["mean"].shape == (32, 48)


def epoch_of(path, **options):
    sampler = SamplerWithoutReplacement()
    return open_dataset(path, sampler=sampler, batch_size=4, generator=seeded(), **options)


@pytest.mark.parametrize("way", ["state_dict", "loads", "load", "group"])
@pytest.mark.parametrize("prefetch", [0, 2])
def test_an_epoch_resumes_even_if_the_dataset_has_moved(path, tmp_path, way, prefetch):
    options = {"episodes": [0, 1, 3, 4], "rank": 1, "world_size": 2, "prefetch": prefetch}
    old, folder = shutil.copytree(path, tmp_path / "old"), tmp_path / "checkpoint"
    data = epoch_of(old, **options)
    data.sample()
    state = data.state_dict()
    (relive.CheckpointGroup({"data": data}) if way == "group" else data).dumps(folder)
    expected = [data.sample() for _ in range(9)]
    data.shutdown()
    resumed = epoch_of(new := old.rename(tmp_path / "new"), **options)
    if way == "state_dict":
        resumed.load_state_dict(state)
    elif way == "load":
        with pytest.raises(FileNotFoundError, match="old"):
            relive.load(folder)
        resumed = relive.load(folder, dataset=new)
    else:
        (relive.CheckpointGroup({"data": resumed}) if way == "group" else resumed).loads(folder)
    assert resumed.path == new
    assert_same([resumed.sample() for _ in range(9)], expected)
    assert json.loads((folder / "manifest.json").read_text())["version"] == 2
    chunks = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    assert chunks < 8192 + 4 * prefetch * FRAME_BYTES  # only prefetched batches have pixels


def test_the_state_of_other_records_is_refused(path, tmp_path):
    data = epoch_of(path, episodes=[0, 1])
    served = [data.sample()]
    edited = demonstrations().apply(lambda values: values + 1)
    live = relive.TensorDictReplayBuffer(
        storage=relive.LazyTensorStorage(14), sampler=SamplerWithoutReplacement()
    )
    for other in (epoch_of(path), epoch_of(saved(tmp_path, edited), episodes=[0, 1])):
        with pytest.raises(ValueError, match=r"other records.* has 14 steps in 2 episodes"):
            data.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="its own records"):
        data.load_state_dict(live.state_dict())
    with pytest.raises(ValueError, match="holds no records"):
        live.load_state_dict(data.state_dict())
    assert sorted(ids([*served, *data])) == [*range(14)]

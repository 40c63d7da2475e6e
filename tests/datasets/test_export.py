"""What `export_dataset` writes reads back as it was stored."""

import itertools
import json
import threading
import warnings

import numpy as np
import pytest
import torch
from exporting import episode, error_of, holding, pictures, three_episodes
from helpers import start_process
from tensordict import NonTensorStack, TensorDict

import relive
from relive.datasets.export import steps as steps_module
from relive.datasets.export.lerobot import tables, videos
from relive.fields import Images, Json, Ragged
from relive.media import video

for module in ("av", "h5py", "simplejpeg"):
    pytest.importorskip(module)
parquet = pytest.importorskip("pyarrow.parquet")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

COLLECTORS = ["minari", "hdf5", "npz", "relive"]
CAMERA = "observation.images.pixels"


@pytest.fixture
def exported(tmp_path):
    def export(buffer, format="npz", **options):
        path = tmp_path / str(len([*tmp_path.iterdir()]))
        count = relive.export_dataset(buffer, path, format, **options)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*lacks the final observation")
            data = relive.open_dataset(path)
        assert len(data) == count
        return data

    return export


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(steps_module, "_PIECE_BYTES", 120)


def assert_has(found, steps, but=()):
    for key, values in steps.exclude(*but).items(True, True):
        assert found[key].dtype == values.dtype and torch.equal(found[key], values), key


def seen_in(data):
    """Each episode's number and steps."""
    return [
        (int(each["observation"][0, 0]), each["observation"][:, 1].int().tolist())
        for each in data[:].split([*data.episodes.values()])
    ]


def filmed(pixels=(64, 96)):
    return holding(three_episodes(pixels).exclude(("next", "pixels")))


@pytest.mark.parametrize("format", COLLECTORS)
@pytest.mark.parametrize("pixels", [None, (9, 11)])
def test_the_collectors_layout_reads_back(exported, small_pieces, format, pixels):
    steps = three_episodes(pixels)
    data = exported(holding(steps, fields={"pixels": Images()} if pixels else None), format, fps=12)
    assert_has(data[:], steps, but=["collector"] * (format == "minari"))
    assert [*data.episodes.values()] == [4, 5, 6]
    assert data.fps == (None if format == "relive" else 12)


def test_lerobot_gets_its_own_keys_and_gives_them_back(exported, small_pieces):
    steps = three_episodes((9, 11))
    with pytest.warns(UserWarning, match=r"left out key \('next', 'pixels'\)") as caught:
        data = exported(holding(steps), "lerobot", fps=10, task="push «it»")
    assert [each.filename for each in caught] == [__file__]
    rows = data[:]
    assert torch.equal(rows[CAMERA], steps["pixels"].permute(0, 3, 1, 2))
    assert torch.equal(rows["observation.state"], steps["observation"])
    assert rows["next.truncated"].nonzero().flatten().tolist() == [8]
    assert rows["next.terminated"].nonzero().flatten().tolist() == [3, 14]
    assert rows["timestamp"][4:7].tolist() == pytest.approx([0, 0.1, 0.2])
    assert data["task"] == ["push «it»"] * 15
    back = exported(data, "hdf5")
    assert_has(back[:], steps, but=["collector", "pixels", ("next", "pixels")])
    assert back["task"] == data["task"] and back.fps == 10


@pytest.mark.parametrize("format", COLLECTORS)
def test_nested_keys_text_and_infos_read_back(exported, format):
    steps = three_episodes()
    for level in (), ("next",):
        seen = steps.pop((*level, "observation"))
        steps[(*level, "observation")] = {"arm": seen.double(), "open": seen[:, 1] > 1}
        steps[(*level, "info", "step")] = seen[:, 1].to(torch.int16)
        steps[(*level, "mission")] = NonTensorStack(*(f"gö {s:.0f}" for s in seen[:, 1]))
    steps["action"] = {"move": steps["action"], "grip": torch.arange(15) % 3 - 1}
    data = exported(holding(steps), format)
    assert_has(data[:], steps, but=["collector", "mission", ("next", "mission")])
    assert data["next", "mission"] == steps.get(("next", "mission")).tolist()


def test_a_wrapped_ring_is_written_oldest_first_and_a_cut_end_is_a_time_limit(exported):
    buffer = holding(episode(0, 5), 10)
    buffer.extend(torch.cat([episode(1, 4), episode(2, 4, end=None)]))
    data = exported(buffer)
    assert seen_in(data) == [(0, [3, 4]), (1, [0, 1, 2, 3]), (2, [0, 1, 2, 3])]
    assert data["next", "terminated"].nonzero()[:, 0].tolist() == [1, 5]
    assert data["next", "truncated"].nonzero()[:, 0].tolist() == [9]


def test_lanes_are_written_one_after_another(exported):
    lanes = [torch.cat([episode(0, 2), episode(1, 3)]), torch.cat([episode(2, 4), episode(3, 1)])]
    buffer = holding(torch.stack(lanes)[:, :3], 8, ndim=2)
    buffer.extend(torch.stack(lanes)[:, 3:])
    assert seen_in(exported(buffer)) == [(0, [1]), (1, [0, 1, 2]), (2, [1, 2, 3]), (3, [0])]


@pytest.mark.parametrize("same_ids", [False, True])
def test_interleaved_writers_episodes_are_joined(exported, same_ids):
    ours, theirs = episode(0, 6), episode(1, 6)
    if same_ids:
        theirs["collector"] = ours["collector"]
    buffer = holding(ours[:2], 12)
    for start in 0, 2, 4:
        (thread := threading.Thread(target=buffer.extend, args=[theirs[start : start + 2]])).start()
        thread.join()
        if start < 4:
            buffer.extend(ours[start + 2 : start + 4])
    data = exported(buffer)
    assert seen_in(data) == [(0, [*range(6)]), (1, [*range(6)])]
    assert len(data["collector", "traj_ids"].unique()) == 2


def test_runs_that_do_not_follow_each_other_stay_apart(exported):
    one, other = episode(0, 6), episode(1, 2)
    data = exported(holding(torch.cat([one[:2], other, one[3:]])))
    assert seen_in(data) == [(0, [0, 1]), (1, [0, 1]), (0, [3, 4, 5])]


def test_a_list_a_mixture_and_some_episodes(exported):
    listed = relive.ReplayBuffer(storage=relive.ListStorage(10), transform=lambda batch: 1 / 0)
    listed.extend(episode(7, 2))
    both = relive.ReplayBufferEnsemble(listed, holding(three_episodes()))
    assert seen_in(exported(both, episodes=[1, 0])) == [(7, [0, 1]), (0, [0, 1, 2, 3])]
    some = relive.open_dataset(exported(both).path, episodes=[1, 3])
    assert seen_in(exported(some, episodes=[3])) == [(2, [*range(6)])]


def test_an_offline_mix_keeps_its_datasets_fps(exported):
    offline = exported(holding(three_episodes()), "lerobot", fps=12)
    mix = relive.OfflineToOnlineReplayBuffer(offline, online_capacity=9, batch_size=2)
    mix.extend(offline[:2].exclude("index"))
    data = exported(mix, "lerobot")
    assert (data.fps, [*data.episodes.values()]) == (12, [4, 5, 6, 2])


def test_a_buffer_that_is_overwritten_meanwhile_is_read_again(exported, monkeypatch):
    buffer, pieces = holding(three_episodes()), steps_module.Steps.pieces
    late = [episode(3, 9)]

    def with_a_write(steps, each, paths):
        if each.number == 1 and late:
            buffer.extend(late.pop())
        return pieces(steps, each, paths)

    monkeypatch.setattr(steps_module.Steps, "pieces", with_a_write)
    assert seen_in(exported(buffer)) == [(2, [*range(6)]), (3, [*range(9)])]


def test_a_buffer_that_another_process_keeps_writing(exported):
    buffer = holding(episode(0, 8), 64).share()

    def write():
        for number in itertools.count(1):
            buffer.extend(episode(number, 8))

    writer = start_process(write)
    try:
        while buffer.write_count < 100:
            assert writer.is_alive()
        found = seen_in(exported(buffer))
    finally:
        writer.kill()
    assert found == [(found[0][0] + n, [*range(8)]) for n in range(8)]


@pytest.mark.parametrize("format", ["lerobot", "minari", "hdf5", "npz"])
def test_a_long_episode_is_read_in_pieces(tmp_path, monkeypatch, format):
    monkeypatch.setattr(steps_module, "_PIECE_BYTES", 1 << 12)
    steps, read, sizes = episode(0, 100), steps_module.Part.read, []
    steps["sound"] = torch.zeros(100, 100, dtype=torch.uint8)
    monkeypatch.setattr(
        steps_module.Part, "read", lambda *call: sizes.append(len(call[1])) or read(*call)
    )
    relive.export_dataset(holding(steps), tmp_path / "out", format)
    assert 1 < max(sizes) <= 35


@pytest.mark.parametrize(
    ("codec", "size"),
    [("jpeg", (33, 47)), ("h264", (33, 47)), ("h264", (32, 48)), ("av1", (64, 64))],
)
def test_a_codec_keeps_each_frame_in_its_place(exported, monkeypatch, codec, size):
    monkeypatch.setattr(videos, "_MOST_SECONDS", 0.32)
    buffer = filmed(size)
    data = exported(buffer, "lerobot", codec=codec, fps=29.97)
    assert 0 < error_of(data[CAMERA].permute(0, 2, 3, 1), buffer["pixels"]) < 4
    assert len([*data.path.rglob("*.mp4")]) == (0 if codec == "jpeg" else 2)


@pytest.mark.parametrize(
    ("format", "codec"), [("minari", "jpeg"), ("lerobot", "h264"), ("relive", "jpeg")]
)
def test_a_higher_quality_is_closer(exported, format, codec):
    buffer, errors = holding(three_episodes((32, 48))), []
    for quality in 10, 95:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "left out")
            rows = exported(buffer, format, codec=codec, quality=quality)[:]
        images = rows[CAMERA].permute(0, 2, 3, 1) if format == "lerobot" else rows["pixels"]
        errors.append(error_of(images, buffer["pixels"]))
    assert errors[0] > 1.5 * errors[1] > 0


@pytest.mark.parametrize("codec", ["jpeg", "h264"])
def test_lerobots_cameras_are_copied_as_they_are_encoded(exported, codec):
    def encoded(folder):
        if codec == "h264":
            return next(folder.rglob("*.mp4")).read_bytes()
        return parquet.read_table(next(folder.glob("data/*/*")))[CAMERA].to_pylist()

    first = exported(filmed(), "lerobot", codec=codec, task="stack")
    whole, some = exported(first, "lerobot"), exported(first, "lerobot", episodes=[0, 2])
    files = [encoded(each.path) for each in (first, whole, some)]
    assert files[0] == files[1] and len(files[2]) < len(files[0])
    assert torch.equal(some[CAMERA], first[CAMERA][first["episode_index"] != 1])
    assert some.episodes == {0: 4, 1: 6} and some["task"] == ["stack"] * 10
    if codec == "h264":
        with pytest.raises(ValueError, match="does not have fps=20"):
            exported(first, "lerobot", fps=20)


def test_some_episodes_of_a_video_with_reordered_frames(exported, monkeypatch):
    reordering = video.CODECS["h264"]._replace(options={"x264-params": "bframes=2:b-adapt=0"})
    monkeypatch.setitem(video.CODECS, "h264", reordering)
    monkeypatch.setattr(videos, "_KEYFRAME_INTERVAL", 8)
    first = exported(filmed(), "lerobot", codec="h264")
    assert torch.equal(exported(first, "lerobot", episodes=[1, 2])[CAMERA], first[CAMERA][4:])


def test_lerobots_unusual_names_stay(exported):
    first = exported(filmed(), "lerobot", codec="h264").path
    (first / "videos" / CAMERA).rename(first / "videos" / "image")
    (info := first / "meta" / "info.json").write_text(info.read_text().replace(CAMERA, "image"))
    table = parquet.read_table(file := next(first.glob("meta/episodes/*/*")))
    names = [name.replace(CAMERA, "image") for name in table.column_names]
    parquet.write_table(table.rename_columns(names), file)
    data = relive.open_dataset(first)
    assert torch.equal(exported(data, "lerobot")["image"], data["image"])


def test_a_cut_video_is_not_copied(exported):
    first = exported(filmed(), "lerobot", codec="h264")
    (file := next(first.path.rglob("*.mp4"))).write_bytes(file.read_bytes()[:-200])
    with pytest.raises(ValueError, match=r"episode \d from .*file-000.mp4"):
        exported(first, "lerobot")


def test_grey_float_and_depth_images_lose_nothing(exported):
    steps, colour = three_episodes(), pictures(15, 33, 35).permute(0, 3, 1, 2)
    steps.update({"grey": colour[:, 0], "planes": colour, "floats": colour / 255})
    steps["depth"] = (colour[:, :1].int() * 250).to(torch.uint16)
    rows = exported(holding(steps), "lerobot")[:]
    for name, images in ("grey", colour[:, :1]), ("planes", colour), ("floats", colour):
        assert torch.equal(rows[f"observation.images.{name}"], images)
    assert torch.equal(rows["depth"].long(), steps["depth"].long())
    steps["floats"] += 0.002
    with pytest.raises(ValueError, match="'floats' is a float image that 8 bits cannot hold"):
        exported(holding(steps), "lerobot")
    steps["floats"] -= 0.5
    with pytest.raises(ValueError, match="'floats' is a float image with values outside 0 to 1"):
        exported(holding(steps), "lerobot", codec="jpeg")


@pytest.mark.parametrize(("format", "codec"), [("lerobot", None), ("relive", "jpeg")])
def test_a_float_cameras_scale_is_decided_once(exported, format, codec):
    steps, colour = three_episodes(), pictures(15, 32, 32)
    colour[:4], colour[9:] = 0, 1  # episodes that would fit either scale
    steps["floats"] = colour.float()
    rows = exported(holding(steps), format, codec=codec)[:]
    found = rows["floats"] if codec else rows["observation.images.floats"].movedim(1, -1)
    assert error_of(found, colour) <= (2 if codec else 0)
    steps["floats"][9:] = 0.2
    with pytest.raises(ValueError, match="above 1, and some that are not whole"):
        exported(holding(steps), format, codec=codec)
    steps["floats"][:4] = 0.2
    with pytest.raises(ValueError, match="outside 0 to 1;"):
        exported(holding(steps), format, codec=codec)


@pytest.mark.filterwarnings("ignore:Minari needs")
@pytest.mark.parametrize("format", COLLECTORS)
@pytest.mark.parametrize("fps", [10, 12.5])
def test_lerobots_tasks_and_fps_survive_another_format(exported, format, fps):
    steps = three_episodes().set("task", NonTensorStack(*"aaaabbbbbaaaaaa"))
    back = exported(exported(exported(holding(steps), "lerobot", fps=fps), format), "lerobot")
    assert (back.fps, "".join(back["task"])) == (fps, "aaaabbbbbaaaaaa")


def test_lerobots_statistics_and_file_sizes(exported, small_pieces, monkeypatch):
    monkeypatch.setattr(tables, "DATA_MB", 1e-6)
    monkeypatch.setattr(tables, "FILES_IN_A_CHUNK", 2)
    buffer = filmed((9, 11))
    data = exported(buffer, "lerobot")
    files = sorted(str(each.relative_to(data.path / "data")) for each in data.path.glob("data/*/*"))
    assert files == [f"chunk-00{c}/file-00{f}.parquet" for c, f in ("00", "01", "10")]
    stats = json.loads((data.path / "meta" / "stats.json").read_text())
    for name, rows in ("action", buffer["action"]), (CAMERA, buffer["pixels"].view(-1, 3) / 255):
        rows = rows.double().numpy()
        right = {what: getattr(rows, what)(0) for what in ("min", "max", "mean", "std")}
        for what, values in (right | {"q10": np.quantile(rows, 0.1, 0)}).items():
            assert np.ravel(stats[name][what]) == pytest.approx(values, abs=1e-6)
    assert np.shape(stats[CAMERA]["mean"]) == (3, 1, 1) and stats["action"]["count"] == [15]


def test_what_no_dataset_holds_is_named(exported):
    records = [
        {**step.to_dict(), "tokens": torch.arange(n + 1), "meta": {"n": n}, "blob": b"\0"}
        for n, step in enumerate(episode(0, 3))
    ]
    storage = relive.LazyTensorStorage(3, fields={"tokens": Ragged(), "meta": Json()})
    (buffer := relive.ReplayBuffer(storage=storage)).extend(records)
    with pytest.warns(UserWarning, match="left out") as caught:
        assert_has(exported(buffer)[:], episode(0, 3))
    assert all(f"key '{key}'" in str(caught[0].message) for key in ("tokens", "meta", "blob"))
    exported(buffer, exclude=["tokens", "meta", "blob"])


def test_minari_says_what_it_had_to_fill_in_or_drop(exported):
    steps = three_episodes()
    steps["next", "observation"][1] += 1
    with pytest.warns(UserWarning, match="not always the following step's value"):
        assert torch.equal(exported(holding(steps), "minari")["observation"], steps["observation"])
    bare = steps.exclude(("next", "observation"), ("next", "reward"))
    with pytest.warns(UserWarning, match="repeated"), pytest.warns(UserWarning, match="as 0"):
        data = exported(holding(bare), "minari")
    assert data["next", "observation"][:4, 1].tolist() == [1, 2, 3, 3]


def test_live_steps_with_lerobots_keys(exported):
    steps = TensorDict(
        {
            "observation.state": torch.arange(10.0).view(5, 2),
            "action": torch.ones(5, 2, dtype=torch.bfloat16),
            "episode_index": torch.tensor([8, 8, 8, 9, 9]),
            "next.done": torch.tensor([False, True, True, False, False]),
            "timestamp": torch.arange(5.0) + 1000,
            "task": NonTensorStack(*"aabbb"),
        },
        [5],
    )
    with pytest.warns(UserWarning, match="'timestamp' is written as frame_index / fps"):
        data = exported(holding(steps), "lerobot")
    assert data.episodes == {0: 3, 1: 2} and data["task"] == [*"aabbb"]
    assert_has(data[:], steps.select("observation.state", "next.done"))
    kept = exported(holding(steps), "lerobot", rename={"timestamp": "clock"})
    assert torch.equal(kept["clock"], steps["timestamp"])
    with pytest.warns(UserWarning, match="before an episode's last"):
        flat = exported(data, rename={"next.done": "next.truncated"})
    assert flat["next", "truncated"][:, 0].tolist() == [False, False, True, False, True]
    with pytest.warns(UserWarning, match="last step"), pytest.warns(UserWarning, match="time lim"):
        assert exported(data)["next", "terminated"].nonzero()[:, 0].tolist() == [2]


@pytest.mark.parametrize(
    ("extra", "options", "kind", "message"),
    [
        ({}, {"format": "csv"}, ValueError, "format must be one of"),
        ({}, {"codec": "png"}, ValueError, "codec must be one of"),
        ({}, {"format": "npz", "codec": "jpeg"}, ValueError, "npz keeps cameras as they are"),
        ({}, {"codec": "jpeg"}, ValueError, "the records have none"),
        ({}, {"quality": 50}, ValueError, "needs a codec"),
        ({}, {"codec": "jpeg", "quality": 101}, ValueError, "from 1 to 100"),
        ({}, {"fps": float("nan")}, ValueError, "fps must be"),
        ({}, {"task": 3}, TypeError, "task must be text"),
        ({}, {"episodes": [3]}, ValueError, "no episode 3"),
        ({}, {"episodes": []}, ValueError, "no steps to export"),
        ({}, {"exclude": "nope"}, KeyError, "no key 'nope'"),
        ({}, {"trajectory_key": "nope"}, KeyError, "need key 'nope'"),
        ({}, {"rename": {"action": "observation"}}, ValueError, "two keys the name"),
        ({}, {"format": "minari", "exclude": ["action"]}, ValueError, "needs an 'action'"),
        ({"../up": (1,)}, {}, ValueError, "cannot use the name of key '../up'"),
        ({"observation.state": (1,)}, {}, ValueError, "both need the name 'observation.state'"),
        ({"rewards": (1,)}, {"format": "hdf5"}, ValueError, "both need the name 'rewards'"),
        ({"task": (1,)}, {}, ValueError, "key 'task' is uint8"),
        ({("next", "done"): (2,)}, {"format": "npz"}, ValueError, "one flag a step"),
        ({("next", "reward"): (2,)}, {"format": "minari"}, ValueError, "one reward a step"),
        ({"cam": (65, 64, 3)}, {"codec": "av1"}, ValueError, "av1 needs even sides"),
        ({"cam": (8, 8, 3)}, {"format": "minari", "codec": "jpeg"}, ValueError, "32 pixels"),
    ],
)
@pytest.mark.filterwarnings("ignore:Minari needs")
def test_mistakes_are_refused_before_anything_is_written(tmp_path, extra, options, kind, message):
    steps = three_episodes()
    for key, shape in extra.items():
        steps[key] = torch.zeros(15, *shape, dtype=torch.uint8)
    with pytest.raises(kind, match=message):
        relive.export_dataset(holding(steps), tmp_path / "new" / "out", **options)
    assert not [*tmp_path.iterdir()]


def test_buffers_that_hold_no_episodes_are_refused(tmp_path):
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(5))
    with pytest.raises(ValueError, match="no steps to export"):
        relive.export_dataset(buffer, tmp_path)
    buffer.extend(torch.ones(3, 2))
    with pytest.raises(TypeError, match="records with keys"):
        relive.export_dataset(buffer, tmp_path)
    with pytest.raises(KeyError, match="to tell episodes apart"):
        relive.export_dataset(holding(episode(0, 2).select("action")), tmp_path)


def test_progress_is_shown_when_asked_for(tmp_path, capsys):
    relive.export_dataset(holding(three_episodes()), tmp_path / "a.npz")
    assert capsys.readouterr().err.strip() == ""
    relive.export_dataset(holding(three_episodes()), tmp_path / "[b].h5", progress=True)
    assert "15/15" in (shown := capsys.readouterr().err) and "[b].h5" in shown
    assert relive.open_dataset(tmp_path / "[b].h5").format == "hdf5"


@pytest.mark.parametrize("codec", [None, "jpeg"])
def test_minari_itself_opens_it(tmp_path, monkeypatch, codec):
    minari = pytest.importorskip("minari", minversion="0.5.3" if codec else None)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps = three_episodes((32, 48))
    steps["action"], steps["log_prob"] = torch.arange(15) % 4, torch.rand(15)
    for level in (), ("next",):
        steps[(*level, "grey")] = steps[(*level, "pixels")][..., 0]
        steps[(*level, "mission")] = NonTensorStack(*["gö on"] * 15)
    relive.export_dataset(holding(steps), tmp_path / "lab" / "push-v1", "minari", codec=codec)
    data = minari.load_dataset("lab/push-v1")
    assert [*minari.list_local_datasets()] == ["lab/push-v1"] and data.spec.version == 1
    assert (data.total_episodes, data.total_steps, data.action_space.n) == (3, 15, 4)
    for theirs, ours in zip(data.iterate_episodes(), steps.split([4, 5, 6]), strict=True):
        seen = theirs.observations
        assert data.observation_space.contains({key: each[0] for key, each in seen.items()})
        for key in "observation", "pixels", "grey":
            right = torch.cat([ours[key], ours["next", key][-1:]])
            assert error_of(torch.tensor(seen[key]), right) <= 3 * bool(
                codec and key != "observation"
            )
        assert theirs.actions.tolist() == ours["action"].tolist()
        assert theirs.infos["log_prob"][:-1].tolist() == ours["log_prob"].tolist()
        for name, key in (
            ("rewards", "reward"),
            ("terminations", "terminated"),
            ("truncations", "truncated"),
        ):
            assert getattr(theirs, name).tolist() == ours["next", key][:, 0].tolist()

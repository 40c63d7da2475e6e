"""LeRobot's datasets, against what `LeRobotDataset` read from them (see lerobot_recordings.py)."""

import io
import json
import os
import pickle
import platform
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import run_in_process
from lerobot_recordings import (
    CAMERA,
    DEPTH,
    FIXTURES,
    FPS,
    IMAGE,
    LENGTHS,
    WINDOW,
    as_columns,
    assert_same,
    read_by_relive,
)

import relive

av = pytest.importorskip("av")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
Image = pytest.importorskip("PIL.Image")
pytest.importorskip("simplejpeg")

NAMES = ("av1", "h264", "hevc", "v2")
STEPS = sum(LENGTHS)
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="FFmpeg rounds colours otherwise on other processors"
)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lerobot")
    for archive in FIXTURES.iterdir():
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
    return folder


@pytest.fixture
def root(recorded, tmp_path, request):
    """A copy that may be changed."""
    name = getattr(request, "param", "av1")
    return shutil.copytree(recorded / name, tmp_path / name)


def each(*names):
    return pytest.mark.parametrize("root", names, indirect=True)


def expected(root, rows=slice(None), name="rows"):
    with np.load(root / f"{name}.npz") as arrays:
        return {key: arrays[key][rows] for key in arrays}


def edit_info(root, change):
    info = json.loads((file := root / "meta/info.json").read_text())
    change(info)
    file.write_text(json.dumps(info))


def edit_tables(folder, change, **options):
    for file in sorted(folder.rglob("*.parquet")):
        pq.write_table(change(pq.read_table(file)), file, **options)


def with_column(table, name, values, kind=None):
    others = table.drop_columns([name]) if name in table.column_names else table
    return others.append_column(name, pa.array(values, kind))


def add_feature(root, name, dtype, shape, values, **options):
    """`values` has one for each step."""
    feature = {"dtype": dtype, "shape": shape, "names": None}
    edit_info(root, lambda info: info["features"].update({name: feature}))
    column = pa.array(values)
    edit_tables(root / "data", lambda t: with_column(t, name, column.take(t["index"])), **options)


def as_cell(pixels, format="PNG"):
    Image.fromarray(pixels).save(data := io.BytesIO(), format)
    return {"bytes": data.getvalue(), "path": "frame"}


def videos(root):
    return sorted(file for file in root.rglob("*.mp4") if CAMERA in file.parts)


def cut(file, size):
    file.write_bytes(file.read_bytes()[:size])


@each(*NAMES)
def test_every_row_is_lerobots(root):
    assert_same(read_by_relive(root), expected(root))
    data = relive.open_dataset(root)
    assert (data.format, data.fps, data.episodes) == ("lerobot", FPS, dict(enumerate(LENGTHS)))


@each(*NAMES)
def test_every_window_and_mask_is_lerobots(root):
    assert_same(read_by_relive(root, WINDOW), expected(root, name="windows"))


@each(*NAMES)
def test_a_frame_is_the_same_alone_and_repeated(root):
    data, frames = relive.open_dataset(root), expected(root)[CAMERA]
    for row in torch.randperm(STEPS).tolist():
        np.testing.assert_array_equal(data[row][CAMERA], frames[row])
    for rows in torch.randint(STEPS, (50,)), torch.zeros(0, dtype=torch.int64):
        np.testing.assert_array_equal(data[rows][CAMERA], frames[rows.numpy()], strict=True)


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "keyint=4:open-gop=1:b-adapt=0:scenecut=0"}),
        ("libx265", {"x265-params": "keyint=4:bframes=3:b-adapt=0:scenecut=0:log-level=0"}),
        ("mpeg4", {"g": "4", "bf": "2"}),
        ("libvpx-vp9", {"g": "4", "deadline": "realtime"}),
    ],
)
@each("v2")
def test_seeking_gives_what_playing_does(root, codec, options):
    """In open groups too, where some frames need the keyframe before their own."""
    file = videos(root)[1]
    with av.open(file, "w") as video:
        stream = video.add_stream(codec, FPS, options, height=64, width=80)
        for image in expected(root)[CAMERA][5:18].transpose(0, 2, 3, 1):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image.copy(), "rgb24")))
        video.mux(stream.encode(None))
    with av.open(file) as video:
        # Not PyAV 18's thread-local one, with which a later fork from another thread would hang.
        reformat = av.video.reformatter.VideoReformatter().reformat
        played = [reformat(frame, format="rgb24").to_ndarray() for frame in video.decode()]
    data = relive.open_dataset(root, episodes=[1])
    for row in torch.randperm(len(data)).tolist():
        np.testing.assert_array_equal(data[row][CAMERA].permute(1, 2, 0), played[row])


def test_the_recordings_have_what_is_hard(recorded):
    for name in "h264", "hevc":
        with av.open(videos(recorded / name)[0]) as video:
            times = [packet.pts for packet in video.demux() if packet.size]
        assert times != sorted(times)
    episodes = pq.read_table(recorded / "av1/meta/episodes").to_pydict()
    assert max(episodes[f"videos/{CAMERA}/from_timestamp"]) > 0
    assert max(episodes[f"videos/{CAMERA}/file_index"]) > 0
    assert max(episodes[f"videos/{DEPTH}/chunk_index"]) > 0
    assert max(episodes["data/file_index"]) > 0


@each("av1", "v2")
def test_some_episodes_need_only_their_own_files(root):
    [*_, video], [*_, table] = videos(root), sorted((root / "data").rglob("*.parquet"))
    for file in video, table:
        file.unlink()
        with pytest.raises(FileNotFoundError, match=rf"episode \d needs {file}.*episodes="):
            relive.open_dataset(root)
    assert_same(read_by_relive(root, episodes=[1]), expected(root, slice(5, 18)))


def test_a_hugging_face_snapshot_of_links_opens(root, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    for number, file in enumerate([file for file in root.rglob("*") if file.is_file()]):
        file.symlink_to(os.path.relpath(file.rename(blobs / str(number)), file.parent))
    assert_same(read_by_relive(root), expected(root))


@each("v2")
def test_version_2_0_and_metadata_saved_on_windows(root):
    edit_info(root, lambda info: info.update(codebase_version="v2.0"))
    for file in (root / "meta").iterdir():
        file.write_text(file.read_text("utf-8") + "\n", "utf-8-sig", newline="\r\n")
    assert_same(read_by_relive(root), expected(root))


def test_tasks_under_pandas_own_name_and_channels_first(root):
    tasks = pq.read_table(root / "meta/tasks.parquet")
    tasks = tasks.rename_columns(["task_index", "__index_level_0__"])
    pq.write_table(tasks, root / "meta/tasks.parquet")
    edit_info(root, lambda info: info["features"][IMAGE].update(shape=[3, 9, 11]))
    assert_same(read_by_relive(root), expected(root))


def test_language_annotations_and_wide_arrays(root):
    events = [[{"role": "user", "content": f"look {row}"}] * (row % 3) for row in range(STEPS)]
    add_feature(root, "language_events", "language", [1], events)
    points = np.random.default_rng(0).random((STEPS, 1400, 3), np.float32)
    add_feature(root, "points", "float32", [1400, 3], points.tolist(), row_group_size=4)
    data, rows = relive.open_dataset(root), [30, 2, 17, 2]
    assert [*data[rows]["language_events"]] == [events[row] for row in rows]
    np.testing.assert_array_equal(data[rows]["points"], points[rows], strict=True)
    assert len(pickle.dumps(data)) < points.nbytes / 2


# Image cells, and how much is read


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"row_group_size": 3},
        {"compression": "none"},
        {
            "compression": "none",
            "use_dictionary": False,
            "data_page_size": 1,
            "write_batch_size": 1,
        },
        {"dictionary_pagesize_limit": 100_000, "data_page_size": 200_000, "write_batch_size": 2},
        {"version": "1.0"},
        {"compression": "zstd"},
        {"data_page_version": "2.0"},
    ],
    ids=str,
)
@each("h264")
def test_cells_in_any_layout_of_pages(root, options):
    """They are larger than Snappy's blocks, partly compress, and repeat."""
    pixels = np.random.default_rng(0).integers(0, 256, (7, 130, 200, 3), np.uint8)
    pixels[:, 40:90] = pixels[:, 40:90] // 128 * 128
    cells, order = [as_cell(image, "BMP") for image in pixels], np.arange(STEPS) ** 2 // 40 % 7
    add_feature(root, IMAGE, "image", [130, 200, 3], [cells[n] for n in order], **options)
    found = relive.open_dataset(root)[IMAGE]
    np.testing.assert_array_equal(found.permute(0, 2, 3, 1), pixels[order])


@pytest.mark.parametrize(
    ("format", "shape", "dtype", "read_as"),
    [
        ("JPEG", (13, 17, 3), np.uint8, np.uint8),
        ("JPEG", (13, 17), np.uint8, np.uint8),
        ("PNG", (13, 17), np.uint8, np.uint8),
        ("PNG", (13, 17, 4), np.uint8, np.uint8),
        ("PNG", (13, 17), np.uint16, np.float32),
        ("TIFF", (13, 17), np.float32, np.float32),
    ],
)
@each("h264")
def test_cells_are_what_pillow_makes_of_them(root, format, shape, dtype, read_as):
    pixels = (np.random.default_rng(0).random((STEPS, *shape)) * 999).astype(int).astype(dtype)
    cells = [as_cell(image, format) for image in pixels]
    images = np.stack([np.atleast_3d(Image.open(io.BytesIO(cell["bytes"]))) for cell in cells])
    add_feature(root, IMAGE, "image", images.shape[1:], cells)
    found = relive.open_dataset(root)[IMAGE].permute(0, 2, 3, 1)
    np.testing.assert_array_equal(found, images.astype(read_as), strict=True)


def bytes_to_read(data, rows):
    """From files, by this thread."""
    before = Path("/proc/thread-self/io").read_bytes()
    data[rows]
    after = Path("/proc/thread-self/io").read_bytes()
    return int(after.split()[1]) - int(before.split()[1]) - len(before)


@pytest.mark.parametrize("compression", ["none", "snappy"])
@each("h264")
def test_a_cell_is_read_without_its_row_group(root, compression):
    pixels = np.random.default_rng(0).integers(0, 256, (STEPS, 200, 200, 3), np.uint8)
    cells = [as_cell(image, "BMP") for image in pixels]
    add_feature(root, IMAGE, "image", [200, 200, 3], cells, compression=compression)
    data = relive.open_dataset(root)
    data[0]  # which finds the pages
    assert bytes_to_read(data, 9) < 3 * pixels[9].nbytes


@each("h264")
def test_a_batch_reads_each_group_once_and_only_as_far_as_needed(root):
    data = relive.open_dataset(root)
    data[0]  # which reads the tables
    with av.open(videos(root)[0]) as video:
        packets = [(packet.pts, packet.size) for packet in video.demux()][:5]
    needed = packets[: packets.index(sorted(packets)[2]) + 1]
    assert len(needed) < 5
    assert bytes_to_read(data, [2, 0, 2]) == sum(size for _, size in needed)


# Threads and processes


def check_rows(data, rows):
    for _ in range(3):
        chosen = torch.randint(STEPS, (12,))
        assert_same(as_columns(data[chosen]), {k: v[chosen.numpy()] for k, v in rows.items()})


@pytest.fixture
def _three_threads():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.mark.usefixtures("_three_threads")
def test_threads_forks_and_pickles_read_the_same(root):
    data, rows = relive.open_dataset(root), expected(root)
    with ThreadPoolExecutor(3) as pool:
        [*pool.map(check_rows, [data, data, pickle.loads(pickle.dumps(data))], [rows] * 3)]
    for method in "fork", "forkserver":
        run_in_process(check_rows, data, rows, method=method)


def test_no_file_stays_open(root):
    before = os.listdir("/proc/self/fd")
    data = relive.open_dataset(root)
    data[:]
    assert os.listdir("/proc/self/fd") == before


# Faults


@each(*NAMES)
def test_a_cut_video_names_itself_and_the_episode(root):
    data, video = relive.open_dataset(root), videos(root)[-1]
    whole = data[CAMERA]
    for size in -3, 200, 0:
        cut(video, size)
        data = relive.open_dataset(root)  # which does not open it
        with pytest.raises(ValueError, match=f"episode 4 from {video}: .*cut short"):
            data[-4:]
    assert torch.equal(data[:5][CAMERA], whole[:5])
    video.unlink()
    with pytest.raises(FileNotFoundError, match=f"episode 4 from {video}"):
        data[-1]


@each("av1", "h264", "hevc")
def test_a_damaged_frame_is_named_and_reading_goes_on(root):
    data, video = relive.open_dataset(root), videos(root)[0]
    whole = video.read_bytes()
    with av.open(video) as container:
        start, size = next((packet.pos, packet.size) for packet in container.demux())
    video.write_bytes(whole[:start] + b"\xff" * size + whole[start + size :])
    with pytest.raises(ValueError, match=f"episode 0 from {video}: a frame is damaged"):
        data[1]
    video.unlink()
    video.write_bytes(whole)
    assert_same(as_columns(data[:]), expected(root))


@each("h264")
def test_any_damage_to_a_videos_tables_is_an_error_of_ours(root):
    data, video, random = relive.open_dataset(root), videos(root)[0], np.random.default_rng(0)
    whole, refused = video.read_bytes(), 0
    for offset in random.integers(whole.index(b"stbl"), whole.index(b"udta"), 150):
        video.unlink()
        video.write_bytes(whole[:offset] + b"\xff" + whole[offset + 1 :] + bytes(refused))
        try:
            data[:5]
        except ValueError as error:
            assert f"episode 0 from {video}" in str(error)
            refused += 1
    assert refused > 20


def test_a_playlist_is_not_followed(root):
    first, *_, last = videos(root)
    last.write_text(f"ffconcat version 1.0\nfile {first.name}\n")
    with pytest.raises(ValueError, match="not an MP4"):
        relive.open_dataset(root)[-1]


@pytest.mark.parametrize("late", [0.001, 9.0, float("nan")])
def test_a_timestamp_with_no_frame(root, late):
    times = expected(root)["timestamp"]
    times[7] += late
    add_feature(root, "timestamp", "float32", [1], times)
    data = relive.open_dataset(root)
    with pytest.raises(ValueError, match=f"episode 1 from {videos(root)[0]}: it has no frame at"):
        data[:]
    np.testing.assert_array_equal(data[6][CAMERA], expected(root)[CAMERA][6])


@each("av1", "v2")
def test_a_cut_table_is_named_when_read_and_when_opened(root):
    data, table = relive.open_dataset(root), min((root / "data").rglob("*.parquet"))
    data[0]
    cut(table, -20)
    for read in lambda: data[0], lambda: relive.open_dataset(root):
        with pytest.raises(ValueError, match=f"episode 0 from {table}"):
            read()


@pytest.mark.parametrize(
    "cell",
    [
        None,
        {"bytes": None, "path": "../frame.png"},
        {"bytes": b"\x89PNG", "path": None},
        {"bytes": b"\xff\xd8\xff\xe0", "path": None},
        as_cell(np.zeros((9, 12, 3), np.uint8)),
        as_cell(np.zeros((9, 12, 3), np.uint8), "JPEG"),
    ],
    ids=["null", "path", "png", "jpeg", "wide png", "wide jpeg"],
)
def test_a_bad_cell_is_named(root, cell):
    cells = [as_cell(np.full((9, 11, 3), row, np.uint8)) for row in range(STEPS)]
    add_feature(root, IMAGE, "image", [9, 11, 3], [*cells[:6], cell, *cells[7:]])
    data = relive.open_dataset(root)
    with pytest.raises(ValueError, match=r"episode 1 from .*file-000\.parquet"):
        data[:]
    assert data[7][IMAGE].unique().tolist() == [7]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.slice(1), "4 rows of episode 0, not 5"),
        (lambda table: table.drop_columns([IMAGE]), f"no column '{IMAGE}'"),
        (lambda table: with_column(table, "task_index", [7] * len(table)), "task_index 7"),
        (lambda t: with_column(t, "action", [None] * len(t), pa.int8()), "'action', it has miss"),
        (lambda t: with_column(t, "action", [[0] * n for n in range(len(t))]), "differ in length"),
    ],
)
def test_tables_that_contradict_the_metadata(root, change, message):
    edit_tables(root / "data", change)
    with pytest.raises(ValueError, match=rf"episode 0 from .*file-000\.parquet: .*{message}"):
        relive.open_dataset(root)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data_path": "../av1/data/chunk-000/file-000.parquet"}, "not inside"),
        ({"video_path": "/{video_key}.mp4"}, "not inside"),
        ({"video_path": "{video_key.__class__}"}, "placeholder"),
        ({"video_path": "{video_key[0]}"}, "placeholder"),
        ({"data_path": "{chunk_index:.>3}/x"}, "placeholder"),
        ({"data_path": "{chunk_index:999999999d}"}, "placeholder"),
        ({"features": {"../..": {"dtype": "video", "shape": [8, 8, 3]}}}, "not inside"),
        ({"features": {"x": {"dtype": "video", "shape": [8, 8]}}}, "shape"),
        ({"features": {"x": {"shape": [8]}}}, "lacks 'dtype'"),
        ({"features": {"x": {"dtype": "Video", "shape": [8]}}}, "unknown dtype 'Video'"),
        ({"codebase_version": "v1.6"}, "v1.6"),
        ({"fps": "fast"}, "fast"),
        ({"fps": 0}, "fps"),
    ],
    ids=str,
)
def test_bad_metadata_is_refused(root, change, message):
    edit_info(root, lambda info: info.update(change))
    with pytest.raises(ValueError, match=rf"info\.json: .*{message}"):
        relive.open_dataset(root)


def test_damaged_and_unfinished_lists_of_episodes(root):
    [file] = (root / "meta/episodes").rglob("*.parquet")
    cut(file, -20)
    with pytest.raises(ValueError, match=f"cannot read {file}"):
        relive.open_dataset(root)
    file.unlink()
    with pytest.raises(FileNotFoundError, match="finalize"):
        relive.open_dataset(root)


@each("av1", "v2")
def test_a_list_that_has_lost_episodes_is_refused(root):
    edit_tables(root / "meta/episodes", lambda table: table.slice(0, 2))
    for file in root.glob("meta/episodes.jsonl"):
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:2]))
    with pytest.raises(ValueError, match=rf"meta/episodes.* lists 2 episodes, .* {len(LENGTHS)};"):
        relive.open_dataset(root)

"""D4RL, OGBench, robomimic and Diffusion Policy files, written by h5py, NumPy and zarr."""

import json
import os
import pickle
import shutil
import tracemalloc
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import assert_same

import relive
from relive.cli import main

h5py = pytest.importorskip("h5py")
zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
format_3 = pytest.mark.skipif(zarr.__version__ < "3", reason="only zarr 3 writes format 3")

ROWS = 9  # in episodes of 3, 2 and 4
FOLLOWING = [1, 2, 2, 4, 4, 6, 7, 8, 8]


def pictures(rows=ROWS, dtype=np.uint8, side=20):
    return np.random.default_rng(rows).integers(0, 200, (rows, side, side, 3)).astype(dtype)


def counted(rows=ROWS, start=0):
    return np.arange(start, start + rows, dtype=np.float32)[:, None] * np.float32([1, -1])


def flags(*rows, dtype=bool):
    return np.isin(np.arange(ROWS), rows).astype(dtype)


def where(steps, flag):
    assert steps["next", flag].shape == (len(steps), 1)
    return steps["next", flag].nonzero()[:, 0].tolist()


def assert_equal(tensor, array):
    assert_same(tensor, torch.from_numpy(array.astype(array.dtype.newbyteorder("="))))


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **(options if np.ndim(values) > 2 else {}))
    return path


def save_npz(path, arrays, save=np.savez):
    with path.open("wb") as file:
        save(file, **arrays)
    return path


def d4rl(**changes):
    """Episodes that terminate, time out, and just stop."""
    arrays = {
        "observations": counted(),
        "next_observations": counted(start=1) + 100 * flags(2, 4)[:, None].astype(np.float32),
        "actions": counted(start=50),
        "rewards": np.arange(ROWS) / 3,
        "terminals": flags(2),
        "timeouts": flags(4),
    }
    return {name: values for name, values in (arrays | changes).items() if values is not None}


@pytest.mark.parametrize("save", [save_hdf5, save_npz])
@pytest.mark.parametrize(("shape", "dtype"), [((ROWS,), bool), ((ROWS, 1), np.float32)])
def test_d4rl(tmp_path, save, shape, dtype):
    arrays = d4rl(**{"infos/qpos": counted(start=7), "metadata/policy/weight": counted(ROWS)})
    arrays["rewards"] = arrays["rewards"].reshape(shape)
    for name in ("terminals", "timeouts"):
        arrays[name] = arrays[name].reshape(shape).astype(dtype)
    data = relive.open_dataset(save(tmp_path / "walker", arrays | {"metadata/algorithm": "SAC"}))
    assert (data.format, data.episodes) == ("d4rl", {0: 3, 1: 2, 2: 4})
    steps = data[:]
    assert set(steps.keys()) - {"index"} == {"observation", "action", "next", "infos", "collector"}
    assert_equal(steps["observation"], arrays["observations"])
    assert_equal(steps["next", "observation"], arrays["next_observations"])
    assert_equal(steps["action"], arrays["actions"])
    assert_equal(steps["infos", "qpos"], arrays["infos/qpos"])
    assert_equal(steps["next", "reward"], np.float32(arrays["rewards"]).reshape(ROWS, 1))
    ends = [where(steps, flag) for flag in ("terminated", "truncated", "done")]
    assert ends == [[2], [4, 8], [2, 4, 8]]
    assert steps["collector", "traj_ids"].tolist() == [0, 0, 0, 1, 1, 2, 2, 2, 2]


def test_d4rl_without_next_observations_has_only_true_transitions(tmp_path):
    arrays = d4rl(next_observations=None, timeouts=flags(4, 5))
    data = relive.open_dataset(save_hdf5(tmp_path / "a.hdf5", arrays))
    assert data.episodes == {0: 3, 1: 1, 3: 2}
    steps = data[:]
    assert steps["observation"][:, 0].tolist() == [0, 1, 2, 3, 6, 7]
    assert steps["next", "observation"][:, 0].tolist() == [1, 2, 2, 4, 7, 8]
    assert (where(steps, "terminated"), where(steps, "truncated")) == ([2], [3, 5])


def test_d4rl_without_timeouts_is_cut_where_the_environment_was_reset(tmp_path):
    steps = relive.open_dataset(save_hdf5(tmp_path / "a.hdf5", d4rl(timeouts=None)))[:]
    assert (where(steps, "terminated"), where(steps, "truncated")) == ([2], [4, 8])
    bare = save_hdf5(tmp_path / "b.hdf5", d4rl(timeouts=None, next_observations=None))
    with pytest.warns(UserWarning, match="add timeouts") as caught:
        assert relive.open_dataset(bare).episodes == {0: 3, 1: 5}
    assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize("save", [save_hdf5, save_npz])
def test_entries_of_an_observation_go_to_the_root(tmp_path, save):
    text = [f"étape {row}" for row in range(ROWS)]
    arrays = d4rl(observations=None, next_observations=None, actions=None) | {
        "observations/arm/joints": counted(),
        "observations/reward": counted(start=3),
        "observations/task": np.array(text, h5py.string_dtype() if save is save_hdf5 else str),
        "actions/grip": counted(start=5),
        "metadata/writer": "relive",
        "metadata/fps": 15,
    }
    with pytest.warns(UserWarning, match="lacks the final observation of 2 truncated"):
        data = relive.open_dataset(save(tmp_path / "a", arrays))
    steps = data[:]
    assert data.fps == 15
    assert_equal(steps["next", "arm", "joints"], counted()[FOLLOWING])
    assert_equal(steps["observation_reward"], counted(start=3))
    assert_equal(steps["action", "grip"], counted(start=5))
    assert list(steps["next", "task"]) == [text[row] for row in FOLLOWING]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "seen",
    [counted(), pictures(), np.asfortranarray(pictures()), pictures(dtype=">f4")],
    ids=["state", "visual", "fortran", "big-endian"],
)
def test_ogbench(tmp_path, save, seen):
    arrays = {"observations": seen, "actions": counted(), "terminals": flags(2, 4, 8)}
    path = save_npz(tmp_path / "maze.npz", arrays | {"qpos": counted(start=4)}, save)
    data = relive.open_dataset(path)
    assert (data.format, data.episodes) == ("ogbench", {0: 2, 1: 1, 2: 3})
    steps, rows = data[:], np.array([0, 1, 3, 5, 6, 7])
    assert_equal(steps["observation"], seen[rows])
    assert_equal(steps["next", "observation"], seen[rows + 1])
    assert_equal(steps["action"], counted()[rows])
    assert_equal(steps["qpos"], counted(start=4)[rows])
    assert (where(steps, "terminated"), where(steps, "truncated")) == ([], [1, 2, 5])
    assert "reward" not in steps["next"]
    subset = relive.open_dataset(path, episodes=[0, 2])[:]
    assert_equal(subset["next", "observation"], seen[[1, 2, 6, 7, 8]])


def test_a_deflated_array_of_many_pieces(tmp_path):
    seen = np.arange(ROWS, dtype=np.uint8)[:, None].repeat(1_000_000, 1)
    path = save_npz(tmp_path / "a.npz", d4rl(camera=seen), np.savez_compressed)
    assert_equal(
        relive.open_dataset(path, episodes=[0, 2])[:]["camera"], seen[[0, 1, 2, 5, 6, 7, 8]]
    )


def robomimic(path, demos=12, next_obs=True, **options):
    """Demonstration n has n + 2 steps. The last two of an even one are in a state of success."""
    arrays = {"mask/train": np.array(["demo_10", "demo_2"], "S")}
    for number in range(demos):
        rows = number + 2
        success = (np.arange(rows) >= number) & (number % 2 == 0)
        demo = {
            "actions": counted(rows, number),
            "rewards": success.astype(float),
            "dones": (success | (np.arange(rows) == rows - 1)).astype(int),
            "states": counted(rows, 9),
        }
        for group, start in [("obs", 0), ("next_obs", 1)][: 1 + next_obs]:
            demo[f"{group}/camera"] = pictures(rows + 1)[start : start + rows]
            demo[f"{group}/pose"] = counted(rows, start)
        arrays |= {f"data/demo_{number}/{name}": values for name, values in demo.items()}
    with h5py.File(save_hdf5(path, arrays, **options), "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        for demo in file["data"].values():
            demo.attrs["num_samples"] = len(demo["actions"])
    return path


def test_robomimic(tmp_path):
    data = relive.open_dataset(robomimic(tmp_path / "lift.hdf5"))
    assert (data.format, data.fps) == ("robomimic", 20)
    assert list(data.episodes.items()) == [(number, number + 2) for number in range(12)]
    for number, steps in enumerate(data[:].split(list(data.episodes.values()))):
        rows = number + 2
        assert_equal(steps["action"], counted(rows, number))
        assert_equal(steps["states"], counted(rows, 9))
        assert_equal(steps["camera"], pictures(rows + 1)[:-1])
        assert_equal(steps["next", "camera"], pictures(rows + 1)[1:])
        assert where(steps, "done") == [rows - 1]
        assert where(steps, "truncated" if number % 2 else "terminated") == [rows - 1]
        assert where(steps, "terminated" if number % 2 else "truncated") == []
        assert steps["dones"].sum() == 2 - number % 2
    assert relive.open_dataset(data.path, episodes="train").episodes == {2: 4, 10: 12}


def test_demonstrations_without_next_obs_keep_every_action(tmp_path):
    path = robomimic(tmp_path / "libero.hdf5", 3, next_obs=False)
    steps = relive.open_dataset(path, episodes=[0, 2])[:]
    assert steps["action"][:, 0].tolist() == [0, 1, 2, 3, 4, 5]
    assert steps["next", "pose"][:, 0].tolist() == [1, 1, 1, 2, 3, 3]
    with pytest.warns(UserWarning, match="lacks the final observation of 1 truncated"):
        assert len(relive.open_dataset(path)) == 9


def assert_reads(data, key, expected):
    order = [8, 0, 3, 3, 7, 1, 8]
    assert_equal(data[:][key], expected)
    assert_equal(data[order][key], expected[order])
    for row in range(ROWS):
        assert_equal(data[row][key], expected[row])


@pytest.mark.parametrize("dtype", [np.uint8, ">f4"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": (1, 20, 20, 3)},
        {"chunks": (4, 8, 20, 1)},
        {"compression": "gzip", "chunks": (1, 20, 20, 3)},
        {"compression": "gzip", "chunks": (4, 8, 7, 2), "shuffle": True},
        {"compression": "gzip", "fletcher32": True},
        {"compression": "lzf"},
    ],
    ids=str,
)
def test_hdf5_cameras_however_they_are_stored(tmp_path, options, dtype):
    seen = pictures(dtype=dtype)
    path = save_hdf5(tmp_path / "a.h5", d4rl(observations=seen, next_observations=seen), **options)
    assert_reads(relive.open_dataset(path), "observation", seen)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "chunks": (2, 20, 20, 3)}])
def test_hdf5_with_a_user_block_a_soft_link_and_rows_never_written(tmp_path, options):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=1024) as file:
        file.update(d4rl(camera=pictures(), same=h5py.SoftLink("/camera")))
        file.create_dataset("blank", pictures().shape, np.uint8, fillvalue=7, **options)
        file.create_dataset("part", pictures().shape, np.uint8, **options)[:3] = 5
    steps = relive.open_dataset(tmp_path / "a.h5")[:]
    assert_equal(steps["same"], pictures())
    assert steps["blank"].unique().tolist() == [7]
    assert steps["part"][:, 0, 0, 0].tolist() == [5] * 3 + [0] * 6


def save_zarr(path, arrays, version=2, ends=(3, 5, 9), **options):
    """The `options` are those of the cameras."""
    old = zarr.__version__ < "3"
    root = zarr.open_group(str(path), mode="w", **({} if old else {"zarr_format": version}))
    arrays = {f"data/{name}": values for name, values in arrays.items()}
    for name, values in (arrays | {"meta/episode_ends": np.array(ends)}).items():
        given = dict(options) if values.ndim > 2 else {}
        if old and "compressors" in given:
            given["compressor"] = given.pop("compressors")
        create = root.create_dataset if old else root.create_array
        create(name, shape=values.shape, dtype=values.dtype, **given)[:] = values
    return path


def zipped(folder, method=zipfile.ZIP_STORED, root=""):
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", method) as archive:
        for file in folder.rglob("*"):
            archive.write(file, root + str(file.relative_to(folder)))
    shutil.rmtree(folder)
    return path


@pytest.mark.parametrize("version", [2, pytest.param(3, marks=format_3)])
@pytest.mark.parametrize(
    "pack",
    [lambda folder: folder, zipped, lambda folder: zipped(folder, zipfile.ZIP_DEFLATED, "a/b/")],
    ids=["folder", "zip", "download"],
)
def test_diffusion_policy(tmp_path, version, pack):
    seen = pictures(dtype=np.float32)
    arrays = {"img": seen, "robot/state": counted(), "action": counted(start=3)}
    arrays["contacts"] = np.zeros(ROWS)  # for which zarr 3 writes no chunk
    path = save_zarr(tmp_path / "pusht.zarr", arrays, version, chunks=(4, 20, 20, 3))
    data = relive.open_dataset(pack(path))
    assert (data.format, data.episodes) == ("zarr", {0: 3, 1: 2, 2: 4})
    assert_reads(data, "img", seen)
    steps = data[:]
    assert_equal(steps["next", "img"], seen[FOLLOWING])
    assert_equal(steps["next", "robot", "state"], counted()[FOLLOWING])
    assert_equal(steps["action"], counted(start=3))
    assert_equal(steps["contacts"], np.zeros(ROWS))
    assert (where(steps, "terminated"), where(steps, "truncated")) == ([], [2, 4, 8])
    assert "reward" not in steps["next"]


def test_zarr_2_without_a_fill_value(tmp_path):
    path = save_zarr(tmp_path / "a.zarr", {"mask": np.zeros((ROWS, 1, 1))}, fill_value=None)
    assert_equal(relive.open_dataset(path)[:]["mask"], np.zeros((ROWS, 1, 1)))


def blosc(*args, **options):
    return {"compressors": numcodecs.Blosc(*args, **options), "chunks": (7, 50, 50, 3)}


@pytest.mark.parametrize(
    "options",
    [
        blosc("zstd", 1, numcodecs.Blosc.BITSHUFFLE, blocksize=4096),
        blosc("zstd", 1, numcodecs.Blosc.SHUFFLE, blocksize=50_000),
        blosc("lz4", 1, numcodecs.Blosc.NOSHUFFLE, blocksize=1024),
        blosc("lz4", 5),
        blosc("lz4", 0),
        blosc("zlib") | {"chunks": (2, 30, 50, 2), "order": "F"},
        {"compressors": None, "chunks": (1, 50, 50, 3)},
        {"compressors": numcodecs.Zlib(), "filters": [numcodecs.Delta("f4")]},
    ],
    ids=str,
)
def test_zarr_2_cameras_however_they_are_stored(tmp_path, options):
    seen = pictures(dtype=np.float32, side=50)
    path = save_zarr(tmp_path / "a.zarr", {"img": seen}, **options)
    assert_reads(relive.open_dataset(path), "img", seen)


@format_3
@pytest.mark.parametrize("case", range(5))
def test_zarr_3_cameras_however_they_are_stored(tmp_path, case):
    codecs, tile = zarr.codecs, (2, 10, 20, 3)
    options = [
        {"compressors": codecs.BloscCodec(cname="zstd", blocksize=2048)},
        {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()], "chunks": tile},
        {
            "filters": [codecs.TransposeCodec(order=(3, 0, 1, 2))],
            "serializer": codecs.BytesCodec(endian="big"),
            "chunk_key_encoding": {"name": "v2", "separator": "."},
        },
        {"chunks": tile, "shards": (4, 20, 20, 3)},
        {"chunks": tile, "shards": {"shape": (4, 20, 20, 3), "index_location": "start"}},
    ][case]
    seen = pictures(dtype=np.float32)
    path = save_zarr(tmp_path / "a.zarr", {"img": seen}, 3, **options)
    zarr.create_array(path / "data/task", shape=(ROWS,), dtype=str)[:] = np.array([*"abcdéfghi"])
    data = relive.open_dataset(zipped(path))
    assert_reads(data, "img", seen)
    assert "".join(data[:]["task"]) == "abcdéfghi"


def with_camera(kind, folder, seen):
    arrays = d4rl(camera=seen)
    if kind == "npz":
        return save_npz(folder / "a.npz", arrays)
    if kind in ("zarr", "zip"):
        path = save_zarr(folder / "a.zarr", {"camera": seen}, chunks=(1, *seen.shape[1:]))
        return zipped(path) if kind == "zip" else path
    options = {} if kind == "hdf5" else {"compression": kind, "chunks": (1, *seen.shape[1:])}
    return save_hdf5(folder / "a.hdf5", arrays, **options)


IN_PLACE = ["hdf5", "gzip", "lzf", "npz", "zarr", "zip"]


@pytest.mark.parametrize("kind", IN_PLACE)
def test_cameras_stay_in_their_files_for_threads_pickles_and_forks(tmp_path, kind):
    seen = pictures(side=256)
    path = with_camera(kind, tmp_path, seen)
    relive.open_dataset(path)  # which imports what it needs
    files = len(os.listdir("/proc/self/fd"))
    tracemalloc.start()
    data = relive.open_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < seen.nbytes / 4
    assert_equal(pickle.loads(pickle.dumps(data))[:]["camera"], seen)
    with ThreadPoolExecutor(3) as pool:
        rows = list(pool.map(lambda row: data[row]["camera"], range(ROWS)))
    assert_equal(torch.stack(rows), seen)
    assert len(os.listdir("/proc/self/fd")) <= files + 1  # the buffer's own
    loader = torch.utils.data.DataLoader(
        range(ROWS),
        batch_size=3,
        collate_fn=lambda rows: data[rows]["camera"],
        num_workers=2,
        multiprocessing_context="fork",
    )
    assert_equal(torch.cat(list(loader)), seen)


@pytest.mark.parametrize("kind", IN_PLACE)
def test_a_file_that_is_cut_or_gone_is_named_with_the_episode(tmp_path, kind):
    path = with_camera(kind, tmp_path, pictures())
    data = relive.open_dataset(path)
    file = path / "data/camera/4.0.0.0" if kind == "zarr" else path
    os.truncate(file, 60)
    with pytest.raises(ValueError, match=f"camera.* of episode 1 in {path}"):
        data[[4, 6]]
    if kind != "zarr":
        with pytest.raises(ValueError, match=f"cannot read {path}"):
            relive.open_dataset(path)
    shutil.move(path, tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match=f"episode 2 in {path}: No such file"):
        data[6]


def test_verify_names_each_missing_zarr_chunk(tmp_path, capsys):
    path = with_camera("zarr", tmp_path, pictures())
    shutil.copytree(path / "data/camera", path / "data/wrist")
    assert main(["verify", str(path)]) == 0
    for chunk in "camera/4.0.0.0", "wrist/4.0.0.0":
        (path / "data" / chunk).unlink()
    assert main(["verify", str(path)]) == 1
    shown = capsys.readouterr().out
    assert f"data/camera in {path} has no chunk 4.0.0.0" in shown
    assert f"data/wrist in {path} has no chunk 4.0.0.0" in shown
    warnings.simplefilter("default")
    assert main(["inspect", str(path), "--html", str(tmp_path / "p.html"), "--episode=1"]) == 0
    assert capsys.readouterr().err.startswith("relive: warning: data/")


def test_a_missing_zarr_chunk_is_not_passed_over_in_silence(tmp_path):
    path = with_camera("zarr", tmp_path, pictures())
    (path / "data/camera/4.0.0.0").unlink()
    with pytest.warns(UserWarning, match=f"data/camera in {path} has no chunk 4.0.0.0"):
        assert not relive.open_dataset(path)[4]["camera"].any()
    (path / "data/camera/.zarray").unlink()
    with pytest.raises(ValueError, match=f"data/camera in {path}: its metadata is missing"):
        relive.open_dataset(path)
    (path / "meta/episode_ends/0").unlink()
    with pytest.raises(ValueError, match=f"episode_ends in {path}: its chunk 0 is missing"):
        relive.open_dataset(path)


@pytest.mark.parametrize("name", ["observations", "actions", "rewards", "timeouts"])
def test_a_short_array_is_named_with_the_episode_where_it_ends(tmp_path, name):
    path = save_hdf5(tmp_path / "a.hdf5", d4rl(**{name: d4rl()[name][:4]}))
    with pytest.raises(ValueError, match=rf"episode 1 in {path} has /{name} of shape \[4.*not \[9"):
        relive.open_dataset(path)


def test_arrays_that_do_not_agree_are_named(tmp_path):
    path = save_zarr(tmp_path / "a.zarr", {"action": counted(4)})
    with pytest.raises(ValueError, match=f"episode 1 in {path} has data/action of shape"):
        relive.open_dataset(path)
    with pytest.raises(ValueError, match="episode 1 ends before it starts"):
        relive.open_dataset(save_zarr(path, {"action": counted()}, ends=(3, 2, 9)))
    with pytest.raises(ValueError, match=r"terminals\.npy in .* cannot represent 0\.5"):
        relive.open_dataset(save_npz(tmp_path / "a.npz", d4rl(terminals=flags(2) / 2)))
    with pytest.raises(ValueError, match="neither terminals nor timeouts"):
        relive.open_dataset(save_npz(tmp_path / "a.npz", d4rl(terminals=None, timeouts=None)))
    with pytest.raises(ValueError, match="has both /action and /actions"):
        relive.open_dataset(save_hdf5(tmp_path / "a.hdf5", d4rl(action=counted())))
    path = robomimic(tmp_path / "a.hdf5", 3)
    with h5py.File(path, "a") as file:
        del file["data/demo_1/states"], file["data/demo_2/obs/pose"]
    with pytest.warns(UserWarning, match="states is left out: episode 1"):
        assert "states" not in relive.open_dataset(path, episodes=[0, 1])[:]
    with pytest.raises(ValueError, match=f"episode 2 in {path} has nothing like .*obs/pose"):
        relive.open_dataset(path, episodes=[0, 2])


class Trace:
    """Makes a folder when it is unpickled."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Trace(tmp_path / "unpickled")] * ROWS)
    with pytest.raises(ValueError, match=r"actions\.npy of dtype object"):
        relive.open_dataset(save_npz(tmp_path / "a.npz", d4rl(actions=objects)))
    with pytest.warns(UserWarning, match="infos is left out"):
        assert len(relive.open_dataset(save_npz(tmp_path / "a.npz", d4rl(infos=objects)))) == ROWS
    array = save_zarr(tmp_path / "a.zarr", {"action": counted()}) / "data/action"
    metadata = json.loads((array / ".zarray").read_text()) | {"compressor": {"id": "pickle"}}
    (array / ".zarray").write_text(json.dumps(metadata))
    (array / "0.0").write_bytes(pickle.dumps(objects))
    with pytest.raises(ValueError, match="its codec 'pickle'"):
        relive.open_dataset(tmp_path / "a.zarr")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("way", ["link", "soft link", "storage", "virtual", "circle", "nest"])
def test_nothing_outside_an_hdf5_file_is_read(tmp_path, way):
    other = str(save_hdf5(tmp_path / "other.hdf5", d4rl()))
    with h5py.File(path := save_hdf5(tmp_path / "a.hdf5", d4rl(actions=None)), "a") as file:
        if way == "link":
            file["actions"] = h5py.ExternalLink(other, "actions")
        elif way == "soft link":
            file["actions"] = h5py.SoftLink("/z/actions")
            file["z"] = h5py.ExternalLink(other, "/")
        elif way == "storage":
            file.create_dataset("actions", (ROWS,), np.uint8, external=[(other, 0, ROWS)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((ROWS, 2), np.float32)
            layout[:] = h5py.VirtualSource(other, "actions", (ROWS, 2))
            file.create_virtual_dataset("actions", layout)
        else:
            file["actions"] = h5py.SoftLink("/actions") if way == "circle" else file["/"]
    cause = {"circle": "circle of links", "nest": "contains itself"}.get(way, "other file")
    with pytest.raises(ValueError, match=f"cannot read {path}: .*{cause}"):
        relive.open_dataset(path)

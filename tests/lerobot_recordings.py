"""Datasets that LeRobot's writer makes, and what `LeRobotDataset` reads from them.

Run as a script, it makes tests/fixtures/lerobot/v3.tar.xz with lerobot 0.6.1, and v2.tar.xz with
lerobot 0.3.3.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch

import relive
from relive.runtime.scheduling import kept_scheduling

FIXTURES = Path(__file__).parent / "fixtures" / "lerobot"
FPS, LENGTHS, TASKS = 30, (5, 13, 3, 8, 4), ("pick up the cube", "räume den Tisch ab")
CAMERA, IMAGE, DEPTH = "observation.images.top", "observation.images.wrist", "observation.depth"
WINDOW = {CAMERA: [-2, 0], "action": [0, 1, 2, 3], "next.reward": [-1, 0, 1]}
B_FRAMES = {
    "h264": {"g": 6, "extra_options": {"bf": "3", "x264-params": "b-adapt=0:scenecut=0"}},
    "hevc": {"g": 6, "extra_options": {"x265-params": "b-adapt=0:scenecut=0:open-gop=1"}},
}


def camera(dtype, shape=(64, 80, 3), **info):
    feature = {"dtype": dtype, "shape": shape, "names": ["height", "width", "channels"]}
    return feature | ({"info": info} if info else {})


def array(dtype, *shape):
    return {"dtype": dtype, "shape": shape, "names": None}


BASIC = {CAMERA: camera("video"), "action": array("float32", 2), "next.reward": array("float32", 1)}
VARIED = BASIC | {
    IMAGE: camera("image", (9, 11, 3)),
    "observation.pose": array("float64", 2, 3),
    "buttons": array("uint8", 3),
    "next.done": array("bool", 1),
    "instruction": array("string", 1),
}
DEPTHS = {
    DEPTH: camera("video", (64, 64, 1), is_depth_map=True),
    f"{DEPTH}_image": camera("image", (4, 6, 1), is_depth_map=True),
}


def value_of(feature, step, random):
    dtype, shape = feature["dtype"], feature["shape"]
    if dtype == "string":
        return f"phase {step // 4}"
    if dtype not in ("image", "video"):
        return (random.random(shape) * 2).astype(int if dtype == "bool" else dtype).astype(dtype)
    if shape[2] == 1:
        return (np.indices(shape)[1] * 131 + step * 50).astype(np.uint16)
    image = np.full(shape, (40 + 5 * step % 200, 90, 200 - 3 * step % 200), np.uint8)
    image[2 : shape[0] // 2, step % shape[1] :][:, :8] = 250, 220, 10
    return image


def lerobot_dataset():
    os.environ["HF_HUB_OFFLINE"] = "1"
    from lerobot.datasets import lerobot_dataset

    return lerobot_dataset.LeRobotDataset


def is_version_3():
    return hasattr(lerobot_dataset(), "finalize")


def record(root, features, lengths=LENGTHS, value_of=value_of, **encoder):
    """Its files are so small that episodes share them, and that there are several chunks."""
    if is_version_3():
        from lerobot.configs import RGBEncoderConfig

        options = {"rgb_encoder": RGBEncoderConfig(**encoder)}
        dataset = lerobot_dataset().create("local/test", FPS, features, root, **options)
        dataset.meta.update_chunk_settings(
            2, data_files_size_in_mb=0.01, video_files_size_in_mb=0.004
        )
    else:
        dataset = lerobot_dataset().create("local/test", FPS, features, root)
        dataset.meta.info["chunks_size"] = 2
    random, steps = np.random.default_rng(0), iter(range(sum(lengths)))
    for length in lengths:
        for _, step in zip(range(length), steps, strict=False):
            frame = {key: value_of(feature, step, random) for key, feature in features.items()}
            task = TASKS[step // 7 % 2]
            dataset.add_frame(*([frame | {"task": task}] if is_version_3() else [frame, task]))
        with kept_scheduling():  # which LeRobot's AV1 encoder changes
            dataset.save_episode(**({"parallel_encoding": False} if is_version_3() else {}))
    if is_version_3():
        dataset.finalize()
    return root


def read_by_lerobot(root, window=None, episodes=None):
    """All the rows, as arrays. It gives some 8-bit images as floats, which are turned back."""
    deltas = window and {key: [offset / FPS for offset in window[key]] for key in window}
    options = {"return_uint8": True} if is_version_3() else {}
    dataset = lerobot_dataset()(
        "local/test", root, episodes, delta_timestamps=deltas, video_backend="torchcodec", **options
    )
    rows = [dataset[row] for row in range(len(dataset))]
    columns = {key: np.stack([np.asarray(row[key]) for row in rows]) for key in rows[0]}
    for key in dataset.meta.camera_keys:
        if columns[key].dtype != np.uint8 and not key.startswith(DEPTH):
            columns[key] = np.rint(columns[key] * 255).astype(np.uint8)
    return columns


def read_by_relive(root, window=None, episodes=None):
    """The same, with LeRobot's names for the masks."""
    unit = window and relive.Window(window)
    sampler = relive.SamplerWithoutReplacement(shuffle=False)
    data = relive.open_dataset(root, episodes=episodes, sampler=sampler, sample_unit=unit)
    return as_columns(data.sample(len(data)))


def as_columns(batch):
    columns = {key: batch[key] for key in batch.keys() if key != "is_pad"}  # noqa: SIM118
    columns |= {f"{key}_is_pad": mask for key, mask in batch.get("is_pad", {}).items()}
    if "dataset_index" in columns:
        columns["index"] = columns.pop("dataset_index")
    return {k: v.numpy() if torch.is_tensor(v) else np.array([*v]) for k, v in columns.items()}


def assert_same(ours, theirs):
    assert sorted(ours) == sorted(theirs)
    for key, values in theirs.items():
        assert (key, ours[key].dtype, ours[key].shape) == (key, values.dtype, values.shape)
        np.testing.assert_array_equal(ours[key], values, key)


def make_fixtures():
    recordings = {"v2": (VARIED, {})}
    if is_version_3():
        recordings = {"av1": (VARIED | DEPTHS, {})}
        recordings |= {name: (BASIC, {"vcodec": name, **B_FRAMES[name]}) for name in B_FRAMES}
    with tempfile.TemporaryDirectory() as folder:
        for name, (features, encoder) in recordings.items():
            root = record(Path(folder, name), features, **encoder)
            shutil.rmtree(root / "images", ignore_errors=True)  # the writer's leftovers
            np.savez(root / "rows.npz", **read_by_lerobot(root))
            np.savez(root / "windows.npz", **read_by_lerobot(root, WINDOW))
        shutil.make_archive(FIXTURES / ("v3" if is_version_3() else "v2"), "xztar", folder)


if __name__ == "__main__":
    make_fixtures()

"""What LeRobot's writer records now, read by both."""

import numpy as np
import pytest
from lerobot_recordings import (
    B_FRAMES,
    BASIC,
    CAMERA,
    DEPTH,
    DEPTHS,
    VARIED,
    WINDOW,
    array,
    assert_same,
    camera,
    read_by_lerobot,
    read_by_relive,
    record,
    value_of,
)

pytest.importorskip("lerobot")
pytest.importorskip("torchcodec")

ENCODERS = {
    "av1": {},
    "av1 in long groups": {"g": 16},
    "h264": {"vcodec": "h264"},
    "h264 in 4:4:4": {"vcodec": "h264", "pix_fmt": "yuv444p"},
    "h264 in BT.709": {"vcodec": "h264", "extra_options": {"x264-params": "colormatrix=bt709"}},
    "h264 with B-frames": {"vcodec": "h264", **B_FRAMES["h264"]},
    # LeRobotDataset cannot always seek in open groups.
    "hevc": {"vcodec": "hevc", "g": 6, "extra_options": {"x265-params": "open-gop=0"}},
}


def noisy(feature, step, random):
    value = value_of(feature, step, random)
    if feature["dtype"] not in ("image", "video"):
        return value
    return value ^ random.integers(
        0, 16 if value.dtype == np.uint8 else 8192, value.shape, value.dtype
    )


@pytest.mark.parametrize("encoder", ENCODERS)
def test_videos(tmp_path, encoder):
    root = record(tmp_path / "data", BASIC, (9, 21, 6), noisy, **ENCODERS[encoder])
    assert_same(read_by_relive(root, WINDOW), read_by_lerobot(root, WINDOW))


def test_every_kind_of_feature_and_some_episodes(tmp_path):
    features = VARIED | DEPTHS | {CAMERA: camera("video", (70, 100, 3))}
    features |= {"large": camera("image", (200, 300, 3)), "points": array("float32", 2000, 3)}
    root = record(tmp_path / "data", features, value_of=noisy)
    window = WINDOW | {DEPTH: [-1, 0], "large": [0, 3], "observation.pose": [-1, 0]}
    assert_same(read_by_relive(root), read_by_lerobot(root))
    assert_same(read_by_relive(root, window, [1, 4]), read_by_lerobot(root, window, [1, 4]))


def test_depth_that_was_recorded_in_metres(tmp_path):
    def metres(feature, step, random):
        return random.random(feature["shape"], np.float32) * 11

    root = record(tmp_path / "data", DEPTHS, (4, 5), metres)
    assert_same(read_by_relive(root), read_by_lerobot(root))

"""LeRobot itself opens what Relive exports, and reads the same rows."""

import sys
from pathlib import Path

import pytest
import torch
from tensordict import NonTensorStack

import relive

lerobot = pytest.importorskip("lerobot.datasets.lerobot_dataset")
sys.path.insert(0, str(Path(__file__).parent.parent / "datasets"))
from exporting import error_of, holding, three_episodes  # noqa: E402

CAMERA = "observation.images.pixels"


def opened(path, **options):
    return lerobot.LeRobotDataset("test/exported", root=path, return_uint8=True, **options)


def as_bytes(image):
    return image if image.dtype == torch.uint8 else (image * 255).round().to(torch.uint8)


def assert_reads_alike(path):
    theirs, ours = opened(path), relive.open_dataset(path)[:]
    assert len(theirs) == len(ours)
    for number, row in enumerate(ours):
        other = theirs[number]
        assert other.keys() == set(row.keys())
        for key, value in other.items():
            if isinstance(value, str):
                assert value == row[key]
            else:
                assert torch.equal(as_bytes(value) if ".images." in key else value, row[key]), key
    return ours


def steps_with(size):
    steps = three_episodes(size).exclude(("next", "pixels"))
    steps["task"] = NonTensorStack(*["lift"] * 6, *["pöse"] * 9)
    return steps


@pytest.mark.parametrize(
    ("codec", "size"),
    [
        (None, (33, 47)),
        ("jpeg", (33, 47)),
        ("h264", (33, 47)),
        ("h264", (64, 96)),
        ("av1", (64, 96)),
    ],
)
def test_every_row_is_the_stored_one(tmp_path, codec, size):
    steps = steps_with(size)
    steps["note"] = NonTensorStack(*map(str, range(15)))
    steps["pose"], steps["half"] = torch.rand(15, 2, 3), torch.rand(15, 2).half()
    steps["depth"] = torch.randint(60_000, (15, 1, 4, 5)).to(torch.uint16)
    steps["grey"] = steps["pixels"][..., 0]
    relive.export_dataset(holding(steps), tmp_path, "lerobot", codec=codec, fps=10)
    rows = assert_reads_alike(tmp_path)
    assert error_of(rows[CAMERA].permute(0, 2, 3, 1), steps["pixels"]) <= 4 * bool(codec)
    assert error_of(rows["observation.images.grey"][:, 0], steps["grey"]) <= 4 * bool(codec)
    assert torch.equal(rows["observation.state"], steps["observation"])
    for key in "action", "pose", "half", "depth":
        assert torch.equal(rows[key].float(), steps[key].float())


def test_windows_statistics_and_some_episodes(tmp_path):
    steps = steps_with((64, 64))
    relive.export_dataset(holding(steps), tmp_path, "lerobot", codec="h264", fps=10)
    data = opened(tmp_path, episodes=[1], delta_timestamps={"action": [0, 0.1], CAMERA: [-0.1, 0]})
    assert (len(data), data.meta.total_episodes, data.meta.video_keys) == (5, 3, [CAMERA])
    assert data[4]["action_is_pad"].tolist() == [False, True]
    assert error_of(as_bytes(data[1][CAMERA]).permute(0, 2, 3, 1), steps["pixels"][4:6]) < 4
    assert data.meta.stats["action"]["mean"] == pytest.approx(steps["action"].mean(0), abs=1e-6)
    assert data.meta.stats[CAMERA]["std"].shape == (3, 1, 1)


@pytest.mark.parametrize("codec", [None, "av1"])
def test_lerobots_tools_edit_it_and_relive_copies_their_result(tmp_path, codec):
    from lerobot.datasets.dataset_tools import delete_episodes

    relive.export_dataset(holding(steps_with((64, 64))), tmp_path / "a", codec=codec, fps=10)
    edited = delete_episodes(opened(tmp_path / "a"), [0], tmp_path / "b", "test/edited")
    assert edited.meta.stats["action"]["count"] == 11
    source = relive.open_dataset(tmp_path / "b", episodes=[1])
    relive.export_dataset(source, tmp_path / "c")
    assert torch.equal(assert_reads_alike(tmp_path / "c")[CAMERA], source[CAMERA])

"""`relive convert` between formats."""

import os

import pytest
import torch
from exporting import error_of, holding, three_episodes

import relive
from relive.cli import main

for module in ("av", "h5py", "pyarrow", "simplejpeg"):
    pytest.importorskip(module)

STEPS = three_episodes((32, 48))
CAMERA = "observation.images.pixels"


@pytest.fixture(autouse=True)
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    holding(STEPS).dumps("saved")


def convert(line):
    return main(["convert", *line.split()])


def test_a_checkpoint_to_lerobot_to_jpeg_to_a_checkpoint(tmp_path, capsys):
    assert convert("saved video --format lerobot --codec h264 --fps 5 --task lift") == 0
    out, err = capsys.readouterr()
    assert out == "Wrote 15 records to video\n"
    assert err.strip().startswith("relive: warning: left out key ('next', 'pixels')")
    assert convert("video fast --format lerobot --codec jpeg --quality 95 --episodes 1-2") == 0
    fast = relive.open_dataset("fast")
    assert (fast.fps, fast.episodes, fast["task"][0]) == (5, {0: 5, 1: 6}, "lift")
    assert error_of(fast[CAMERA].permute(0, 2, 3, 1), STEPS["pixels"][4:]) < 4
    assert convert("fast whole") == 0
    images = fast[CAMERA]
    os.rename("fast", "gone")
    assert torch.equal(relive.load("whole")[CAMERA], images)


def test_a_minari_id_to_a_file_of_its_suffix():
    pytest.importorskip("minari")
    assert convert("saved minari/lab/lift-v0 --format minari") == 0
    assert convert("lab/lift-v0 flat.npz --exclude pixels --rename action=action/arm") == 0
    rows = relive.open_dataset("flat.npz")[:]
    assert torch.equal(rows["action", "arm"], STEPS["action"]) and "pixels" not in rows["next"]


def test_the_one_buffer_of_a_group(capsys):
    relive.CheckpointGroup({"replay": holding(STEPS), "policy": torch.nn.Linear(2, 3)}).dumps("run")
    assert convert("run flat.h5") == 0
    assert torch.equal(relive.open_dataset("flat.h5")["pixels"], STEPS["pixels"])
    relive.CheckpointGroup({"a": holding(STEPS), "b": holding(STEPS)}).dumps("two")
    assert convert("two other.h5") == 2 and "has 2 buffers" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nothing out --format npz", "no dataset at"),
        ("lab/none-v0 out --format npz", "minari download"),
        (". out", "no format that Relive reads"),
        ("saved out", "needs no converting"),
        ("saved saved --format lerobot", "is in use"),
        ("saved out --format csv", "invalid choice"),
        ("saved out.h5 --codec jpeg", "hdf5 keeps cameras as they are"),
        ("saved out --quality 5", "needs a codec"),
        ("saved out.npz --episodes 5-2", "such as 0-9,15"),
        ("saved out.npz --episodes 0-99999999999", "more than 10,000,000"),
        ("saved out.npz --episodes 0,7", "no episode 7"),
        ("saved out.npz --exclude next/nope", "saved: the records have no key ('next', 'nope')"),
        ("saved out.npz --rename action", "OLD=NEW"),
        ("saved out.npz --fps 0", "fps must be"),
    ],
)
def test_a_mistake_is_one_line(capsys, line, message):
    assert convert(line) == 2
    (error,) = capsys.readouterr().err.strip().splitlines()
    assert message in error and os.listdir() == ["saved"]

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from inspecting import clips_in, page_of, pictures_of, robot_steps, shade_of
from tensordict import NonTensorStack

import relive
from relive.cli import main
from relive.inspection import datasets

LIBRARIES = {"lerobot": ["av", "pyarrow"], "hdf5": ["h5py"], "npz": [], "minari": ["h5py"]}
LENGTHS = 6, 12, 3, 9
TASKS = "lift <b>it</b>", "\x1b[2Jdrop it \N{ROBOT FACE}"


def exported(path, format):
    for module in LIBRARIES[format]:
        pytest.importorskip(module)
    steps = robot_steps(*LENGTHS, height=64, width=80).rename_key_("camera", "observation")
    steps["next", "terminated"] = steps["next", "done"]
    if format != "lerobot":
        steps["next", "observation"] = steps["observation"].roll(-1, 0)
    if format != "minari":
        steps["task"] = NonTensorStack(*(TASKS[n % 2] for n in steps["episode"].tolist()))
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(len(steps)))
    buffer.extend(steps.exclude("episode"))
    relive.export_dataset(
        buffer, path, format=format, fps=25, codec="h264" if format == "lerobot" else None
    )
    return path


def report_on(path, capsys):
    capsys.readouterr()
    assert main(["inspect", str(path), "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["buffers"]


@pytest.mark.parametrize("format", LIBRARIES)
def test_a_dataset_is_described_and_played(format, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(datasets, "_STEPS_AT_ONCE", 10)
    name = {"hdf5": "data.hdf5", "npz": "data.npz"}.get(format, "data-v0")
    path = exported(tmp_path / name, format)
    (report,), opened = report_on(path, capsys), relive.open_dataset(path)
    assert (report["format"], report["fps"], report["records"]) == (opened.format, 25, 30)
    assert report["tasks"] == ([] if format == "minari" else [*TASKS])
    episodes, fields = report["episodes"], {field["key"]: field for field in report["fields"]}
    assert (episodes["whole"], episodes["partial"], episodes["lengths"]["max"]) == (4, 0, 12)
    assert (episodes["returns"]["min"], episodes["returns"]["max"]) == (15, sum(range(21, 30)))
    assert [fields["action"][each] for each in ("min", "max", "shape")] == [-29, 29, [2]]
    assert len(report["cameras"]) == 1 and sorted(fields[report["cameras"][0]]["shape"]) == [
        3,
        64,
        80,
    ]

    (clip,) = clips_in(page_of(path, tmp_path / "page.html", "--episode", "1")).values()
    assert clip["plots"][0]["lines"][0] == clip["plots"][1]["lines"][0] == [*range(6, 18)]
    assert clip["tasks"] == ([] if format == "minari" else [[0, TASKS[1]]])
    shades = pictures_of(clip["cameras"][0]).mean((1, 2, 3))
    assert np.abs(shades - shade_of(np.arange(6, 18))).max() < 3.5
    shown = capsys.readouterr().out
    assert "30 at 25 fps" in shown and "\x1b" not in shown
    assert main(["verify", str(path)]) == 0


@pytest.mark.parametrize("fault", [os.unlink, lambda file: os.truncate(file, 700)])
@pytest.mark.parametrize("pattern", ["videos/**/*.mp4", "data/**/*.parquet"])
def test_verify_names_a_missing_or_cut_file(pattern, fault, tmp_path, capsys):
    path = exported(tmp_path / "data", "lerobot")
    fault(file := next(path.glob(pattern)))
    assert main(["verify", str(path)]) == 1
    assert str(file.relative_to(path)) in capsys.readouterr().out


@pytest.mark.parametrize("format", ["hdf5", "npz"])
def test_a_cut_dataset_of_one_file_is_damage_to_verify(format, tmp_path, capsys):
    os.truncate(path := exported(tmp_path / f"data.{format}", format), 3000)
    assert (main(["verify", str(path)]), main(["inspect", str(path)])) == (1, 2)
    assert all(path.name in text for text in capsys.readouterr())


def test_a_minari_dataset_by_its_id(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    exported(tmp_path / "local" / "data-v0", "minari")
    assert report_on("minari:local/data-v0", capsys)[0]["records"] == 30
    assert main(["verify", "minari:local/other-v0"]) == 2


def test_a_report_decodes_no_video_and_the_page_names_a_bad_one(tmp_path, capsys):
    path = exported(tmp_path / "data", "lerobot")
    (video,) = path.glob("videos/**/*.mp4")
    video.write_bytes(bytes(video.stat().st_size))
    assert report_on(path, capsys)[0]["records"] == 30
    page = page_of(path, tmp_path / "page.html")
    assert video.name in page.partition("is not shown")[2] and len(clips_in(page)) == 2


def test_the_checkpoint_of_an_open_dataset_names_it(tmp_path, capsys):
    path = exported(tmp_path / "data.npz", "npz")
    data = relive.open_dataset(path, episodes=[0, 2])
    relive.OfflineToOnlineReplayBuffer(data, online_capacity=9).dumps(tmp_path / "saved")
    reports = report_on(tmp_path / "saved", capsys)
    assert (f"the dataset at {path}", 9) in [(each["storage"], each["records"]) for each in reports]
    assert "data.npz" in page_of(tmp_path / "saved", tmp_path / "page.html")


def test_without_the_extra_buffers_still_play_and_a_dataset_says_what_it_needs(tmp_path):
    buffer = relive.ReplayBuffer(relive.FrameStorage(5, frame_key="camera", stack_dim=None))
    buffer.extend(robot_steps(5))
    buffer.dumps(tmp_path / "saved")
    exported(tmp_path / "data", "lerobot")
    program = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["av", "h5py", "pyarrow", "simplejpeg", "zarr"]))
        from relive.cli import main
        assert main(["inspect", "saved", "--html", "page.html"]) == 0
        assert main(["inspect", "data"]) == main(["verify", "data"]) == 2
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"relive[robots]" in done.stderr, done.stderr
    assert clips_in((tmp_path / "page.html").read_text())["episode 0"]["cameras"]


def test_every_camera_of_an_export_is_one_to_inspect(tmp_path, capsys):
    pytest.importorskip("pyarrow")
    steps = robot_steps(3, height=7, width=7)
    steps["board"] = steps["camera"][:, :, :3, :3]  # too small to tell from a table of numbers
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(3))
    buffer.extend(steps)
    buffer.dumps(tmp_path / "saved")
    relive.export_dataset(buffer, tmp_path / "exported")
    assert report_on(tmp_path / "saved", capsys)[0]["cameras"] == ["camera"]
    features = json.loads((tmp_path / "exported/meta/info.json").read_text())["features"]
    assert [k for k in features if features[k]["dtype"] == "image"] == ["observation.images.camera"]

import base64
import errno
import io
import json
import os
import re

import pytest
import torch
from helpers import episodes, run_in_process
from matplotlib.image import imread

import relive
from relive.cli import main


def inspect(path, capsys, *words):
    capsys.readouterr()
    assert main(["inspect", str(path), "--json", *words]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["buffers"]


def test_fields_over_several_pieces(tmp_path, capsys):
    values = torch.arange(3e6).view(3000, 1000)
    values[5, 0], values[2999, 0] = torch.nan, torch.inf
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(5000))
    buffer.extend({"\x1b[2J[red]": values})
    relive.CheckpointGroup({"replay": buffer}).dumps(tmp_path)
    (report,) = inspect(tmp_path, capsys)
    (field,) = report["fields"]
    assert (report["fill"], field["shape"], field["bytes"]) == (0.6, [1000], 12e6)
    assert [field[key] for key in ("min", "max", "nan", "inf")] == [0, 2_999_999, 1, 1]
    assert max(field["histogram"]) < 1.2 * min(field["histogram"])
    assert main(["inspect", str(tmp_path)]) == 0
    assert re.search(r"\\x1b\[2J\[red\] +float32", capsys.readouterr().out)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("lanes", [1, 2])
def test_episodes_across_the_seam_and_priorities(live, lanes, tmp_path, capsys):
    storage = relive.LazyMemmapStorage(100 * lanes, ndim=lanes, scratch_dir=tmp_path / "live")
    buffer = relive.TensorDictPrioritizedReplayBuffer(1, 1, storage=storage)
    data = episodes(40, 30, 40, 10, 9)[:-1]  # the first is cut by the ring, and the last is open
    data["td_error"] = data["id"].float()
    buffer.extend(data if lanes == 1 else data.expand(2, len(data)))
    buffer.dumps(tmp_path / "saved")
    (report,) = inspect(tmp_path / ("live" if live else "saved"), capsys)
    found = report["episodes"]
    assert (report["records"], found["whole"], found["partial"]) == (
        100 * lanes,
        3 * lanes,
        2 * lanes,
    )
    returns = [sum(range(110, 120)), sum(range(40, 70)), sum(range(70, 110))]
    assert [found["returns"][key] for key in ("min", "median", "max")] == returns
    assert [report["priorities"][key] for key in ("min", "median", "max")] == [28, 77.5, 127]


@pytest.mark.parametrize("labelled", [False, True])
def test_the_parts_of_interleaved_episodes_are_joined_only_by_id(labelled, tmp_path, capsys):
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(99), shared=True)
    ours, theirs = (
        episodes(6).update({"episode": torch.full([6], n)} if labelled else {}) for n in (1, 2)
    )
    for part in (slice(3), slice(3, 6)):
        buffer.extend(ours[part])
        run_in_process(buffer.extend, theirs[part])
    buffer.dumps(tmp_path)
    found = inspect(tmp_path, capsys)[0]["episodes"]
    assert (found["whole"], found["partial"]) == ((2, 0) if labelled else (0, 4))


@pytest.mark.parametrize("place", ["live", "saved"])
@pytest.mark.parametrize("kind", [relive.FrameStorage, relive.LazyMemmapStorage])
def test_the_page_shows_true_frames_and_keys_as_text(kind, place, tmp_path, capsys):
    frames = torch.zeros(303, 40, 40, dtype=torch.uint8)
    frames[:, :4] = torch.randint(256, (303, 4, 40))
    buffer = relive.ReplayBuffer(kind(300, scratch_dir=tmp_path / "live"))
    buffer.extend(
        {"observation": frames.unfold(0, 4, 1).movedim(-1, 1), "<script>": torch.ones(300)}
    )
    buffer.dumps(tmp_path / "saved")
    (report,) = inspect(tmp_path / place, capsys, "--html", str(tmp_path / "page.html"))
    assert (report["bytes"] < report["bytes_plain"] / 4) == (kind is relive.FrameStorage)
    page = (tmp_path / "page.html").read_text()
    assert page.count("<script>") == 1 and "&lt;script&gt;" in page  # the player's
    images = [
        imread(io.BytesIO(base64.b64decode(data)))
        for data in re.findall(r'png;base64,([^"]+)', page)
    ]
    for image, frame in ((images[0], frames[3]), (images[-1], frames[-1])):
        assert (torch.from_numpy(image) * 255 - frame).abs().max() < 1.5


def test_each_member_of_an_ensemble_whatever_it_holds(tmp_path, capsys):
    objects, empty = relive.ReplayBuffer(), relive.ReplayBuffer(relive.LazyTensorStorage(5))
    objects.extend([object(), "text"])
    relive.ReplayBufferEnsemble(objects, empty).dumps(tmp_path, allow_pickle=True)
    assert [(b["name"], b["records"]) for b in inspect(tmp_path, capsys)] == [
        ("members/0", 2),
        ("members/1", 0),
    ]
    assert main(["inspect", str(tmp_path)]) == 0


@pytest.mark.parametrize("refusal", [errno.EACCES, errno.EROFS])
def test_a_disk_backed_buffer_that_may_not_be_written(refusal, tmp_path, capsys, monkeypatch):
    storage = relive.LazyMemmapStorage(20, scratch_dir=tmp_path)
    relive.TensorDictReplayBuffer(storage=storage).extend(episodes(4, 5))
    expected, refused, real = inspect(tmp_path, capsys), [], os.open

    def read_only(path, flags, *rest, **options):  # root could write whatever the mode
        if flags & os.O_RDWR:
            refused.append(path)
            raise OSError(refusal, os.strerror(refusal))
        return real(path, flags, *rest, **options)

    monkeypatch.setattr(os, "open", read_only)
    assert inspect(tmp_path, capsys) == expected and refused


def test_episodes_that_end_with_lerobots_flag_are_whole(tmp_path, capsys):
    buffer = relive.ReplayBuffer(storage=relive.LazyMemmapStorage(20, scratch_dir=tmp_path))
    buffer.extend({"next.done": torch.arange(10) % 4 == 3, "next.reward": torch.ones(10)})
    found = inspect(tmp_path, capsys)[0]["episodes"]
    assert (found["whole"], found["partial"], found["returns"]["max"]) == (2, 1, 4)


def test_mistakes_get_one_line(tmp_path, capsys):
    relive.ReplayBuffer().dumps(tmp_path / "saved")
    (tmp_path / "buffer.relive").write_bytes(bytes(5000))
    for words, message in [
        ("nowhere", "does not exist"),
        ("buffer.relive", "not the file of a Relive buffer"),
        (f"saved --html {tmp_path}/saved/manifest.json", "only an .html file is replaced"),
        (f"saved --html {tmp_path}/no/page.html", "no folder"),
    ]:
        assert main(["inspect", *f"{tmp_path}/{words}".split()]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line

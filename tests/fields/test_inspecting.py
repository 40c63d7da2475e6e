import json

import pytest
import torch
from transitions import KINDS, transitions

import relive
from relive.cli import main


def report_of(path, capsys):
    capsys.readouterr()
    assert main(["inspect", str(path), "--json"]) == 0
    (report,) = json.loads(capsys.readouterr().out)["buffers"]
    return report


@pytest.mark.parametrize("place", ["live", "saved"])
@pytest.mark.parametrize(("lanes", "steps"), [(1, 900), (1, 1500), (2, 700)])
@pytest.mark.parametrize("kinds", ["shared cast", "images", "all"])
def test_inspect_reports_what_was_written(kinds, lanes, steps, place, tmp_path, capsys):
    ids, reports = torch.arange(steps * lanes).view(lanes, -1).squeeze(0), []
    for folder, options in ((tmp_path / "kinds", KINDS[kinds]), (tmp_path / "plain", {})):
        storage = relive.LazyMemmapStorage(1000, ndim=lanes, scratch_dir=folder / "live", **options)
        (buffer := relive.TensorDictReplayBuffer(storage=storage)).extend(transitions(ids))
        buffer.dumps(folder / "saved")
        reports.append(report_of(folder / place, capsys))
    ours, plain = reports
    for field, expected in zip(ours["fields"], plain["fields"], strict=True):
        sampled = {"histogram": None}  # from values that depend on how the rows were cut
        assert field["frames"] or field | sampled == expected | sampled
    for name in ("whole", "partial"):
        assert ours["episodes"][name] == plain["episodes"][name]
    assert ours["episodes"]["returns"]["median"] == plain["episodes"]["returns"]["median"]
    assert ours["bytes"] < plain["bytes"] == ours["bytes_plain"]
    page = tmp_path / "page.html"
    assert main(["inspect", str(tmp_path / "kinds" / place), "--html", str(page)]) == 0
    assert "a stored frame" in page.read_text()
    assert main(["verify", str(tmp_path / "kinds" / "saved")]) == 0

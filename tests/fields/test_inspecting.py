import json
import os

import pytest
import torch
from rollout_records import FIELDS, record
from tensordict import TensorDict, lazy_stack
from transitions import KINDS, transitions

import relive
from relive.cli import main
from relive.fields import Ragged
from relive.inspection import saved, variable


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


@pytest.mark.parametrize("place", ["live", "saved"])
@pytest.mark.parametrize(("max_bytes", "small"), [(None, True), (20_000, True), (None, False)])
def test_inspect_shows_what_varies_in_size(place, max_bytes, small, tmp_path, capsys, monkeypatch):
    for module in () if small else (saved, variable):
        monkeypatch.setattr(module, "SMALL_HEAP_BYTES", 0)
    options = {"scratch_dir": tmp_path / "live", "fields": FIELDS, "max_bytes": max_bytes}
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyMemmapStorage(300, **options))
    hostile = "<script>[bold]\x1b[2J\ud83e" + "x" * 200
    for n in range(0, 400, 20):
        team = lazy_stack([TensorDict(a=torch.ones(2)), TensorDict(b=torch.zeros(3))])
        extra = {"note": hostile, "gap": None, "team": team}
        buffer.extend([record(n + step) | extra for step in range(20)])
    buffer.dumps(tmp_path / "saved")
    fields = {field["key"]: field for field in report_of(tmp_path / place, capsys)["fields"]}
    tokens, texts = buffer["tokens"].values(), buffer["text"]
    assert fields["tokens"]["sizes"] == {"min": 0, "max": 10, "total": len(tokens)}
    assert (fields["log_probs"]["dtype"], fields["log_probs"]["bytes"]) == (
        "float32",
        8 * len(tokens),
    )
    assert fields["tokens"]["max"] == (tokens.max() if small else None)
    assert (
        fields["text"]["none"] == list(texts).count(None) and len(fields["text"]["examples"]) == 3
    )
    assert fields["text"]["bytes"] == len("".join(filter(None, texts)))
    assert set(fields["text"]["examples"]) < set(map(repr, texts))
    assert json.loads(fields["meta"]["examples"][0]) in buffer["meta"]
    assert fields["team.1.b"]["shape"] == [3]
    assert main(["inspect", str(tmp_path / place), "--html", str(tmp_path / "page.html")]) == 0
    shown, page = capsys.readouterr().out, (tmp_path / "page.html").read_text()
    assert (
        r"<script>[bold]\x1b[2J\ud83e" in shown and "\x1b" not in shown and "x" * 100 not in shown
    )
    assert "&lt;script&gt;" in page and "<script" not in page and "[ragged, 2]" in page
    assert main(["verify", str(tmp_path / "saved")]) == 0


@pytest.mark.parametrize("place", ["live", "saved"])
def test_a_queue_shows_the_rollouts_that_wait(place, tmp_path, capsys):
    name = f"shm:test-{tmp_path.name}-{os.getpid()}"
    queue = relive.attach(name, lambda: relive.RolloutQueue(8, fields={"tokens": Ragged()}))
    try:
        queue.put([{"id": str(n), "n": n, "tokens": [n] * n} for n in range(1, 6)])
        queue.take("train", max_rows=2).acknowledge()
        queue.cancel("3")
        relive.CheckpointGroup({"rollouts": queue}).dumps(tmp_path)
        report = report_of(name if place == "live" else tmp_path, capsys)
        assert main(["inspect", name]) == 0 and "2 done, 0 stale" in capsys.readouterr().out
    finally:
        relive.unlink(name)
    assert report["name"] == {"live": "queue", "saved": "rollouts"}[place]
    assert (report["records"], report["write_count"], report["left"]["cancelled"]) == (2, 5, 1)
    ids, numbers, tokens = report["fields"]
    assert (ids["examples"], numbers["min"], tokens["sizes"]["min"]) == (["'4'", "'5'"], 4, 4)

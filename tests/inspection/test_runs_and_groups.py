import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import episodes

import relive
from relive.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


def report_on(path, capsys):
    assert main(["inspect", str(path)]) == 0
    capsys.readouterr()
    assert main(["inspect", str(path), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("algorithm", ["dqn", "sac", "td3", "ddpg", "ppo"])
def test_a_run_of_each_algorithm(algorithm, tmp_path, capsys):
    shutil.unpack_archive(FIXTURES / f"runs/{algorithm}.zip", tmp_path)
    report = report_on(tmp_path, capsys)
    assert "loss_module" in report["members"]
    assert [b["records"] > 0 for b in report["buffers"]] == [True] * (algorithm != "ppo")
    assert main(["verify", str(tmp_path)]) == 0
    assert main(["convert", str(tmp_path), str(tmp_path / "new")]) == 2
    assert "needs no converting" in capsys.readouterr().err


def test_a_runs_policy_is_checked_even_before_its_first_checkpoint(tmp_path, capsys):
    shutil.unpack_archive(FIXTURES / "runs/dqn.zip", tmp_path)
    shutil.rmtree(tmp_path / "checkpoint")
    assert (main(["verify", str(tmp_path)]), main(["inspect", str(tmp_path)])) == (0, 2)
    assert "has not saved a checkpoint yet" in capsys.readouterr().err
    os.truncate(policy := tmp_path / "policy.safetensors", policy.stat().st_size - 1)
    assert main(["verify", str(tmp_path)]) == 1
    assert "policy.safetensors is truncated" in capsys.readouterr().out


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("checkpoints/*")), ids=lambda path: path.stem)
def test_every_checkpoint_of_format_1(path, tmp_path, capsys):
    shutil.unpack_archive(path, tmp_path)
    assert all(buffer["write_count"] for buffer in report_on(tmp_path, capsys)["buffers"])


class Odd:
    def state_dict(self):
        return {(1, 2): tuple(range(10**5)), "_storage": 3, b"key": object()}

    def load_state_dict(self, state):
        pass


def test_a_group_of_anything(tmp_path, capsys):
    small, large = (relive.ReplayBuffer(relive.LazyTensorStorage(n)) for n in (9, 3000))
    small.extend(episodes(2, 3))
    large.extend(episodes(1000, 2000))
    frames = relive.ReplayBuffer(relive.FrameStorage(5))
    frames.extend({"observation": torch.randint(9, (5, 2, 20, 20), dtype=torch.uint8)})
    inner = relive.CheckpointGroup({"large": large, "model": torch.nn.Linear(2, 2)})
    members = {"small": small, "odd": Odd(), "inner": inner, "frames": frames}
    relive.CheckpointGroup(members).dumps(tmp_path, allow_pickle=True)
    report = report_on(tmp_path / "manifest.json", capsys)
    assert report["members"] == list(members)
    assert [(b["name"], b["records"]) for b in report["buffers"]] == [
        ("small", 5),
        ("inner/large", 3000),
        ("frames", 5),
    ]
    assert [b["episodes"]["lengths"]["max"] for b in report["buffers"][:2]] == [3, 2000]
    assert main(["inspect", str(tmp_path), "--html", str(tmp_path / "page.html")]) == 0


def test_hundreds_of_fields(tmp_path, capsys):
    names = ["items", "records", *(f"field {n}" for n in range(398))]
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(300))
    buffer.extend({name: torch.full([300], n) for n, name in enumerate(names)})
    relive.CheckpointGroup({"buffer": buffer, "other": relive.ReplayBufferEnsemble(buffer)}).dumps(
        tmp_path
    )
    for report in report_on(tmp_path, capsys)["buffers"]:
        assert [field["max"] for field in report["fields"]] == list(range(400))

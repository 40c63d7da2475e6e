import json

import torch

import relive
from relive.cli import main


def test_inspect_reports_fields_over_several_pieces(tmp_path, capsys):
    values = torch.arange(3e6).view(3000, 1000)
    values[5, 0], values[2999, 0] = torch.nan, torch.inf
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(5000))
    buffer.extend({"\x1b[2J": values})
    relive.CheckpointGroup({"replay": buffer}).dumps(tmp_path)
    assert main(["inspect", str(tmp_path), "--json"]) == 0
    (report,) = json.loads(capsys.readouterr().out)["buffers"]
    (field,) = report["fields"]
    assert (report["capacity"], field["shape"], field["bytes"]) == (5000, [3000, 1000], 12e6)
    assert [field[key] for key in ("min", "max", "nan", "inf")] == [0, 2_999_999, 1, 1]
    assert main(["inspect", str(tmp_path)]) == 0
    assert "\\x1b[2J: float32" in capsys.readouterr().out

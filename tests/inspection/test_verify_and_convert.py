import pytest
import torch

import relive
from relive.cli import main


def test_verify_names_every_damaged_file(tmp_path, capsys):
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(5000))
    buffer.extend(torch.arange(5e6).view(5000, 1000))
    buffer.dumps(tmp_path / "checkpoint")
    assert main(["verify", str(tmp_path)]) == 0
    missing, changed, *intact = (tmp_path / "checkpoint").glob("*.safetensors")
    missing.unlink()
    changed.write_bytes(changed.read_bytes()[::-1])
    assert main(["verify", str(tmp_path / "checkpoint")]) == 1
    out = capsys.readouterr().out
    assert missing.name in out and changed.name in out
    assert intact and not any(path.name in out for path in intact)


def test_a_mistake_is_one_line_without_escape_codes(tmp_path, capsys):
    assert main(["verify", str(tmp_path / "\x1b[2J")]) == 2
    assert capsys.readouterr().err == f"relive: {tmp_path}/\\x1b[2J does not exist\n"


def test_convert_reads_torchrl_and_never_overwrites(tmp_path, capsys):
    data = pytest.importorskip("torchrl.data")
    theirs = data.ReplayBuffer(storage=data.LazyTensorStorage(10))
    theirs.extend(torch.arange(12.0).view(6, 2))
    theirs.dumps(tmp_path / "theirs")
    command = ["convert", str(tmp_path / "theirs"), str(tmp_path / "ours")]
    assert main(command) == 0
    assert torch.equal(relive.load(tmp_path / "ours")[:], theirs[:])
    assert main(command) == 2
    assert "is in use" in capsys.readouterr().err

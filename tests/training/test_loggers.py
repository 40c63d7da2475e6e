import csv
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from relive.training import CSVLogger, TensorboardLogger

METRICS = "frames,a,b\n10,1,\n20,2,0.5\n30,3,0.25\n"


def resume(folder, text, frames):
    (folder / "metrics.csv").write_text(text)
    return CSVLogger(folder.name, folder.parent, resume_at=frames)


@pytest.mark.parametrize(("frames", "lines"), [(0, 1), (19, 2), (20, 3), (99, 4)])
def test_a_resumed_file_loses_its_later_lines(tmp_path, frames, lines):
    logger = resume(tmp_path, METRICS, frames)
    logger.log_scalar("b", 7, step=100)
    assert logger.path.read_text().splitlines() == [*METRICS.splitlines()[:lines], "100,,7"]


def test_a_file_torn_at_any_byte_keeps_its_whole_lines(tmp_path):
    for length in range(len(METRICS)):
        text = METRICS[:length]
        kept = text[: text.rfind("\n") + 1] or "frames\n"
        assert resume(tmp_path, text, 99).path.read_text() == kept


def test_a_resumed_logger_carries_on_the_last_line(tmp_path):
    logger = resume(tmp_path, METRICS, 20)
    logger.log_scalar("c", 9, step=20)
    assert logger.path.read_text() == "frames,a,b,c\n10,1,,\n20,2,0.5,9\n"


def test_resuming_makes_a_missing_file_and_leaves_a_foreign_one(tmp_path):
    assert CSVLogger("new", tmp_path, resume_at=5).path.read_text() == "frames\n"
    with pytest.raises(ValueError, match="first column"):
        resume(tmp_path, "name,age\n", 5)
    assert (tmp_path / "metrics.csv").read_text() == "name,age\n"


def test_names_stay_text_and_keep_their_columns_after_a_resume(tmp_path):
    names = ["=1+1", "'=1+1", "+a", "-a", "@a", "\t=a", "a\r=1", 'a,"b"\n=1']
    for step in (0, 1):
        logger = CSVLogger("run", tmp_path, resume_at=step)
        for index, name in enumerate(names):
            logger.log_scalar(name, -index, step=step)
    with logger.path.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["frames", *("'" + name for name in names[:6]), *names[6:]]
    assert rows == [[str(step), *(str(-index) for index in range(8))] for step in (0, 1)]


@pytest.mark.parametrize("kind", [dict, OmegaConf.create, lambda items: SimpleNamespace(**items)])
def test_hyper_parameters_are_written_flat(tmp_path, kind):
    logger = CSVLogger("run", tmp_path)
    logger.log_hparams(kind({"lr": 0.5, "net": {"sizes": (1, 2)}, "out": Path("a"), "no": None}))
    written = json.loads((tmp_path / "run/hparams.json").read_text())
    assert written == {"lr": 0.5, "net.sizes": [1, 2], "out": "a", "no": None}


def test_tensorboard_reads_the_events_back_and_forgets_those_past_a_resume(tmp_path):
    def read():
        return EventAccumulator(str(tmp_path / "run")).Reload()

    logger = TensorboardLogger("run", tmp_path)
    logger.log_hparams({"lr": np.float32(0.5), "betas": (0, 0.9), "optimizer": "adam"})
    for step in (10, 20, 30):
        logger.log_scalar("loss", step / 4, step=step)
    assert [event.value for event in read().Scalars("loss")] == [2.5, 5, 7.5]
    content = read().PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["lr"].number_value == 0.5
    assert settings["betas"].string_value == "[0, 0.9]"
    logger.close()
    logger = TensorboardLogger("run", tmp_path, resume_at=20)
    logger.log_scalar("loss", 1, step=25)
    logger.close()
    assert [event.step for event in read().Scalars("loss")] == [10, 20, 25]


def test_without_tensorboard_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.utils.tensorboard", raising=False)
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(ImportError, match=r"pip install 'relive\[tensorboard\]'"):
        TensorboardLogger("run", tmp_path)
    assert not list(tmp_path.iterdir())

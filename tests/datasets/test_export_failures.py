"""An export appears whole or not at all."""

import os
import resource
import signal
import threading
import zipfile

import pytest
import torch
from exporting import holding, three_episodes
from helpers import start_process
from interrupting import sweep

import relive
from relive.datasets.export.steps import Steps

for module in ("av", "h5py", "pyarrow"):
    pytest.importorskip(module)

TARGETS = [("lerobot", None), ("lerobot", "h264"), ("minari", None), ("hdf5", None), ("npz", None)]
pytestmark = pytest.mark.filterwarnings("ignore:left out")


@pytest.fixture
def buffer():
    return holding(three_episodes((32, 32)))


def before_the_second_episode(monkeypatch, action):
    pieces = Steps.pieces

    def with_action(steps, episode, paths):
        if episode.number == 1:
            action()
        return pieces(steps, episode, paths)

    monkeypatch.setattr(Steps, "pieces", with_action)


def exit_code_of(target):
    (process := start_process(target)).join(60)
    return process.exitcode


@pytest.mark.parametrize(("format", "codec"), TARGETS)
def test_an_exception_at_any_line(tmp_path, buffer, format, codec):
    def make():
        (folder := tmp_path / str(len(os.listdir(tmp_path)))).mkdir()
        return folder

    def check(folder):
        assert os.listdir(folder) in ([], ["out"])
        if os.listdir(folder):
            assert relive.open_dataset(folder / "out")[:].batch_size == (4,)

    def export(folder):
        relive.export_dataset(buffer, folder / "out", format, codec=codec, episodes=[0])

    sweep(make, export, check, sample=4)


def test_an_interrupt_that_leaves_an_npz_member_open_is_not_hidden(tmp_path, buffer, monkeypatch):
    open_member = zipfile.ZipFile.open

    def interrupted(*arguments, **options):
        raise KeyboardInterrupt(open_member(*arguments, **options))

    monkeypatch.setattr(zipfile.ZipFile, "open", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        relive.export_dataset(buffer, tmp_path / "out", "npz")
    caught.value.args[0].close()
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(("format", "codec"), TARGETS)
def test_a_full_disk(tmp_path, buffer, format, codec):
    def export():
        torch.set_num_threads(1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        with pytest.raises(OSError, match="File too large"):
            relive.export_dataset(buffer, tmp_path / "out", format, codec=codec)

    assert exit_code_of(export) == 0 and not os.listdir(tmp_path)


def test_the_next_export_clears_what_a_kill_left(tmp_path, buffer, monkeypatch):
    def export():
        before_the_second_episode(monkeypatch, lambda: signal.raise_signal(signal.SIGKILL))
        relive.export_dataset(buffer, tmp_path / "out.h5")

    assert exit_code_of(export) == -signal.SIGKILL
    assert [name[0] for name in os.listdir(tmp_path)] == ["."]
    relive.export_dataset(buffer, tmp_path / "out.h5")
    assert os.listdir(tmp_path) == ["out.h5"]


@pytest.mark.parametrize("format", ["minari", "npz"])
def test_nothing_is_overwritten(tmp_path, buffer, monkeypatch, format):
    path = tmp_path / "out"
    theirs = path / "notes" if format == "minari" else path

    def take_the_name():
        theirs.parent.mkdir(exist_ok=True)
        theirs.write_text("mine")

    before_the_second_episode(monkeypatch, take_the_name)
    for _ in "meanwhile", "before":
        with pytest.raises(FileExistsError, match="is in use"):
            relive.export_dataset(buffer, path, format)
        assert theirs.read_text() == "mine" and os.listdir(tmp_path) == ["out"]


def test_a_second_export_to_one_place_is_refused(tmp_path, buffer, monkeypatch):
    refusals = []

    def again():
        with pytest.raises(FileExistsError, match="another export is writing"):
            relive.export_dataset(buffer, tmp_path / "out.npz")
        refusals.append(True)

    def in_a_thread():
        (thread := threading.Thread(target=again)).start()
        thread.join()

    before_the_second_episode(monkeypatch, in_a_thread)
    relive.export_dataset(buffer, tmp_path / "out.npz")
    assert refusals and len(relive.open_dataset(tmp_path / "out.npz")) == 15


def test_an_empty_folder_is_filled_even_through_a_link(tmp_path, buffer, monkeypatch):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    monkeypatch.chdir(tmp_path / "empty")
    with pytest.raises(ValueError, match="working directory"):
        relive.export_dataset(buffer, ".", "minari")
    monkeypatch.chdir(tmp_path)
    relive.export_dataset(buffer, "link", "minari")
    assert (tmp_path / "link").is_symlink() and len(relive.open_dataset("empty")) == 15

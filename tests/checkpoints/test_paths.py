"""Paths work as people type them."""

import os

import pytest
import torch

import relive
from relive.cli import main


class Named:
    def __fspath__(self):
        return "~/named"


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("home", "here", "far/away"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "here/link").symlink_to("../far/away")
    (tmp_path / "here/dangling").symlink_to("../far/new/place")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "home"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("~/a/b", "home/a/b"),
        (Named(), "home/named"),
        (".", "here"),
        ("../up/", "up"),
        ("new/../beside", "here/beside"),
        ("link", "far/away"),
        ("link/../next", "far/next"),
        ("dangling", "far/new/place"),
        ("run [1]*/données 试", "here/run [1]*/données 试"),
    ],
)
def test_a_checkpoint(home, typed, meant):
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(3))
    buffer.extend(torch.arange(3))
    buffer.dumps(typed)
    assert (home.parent / meant / "manifest.json").exists()
    buffer.empty()
    buffer.loads(typed)
    assert buffer[:].tolist() == relive.load(typed)[:].tolist() == [0, 1, 2]
    assert main(["verify", os.fspath(typed)]) == 0
    assert main(["inspect", os.fspath(typed)]) == 0


def test_a_disk_backed_buffer_and_a_page(home):
    relive.ReplayBuffer(relive.LazyMemmapStorage(3, scratch_dir=home / "live")).add(torch.ones(1))
    assert len(relive.attach("~/live/")) == 1
    assert main(["inspect", "~/live", "--html=~/page.html"]) == 0
    assert (home / "page.html").exists()

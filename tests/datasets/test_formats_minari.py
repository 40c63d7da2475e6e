"""`open_dataset` on what Minari writes."""

import json
import os
import pickle
import shutil
import sys

import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same
from minari_files import NAME, VECTOR, write

import relive
from relive.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")

CAMERA = spaces.Box(0, 255, (32, 40, 3), np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path / NAME / "data"


@pytest.fixture(params=["hdf5", "arrow", "parquet"])
def storage(request):
    if request.param not in pytest.importorskip("minari.dataset._storages").get_storage_keys():
        pytest.skip(f"this Minari has no {request.param} storage")
    return request.param


def assert_loads_alike(data):
    opened, loaded = (
        each[:].exclude("collector", "index") for each in (data, relive.load_minari(NAME))
    )
    assert_same(opened, loaded)


def test_every_space_reads_as_load_minari_reads_it(storage, folder, monkeypatch):
    parts = spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(-1, 1, (2, 3), np.float64)])
    seen = spaces.Dict(
        camera=CAMERA,
        grey=spaces.Box(0, 255, (33, 35), np.uint8),
        depth=spaces.Box(0, 1, (32, 32, 1)),
        mission=spaces.Text(9),
        body=spaces.Dict(bits=spaces.MultiBinary([2, 2]), parts=parts, scalar=spaces.Box(0, 1, ())),
    )
    write(storage, seen, spaces.Dict(keys=spaces.MultiDiscrete([3, 4]), say=spaces.Text(4)))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "minari", None)
        data = relive.open_dataset(folder.parent)
    assert (data.format, data.episodes) == ("minari", {0: 4, 1: 1, 2: 6})
    assert_loads_alike(pickle.loads(pickle.dumps(data)))
    rows = [9, 0, 4, 9, 6]
    assert_same(data[rows]["next", "camera"], data[:]["next", "camera"][rows])
    assert_same(relive.open_dataset(folder, episodes=[2])[:]["grey"], data[5:]["grey"])


def test_jpegs_of_one_length(folder):
    write("hdf5", CAMERA, make=lambda space, count: np.full((count, *space.shape), 9, space.dtype))
    assert_loads_alike(relive.open_dataset(folder))


def test_an_episode_of_several_record_batches(storage, folder):
    space = spaces.Discrete(50_000)
    write(storage, space, space, [40_000], make=lambda space, count: np.arange(count))
    assert_same(relive.open_dataset(folder)[:]["next", "observation"], torch.arange(1, 40_001))


def test_infos_are_kept(storage, folder):
    def infos(count):
        return {"step": np.arange(count), "arm": {"pose": np.ones((count, 2, 3))}}

    write(storage, infos=infos, lengths=(2, 1))
    steps = relive.open_dataset(folder)[:]
    assert steps["info", "step"].tolist() == [0, 1, 0]
    assert steps["next", "info", "step"].tolist() == [1, 2, 1]
    assert_same(steps["info", "arm", "pose"], torch.ones(3, 2, 3, dtype=torch.float64))


def test_values_take_the_dtype_of_their_space(folder):
    write("hdf5", VECTOR, spaces.Discrete(3))

    def rewrite(name, values):
        with h5py.File(folder / "main_data.hdf5", "a") as file:
            del file["episode_1"][name]
            file["episode_1"][name] = values

    rewrite("observations", np.full((2, 3), 0.1))
    with pytest.warns(UserWarning, match="were rounded: observations"):
        assert_loads_alike(relive.open_dataset(folder))
    rewrite("actions", [0.5])
    with pytest.raises(ValueError, match=r"actions of episode 1 in .* cannot represent 0\.5"):
        relive.open_dataset(folder)
    rewrite("actions", [1, 1])
    with pytest.raises(ValueError, match=r"episode 1 in .*actions of shape \[2\], not \[1\]"):
        relive.open_dataset(folder)


def test_a_file_that_is_cut_or_gone_is_named_with_the_episode(storage, folder):
    write(storage, CAMERA)
    data = relive.open_dataset(folder)
    file = folder / ("main_data.hdf5" if storage == "hdf5" else f"2/part-0.{storage}")
    os.truncate(file, 300)
    with pytest.raises(ValueError, match=f"episode 2 in {file}"):
        data[7]
    for damage, kind in (lambda: None, ValueError), (file.unlink, FileNotFoundError):
        damage()
        with pytest.raises(kind, match=f"episode {0 if storage == 'hdf5' else 2} .*{file}"):
            relive.open_dataset(folder)
        assert main(["verify", str(folder)]) == 1


def test_damaged_metadata_is_named(folder):
    write("hdf5")
    metadata = json.loads((file := folder / "metadata.json").read_text())
    for text, cause in [
        ("{", f"{file}: JSONDecodeError"),
        (json.dumps(metadata | {"data_format": "csv"}), "'csv', not hdf5"),
        (json.dumps(metadata | {"total_episodes": 10**12}), "it has no /episode_3"),
    ]:
        file.write_text(text)
        with pytest.raises(ValueError, match=cause):
            relive.open_dataset(folder)


def test_an_episode_may_be_linked_within_the_folder_only(folder):
    write("hdf5")
    whole = relive.open_dataset(folder)[:]

    def link(name):
        shutil.copy(folder / "main_data.hdf5", folder / name)
        with h5py.File(folder / "main_data.hdf5", "a") as file:
            del file["episode_1"]
            file["episode_1"] = h5py.ExternalLink(name, "/episode_1")

    link("additional_data_0.hdf5")
    assert_same(relive.open_dataset(folder)[:], whole)
    link("../beside.hdf5")
    with pytest.raises(ValueError, match=r"episode 1 .*not inside"):
        relive.open_dataset(folder)

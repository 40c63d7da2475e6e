import json
import shutil
import sys

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same
from minari_files import LENGTHS, NAME, VECTOR, write

import relive
from relive.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


@pytest.fixture(params=["hdf5", "arrow"])
def data_format(request):
    return request.param


def assert_holds(stored, written, rows):
    if isinstance(written, dict | tuple):
        for key, part in written.items() if isinstance(written, dict) else enumerate(written):
            assert_holds(stored[str(key)], part, rows)
    else:
        assert_same(stored, torch.from_numpy(written[rows]))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (2, 3), np.float64),
        spaces.Discrete(5),
        spaces.MultiDiscrete([3, 4]),
        spaces.Tuple([spaces.Discrete(3), VECTOR]),
        spaces.Dict(goal=VECTOR, body=spaces.Dict(bits=spaces.MultiBinary(4), arm=VECTOR)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_every_value_arrives(data_format, space):
    episodes = write(data_format, space, space)
    data = relive.load_minari(NAME)[:]
    for episode, steps in zip(episodes, data.split(list(LENGTHS)), strict=True):
        seen = episode.observations
        seen = seen if isinstance(seen, dict) else {"observation": seen}
        assert_holds(steps, seen, slice(None, -1))
        assert_holds(steps["next"], seen, slice(1, None))
        assert_holds(steps["action"], episode.actions, slice(None))
        assert_same(steps["next", "reward"], torch.tensor(episode.rewards)[:, None])
    ends = {"terminated": [3], "truncated": [4, 10], "done": [3, 4, 10]}
    for key, rows in ends.items():
        assert data["next", key].nonzero().tolist() == [[row, 0] for row in rows]
    assert tuple(data["collector", "traj_ids"].unique(return_counts=True)[1].tolist()) == LENGTHS


def test_a_recording_equals_what_the_collector_saw(data_format):
    env = minari.DataCollector(gym.make("CartPole-v1"), data_format=data_format)
    seen = next(iter(relive.Collector(lambda: env, frames_per_batch=90, total_frames=90, seed=0)))
    loaded = relive.load_minari(env.create_dataset(NAME), relive.ReplayBuffer())[:]
    for data in (seen, loaded):
        data["collector", "traj_ids"] = data["collector", "traj_ids"].diff(
            prepend=data["collector", "traj_ids"][:1]
        )
    assert len(loaded) == 90
    assert_same(loaded[:-1], seen[:-1])  # Minari marks the unfinished episode as truncated


def test_a_dataset_is_an_id_a_folder_or_an_object(data_format, root):
    write(data_format)
    buffer = relive.TensorDictPrioritizedReplayBuffer(
        0.6, 0.4, storage=relive.LazyTensorStorage(99)
    )
    for source in (NAME, root / NAME, str(root / NAME / "data"), minari.load_dataset(NAME)):
        assert relive.load_minari(source, buffer) is buffer
    actions = buffer["action"].reshape(4, 11, 3)
    assert (actions == actions[0]).all()
    assert len(buffer["collector", "traj_ids"].unique()) == 12
    longest = minari.load_dataset(NAME).filter_episodes(lambda episode: len(episode) > 5)
    assert torch.equal(relive.load_minari(longest)["action"], actions[0, 5:])


def test_lanes_small_buffers_and_names_with_a_prefix():
    write("hdf5")
    actions = relive.load_minari(NAME)["action"]
    lanes = relive.ReplayBuffer(storage=relive.LazyTensorStorage(20, ndim=2))
    assert torch.equal(relive.load_minari(NAME, lanes)["action"], actions[None])
    with pytest.warns(UserWarning, match="11 steps; the buffer keeps 8"):
        relive.load_minari(NAME, relive.ReplayBuffer(storage=relive.LazyTensorStorage(8)))
    filled = relive.prefill_replay_buffer(relive.ReplayBuffer(), f"minari:{NAME}")
    assert torch.equal(filled["action"], actions)
    mixed = relive.OfflineToOnlineReplayBuffer(f"minari:{NAME}", online_capacity=5, progress=False)
    assert torch.equal(mixed.offline_buffer["action"], actions)


def test_a_name_takes_the_options_of_either_reader():
    def mix(**options):
        return relive.OfflineToOnlineReplayBuffer(f"minari:{NAME}", online_capacity=5, **options)

    write("hdf5")
    mixed = mix(episodes=[1], sample_unit=relive.Window({"action": [0, 1]}))
    assert mixed.offline_buffer.episodes == {1: LENGTHS[1]}
    assert mixed.sample(4)["is_pad", "action"].shape == (4, 2)
    assert type(mix().offline_buffer) is relive.TensorDictReplayBuffer
    with pytest.raises(TypeError, match="load_minari or those of open_dataset"):
        mix(episodes=[1], progress=False)


def test_text_is_kept_and_entries_can_be_left_out(data_format):
    episodes = write(data_format, spaces.Dict(mission=spaces.Text(9), reward=VECTOR, arm=VECTOR))
    with pytest.raises(ValueError, match=r"\['reward'\] for something else"):
        relive.load_minari(NAME)
    with pytest.raises(ValueError, match="cannot exclude"):
        relive.load_minari(NAME, exclude=["leg"])
    buffer = relive.load_minari(NAME, exclude=["reward"])
    missions = [text for episode in episodes for text in episode.observations["mission"][1:]]
    assert [buffer[row]["next", "mission"] for row in range(11)] == missions
    mixed = relive.OfflineToOnlineReplayBuffer(buffer, online_capacity=5)
    mixed.add(buffer[0])
    assert list(mixed.sample(4)["next", "mission"])[2:] == [missions[0]] * 2
    numbers = relive.load_minari(NAME, exclude=["reward", "mission"])
    assert type(buffer.storage) is type(numbers.storage) is relive.LazyTensorStorage
    assert "mission" not in numbers[:]


def test_the_progress_bar_counts_steps(capsys):
    write("hdf5")
    relive.load_minari(NAME)
    assert not capsys.readouterr().err.strip()
    relive.load_minari(NAME, progress=True)
    assert "11/11" in capsys.readouterr().err


def test_a_missing_dataset_or_package_is_named(root, monkeypatch):
    with pytest.raises(FileNotFoundError, match=f"{root / NAME}.*minari download"):
        relive.load_minari(NAME)
    with pytest.raises(ValueError, match=r"lacks data/metadata\.json"):
        relive.load_minari(root)
    with pytest.raises(TypeError, match="got int"):
        relive.load_minari(3)
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ImportError, match=r"relive\[minari\]"):
        relive.load_minari(NAME)


def test_damaged_metadata_is_named(data_format, root):
    write(data_format)
    file = root / NAME / "data" / "metadata.json"
    metadata = json.loads(file.read_text())
    del metadata["data_format"]
    for text, cause in [("{", "JSONDecodeError"), (json.dumps(metadata), "data_format")]:
        file.write_text(text)
        with pytest.raises(ValueError, match=f"{file.parent}.*{cause}"):
            relive.load_minari(NAME)


def test_a_truncated_file_is_named(data_format, root):
    write(data_format)
    for file in (root / NAME).rglob(f"*.{data_format}"):
        file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(ValueError, match=f"episode 0 of the Minari dataset {NAME}: .+"):
        relive.load_minari(NAME)


def test_a_malformed_episode_is_named_and_those_before_it_stay(data_format, root):
    write(data_format)
    if data_format == "arrow":
        shutil.rmtree(root / NAME / "data" / "2")
        cause = "FileNotFoundError"
    else:
        with h5py.File(root / NAME / "data" / "main_data.hdf5", "a") as file:
            file["episode_2/actions"].resize((5, 3))
        cause = r"actions have shape \[5, 3\], not \[6, 3\]"
    buffer = relive.ReplayBuffer()
    with pytest.raises(ValueError, match=f"episode 2 .*{cause}"):
        relive.load_minari(NAME, buffer)
    assert len(buffer) == 5


def test_the_convert_command(data_format, root):
    write(data_format)
    assert main(["convert", NAME, str(root / "converted")]) == 0
    converted, loaded = relive.load(root / "converted"), relive.load_minari(NAME)
    assert_same(converted[:].exclude("collector"), loaded[:].exclude("collector"))  # ids are random


def rewrite(root, key, values):
    with h5py.File(root / NAME / "data" / "main_data.hdf5", "a") as file:
        del file["episode_1"][key]
        file["episode_1"][key] = values


@pytest.mark.parametrize(
    ("space", "key", "values"),
    [
        (spaces.Box(0, 9, (1,), np.uint8), "observations", [[1], [300]]),
        (spaces.Box(0, 9, (1,), np.int64), "observations", [[1], [0.5]]),
        (spaces.Box(0, 9, (1,)), "observations", [[1], [1e300]]),
        (spaces.Box(0, 9, (1,)), "observations", [[1], [2**24 + 1]]),
        (spaces.Discrete(3), "actions", [np.nan]),
        (VECTOR, "rewards", [1e300]),
        (VECTOR, "terminations", [0.5]),
    ],
)
def test_a_value_that_the_declared_dtype_would_change_is_refused(root, space, key, values):
    write("hdf5", space, space)
    rewrite(root, key, np.array(values))
    with pytest.raises(ValueError, match=f"episode 1 .*{key}.* cannot represent"):
        relive.load_minari(NAME)


def test_rounding_is_announced_and_an_exact_conversion_is_not(root, recwarn):
    write("hdf5")
    rewrite(root, "actions", np.array([[0.5, 1, np.nan]]))
    assert relive.load_minari(NAME)["action"][4, :2].tolist() == [0.5, 1]
    assert not [each for each in recwarn if "rounded" in str(each.message)]
    rewrite(root, "actions", np.array([[0.1, 1, 0]]))
    with pytest.warns(UserWarning, match="were rounded: actions"):
        assert relive.load_minari(NAME)["action"].dtype == torch.float32

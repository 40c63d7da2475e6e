"""Run folders of format 2, whose settings also say how to make the environment.

Run as a script, this writes the fixture; it never replaces it.
"""

import csv
import json
import shutil
import tempfile
from pathlib import Path

import dict_envs
import pytest
import torch
import yaml

from relive.cli import main
from relive.training import load_policy

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-2" / "runs" / "dqn.zip"
WORDS = (
    "dqn FrozenLake-v1 env.map_name=8x8 env.is_slippery=false wrappers=TimeLimit(4) num_envs=2 "
    "total_frames=64 frames_per_batch=32 eval_interval=32 eval_episodes=1 hidden_sizes=8 "
    "batch_size=8 init_random_frames=32 optim_steps_per_batch=2 n_step=2"
)
NEW_KEYS = ("wrappers", "flatten_dicts", "tensorboard", "num_envs", "async_envs", "device")


@pytest.fixture(autouse=True)
def with_its_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def actions(folder):
    return load_policy(folder).predict(list(range(64))).tolist()


def test_it_acts_as_it_did_and_goes_on(tmp_path):
    shutil.unpack_archive(FIXTURE, tmp_path)
    assert actions(tmp_path) == json.loads((tmp_path / "behaviour.json").read_text())
    assert main(["train", "--resume", str(tmp_path), "total_frames=96"]) == 0
    with (tmp_path / "metrics.csv").open(newline="") as file:
        lines = [(line["frames"], line["episode_length"]) for line in csv.DictReader(file)]
    assert lines == [("32", "4.0"), ("64", "4.0"), ("96", "4.0")]


def test_a_dict_stays_flat_in_a_run_of_format_1_and_a_later_format_is_refused(tmp_path, capsys):
    def make():
        return dict_envs.Noise(dict_envs.ROBOT, dict_envs.STEERING)

    file = dict_envs.train("sac", make, tmp_path / "run", "flatten_dicts=true") / "config.yaml"
    old = {
        key: value for key, value in yaml.safe_load(file.read_text()).items() if key not in NEW_KEYS
    }
    file.write_text(yaml.safe_dump(old | {"format_version": 3}))
    assert main(["eval", str(file.parent)]) == 2
    assert "reads only up to 2; upgrade it" in capsys.readouterr().err
    file.write_text(yaml.safe_dump(old | {"format_version": 1}))
    dict_envs.relive(make, f"eval {file.parent} --episodes 1")
    dict_envs.relive(make, f"train --resume {file.parent} total_frames=60")
    assert yaml.safe_load(file.read_text())["flatten_dicts"] is True


if __name__ == "__main__" and not FIXTURE.exists():
    with tempfile.TemporaryDirectory() as directory:
        assert main(["train", *WORDS.split(), "--out", directory]) == 0
        Path(directory, "behaviour.json").write_text(json.dumps(actions(directory)))
        Path(directory, "curve.png").unlink()  # large, and drawn again from the metrics
        shutil.make_archive(FIXTURE.with_suffix(""), "zip", directory)

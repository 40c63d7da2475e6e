import json
import sys

import ale_py  # noqa: F401
import pytest
import torch
from helpers import assert_same

import relive
from relive.cli import main

BRIEF = (
    "total_frames=400 init_random_frames=400 optim_steps_per_batch=1 hidden_sizes=8 "
    "eval_episodes=1 eval_max_steps=5"
)


def test_real_frames_read_back_and_take_little_room():
    vector_env = pytest.importorskip("ale_py.vector_env")
    buffer = relive.TensorDictReplayBuffer(storage=relive.FrameStorage(2000, ndim=2))
    collector = relive.Collector(
        lambda: vector_env.AtariVectorEnv("breakout", 2, num_threads=1),
        frames_per_batch=200,
        total_frames=1000,
        replay_buffer=buffer,
        seed=0,
    )
    steps = torch.cat(list(collector), 1)
    assert steps["next", "done"].any()
    assert_same(buffer[:].exclude("index"), steps)
    assert buffer.stats()["bytes_held"] < 600 * 1000


def test_training_on_atari_uses_a_frame_storage(tmp_path, capsys):
    out = ["--out", str(tmp_path / "run")]
    assert main(["train", "dqn", "ALE/Seaquest-v5", *BRIEF.split(), *out]) == 0
    checkpoint = tmp_path / "run" / "checkpoint"
    assert '"FrameStorage"' in (checkpoint / "manifest.json").read_text()
    assert "clip_rewards: true" in (tmp_path / "run" / "config.yaml").read_text()
    assert main(["train", "--resume", *out]) == 0
    capsys.readouterr()
    assert main(["eval", out[1], "--episodes", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["env"] == "ALE/Seaquest-v5"


@pytest.mark.parametrize("missing", ["ale_py", "cv2"])
def test_without_the_extra_the_error_says_what_to_install(missing, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, missing, None)
    assert main(["train", "dqn", "ALE/Pong-v5"]) == 2
    assert "pip install 'relive[atari]'" in capsys.readouterr().err

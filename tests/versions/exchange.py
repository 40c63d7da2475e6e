"""Saves what Relive can store, or opens what was saved, perhaps by other library versions.

python tests/versions/exchange.py save FOLDER
python tests/versions/exchange.py open FOLDER...
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.extend(str(Path(__file__).parents[1] / name) for name in ("", "checkpoints", "training"))

import episode_buffer
import test_format_1 as kinds
import test_runs_of_format_1 as runs
import torch
from helpers import assert_same, seeded, steps

import relive
from relive.cli import main


def prefetching():
    buffer = episode_buffer.make_buffer(100, generator=seeded(1))
    for number in range(12):
        buffer.extend(episode_buffer.episode(number, 5 + number))
    buffer.sample()
    return buffer


def prioritized():
    storage = relive.LazyTensorStorage(20)
    buffer = relive.TensorDictPrioritizedReplayBuffer(
        0.7, 0.5, storage=storage, batch_size=6, prefetch=3, generator=seeded(2)
    )
    data = steps(25).update({"half": torch.arange(25).bfloat16(), "none": torch.ones(25, 0)})
    buffer.extend(data.update({"td_error": data["id"] + 1.0}).refine_names("time"))
    buffer.sample()
    return buffer


# Each has a generator and a queue of prefetched batches.
UNDER_WAY = {"prefetching": prefetching, "prioritized": prioritized}


def save(folder):
    for name, write in kinds.writers().items():
        write(folder / name)
    for name, make in UNDER_WAY.items():
        buffer = make()
        buffer.dumps(folder / name)
        torch.save(buffer.state_dict(), folder / f"{name}.pt")
        following = [buffer.sample().flatten_keys().to_dict() for _ in range(6)]
        torch.save(following, folder / f"{name}-following.pt")
    for algorithm in runs.ALGORITHMS:
        runs.train(algorithm, str(folder / "runs" / algorithm))


def open_buffers(folder):
    for name, make in kinds.CHECKPOINTS.items():
        kinds.assert_alike(relive.load(folder / "checkpoints" / name), make())
    for name, make in kinds.FILES.items():
        kinds.assert_alike(relive.attach(folder / "files" / name), make())
    (group := kinds.learner(0.0)).loads(folder / "checkpoints" / "group")
    assert group.state_dict()["model"]["weight"].tolist() == [[2, 2]]
    for name, make in UNDER_WAY.items():
        restored = make()
        restored.sample()
        restored.load_state_dict(torch.load(folder / f"{name}.pt", weights_only=False))
        for buffer in (relive.load(folder / name), restored):
            for expected in torch.load(folder / f"{name}-following.pt"):
                assert_same(buffer.sample().flatten_keys().to_dict(), expected)


def open_runs(folder):
    for algorithm in runs.ALGORITHMS:
        run = folder / "runs" / algorithm
        runs.test_its_policy_acts_as_it_did(run)
        runs.test_it_goes_on(run)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main(["eval", str(run), "--episodes", "1", "--json"]) == 0
        assert json.loads(printed.getvalue())["env"] in ("CartPole-v1", "Pendulum-v1")


def open_copy(folder):
    """A copy, since opening goes on to write."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(folder, Path(scratch, folder.name)))
        open_buffers(copy)
        open_runs(copy)


if __name__ == "__main__":
    for folder in sys.argv[2:]:
        print(sys.argv[1], folder, flush=True)
        {"save": save, "open": open_copy}[sys.argv[1]](Path(folder))

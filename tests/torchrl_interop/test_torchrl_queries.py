"""`query` and `export`, with TorchRL as the reference."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from tensordict import TensorDict
from torchrl import data

import relive
from relive import traj

pytestmark = pytest.mark.filterwarnings("ignore:No trajectory id entry")

CONDITIONS = [
    lambda t: None,
    lambda t: lambda trajectory: trajectory.id[0] % 2 == 0 and trajectory[1:].length > 1,
    lambda t: (t.total_reward > 25) & (t.length >= 3),
    lambda t: ~(t.reward.max() <= 12) | (t.id.first() == 6),
    lambda t: (t["next", "reward"] > 15).any() & (t.id != 17).all(),
    lambda t: (t.id.mean() < 14) & (t.id.last() > 4) & (t.id.min() < 9),
]


def steps(*shape, ids=False):
    number = torch.arange(torch.Size(shape).numel()).view(shape)
    after = {"reward": number.float(), "done": number % 4 == 1, "truncated": number % 7 == 6}
    records = {"id": number, "next": {key: value[..., None] for key, value in after.items()}}
    return TensorDict(
        records | ({"episode": -(number // 3), "step": number % 3} if ids else {}), shape
    )


def filled(library, records, storage=None, **options):
    storage = storage or library.LazyTensorStorage(14, ndim=records.ndim)
    buffer = library.TensorDictReplayBuffer(storage=storage, **options)
    for part in records.split(5, -1):
        buffer.extend(part)
    return buffer


def found(buffer, *arguments, **options):
    return [trajectory.id.tolist() for trajectory in buffer.query(*arguments, **options)]


def exporting(function):
    return SimpleNamespace(to_external=function)


IDS = exporting(lambda dataset: [int(record["id"]) for record in dataset])


@pytest.mark.parametrize("shape", [(11,), (20,), (2, 10)])
@pytest.mark.parametrize("ids", [False, True])
def test_queries_and_exports_agree_with_torchrl(shape, ids):
    ours, theirs = (filled(library, steps(*shape, ids=ids)) for library in (relive, data))
    for condition in CONDITIONS:
        assert found(ours, condition(traj)) == found(theirs, condition(data.traj))
    keys = {"trajectory_key": "episode", "step_key": "step"} if ids else {}
    by_index = exporting(lambda dataset: [int(dataset[n]["id"]) for n in range(len(dataset))])
    assert ours.export(IDS, **keys) == theirs.export(by_index, **keys)


@pytest.mark.parametrize("kind", ["ListStorage", "LazyStackStorage", "CompressedListStorage"])
def test_every_storage_gives_the_same_and_results_are_copies(kind):
    records, keys = steps(20, ids=True), {"trajectory_key": "episode", "step_key": "step"}
    plain = filled(relive, records)
    other = relive.TensorDictReplayBuffer(storage=getattr(relive, kind)(14))
    assert (other.query(), other.export(IDS, **keys)) == ([], [])
    other.extend(records[:10])
    other.extend(records[10:])
    for buffer in (plain, other):
        buffer.query()[0].data.zero_()
    for condition in CONDITIONS:
        assert found(other, condition(traj)) == found(plain, condition(traj))
    assert other.export(IDS, **keys) == plain.export(IDS, **keys)
    assert found(plain)[0] == [6, 7, 8]


def test_queries_see_transforms_and_exports_do_not():
    buffer = filled(relive, steps(6), transform=lambda batch: batch.set("id", -batch["id"]))
    assert found(buffer, traj.id.min() < -1) == [[-2, -3, -4, -5]]
    assert buffer.export(IDS) == [0, 1, 2, 3, 4, 5]


def test_two_expressions_can_be_compared():
    buffer = filled(relive, steps(7))
    assert found(buffer, traj.id.last() == traj.id.min()) == [[6]]
    assert found(buffer, (traj.id.mean() < traj.id).any()) == [[0, 1], [2, 3, 4, 5]]


def test_a_change_of_writer_ends_an_episode():
    buffer = filled(relive, steps(4))
    with ThreadPoolExecutor() as pool:
        pool.submit(buffer.extend, steps(6)[4:]).result()
    assert found(buffer) == [[0, 1], [2, 3], [4, 5]]


def test_dicts_can_be_queried_and_conditions_and_results_pickled():
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(9))
    buffer.extend(steps(6).to_dict())
    condition = pickle.loads(pickle.dumps(~traj.done.all() & (traj.length > 2)))
    (trajectory,) = pickle.loads(pickle.dumps(buffer.query(condition)))
    assert (trajectory["id"].tolist(), trajectory.total_reward) == ([2, 3, 4, 5], 14)


def read_on_another_thread(dataset):
    with ThreadPoolExecutor() as pool:
        pool.submit(dataset.__getitem__, 0).result()


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda b: b.query(trajectory_key="typo"), KeyError, "typo"),
        (lambda b: b.query(traj.typo.sum() > 0), KeyError, "typo"),
        (lambda b: b.query(traj.id > 0), TypeError, "each step"),
        (lambda b: b.query(traj.length), TypeError, "comparison"),
        (lambda b: b.query(1 < traj.length < 3), TypeError, "parentheses"),
        (lambda b: b.query()[0].typo, AttributeError, "typo"),
        (lambda b: (b.set_sampler(relive.ConsumingSampler()), b.query()), ValueError, "scatters"),
        (lambda b: b.export(print), TypeError, "to_external"),
        (lambda b: b.export(IDS, step_key="step"), ValueError, "together"),
        (lambda b: b.export(IDS, trajectory_key="step", step_key="step"), ValueError, "twice"),
        (lambda b: b.export(IDS, trajectory_key="id", step_key="episode"), ValueError, "negative"),
        (
            lambda b: b.export(IDS, trajectory_key="id", step_key=("next", "reward")),
            ValueError,
            "integer",
        ),
        (lambda b: b.export(exporting(lambda dataset: dataset))[0], RuntimeError, "within"),
        (lambda b: b.export(exporting(read_on_another_thread)), RuntimeError, "thread"),
    ],
)
def test_mistakes_name_their_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call(filled(relive, steps(6, ids=True)))

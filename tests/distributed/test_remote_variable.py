"""Text, JSON and ragged keys in shards, which run within this process."""

from functools import partial

import pytest
import torch
from ray_stand_in import Actor, StandIn
from rollout_records import FIELDS, filled, numbers_of, record, storage

import relive
from relive.distributed.server import shard
from relive.engine import transaction


@pytest.fixture(autouse=True)
def ray(monkeypatch):
    return StandIn().install(monkeypatch)


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("kind", [relive.ReplayBuffer, relive.TensorDictReplayBuffer])
def test_they_are_written_read_edited_and_saved(kind, shards, tmp_path):
    options = {"replay_buffer_cls": kind, "num_shards": shards, "batch_size": 16}
    with relive.RayReplayBuffer(storage=storage, **options) as buffer:
        index = buffer.extend([record(n) for n in range(6)])
        buffer.extend(filled(6, 6, kind)[:])
        numbers_of(buffer.sample())
        assert numbers_of(buffer[index.view(2, 3)]) == list(range(6))
        buffer.dumps(tmp_path, allow_pickle=False)
        edits = filled(100, kind=relive.ReplayBuffer)[:]
        buffer.update_(edits)
        assert numbers_of(buffer[:]) == list(range(100, 112)) and buffer["text"] == edits["text"]
        buffer.loads(tmp_path)
        assert sorted(numbers_of(buffer[:])) == list(range(12))


def test_one_text_stands_for_all_and_a_shard_that_lacks_a_key_has_nothing_there():
    with relive.RayReplayBuffer(
        storage=partial(relive.LazyTensorStorage, 8), num_shards=2
    ) as buffer:
        buffer.extend({"task": "same", "n": torch.arange(2)})
        tokens = torch.nested.nested_tensor([torch.ones(3)], layout=torch.jagged)
        buffer.extend({"task": "late", "n": [2], "note": ["a"], "tokens": tokens})
        batch = buffer[:]
        assert batch["n"].tolist() == [0, 2, 1] and batch["task"] == ["same", "late", "same"]
        assert batch["note"] == [None, "a", None]
        assert batch["tokens"].offsets().tolist() == [0, 0, 3, 3]


class Killed(BaseException):
    pass


def die(*_, **__):
    raise Killed


@pytest.mark.parametrize("when", ["before the commit", "before the answer"])
def test_a_shard_that_dies_in_a_write_that_evicts_has_it_once(when, tmp_path, monkeypatch):
    answer, fuse = Actor._answer, pytest.MonkeyPatch()

    def restarting(actor, *call):
        """As Ray does: a new instance gets the call again."""
        try:
            return answer(actor, *call)
        except Killed:
            fuse.undo()
            deaths.append(actor)
            actor._instance = type(actor._instance)()
            return answer(actor, *call)

    monkeypatch.setattr(Actor, "_answer", restarting)
    options, deaths = {"scratch_dir": tmp_path, "fields": FIELDS, "max_bytes": 8192}, []
    with relive.RayReplayBuffer(storage=partial(relive.LazyMemmapStorage, 99, **options)) as buffer:
        buffer.extend([record(n, 100) for n in range(4)])
        place = (transaction, "_commit") if when == "before the commit" else (shard, "Reply")
        fuse.setattr(*place, die)
        index = buffer.extend([record(n, 100) for n in (4, 5)])
        assert numbers_of(buffer[index], 100) == [4, 5] and len(deaths) == 1
        assert buffer.write_count == 6 > len(buffer)
        assert numbers_of(buffer[:], 100) == list(range(6))[-len(buffer) :]

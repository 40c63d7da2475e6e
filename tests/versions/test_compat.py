"""What differs between versions gives the same results on each."""

import ctypes
import os
import traceback

import pytest
import safetensors.torch
import torch
from helpers import assert_same, assert_whole, run_in_process, seeded, steps
from tensordict import TensorDict

import relive
from relive.records import tensordicts
from relive.runtime import compat
from relive.training.background.broadcast import Broadcast


def test_a_note_is_printed_with_the_cause_that_the_exception_had():
    error = ValueError("what")
    error.__cause__ = KeyError("why")
    compat.add_note(error, "where")
    printed = "".join(traceback.format_exception(error))
    assert all(word in printed for word in ("what", "why", "where"))
    assert error.__notes__ == ["where"]


@pytest.mark.parametrize("in_libc", [True, False])
def test_memory_is_shared_where_python_lacks_memfd_create(in_libc, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    if not in_libc:
        monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: object())
    with open(compat.memfd_create("test"), "rb") as file:
        place = os.readlink(f"/proc/self/fd/{file.fileno()}")
        assert place.startswith("/memfd:test" if in_libc else "/dev/shm/")
        assert place.endswith("(deleted)") and not os.get_inheritable(file.fileno())
    buffer, board = relive.ReplayBuffer(relive.LazyTensorStorage(9), shared=True), Broadcast()
    run_in_process(lambda: (buffer.extend(steps(3)), board.publish(b"done")))
    assert (len(buffer), board.read_new()) == (3, b"done")
    board.close()


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "low", "high"),
    [
        (torch.rand_like, (), {"requires_grad": True}, 0, 1),
        (torch.randn_like, (), {"dtype": torch.float64}, -6, 6),
        (torch.randint_like, (3,), {}, 0, 2),
        (torch.randint_like, (2, 5), {"dtype": torch.int8}, 2, 4),
        (torch.randint_like, (), {"low": 2, "high": 5}, 2, 4),
    ],
)
def test_a_draw_from_a_generator_is_the_one_that_its_seed_gives(function, args, kwargs, low, high):
    model = torch.ones(8, 50).T
    drawn = compat.draw(function, seeded(3), (model, *args), kwargs)
    torch.manual_seed(3)
    usual = function(model, *args, **kwargs)
    assert_same(drawn, usual)
    assert (drawn.stride(), drawn.requires_grad) == (usual.stride(), usual.requires_grad)
    assert low <= drawn.min() < drawn.max() <= high


def test_tensors_are_serialized_as_safetensors_does_it():
    tensors = {
        "a": torch.arange(6).view(2, 3),
        "b": torch.ones(3).bfloat16(),
        "c": torch.ones(0, 2),
    }
    assert compat.serialize_tensors(tensors) == safetensors.torch.save(tensors)


def test_writing_and_sampling_take_the_fast_paths(monkeypatch):
    assert tensordicts.DICT_HOLDER is TensorDict
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(9), batch_size=4)
    buffer.extend(steps(2))
    data = steps(3, 2)
    with monkeypatch.context() as slow:
        for name in ("__init__", "set", "items", "keys"):
            slow.setattr(TensorDict, name, None)
        buffer.extend(data)
        batch = buffer.sample()
    assert_whole(batch)
    batch.set("later", torch.ones(4)).batch_size = []
    assert batch.set("scalar", torch.ones(()))["scalar"] == 1

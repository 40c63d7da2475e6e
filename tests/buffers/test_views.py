"""Views are checked as those of one tensor are: for overlap, and by autograd."""

import copy
import io
import pickle

import pytest
import torch
from helpers import steps

from relive import LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer, TensorStorage

SHIFTS = {
    "by key": lambda b: b["id"].__setitem__(slice(1, None), b["id"][:-1]),
    "copy": lambda b: b["id"][1:].copy_(b["id"][:-1]),
    "out": lambda b: torch.add(b["id"][:-1], 0, out=b["id"][1:]),
    "from a slice": lambda b: b["id"][1:].copy_(b[:-1]["id"]),
}


def numbered(storage, data):
    buffer = TensorDictReplayBuffer(storage=storage(8))
    buffer.extend(data)
    return buffer


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_key_that_shares_its_rows_shifts_onto_itself(tensor_storage, mode):
    buffer = numbered(tensor_storage, steps(6))
    with mode():
        buffer["id"][1:] = buffer["id"][:-1]
        assert buffer["id"].tolist() == [0, 0, 1, 2, 3, 4]
        earlier = buffer[:]["id"][:-2]
        buffer["id"][2:] = earlier
    assert buffer["id"].tolist() == [0, 0, 0, 0, 1, 2]


@pytest.mark.parametrize(
    "shift",
    [
        *SHIFTS.values(),
        lambda b: b[1:]["id"].copy_(b[:-1]["id"]),
        lambda b: b[2:4]["id"].copy_(b[1:3]["id"]),
        lambda b: b[1:3].update_(b[2:4]),
        lambda b: b.storage[:]["id"][1:].add_(b[:]["id"][:-1]),
    ],
)
def test_torch_refuses_dense_views_that_overlap(tensor_storage, shift):
    buffer = numbered(tensor_storage, steps(6).select("id"))
    with pytest.raises(RuntimeError, match="single memory location"):
        shift(buffer)
    assert buffer["id"].tolist() == [0, 1, 2, 3, 4, 5]


def test_what_is_made_of_a_key_is_a_plain_tensor(tensor_storage):
    buffer, file = numbered(tensor_storage, steps(6)), io.BytesIO()
    _, view = buffer["id"][1:], buffer["id"]
    torch.save(view, file)
    saved = torch.load(io.BytesIO(file.getvalue()))
    for made in (
        view + 0,
        view.clone(),
        copy.deepcopy(view),
        pickle.loads(pickle.dumps(view)),
        saved,
    ):
        assert type(made) is torch.Tensor
        assert made.tolist() == [0, 1, 2, 3, 4, 5]
    assert repr(view) == "tensor([0, 1, 2, 3, 4, 5])"


OVERWRITES = {
    "a lap": lambda b: b.extend(steps(8, 6)),
    "assignment": lambda b: b.__setitem__(0, steps(1, 9)[0]),
    "a key": lambda b: b.set_at_("observation", torch.zeros(5), 0),
    "another view": lambda b: b[:2]["observation"].zero_(),
    "after empty": lambda b: (b.empty(), b.extend(steps(1, 9))),
}


@pytest.mark.parametrize("overwrite", OVERWRITES)
@pytest.mark.parametrize("take", [lambda b: b["observation"], lambda b: b[:3]["observation"]])
def test_autograd_notices_that_a_view_was_overwritten(tensor_storage, take, overwrite):
    buffer, weight = numbered(tensor_storage, steps(6)), torch.ones(5, requires_grad=True)
    loss = (take(buffer) * weight).sum()
    OVERWRITES[overwrite](buffer)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autograd_notices_writes_to_wrapped_tensors():
    data, weight = torch.ones(4), torch.ones(4, requires_grad=True)
    loss = (data * weight).sum()
    ReplayBuffer(TensorStorage(data)).add(torch.tensor(5.0))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_writes_that_leave_a_view_alone_leave_its_gradient_alone(tensor_storage):
    buffer, weight = numbered(tensor_storage, steps(6)), torch.ones(5, requires_grad=True)
    loss = (buffer["observation"] * weight).sum()
    buffer.extend(steps(2, 6))
    buffer["id"] = torch.zeros(8, dtype=torch.int64)
    loss.backward()
    assert torch.equal(weight.grad, steps(6)["observation"].sum(0))


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64, torch.float8_e5m2])
@pytest.mark.parametrize("inference", [False, True])
def test_strided_tensors_of_any_dtype_take_every_write(dtype, inference):
    def records(*values):
        return torch.tensor(values)[:, None, None].expand(-1, 2, 3).to(dtype)

    with torch.inference_mode(inference):
        data = torch.zeros(4, 3, 2, dtype=dtype).transpose(1, 2)
    buffer = ReplayBuffer(TensorStorage(data))
    buffer.extend(records(1, 2, 3))
    buffer.extend(records(4, 5, 6))
    buffer[[2, 2]] = records(7, 8)
    assert buffer[[0, 1, 2, 3]].float()[:, 0, 0].tolist() == [5, 6, 8, 4]
    buffer.extend(records(0, 0, 1, 2, 3, 4))
    assert data.float()[:, 1, 2].tolist() == [1, 2, 3, 4]


def test_a_key_goes_into_a_compiled_graph(tensor_storage):
    buffer = numbered(tensor_storage, steps(6))
    double = torch.compile(lambda values: values[1:] * 2, backend="aot_eager", fullgraph=True)
    for _ in range(2):
        ids = buffer["id"]
        assert double(ids).tolist() == [2, 4, 6, 8, 10]
    for _ in range(2):
        ids = buffer["id"][:3]
        assert double(ids).tolist() == [2, 4]


def test_a_small_view_is_saved_and_sent_apart_from_a_large_one():
    buffer = ReplayBuffer(LazyTensorStorage(10_000))
    buffer.extend(torch.zeros(10_000))
    whole = buffer[:]
    assert len(pickle.dumps(buffer[:4])) < 1000
    buffer[:4].share_memory_()
    whole[50] = 7
    assert buffer[50] == 7

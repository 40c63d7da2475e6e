"""What a write accepts, and that a refused one names its cause and changes nothing."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from helpers import assert_same, assert_whole, steps
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import LazyStackedTensorDict, NonTensorStack, TensorDict, tensorclass

from relive import (
    LazyMemmapStorage,
    LazyTensorStorage,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    TensorDictReplayBuffer,
)

Pair = namedtuple("Pair", "left right")


@tensorclass
class Step:
    observation: torch.Tensor
    reward: torch.Tensor


def buffer_of(first, capacity=4):
    buffer = ReplayBuffer(storage=LazyTensorStorage(capacity))
    buffer.extend(first)
    return buffer


@pytest.mark.parametrize(
    "wrap",
    [
        lambda a, b: a,
        lambda a, b: (a, b),
        lambda a, b: Pair(a, {"b": b}),
        lambda a, b: {"a": a, 3: [b, (a,)]},
        lambda a, b: TensorDict({"a": a, "deep": {"b": b, "none": {}}}, [len(a)]),
    ],
)
def test_records_come_back_in_the_structure_they_were_written_in(tensor_storage, wrap):
    a, b = torch.randn(6, 2), torch.arange(6)
    buffer = ReplayBuffer(storage=tensor_storage(10))
    buffer.extend(wrap(a[:3], b[:3]))
    buffer.extend(wrap(a[3:], b[3:]))
    batch, info = buffer.sample(8, True)
    assert_same(batch, wrap(a[info["index"]], b[info["index"]]))


def test_tensorclasses(any_storage):
    data = Step(torch.randn(3, 2), torch.arange(3.0), batch_size=[3])
    buffer = ReplayBuffer(storage=any_storage(5))
    buffer.extend(data)
    buffer.add(data[0])
    batch, info = buffer.sample(9, True)
    assert isinstance(batch, Step)
    assert torch.equal(batch.observation, data.observation[info["index"] % 3])


def test_nested_batch_sizes_survive():
    agents = TensorDict({"action": torch.randn(4, 3, 2)}, [4, 3])
    batch = buffer_of(TensorDict({"agents": agents}, [4])).sample(7)
    assert (batch.batch_size, batch["agents"].batch_size) == ((7,), (7, 3))


@pytest.mark.parametrize(
    "dtype",
    [
        *(
            torch.bool,
            torch.uint8,
            torch.int8,
            torch.int16,
            torch.uint16,
            torch.int32,
            torch.uint64,
        ),
        *(torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn, torch.complex64),
    ],
)
@pytest.mark.parametrize("width", [0, 1, 3, 9, 17, 35, 70, 300])
def test_every_dtype_and_size_reads_back_exactly(dtype, width):
    values = torch.randint(0, 100, (4, width)).to(dtype)
    buffer = buffer_of({"flag": torch.ones(4, dtype=torch.bool), "values": values})
    for read in (buffer[[0, 1, 2, 3]]["values"], buffer["values"]):
        assert read.dtype == dtype
        assert read.tolist() == values.tolist()


def test_fields_of_every_byte_length_stay_apart():
    data = {f"f{n}": torch.randint(0, 256, (4, n), dtype=torch.uint8) for n in range(1, 270)}
    assert_same(buffer_of(data)[[0, 1, 2, 3]], data)


def test_numpy_and_python_values():
    buffer = ReplayBuffer(storage=LazyTensorStorage(5))
    first = {"a": np.ones(2, np.float32), "r": 0.5, "n": 3, "done": False, "d": np.float64(0.1)}
    buffer.add(first)
    buffer.add(first | {"done": True})
    buffer.add({"a": [2, 3], "r": 1, "n": np.int8(4), "done": np.True_, "d": 0.1})
    buffer.add(first | {"a": np.array([5.0, 4.0], ">f8")[::-1]})
    expected = {
        "a": torch.tensor([[1.0, 1], [1, 1], [2, 3], [4, 5]]),
        "r": torch.tensor([0.5, 0.5, 1, 0.5]),
        "n": torch.tensor([3, 3, 4, 3]),
        "done": torch.tensor([False, True, True, False]),
        "d": torch.full((4,), 0.1, dtype=torch.float64),
    }
    assert_same(buffer[:], expected)


def test_lists_and_lazy_stacks_of_tensordicts(any_storage):
    buffer = TensorDictReplayBuffer(storage=any_storage(10))
    buffer.extend(list(steps(3).unbind(0)))
    buffer.extend(LazyStackedTensorDict(*steps(3, 3).unbind(0)))
    assert buffer["id"].tolist() == list(range(6))
    assert_whole(buffer.sample(10))


def test_a_lazy_stack_cannot_hide_a_key():
    data = LazyStackedTensorDict(steps(1)[0], steps(1)[0].set("rare", 1))
    with pytest.raises(ValueError, match="rare"):
        buffer_of(data)


def test_lazily_negated_and_expanded_tensors_are_stored_by_value():
    buffer = buffer_of(torch.zeros(1))
    buffer.extend(torch.tensor([1 + 2j]).conj().imag)
    buffer.extend(torch.tensor([7.0]).expand(2))
    assert buffer[:].tolist() == [0, -2, 7, 7]


def test_a_buffer_can_be_written_from_its_own_views():
    buffer = buffer_of(torch.arange(100), 100)
    buffer[1:] = buffer[:-1]
    assert buffer[:].tolist() == [0, *range(99)]
    buffer.add(torch.tensor(-1))
    buffer.extend(buffer[:50])
    assert buffer[:51].tolist() == [-1, -1, *range(49)]


def test_gradients_are_detached_and_the_input_is_left_alone(any_storage):
    weights = torch.nn.Parameter(torch.ones(3))
    data = TensorDict({"a": weights * 2, "b": weights}, [3])
    buffer = TensorDictReplayBuffer(storage=any_storage(9))
    for _ in range(2):
        buffer.extend(data)
        buffer.add(data[0])
    assert not buffer.sample(20).requires_grad
    assert set(data.keys()) == {"a", "b"}
    assert data["a"].requires_grad


def test_a_later_key_is_zero_wherever_it_was_not_written(tensor_storage):
    buffer = TensorDictReplayBuffer(storage=tensor_storage(3))
    buffer.extend(steps(2))
    buffer.extend(steps(2, 2).set(("info", "bonus"), torch.tensor([5.0, 6.0])))
    assert buffer["info", "bonus"].tolist() == [6, 0, 5]
    buffer.extend(steps(2, 4))
    assert buffer["info", "bonus"].tolist() == [6, 0, 0]
    assert_whole(buffer[:])


GOOD = {
    "x": torch.zeros(2, 3),
    "count": torch.zeros(2, dtype=torch.uint8),
    "deep": {"flag": torch.ones(2) > 0},
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(2, 4)}, r"'x' has shape \[3\] in each record; got \[4\]"),
        ({"x": torch.zeros(3, 3)}, r"'count' has leading shape \[2\], but key 'x' has \[3\]"),
        ({"x": torch.tensor(1.0)}, "'x' needs 1 leading"),
        ({"x": {"y": torch.zeros(2)}}, "'x' is a tensor; got a mapping"),
        ({"x": torch.full((2, 3), 1e300, dtype=torch.float64)}, "'x' holds float32.*1e.300"),
        ({"x": torch.zeros(2, 3, dtype=torch.complex64)}, "'x' holds float32; got complex64"),
        ({"x": torch.zeros(2, 3).to_sparse()}, "'x' must be a dense"),
        ({"x": torch.zeros(2, 3, device="meta")}, "'x' must be a dense"),
        ({"new": NonTensorStack(1j, 2j)}, "'new' holds text, bytes or None; got complex"),
        ({"x": "text"}, "'x' is a tensor; got text"),
        ({"x": np.array([[None, 1, 2]] * 2)}, "'x' is not an array of numbers"),
        ({"count": torch.tensor([1, 0.75])}, "'count' holds uint8.*0.75"),
        ({"count": torch.tensor([1, 300])}, "'count' holds uint8.*300"),
        ({"count": torch.tensor([1, -1], dtype=torch.int8)}, "'count' holds uint8.*-1"),
        ({"count": torch.tensor([1, torch.nan])}, "'count' holds uint8.*nan"),
        ({"deep": {"flag": torch.tensor([0, 2])}}, r"\('deep', 'flag'\) holds bool.*2"),
        ({"deep": {}}, r"lacks key \('deep', 'flag'\)"),
        ({"deep": {}, "new": torch.zeros(2)}, r"lacks key \('deep', 'flag'\)"),
    ],
)
def test_a_refused_write_names_its_cause_and_changes_nothing(tensor_storage, change, message):
    buffer = ReplayBuffer(storage=tensor_storage(3))
    buffer.extend(GOOD)
    before = buffer.state_dict()
    with pytest.raises((ValueError, TypeError), match=message):
        buffer.extend(GOOD | change)
    assert_same(buffer.state_dict(), before)
    assert buffer.extend(GOOD).tolist() == [2, 0]


def test_a_refused_first_write_fixes_no_fields():
    buffer = ReplayBuffer(storage=LazyTensorStorage(3))
    for bad in ([], {}, torch.zeros(0, 2), steps(1)[0], [torch.zeros(1), torch.zeros(2)]):
        with pytest.raises(ValueError):
            buffer.extend(bad)
    assert buffer.extend(torch.ones(2, 7)).tolist() == [0, 1]


@pytest.mark.parametrize("data", [torch.zeros(2), (torch.zeros(2),)])
def test_tensordict_buffers_refuse_data_without_keys(any_storage, data):
    with pytest.raises(ValueError, match="TensorDicts"):
        TensorDictReplayBuffer(storage=any_storage(3)).extend(data)


def test_data_that_contains_itself_is_refused():
    data = {}
    data["again"] = data
    with pytest.raises(ValueError, match="nested"):
        ReplayBuffer(storage=LazyTensorStorage(3)).add(data)


@pytest.mark.parametrize(
    ("kind", "error"), [(LazyTensorStorage, MemoryError), (LazyMemmapStorage, OSError)]
)
def test_a_buffer_too_large_for_the_machine_states_its_size(kind, error):
    buffer = ReplayBuffer(storage=kind(10**9))
    with pytest.raises(error, match=r"1,000,000\.00 GB"):
        buffer.add(torch.zeros(10**6, dtype=torch.uint8))
    assert len(buffer) == 0


anything = st.recursive(
    st.none()
    | st.integers()
    | st.floats()
    | st.text(max_size=2)
    | st.slices(5)
    | st.lists(st.integers(0, 3), max_size=3).map(torch.ones)
    | st.lists(st.integers(-(2**63), 2**63 - 1), max_size=3).map(torch.tensor),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["x", "y", 0]), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(anything, anything, st.sampled_from(["add", "extend", "set", "priority", "get"]))
def test_any_call_works_or_raises_cleanly(first, second, method):
    buffer = PrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(4))
    buffer.extend({"x": torch.ones(3, 2)})
    before = buffer.state_dict()
    calls = {
        "add": lambda: buffer.add(first),
        "extend": lambda: buffer.extend(first),
        "set": lambda: buffer.__setitem__(first, second),
        "priority": lambda: buffer.update_priority(first, second),
        "get": lambda: buffer[first],
    }
    try:
        calls[method]()
    except (ValueError, TypeError, LookupError):
        assert_same(buffer.state_dict(), before)
    else:
        assert buffer[:]["x"].shape == (len(buffer), 2)

"""No storage changes a value or drops a key unnoticed, whatever the input and torch's modes."""

from collections import OrderedDict, UserDict, defaultdict, namedtuple

import numpy as np
import pytest
import torch
from helpers import assert_same, default_dtype, steps
from tensordict import TensorDict, lazy_stack, tensorclass

import relive
from relive import ReplayBuffer, TensorDictReplayBuffer

LISTS = [relive.ListStorage, relive.LazyStackStorage, relive.CompressedListStorage]
list_storages = pytest.mark.parametrize("storage", LISTS)
storages = pytest.mark.parametrize("storage", [relive.LazyTensorStorage, *LISTS])
buffers = pytest.mark.parametrize("kind", [ReplayBuffer, TensorDictReplayBuffer])
pytestmark = pytest.mark.filterwarnings("ignore:.*(beta state|prototype stage)")


def read_only():
    array = np.arange(3.0)
    array.flags.writeable = False
    return array


def in_inference_mode():
    with torch.inference_mode():
        return torch.arange(3.0)


DENSE = {
    "flipped": lambda: np.arange(6, dtype=np.uint8).reshape(2, 3)[:, ::-1],
    "read-only": read_only,
    "big-endian": lambda: np.arange(3, dtype=">i4"),
    "0-d": lambda: np.array(2.5),
    "broadcast": lambda: np.broadcast_to(np.arange(2), (3, 2)),
    "one field": lambda: np.array([(1, 2.5), (3, 4.5)], "u1, f4")["f1"],
    "uint64": lambda: np.array([2**64 - 1], np.uint64),
    "conjugate": lambda: torch.tensor([1 + 2j]).conj(),
    "negative": lambda: torch.tensor([1 + 2j]).conj().imag,
    "expanded": lambda: torch.tensor([7.0]).expand(3),
    "with grad": lambda: torch.ones(2, requires_grad=True) * 2,
    "inference": in_inference_mode,
}
ODD = {
    "text": lambda: np.array(["a", "bc"]),
    "bytes": lambda: np.array([b"a", b"bc"]),
    "objects": lambda: np.array([None, "a"]),
    "dates": lambda: np.array(["2020-01-02"], "M8[D]"),
    "durations": lambda: np.array([3, 4], "m8[s]"),
    "structured": lambda: np.array([(1, 2.5), (3, 4.5)], "u1, f4"),
    "masked": lambda: np.ma.array([1, 2], mask=[False, True]),
    "long double": lambda: np.array([1], np.longdouble) / 3,
    "sparse": lambda: torch.eye(2).to_sparse(),
    "compressed rows": lambda: torch.eye(2).to_sparse_csr(),
    "nested": lambda: torch.nested.nested_tensor([[1.0], [2.0, 3.0]], layout=torch.jagged),
}


def plain(value):
    if isinstance(value, TensorDict):  # what tensordict makes of a structured array
        return list(zip(*map(plain, value.values()), strict=True))
    if isinstance(value, list):  # text, from a tensor storage
        return value
    if isinstance(value, torch.Tensor) and value.is_nested:
        return [row.tolist() for row in value.unbind()]
    return (value.to_dense() if isinstance(value, torch.Tensor) else value).tolist()


def entry_of(batch, number):
    return batch[number]["o"] if hasattr(batch, "batch_size") else batch["o"][number]


@storages
@buffers
@pytest.mark.parametrize("name", DENSE | ODD)
def test_any_array_comes_back_exactly_or_is_refused_when_written(storage, kind, name):
    make, buffer = (DENSE | ODD)[name], kind(storage=storage(4))
    as_tensordict = storage is relive.LazyStackStorage or kind is TensorDictReplayBuffer
    no_tensor_holds_it = as_tensordict and name in ("masked", "long double")
    is_text = name in ("text", "bytes", "objects")
    if no_tensor_holds_it or (name in ODD and not is_text and storage is relive.LazyTensorStorage):
        with pytest.raises(TypeError, match="key 'o'"):
            buffer.add({"o": make()})
        assert len(buffer) == 0
        return
    buffer.add({"o": make()})
    buffer.extend([{"o": make()}])
    state = buffer.state_dict()
    buffer.empty()
    buffer.load_state_dict(state)
    for value in (buffer[0]["o"], entry_of(buffer.sample(3), 2), entry_of(buffer[:], 1)):
        assert plain(value) == plain(make())
        assert not getattr(value, "requires_grad", False)


@pytest.mark.parametrize("storage", [relive.ListStorage, relive.CompressedListStorage])
@pytest.mark.parametrize("name", ["text", "dates", "durations", "structured", "masked", "objects"])
def test_a_batch_of_odd_values_is_taken_apart_and_stacked_again(storage, name):
    buffer = ReplayBuffer(storage=storage(4))
    buffer.extend({"o": ODD[name](), "none": {}})
    batch = buffer[:]
    values = np.array(batch["o"]) if type(batch["o"]) is list else batch["o"]
    assert (values.tolist(), batch["none"]) == (ODD[name]().tolist(), {})


def test_a_date_is_not_taken_for_its_bytes():
    buffer = ReplayBuffer(storage=relive.LazyTensorStorage(4))
    buffer.add(torch.zeros(8, dtype=torch.uint8))
    with pytest.raises(TypeError, match="datetime64"):
        buffer.add(np.datetime64("2020-01-02"))


@list_storages
@buffers
def test_changing_a_batch_or_a_written_one_changes_no_record(storage, kind):
    buffer, given, scores = kind(storage=storage(4)), {"a": np.ones((2, 1))}, torch.ones(2)
    buffer.extend(given)
    buffer["score"] = scores
    buffer[0] = {"only here": torch.ones(1)}  # so that the records do not stack
    given["a"] += 1
    scores += 1
    for record in buffer.sample(9):
        record["a"] += 1
        record["score"] += 1
    assert [(r["a"].item(), r["score"].item()) for r in buffer.storage] == [(1, 1)] * 2


@storages
@buffers
@pytest.mark.parametrize("pack", [TensorDict.to_dict, lambda data: data])
@pytest.mark.parametrize("index", [1, slice(1, 3), torch.tensor([3, 0]), torch.arange(4) > 1])
def test_an_edit_keeps_the_keys_that_it_lacks(storage, kind, pack, index):
    buffer, expected = kind(storage=storage(5)), steps(4)
    buffer.extend(pack(steps(4)))
    patch = steps(4, 50).select("id", ("next", "reward"))[index]
    expected[index] = patch
    buffer[index] = patch.to_dict() if kind is ReplayBuffer else patch
    for key, values in expected.items(include_nested=True, leaves_only=True):
        assert torch.equal(buffer[key], values), key


@tensorclass
class Turn:
    tokens: torch.Tensor
    reward: torch.Tensor


@list_storages
def test_edits_reach_into_tuples_tensorclasses_and_lazy_stacks(storage):
    ragged = lazy_stack([TensorDict(tokens=torch.ones(n), reward=0.0) for n in (1, 2)])
    buffer = ReplayBuffer(storage=storage(3))
    buffer.extend([({"a": 1, "b": 2}, 3), Turn(torch.ones(2), torch.zeros(())), ragged])
    buffer[0] = ({"a": 4}, 5)
    buffer[1] = {"reward": 6.0}
    buffer[2] = {"reward": torch.tensor([7.0, 8.0])}
    assert buffer[0] == ({"a": 4, "b": 2}, 5)
    assert (buffer[1].tokens.tolist(), buffer[1].reward) == ([1, 1], 6)
    assert [(len(turn["tokens"]), turn["reward"]) for turn in buffer[2]] == [(1, 7), (2, 8)]
    assert ragged["reward"].tolist() == [0, 0]


@list_storages
def test_an_episode_is_edited_by_entries_of_its_length_or_replaced_whole(storage):
    buffer = TensorDictReplayBuffer(storage=storage(2))
    buffer.extend([steps(2), steps(3)])
    buffer[:] = [{"id": torch.tensor([5, 6])}, {"text": "three"}]
    for wrong in ({"id": torch.arange(3)}, steps(3).select("id")):
        with pytest.raises(ValueError, match=r"'id' has shape \[3\].*batch size \[2\]"):
            buffer[:] = [wrong, {"text": "other"}]
    assert (buffer[0]["id"].tolist(), buffer[0].batch_size) == ([5, 6], (2,))
    assert (buffer[1]["text"], buffer[1]["id"].tolist()) == ("three", [0, 1, 2])
    buffer[0] = steps(4)
    assert_same(buffer[0].exclude("index"), steps(4))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.float32, 2**24 + 1),
        (torch.float32, torch.tensor(2**24 + 1, dtype=torch.int32)),
        (torch.float64, 2**53 + 1),
        (torch.bfloat16, 257),
        (torch.float16, 1e5),
        (torch.float8_e4m3fn, float("inf")),
        (torch.complex64, 1e300j),
        (torch.complex64, 1e300),
        (torch.int64, 2**63),
        (torch.int64, 2.0**63),
        (torch.int64, 2**64),
        (torch.int64, float("nan")),
        (torch.uint64, -1),
        (torch.uint64, 2.0**64),
        (torch.bool, float("nan")),
        (torch.bool, 0.5),
    ],
)
def test_a_value_that_its_field_would_change_is_refused(dtype, value):
    buffer = ReplayBuffer(storage=relive.LazyTensorStorage(4))
    buffer.add({"x": torch.zeros((), dtype=dtype)})
    with pytest.raises((TypeError, ValueError), match="key 'x'"):
        buffer.add({"x": value})
    with pytest.raises((TypeError, ValueError), match="key 'x'"):
        buffer.extend([{"x": value}, {"x": 1.0}])
    if not isinstance(value, torch.Tensor):
        with pytest.raises((TypeError, ValueError), match="key 'x'"):
            buffer.extend({"x": [1.0, value]})
    assert len(buffer) == 1


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (torch.float32, [2**40, -(2**24), float("inf"), 0.5]),
        (torch.uint64, [2**64 - 1, 1]),
        (torch.int64, [2**62 + 1, True]),
    ],
)
def test_values_that_their_field_holds_are_accepted(dtype, values):
    buffer = ReplayBuffer(storage=relive.LazyTensorStorage(20))
    buffer.add({"x": torch.zeros((), dtype=dtype)})
    buffer.extend({"x": values})
    buffer.extend([{"x": value} for value in values])
    assert buffer["x"].tolist() == [0, *values, *values]


MIXED = [
    [2**24 + 1, 0.5],
    [1e300, 0.5],
    [2**63, 1],
    [torch.tensor(2**24 + 1), torch.tensor(0.5)],
    [np.uint64(2**63 + 1), np.int8(1)],
    [np.float64(0.1), 0.1],
    [2**70, 1],
]


@pytest.mark.parametrize("values", MIXED, ids=str)
def test_collating_unlike_dtypes_changes_no_value(values):
    buffer = ReplayBuffer()
    buffer.extend([{"x": value} for value in values])
    batch = buffer[:]["x"]
    expected = [value.item() if hasattr(value, "item") else value for value in values]
    assert (batch if type(batch) is list else batch.tolist()) == expected


@pytest.mark.parametrize("values", MIXED[:5], ids=str)
def test_collating_tensordicts_of_unlike_dtypes_changes_no_value(values):
    buffer = TensorDictReplayBuffer()
    buffer.extend([{"deep": {"x": value}} for value in values])
    expected = [value.item() if hasattr(value, "item") else value for value in values]
    assert buffer["deep", "x"].tolist() == expected


def test_namedtuples_with_their_fields_in_another_order_are_refused():
    ours, theirs = namedtuple("Ours", "a b"), namedtuple("Theirs", "b a")
    buffer = ReplayBuffer(storage=relive.LazyTensorStorage(4))
    buffer.add(ours(1, 2))
    buffer.add((3, 4))
    for write in (
        lambda: buffer.add(theirs(1, 2)),
        lambda: buffer.extend([ours(1, 2), theirs(1, 2)]),
    ):
        with pytest.raises(ValueError, match="has the fields"):
            write()
    assert buffer[:].a.tolist() == [1, 3]


def test_an_empty_dict_that_only_a_later_item_has_is_kept():
    buffer = ReplayBuffer(storage=relive.LazyTensorStorage(4))
    buffer.extend([{"a": 1}, {"a": 2, "info": {}}])
    assert buffer[1]["info"] == {}


@list_storages
def test_changing_sampled_text_changes_no_record(storage):
    buffer = TensorDictReplayBuffer(storage=storage(4))
    buffer.add({"o": np.array(["a", "b"])})
    buffer.sample(2)[0]["o"][:] = "z"
    assert buffer[0]["o"].tolist() == ["a", "b"]


def test_a_record_that_a_writer_picks_does_not_keep_its_batch_in_memory():
    writer = relive.TensorDictMaxValueWriter("id")
    buffer = TensorDictReplayBuffer(storage=relive.ListStorage(1), writer=writer)
    buffer.extend(steps(50))
    assert buffer[0]["pixels"].untyped_storage().nbytes() == 400


class Attributes(dict):
    def __init__(self, name, **entries):
        super().__init__(entries)
        self.__dict__ = self


@pytest.mark.parametrize(
    "make",
    [
        lambda a: OrderedDict(a=a),
        lambda a: defaultdict(list, a=a),
        lambda a: UserDict(a=a),
        lambda a: Attributes("name", a=a),
    ],
)
def test_a_transform_gets_a_copy_of_any_kind_of_dict(make):
    seen, given = [], make(torch.ones(1))

    def spoil(data):
        seen.append(data)
        data["a"] += 1
        return data

    buffer = ReplayBuffer().append_transform(spoil, invert=True)
    buffer.add(given)
    assert (type(seen[0]), given["a"], buffer.sample(1)["a"]) == (type(given), 1, 2)
    assert getattr(seen[0], "a", 2) == 2


def test_a_state_keeps_the_metadata_of_a_transforms_state():
    norm = torch.nn.BatchNorm1d(2)
    state = ReplayBuffer(transform=norm).state_dict()["_transforms"]["0"]
    assert state._metadata == norm.state_dict()._metadata


def test_ordered_dicts_are_compressed_too():
    storage = relive.CompressedListStorage(1)
    storage.set(0, record := OrderedDict(pixels=torch.zeros(100, 100)))
    assert_same(storage[0], record)
    assert storage.bytes() < 400
    assert storage.state_dict()["compressed"][0][1]["pixels"][1][0] == "zlib"


MODES = {
    "inference": torch.inference_mode,
    "grad": torch.enable_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "device": lambda: torch.device("meta"),
    "dtype": lambda: default_dtype(torch.bfloat16),
}


@storages
@buffers
@pytest.mark.parametrize("mode", MODES)
def test_what_is_written_in_any_mode_can_be_learned_from(storage, kind, mode):
    weight, half = torch.ones((), requires_grad=True), torch.ones((), dtype=torch.float16)
    buffer = kind(storage=storage(8))
    with MODES[mode]():
        record = {"x": weight * 2, "half": half, "r": 257.0, "array": np.ones(2)}
        buffer.add(record)
        buffer.extend([record, record])
        buffer.extend(
            {key: value[None] for key, value in record.items() if key != "r"} | {"r": [257.0]}
        )
        buffer[1] = {"x": weight * 2}
        buffer["x"] = (weight * 2).expand(4)
        buffer.load_state_dict(buffer.state_dict())
        batch = buffer[[0, 3]]
    assert batch["half"].tolist() == [1, 1]
    for batch in (buffer.sample(4), buffer[:], *buffer.storage):
        learner = torch.ones((), requires_grad=True)
        (batch["x"] * learner).mean().backward()
        assert (learner.grad, weight.grad) == (2, None)
        assert (torch.as_tensor(batch["r"]).double() == 257).all()


@pytest.mark.parametrize(
    ("storage", "name", "value"),
    [
        (relive.LazyTensorStorage, "max_size", 9),
        (relive.LazyTensorStorage, "ndim", 2),
        (relive.LazyTensorStorage, "device", "meta"),
        (relive.LazyMemmapStorage, "scratch_dir", "elsewhere"),
        (relive.ListStorage, "max_size", 9),
        (relive.ListStorage, "device", "meta"),
        (relive.LazyStackStorage, "stack_dim", 1),
        (relive.CompressedListStorage, "compression_level", 9),
        (relive.CompressedListStorage, "compression_fn", bytes),
        (relive.ListStorage, "checkpointer", object()),
    ],
)
def test_a_setting_that_cannot_change_is_refused(storage, name, value):
    made = storage(4)
    with pytest.raises((AttributeError, ValueError), match=name):
        setattr(made, name, value)
    assert getattr(made, name, None) != value
    made.max_size = 4


def test_a_chains_list_of_transforms_can_be_edited():
    buffer = ReplayBuffer(transform=lambda x: x + 1)
    buffer.add(1)
    buffer.transform.transforms.append(lambda x: x * 10)
    assert buffer[0] == 20
    del buffer.transform.transforms[0]
    assert buffer[0] == 10
    buffer.transform.transforms = []
    assert (buffer[0], buffer.transform.transforms) == (1, [])


def test_a_list_is_read_and_edited_along_dim_extend():
    buffer, data = ReplayBuffer(dim_extend=1), torch.arange(18).view(3, 3, 2)
    buffer.extend({"x": data})
    assert torch.equal(buffer["x"], data)
    buffer["x"] = -data
    assert torch.equal(buffer["x"], -data)


@pytest.mark.parametrize("pack", [TensorDict.to_dict, lambda data: data])
def test_an_in_place_output_is_fresh_after_its_entries_were_replaced(pack):
    def doubled(batch):
        batch["next"]["reward"] = batch["next"]["reward"] * 2
        return batch

    buffer = ReplayBuffer(
        storage=relive.LazyTensorStorage(50), collate_fn=relive.InPlaceSampler(), transform=doubled
    )
    buffer.extend(pack(steps(50)))
    with torch.inference_mode():
        buffer.sample(4)
    first = buffer.sample(4)
    for _ in range(3):
        assert buffer.sample(4) is first
        assert torch.equal(first["next"]["reward"][:, 0], first["id"] * 2.0)

"""Text, JSON, ragged tensors and unlike agents in a tensor storage."""

import copy
import math
import pickle
import random

import numpy as np
import pytest
import torch
from helpers import run_in_process
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    lazy_stack,
    tensorclass,
)

import relive
from relive.fields import Images, Json, Ragged, pad

FIELDS = {"tokens": Ragged(), "log_probs": Ragged(), "meta": Json()}
TEXTS = ["", "plain", "caf\u00e9 \U0001f916", "nul\0", "\ud83e", b"", b"\xff\0", None]


def rollout(n, length=None):
    length = n * 7 % 11 if length is None else length
    return {
        "n": n,
        "tokens": torch.arange(length) + n,
        "log_probs": torch.full((length, 2), -float(n)),
        "text": TEXTS[n % len(TEXTS)],
        "meta": {"time": 1798540800.123456 + n, "tools": [n, None, {"big": 2**70}]},
    }


def buffer_of(size=16, kind=relive.LazyTensorStorage, fields=FIELDS, **options):
    return relive.TensorDictReplayBuffer(storage=kind(size, fields=fields, **options))


def assert_rollouts(batch, length=None):
    """Returns their numbers."""
    numbers = batch["n"].tolist()
    expected = [rollout(n, length) for n in numbers]
    for key in ("tokens", "log_probs"):
        assert batch[key].layout is torch.jagged
        assert torch.equal(batch[key].values(), torch.cat([each[key] for each in expected]))
        assert batch[key].offsets().diff().tolist() == [len(each[key]) for each in expected]
    for key in ("text", "meta"):
        assert list(batch[key]) == [each[key] for each in expected]
    return numbers


def jagged(rows):
    return torch.nested.nested_tensor(rows, layout=torch.jagged)


def as_tensordict(record):
    wrapped = {key: NonTensorData(record[key]) for key in ("text", "meta")}
    return TensorDict(record | wrapped)


def as_columns(records):
    columns = {key: [record[key] for record in records] for key in records[0]}
    return columns | {key: jagged(columns[key]) for key in ("tokens", "log_probs")}


def as_batch(records):
    columns = as_columns(records)
    stacks = {key: NonTensorStack(*map(NonTensorData, columns[key])) for key in ("text", "meta")}
    return TensorDict(columns | stacks | {"n": torch.tensor(columns["n"])}, [len(records)])


def converted(record):
    return record | {"tokens": record["tokens"].tolist(), "log_probs": record["log_probs"].double()}


FORMS = {
    "dicts": list,
    "tensordicts": lambda records: [*map(as_tensordict, records)],
    "lazy stack": lambda records: lazy_stack([*map(as_tensordict, records)]),
    "columns": as_columns,
    "lists": lambda records: {key: [each[key] for each in records] for key in records[0]},
    "batch": as_batch,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_write_rollouts_reads_alike(form):
    buffer = buffer_of()
    for first in (0, 9, 18):
        buffer.extend(FORMS[form]([rollout(n) for n in range(first, first + 9)]))
    assert sorted(assert_rollouts(buffer[:])) == list(range(11, 27))
    assert_rollouts(buffer.sample(20))
    again = buffer_of()
    again.extend(buffer[:])
    assert assert_rollouts(again[:]) == buffer["n"].tolist()


def test_one_record_is_dense_and_values_are_converted():
    buffer = buffer_of()
    buffer.add(rollout(1))
    buffer.add(converted(rollout(2)))
    buffer.extend([converted(rollout(n)) for n in (0, 3)])
    assert assert_rollouts(buffer[:]) == [1, 2, 0, 3]
    assert torch.equal(buffer[1]["tokens"], rollout(2)["tokens"])
    assert (buffer[1]["text"], buffer[1]["meta"]) == (rollout(2)["text"], rollout(2)["meta"])
    assert buffer.sample(3, keys=["text"]).keys() == {"text", "index"}
    assert len(buffer[torch.arange(0)]) == 0


def test_keys_of_equal_lengths_combine_and_pad_to_the_longest():
    buffer = buffer_of(fields={"a": Ragged(), "b": Ragged()})
    buffer.extend([{"a": torch.ones(n), "b": torch.ones(n)} for n in (2, 3)])
    batch = buffer[:]
    assert (batch["a"] + batch["b"]).values().tolist() == [2] * 5
    assert torch.nested.to_padded_tensor(batch["a"], 0).shape == (2, 3)


def attention(x):
    heads = x.unflatten(-1, [2, 4]).transpose(1, 2)
    return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2)


def gradient(x):
    x.requires_grad_().sin().values().sum().backward()
    return x.grad


@pytest.mark.parametrize(
    "use",
    [
        attention,
        gradient,
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: torch.nn.functional.linear(x, torch.ones(3, 8)).unsqueeze(-1) * 2,
        lambda x: torch.compile(lambda y: (y * 2).sin(), backend="aot_eager", fullgraph=True)(x),
    ],
)
def test_a_ragged_batch_does_what_torchs_own_jagged_tensor_does(use):
    rows, buffer = [torch.randn(3, 8), torch.randn(5, 8)], buffer_of(fields={"x": Ragged()})
    buffer.extend([{"x": row} for row in rows])
    ours, theirs = buffer[:]["x"], jagged(rows)
    assert type(ours) is type(theirs) and (ours.numel(), ours.stride()[1:]) == (64, (8, 1))
    torch.testing.assert_close(use(ours).values(), use(theirs).values())


@pytest.mark.parametrize("side", ["left", "right"])
def test_pad(side):
    rows = [torch.ones(2, 3, requires_grad=True), torch.ones(0, 3), torch.ones(3, 3)]
    nested = torch.nested.as_nested_tensor(rows, layout=torch.jagged)
    values, mask, position_ids = pad(nested, -1, side=side, length=4)
    expected = {
        "right": [0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0],
        "left": [0] * 3 + [1] + [0] * 6 + [1, 2],
    }
    assert position_ids.flatten().tolist() == expected[side]
    assert mask.sum(1).tolist() == [2, 0, 3] and mask[0, 0] == (side == "right")
    assert torch.equal(values, (2.0 * mask - 1)[..., None].expand(3, 4, 3))
    values.sum().backward()
    assert rows[0].grad.sum() == 6
    with pytest.raises(ValueError, match="length is 2, but a row has 3"):
        pad(nested, length=2)
    with pytest.raises(TypeError, match="jagged"):
        pad(torch.ones(2, 2))


def test_text_needs_no_declaration_and_may_come_later():
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(10))
    buffer.extend({"x": torch.arange(2), "task": "same", "note": None})
    buffer.extend({"x": torch.arange(2), "task": np.array(["a", "b"]), "note": [b"c", None]})
    buffer.add({"x": 5, "task": None, "note": "d", "more": {"deep": "e"}})
    batch = buffer[:]
    assert batch["task"] == ["same", "same", "a", "b", None]
    assert batch["note"] == [None, None, b"c", None, "d"]
    assert batch["more"]["deep"] == [None] * 4 + ["e"]
    buffer["x"][0] = 9
    buffer[1] = {"task": "edited"}
    assert (buffer[0]["x"], buffer[1]["task"], buffer[1]["x"]) == (9, "edited", 1)


def test_a_key_that_was_only_none_can_get_text():
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(10))
    for note in (None, "late", None):
        buffer.add({"x": 1, "note": note})
    assert buffer[:]["note"] == [None, "late", None]


def test_a_repeated_text_is_stored_once():
    buffer = buffer_of(1000, fields=None)
    for _ in range(100):
        buffer.extend([{"prompt": letter * 10_000} for letter in "ab" * 5])
    assert 20_000 <= buffer.stats()["heap_bytes"] < 21_000
    assert buffer[999]["prompt"] == "b" * 10_000


@tensorclass
class Answer:
    score: torch.Tensor
    text: str
    note: str | None = None


def test_a_tensorclass_has_text_that_may_be_none():
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(10))
    one = torch.ones(())
    buffer.add(Answer(one, "a"))
    buffer.extend([Answer(one, "b"), Answer(one, "c", "late")])
    buffer.extend(Answer(torch.ones(2), "d", batch_size=[2]))
    batch = buffer[:]
    assert type(batch) is Answer
    assert list(batch.text) == [*"abcdd"] and list(batch.note) == [None, None, "late", None, None]
    assert (buffer[2].text, buffer[0].note) == ("c", None)


def test_records_whose_batch_size_is_their_length():
    buffer = buffer_of(fields={"tokens": Ragged()})
    for lengths in ((3,), (5, 1)):
        records = [TensorDict(tokens=torch.arange(n), task=str(n), batch_size=[n]) for n in lengths]
        buffer.extend(records)
    assert buffer[:]["tokens"].offsets().tolist() == [0, 3, 8, 9]
    assert list(buffer["task"]) == ["3", "5", "1"]


def test_with_two_batch_dimensions_ragged_values_are_in_lists():
    buffer = buffer_of(ndim=2)
    lanes = [lazy_stack([as_tensordict(rollout(n + step)) for step in range(3)]) for n in (0, 10)]
    buffer.extend(lazy_stack(lanes))
    everything = buffer[:]
    assert everything["n"].tolist() == [[0, 1, 2], [10, 11, 12]]
    assert torch.equal(everything["tokens"][1][2], rollout(12)["tokens"])
    assert everything["meta"][1][2] == rollout(12)["meta"]
    assert_rollouts(buffer.sample(8))
    buffer.extend(everything)
    assert_rollouts(buffer.sample(20))


def agents(n):
    first = TensorDict(obs=torch.full((3,), n), name=f"scout {n}")
    return lazy_stack([first, TensorDict(obs=torch.full((5,), n), ammo=torch.tensor(n))])


@pytest.mark.parametrize("form", ["list", "lazy", "by agent", "add"])
@pytest.mark.parametrize("key", ["agents", None])
def test_agents_of_different_sizes_and_keys(form, key, tmp_path):
    records = [TensorDict({key: agents(n)}) if key else agents(n) for n in range(4)]
    by_agent = lazy_stack([torch.stack([agents(n)[a] for n in range(4)]) for a in (0, 1)], 1)
    buffer = buffer_of(fields=None)
    if form == "add":
        for record in records:
            buffer.add(record)
    else:
        dense = TensorDict({key: by_agent}, [4]) if key else by_agent
        buffer.extend({"list": records, "lazy": lazy_stack(records), "by agent": dense}[form])
    buffer.extend(buffer.sample(2))
    buffer.dumps(tmp_path, allow_pickle=False)
    batch = relive.load(tmp_path).sample(7)
    team = batch[key] if key else batch
    assert type(team) is LazyStackedTensorDict and team.batch_size == (7, 2)
    numbers = team[:, 1]["ammo"]
    assert torch.equal(team[:, 0]["obs"], numbers[:, None].expand(7, 3))
    assert torch.equal(team[:, 1]["obs"], numbers[:, None].expand(7, 5))
    assert list(team[:, 0]["name"]) == [f"scout {n}" for n in numbers.tolist()]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"meta": {"a": (1, 2)}}, TypeError, "'meta' holds JSON.*tuple"),
        ({"meta": {1: 2}}, TypeError, "keys are text; got 1"),
        ({"meta": TensorDict(a=1.0)}, TypeError, "NonTensorData"),
        ({"text": 5}, TypeError, "'text' holds text, bytes or None; got int"),
        ({"text": "x" * 2**24}, ValueError, "'text' has 16,777,217 bytes"),
        ({"n": "five"}, TypeError, "'n' is"),
        ({"tokens": torch.tensor([0.5])}, ValueError, "cannot represent 0.5"),
        ({"tokens": torch.tensor(1)}, ValueError, r"'tokens' has shape \[any\]"),
        ({"tokens": "abc"}, TypeError, "'tokens' must be a tensor"),
        ({"log_probs": torch.ones(2, 3)}, ValueError, r"shape \[any, 2\] in each record"),
        ({"other": object()}, TypeError, "'other'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(change, error, message):
    buffer = buffer_of()
    buffer.add(rollout(1))
    with pytest.raises(error, match=message):
        buffer.add(rollout(2) | change)
    assert assert_rollouts(buffer[:]) == [1]


def test_unequal_lengths_without_a_kind_name_it():
    with pytest.raises(ValueError, match=r"'tokens' has shape.*Ragged\(\)"):
        buffer_of(fields=None).extend([{"tokens": torch.ones(n)} for n in (1, 2)])


@pytest.mark.parametrize("empty", [[], torch.tensor([]), torch.zeros(0, dtype=torch.int64)])
@pytest.mark.parametrize("value", [torch.tensor([0.5]), torch.tensor([[7, 8]], dtype=torch.int32)])
def test_the_first_ragged_value_that_is_not_empty_sets_the_dtype(empty, value):
    buffer = buffer_of(fields={"x": Ragged()})
    buffer.add({"x": empty})
    before = buffer.state_dict()
    for _ in range(2):
        buffer.extend([{"x": empty}, {"x": value}])
        torch.testing.assert_close(buffer[:]["x"].values(), value)
        buffer.load_state_dict(before)


def test_json_keeps_what_is_not_finite():
    buffer = buffer_of(fields={"meta": Json()})
    buffer.extend([{"meta": value} for value in (math.inf, [], None, 1.0, True, [1, 2])])
    assert repr(list(buffer["meta"])) == "[inf, [], None, 1.0, True, [1, 2]]"


def write_rollouts(buffer):
    buffer.extend([rollout(n) for n in range(20)])


@pytest.mark.parametrize("way", ["fork", "attach", "checkpoint", "state", "pickle"])
def test_other_processes_and_checkpoints_get_them(way, tmp_path):
    buffer = buffer_of(kind=relive.LazyMemmapStorage, scratch_dir=tmp_path / "live")
    run_in_process(write_rollouts, buffer)
    if way == "attach":
        buffer = relive.attach(tmp_path / "live")
    elif way == "checkpoint":
        buffer.dumps(tmp_path / "saved", allow_pickle=False)
        buffer = relive.load(tmp_path / "saved")
    elif way == "state":
        state, buffer = buffer.state_dict(), buffer_of()
        buffer.load_state_dict(state)
    elif way == "pickle":
        buffer = pickle.loads(pickle.dumps(buffer))
    buffer.add(rollout(20))
    assert sorted(assert_rollouts(buffer[:])) == list(range(5, 21))


def test_groups_are_sampled_by_their_text():
    sampler = relive.PromptGroupSampler(samples_per_group=2, strategy="reward", reward_key="scores")
    storage = relive.LazyTensorStorage(20, fields={"scores": Ragged()})
    buffer = relive.TensorDictReplayBuffer(storage=storage, sampler=sampler)
    buffer.extend([{"query": q, "scores": torch.full((n,), n)} for q in "ab" for n in (1, 2, 3)])
    batch = buffer.sample(4)
    assert sorted(batch["query"]) == [*"aabb"] and batch["query"][0] == batch["query"][1]
    assert batch["scores"].offsets().diff().tolist() == [3, 2, 3, 2]


def mixed_lengths(rng, first, count):
    lengths = (int(2 ** rng.uniform(0, 12)) for _ in range(count))
    return [
        {"n": n, "tokens": torch.full((length,), n), "prompt": f"prompt {rng.randrange(50)}" * 9}
        for n, length in enumerate(lengths, first)
    ]


def assert_mixed(batch):
    lengths = batch["tokens"].offsets().diff()
    assert torch.equal(batch["tokens"].values(), batch["n"].repeat_interleave(lengths))
    return 8 * int(lengths.sum())


def test_the_heap_stays_small_over_many_laps():
    rng, buffer, most = random.Random(0), buffer_of(500, fields={"tokens": Ragged()}), 0
    while buffer.write_count < 30_000:
        buffer.extend(mixed_lengths(rng, buffer.write_count, rng.randint(1, 40)))
        most = max(most, buffer.stats()["heap_bytes"])
    assert buffer.stats()["heap_bytes"] < 1.1 * assert_mixed(buffer[:])
    assert buffer.stats()["bytes_held"] < 1.3 * most
    buffer.empty()
    assert buffer.stats()["heap_bytes"] < 1024


@pytest.mark.parametrize("size", [100, 10_000])
def test_max_bytes_evicts_the_oldest(size):
    rng, limit, fills = random.Random(0), 400_000, []
    buffer = buffer_of(size, fields={"tokens": Ragged()}, max_bytes=limit)
    while buffer.write_count < 1500:
        first = buffer.write_count
        index = buffer.extend(mixed_lengths(rng, first, rng.randint(1, 8)))
        assert buffer[index]["n"].tolist() == list(range(first, buffer.write_count))
        stored = sorted(buffer["n"].tolist())
        assert stored == list(range(buffer.write_count - len(buffer), buffer.write_count))
        fills.append(assert_mixed(buffer[:]) / limit)
    assert max(fills) <= 1 and np.mean(fills[100:]) > 0.8


def test_a_record_that_can_never_fit_evicts_nothing():
    buffer = buffer_of(max_bytes=10_240)
    buffer.extend([rollout(n) for n in range(3)])
    with pytest.raises(MemoryError, match=r"16,0\d\d more bytes.*max_bytes.*10,240"):
        buffer.add(rollout(3, 1000))
    assert assert_rollouts(buffer[:]) == [0, 1, 2]
    buffer.add(rollout(4, 630))
    assert assert_rollouts(buffer[-1:], 630) == [4]


def test_a_loaded_buffer_can_use_all_of_max_bytes(tmp_path):
    buffer = buffer_of(max_bytes=10_240)
    buffer.add(rollout(1, 300))
    buffer.dumps(tmp_path)
    buffer = relive.load(tmp_path)
    buffer.add(rollout(4, 630))
    assert assert_rollouts(buffer[:], 630) == [4]


def test_priorities_move_with_their_records_and_late_updates_are_skipped():
    storage = relive.LazyTensorStorage(100, fields=FIELDS, max_bytes=20_000)
    buffer = relive.TensorDictPrioritizedReplayBuffer(1, 1, eps=0, storage=storage)
    for n in range(40):
        buffer.add(rollout(n, 100) | {"td_error": float(n % 3 == 0)})
        if n == 5:
            early = buffer.sample(8)
    buffer.update_tensordict_priority(early.set("td_error", torch.full((8,), 1e9)))
    assert 7 <= len(buffer) < 13
    weighty = {n for n in buffer["n"].tolist() if n % 3 == 0}
    assert set(assert_rollouts(buffer.sample(200), 100)) == weighty


def test_consumed_records_are_evicted_first():
    storage = relive.LazyTensorStorage(100, fields=FIELDS, max_bytes=8192)
    buffer = relive.TensorDictReplayBuffer(storage=storage, sampler=relive.ConsumingSampler())
    buffer.extend([rollout(n, 100) for n in range(4)])
    used = set(buffer.sample(3)["n"].tolist())
    buffer.add(rollout(4, 100))
    assert set(assert_rollouts(buffer.sample(2), 100)) == {0, 1, 2, 3, 4} - used


@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize("sampler", [relive.SliceSampler, relive.StreamingSliceSampler])
def test_episodes_stay_whole_through_evictions(sampler, ndim):
    options = {"fields": {"pixels": Images(None)}, "share_next": True, "max_bytes": 60_000}
    storage = relive.LazyTensorStorage(1000, ndim=ndim, **options)
    buffer = relive.TensorDictReplayBuffer(storage=storage, sampler=sampler(slice_len=3))
    for first in range(1, 250, 5):
        steps = torch.arange(first, first + 5)
        pixels = steps.to(torch.uint8)[:, None, None].expand(5, 16, 32)
        state = steps[:, None].expand(5, 4)
        after = {"state": state + 1, "done": (steps % 7 == 0)[:, None]}
        data = TensorDict(pixels=pixels, state=state, next=after, batch_size=[5])
        buffer.extend(data[None] if ndim == 2 else data)
        batch = buffer.sample(6)
        slices = batch["state"].reshape(2, 3, 4)[..., 0]
        assert (slices.diff() == 1).all() and (slices[:, :2] % 7 != 0).all()
        assert torch.equal(batch["next", "state"], batch["state"] + 1)
        assert torch.equal(batch["pixels"][..., 0, 0], batch["state"][..., 0])
    assert 50 < len(buffer) < 120


@pytest.mark.parametrize("row", [[7, 8], [[7, 8]]])
def test_an_empty_ragged_value_does_not_decide_the_dtype_or_shape_of_its_batch(row):
    buffer = buffer_of(fields={"tokens": Ragged()})
    buffer.extend([{"tokens": torch.tensor(tokens)} for tokens in ([], row)])
    tokens = buffer[:]["tokens"]
    assert tokens.dtype == torch.int64 and tokens.values().tolist() == row


def test_a_ragged_value_may_be_a_tuple():
    buffer = buffer_of(fields={"tokens": Ragged()})
    for _ in range(2):
        buffer.extend([{"tokens": ()}, {"tokens": (7, 8)}])
    tokens = buffer[:]["tokens"]
    assert tokens.dtype == torch.int64 and tokens.offsets().tolist() == [0, 0, 2, 2, 4]

"""What a resident buffer refuses: at once if it can tell, and else at the next call that waits."""

import math

import pytest
import torch
from helpers import assert_same, priorities_of
from interrupting import sweep
from resident_cases import KINDS, assert_same_state, learn_from, make, stream

import relive
from relive import LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer
from relive.fields import Cast, Images, Json, Ragged


def storage(**options):
    return LazyTensorStorage(8, resident=True, **options)


class OwnSampler(relive.RandomSampler):
    def sample(self, storage, batch_size):
        return super().sample(storage, batch_size)


class OwnStorage(LazyTensorStorage):
    def get(self, index):
        return super().get(index)


STORAGES = {
    "needs a device": {"device": "auto"},
    "one or two dimensions": {"ndim": 3},
    "cannot be shared": {"shared_init": True},
    "no kind of field but Cast": {"fields": {"x": Images()}},
    "but Cast": {"fields": {"x": Ragged()}},
    "Cast": {"fields": {"x": Json()}},
}
BUFFERS = {
    "got SamplerWithoutReplacement": {"sampler": relive.SamplerWithoutReplacement},
    "got SliceSamplerWithout": {"sampler": lambda: relive.SliceSampler(slice_len=2, replacement=0)},
    "got StreamingSlice": {"sampler": lambda: relive.StreamingSliceSampler(slice_len=2)},
    "got ConsumingSampler": {"consume_after_n_samples": 1},
    "would not call OwnSampler.sample": {"sampler": OwnSampler},
    "would not call OwnStorage.get": {"storage": lambda: OwnStorage(8, resident=True)},
    "fragmented": {"sampler": lambda: relive.SliceSampler(slice_len=2, fragmented=True)},
    "pad_output": {"sampler": lambda: relive.SliceSampler(slice_len=2, strict_length=False)},
    "fixed size": {"sampler": lambda: relive.SliceSampler(slice_len=2, span=True)},
    "got Sequence": {"sample_unit": lambda: relive.Sequence(2)},
    "already gives consecutive": {
        "sampler": lambda: relive.SliceSampler(slice_len=2),
        "sample_unit": lambda: relive.NStep(2, 0.5),
    },
    "got TensorDictMaxValueWriter": {"writer": lambda: relive.TensorDictMaxValueWriter("x")},
    "prefetch": {"prefetch": 2},
    "output_device": {"output_device": "meta"},
    "dim_extend": {"dim_extend": 1},
    "cannot share": {"shared": True},
}


@pytest.mark.parametrize("message", STORAGES)
def test_a_storage_refuses_what_it_cannot_do(message):
    with pytest.raises(ValueError, match=message):
        storage(**STORAGES[message])


@pytest.mark.parametrize("message", BUFFERS)
def test_a_buffer_refuses_what_it_cannot_do(message):
    with pytest.raises(ValueError, match=message):
        TensorDictReplayBuffer(**{"storage": storage} | BUFFERS[message])


@pytest.mark.parametrize("resident", [True, False])
def test_a_storage_stays_as_it_was_made(resident):
    with pytest.raises(AttributeError, match="resident is fixed"):
        LazyTensorStorage(8, resident=resident).resident = not resident


def test_what_needs_the_host_says_so():
    buffer = make(resident=True)
    buffer.extend(stream(4))
    for call in (
        lambda: relive.RateLimitedReplayBuffer(samples_per_insert=1, storage=storage()),
        lambda: relive.HERReplayBuffer(lambda batch: 0, storage=storage()),
        lambda: relive.ReplayBufferEnsemble(buffer, make()),
        lambda: ReplayBuffer().set_storage(storage()),
        lambda: buffer.set_storage(LazyTensorStorage(8)),
        lambda: buffer.set_sampler(relive.SamplerWithoutReplacement()),
        lambda: buffer.sampler.sample(buffer.storage, 2),
        lambda: buffer.storage.set(0, stream(1)[0]),
        lambda: buffer.storage.as_dataset(),
        lambda: buffer._replay_lock,
        lambda: buffer.storage._storage,
        lambda: buffer.register_save_hook(lambda records: records),
    ):
        with pytest.raises((TypeError, ValueError), match="resident"):
            call()
    assert len(buffer.sample(3)) == 3


GOOD = stream(6, 2)
BAD_WRITES = {
    "lacks key 'id'": GOOD.exclude("id"),
    r"has shape \[5\]": GOOD.clone().set("observation", GOOD["observation"][..., :2]),
    r"lanes of shape \[2\]; got \[1\]": GOOD[:1],
    "leading shape": GOOD.to_dict() | {"id": GOOD["id"][:, :3]},
    "fixed shape": GOOD.clone().set_non_tensor("task", "push"),
    "but key 'observation'": GOOD.to_dict() | {"new": GOOD["id"][:, :3]},
    "'id' holds int64; got complex": GOOD.clone().update(
        {"new": GOOD["id"], "id": GOOD["id"] * 1j}
    ),
    "values for each": GOOD.clone().set("td_error", torch.zeros(2, 6, 0)),
    "single agents": GOOD.clone().set(("next", "truncated"), torch.zeros(2, 6, 3) > 0),
    "no records": GOOD[:, :0].to_dict(),
}


@pytest.mark.parametrize("message", BAD_WRITES)
def test_what_shapes_show_is_refused_at_once(message):
    buffer, reference = (make("prioritized n-step", 2, resident=True) for _ in range(2))
    for each in (buffer, reference):
        each.extend(GOOD)
    with pytest.raises((TypeError, ValueError), match=message):
        buffer.extend(BAD_WRITES[message])
    assert buffer.extend(GOOD[:, :0]).shape == (0, 2)
    assert_same_state(buffer, reference)


def test_a_refused_first_write_fixes_no_shape():
    buffer = ReplayBuffer(storage=storage())
    with pytest.raises(ValueError, match="leading shape"):
        buffer.extend({"a": torch.ones(2, 3), "b": torch.ones(3, 2)})
    assert buffer.extend({"a": torch.ones(2, 3), "b": torch.ones(2, 3)}).tolist() == [0, 1]


def test_a_stale_records_value_is_not_judged():
    buffer = make(resident=True, **KINDS["packed"])
    index = buffer.extend(stream(2))
    patch = {"observation": torch.tensor([[1e9], [7]]).expand(2, 5)}
    result = buffer.update_if_present(index=index, generation=[9, 0], patch=patch)
    assert result.updated.tolist() == [False, True] and buffer["observation"][1, 0] == 7


def test_all_faults_are_raised_together_and_a_load_only_warns_of_them(tmp_path):
    buffer = make("prioritized n-step", resident=True)
    buffer.extend(stream(4))
    (group := relive.CheckpointGroup({"buffer": buffer})).dumps(tmp_path)
    buffer.update_priority(0, math.nan)
    buffer.update_priority(9, 1.0)
    with pytest.raises(ValueError, match=r"finite.*also.*outside"):
        len(buffer)
    buffer.update_priority(0, math.nan)
    with pytest.warns(UserWarning, match="finite"):
        group.loads(tmp_path)
    assert len(buffer) == 4


def spoilt(key, value, dtype=torch.float32):
    data = stream(5, seed=1).set("td_error", torch.ones(5))
    values = data[key].to(dtype, copy=True)
    values[2] = value
    return data.set(key, values)


def patch(buffer, **entries):
    index = torch.tensor([0, 1])
    result = buffer.update_if_present(index=index, generation=index * 0, patch=entries)
    assert not result.updated.any()


def write(buffer, data):
    assert buffer.extend(data).tolist() == [-1] * 5


FAULTS = {
    "NaN": (lambda b: b.update_priority([0, 1], torch.tensor([5, math.nan])), "finite"),
    "negative": (lambda b: b.update_priority([0, 1], torch.tensor([5.0, -1])), "not negative"),
    "infinite": (lambda b: b.update_priority(0, math.inf), "finite"),
    "unwritten": (lambda b: b.update_priority([0, 9], 5.0), "outside the stored"),
    "written NaN": (lambda b: write(b, spoilt("td_error", math.nan)), "finite"),
    "overflow": (lambda b: write(b, spoilt("observation", 1e6)), "'observation' holds float16"),
    "fraction": (lambda b: write(b, spoilt("id", 0.5)), "'id' holds int64"),
    "no flag": (lambda b: write(b, spoilt("is_init", 2, torch.int8)), "'is_init' holds bool"),
    "patch": (lambda b: patch(b, observation=torch.full((2, 5), 1e9)), "cannot represent"),
}
WAITS = (len, repr, ReplayBuffer.stats, ReplayBuffer.synchronize, ReplayBuffer.state_dict)
WAITS += (lambda b: b[0], lambda b: b.can_sample(1), lambda b: b.write_count, lambda b: b.query())


@pytest.mark.parametrize(("fault", "wait"), [*zip(FAULTS, WAITS, strict=True)])
def test_what_only_values_show_changes_nothing_and_is_raised_once(fault, wait):
    buffer, reference = (make("prioritized n-step", resident=True, **KINDS["packed"]) for _ in "ab")
    act, message = FAULTS[fault]
    for each in (buffer, reference):
        each.extend(stream(9).set("td_error", torch.arange(9.0)))
    act(buffer)
    assert_same(buffer.sample(50), reference.sample(50))
    with pytest.raises(IndexError if fault == "unwritten" else ValueError, match=message):
        wait(buffer)
    for each in (buffer, reference):
        each.extend(stream(20, seed=2).set("td_error", torch.ones(20)))
    assert_same_state(buffer, reference)
    assert_same(buffer.sample(50), reference.sample(50))


def test_no_return_spans_steps_that_were_lost_unnoticed():
    buffer, data = make("n-step", resident=True), stream(9, ends=0)
    buffer.extend(data[:3])
    buffer.extend(data[3:6].clone().set("id", torch.full((3,), 0.5)))
    buffer.extend(data[6:])
    batch = buffer.sample(100)
    assert_same(batch["steps_to_next_obs"], 3 - batch["index"] % 3)


def test_casts_keep_what_an_ordinary_storage_keeps():
    fields = {"half": Cast(torch.float16), "byte": Cast(torch.float8_e4m3fn)}
    special = torch.tensor([math.inf, math.nan, -0.0, 65504])
    data = {"half": special, "byte": special[1:2].expand(4), "count": torch.zeros(4).byte()}
    resident, ordinary = (
        ReplayBuffer(storage=LazyTensorStorage(8, fields=fields, resident=r)) for r in (True, False)
    )
    for buffer in (resident, ordinary):
        buffer.extend(data)
        buffer.extend(data | {"half": special.double(), "count": torch.arange(4.0)})
        for bad in ({"byte": special[:1].expand(4)}, {"count": -torch.ones(4, dtype=torch.int8)}):
            with pytest.raises(ValueError, match="cannot represent"):
                buffer.extend(data | bad)
                buffer.synchronize()
    assert_same(resident[:], ordinary[:])


@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ("n-step", "was empty"),
        ("windows", "was empty"),
        ("prioritized n-step", "above zero"),
        ("slices", "long enough"),
        ("prioritized slices", "long enough"),
    ],
)
def test_a_draw_that_finds_nothing_gives_no_record(parts, cause, ndim):
    buffer = make(parts, ndim, resident=True, **KINDS["packed"])
    with pytest.raises(RuntimeError, match="empty"):
        buffer.sample(6)
    buffer.extend(stream(30, ndim, ends=1))
    if "slices" not in parts:
        buffer.empty()
    assert not buffer.can_sample(6)
    batch = buffer.sample(6)
    assert (batch["index"].view(6, -1)[:, 0] == -1).all() and (
        batch["index_generation"] == -1
    ).all()
    for key in ("observation", ("next", "observation"), ("next", "reward"), "priority_weight"):
        assert not batch.get(key, torch.zeros(1)).any()
    assert not learn_from(buffer, batch)[0].any()
    with pytest.raises(RuntimeError, match=cause):
        len(buffer)
    buffer.extend(stream(5, ndim, ends=0))
    assert buffer.sample(6)["observation"].all() and len(buffer)


def test_records_of_no_priority_are_never_drawn():
    buffer = relive.PrioritizedReplayBuffer(1, 1, eps=0, storage=storage())
    index = buffer.extend(torch.arange(1, 6))
    buffer.update_priority(index, torch.tensor([0, 1e-300, 0, 0, 0], dtype=torch.float64))
    assert buffer.sample(500).unique().tolist() == [2]
    buffer.update_priority(1, 0.0)
    assert priorities_of(buffer) == [0] * 5 and not buffer.can_sample(1)


OLD, NEW = stream(40, 2).split([25, 15], 1)
SAVED = make("prioritized slices", 2, resident=True, **KINDS["packed"])
OPERATIONS = {
    "write": lambda buffer: buffer.extend(NEW[:, :5]),
    "wider write": lambda buffer: buffer.extend(NEW[:, :5].clone().set("x", torch.ones(2, 5))),
    "priorities": lambda buffer: buffer.update_priority(([0, 5], [1, 1]), [3.0, 9.0]),
    "edit": lambda buffer: buffer.__setitem__((0, slice(4)), NEW[1, :4]),
    "empty": lambda buffer: buffer.empty(),
    "load": lambda buffer: buffer.load_state_dict(SAVED.state_dict()),
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_interrupted_call_is_whole_or_absent(operation):
    if not len(SAVED):
        SAVED.extend(NEW)

    def filled():
        buffer = make("prioritized slices", 2, resident=True, **KINDS["packed"])
        buffer.extend(OLD)
        return buffer

    def contents(buffer):
        state = buffer.write_count, priorities_of(buffer)
        buffer.extend(NEW[:, :3])
        batch = buffer.sample(60)
        if "x" in batch.keys() and not batch["x"].any():  # noqa: SIM118
            del batch["x"]  # a key may come before its write does, as in an ordinary storage
        return state, {key: values.tolist() for key, values in batch.items(True, True)}

    OPERATIONS[operation](after := filled())
    allowed = [contents(filled()), contents(after)]
    assert allowed[0] != allowed[1]

    def check(buffer):
        assert contents(buffer) in allowed

    sweep(filled, OPERATIONS[operation], check)

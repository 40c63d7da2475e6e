"""A turn that is one native call gives exactly what the general path does."""

import gc
import subprocess
import sys
import weakref

import pytest
import torch
from tensordict import TensorDict, TensorDictBase

import relive
from relive import _native
from relive.engine import transaction
from relive.fields import Cast
from relive.pipeline import source
from relive.selectors.prioritized import PrioritizedSelector
from relive.selectors.slices import PrioritizedSliceSelector

ROWS, BATCH = 120, 12
SAMPLERS = {
    "uniform": relive.RandomSampler,
    "prioritized": lambda: relive.PrioritizedSampler(ROWS, 0.6, 0.4),
    "double weights": lambda: relive.PrioritizedSampler(ROWS, 0.6, 0.4, dtype=torch.float64),
    "slices": lambda: relive.SliceSampler(slice_len=3),
    "slices, unmarked": lambda: relive.SliceSampler(num_slices=3, truncated_key=None),
    "slices, own flags": lambda: relive.SliceSampler(slice_len=2, truncated_key=("cut", "short")),
    "batch_time": lambda: relive.SliceSampler(slice_len=4, output_layout="batch_time"),
    "prioritized slices": lambda: relive.PrioritizedSliceSampler(ROWS, 0.6, 0.4, slice_len=3),
    "prioritized batch_time": lambda: relive.PrioritizedSliceSampler(
        ROWS, 0.6, 0.4, num_slices=4, output_layout="batch_time"
    ),
}
STORAGES = {
    "plain": {},
    "lanes": {"ndim": 2},
    "shared": {},
    "compact": {"share_next": True, "fields": {"observation": Cast(torch.bfloat16)}},
}


def steps(*shape):
    done = torch.rand(*shape, 1) < 0.1
    after = {
        "observation": torch.randn(*shape, 3),
        "reward": torch.randn(*shape, 2),
        "done": done,
        "terminated": done & (torch.rand(*shape, 1) < 0.5),
        "truncated": torch.rand(*shape, 1) < 0.05,
    }
    agents = TensorDict({"action": torch.randn(*shape, 2, 5)}, [*shape, 2])
    now = {"observation": torch.randn(*shape, 3), "is_init": torch.rand(*shape, 1) < 0.1}
    return TensorDict(now | {"agents": agents, "next": after}, shape)


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride())
        assert torch.equal(ours, theirs)
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_identical(*pair)
    elif isinstance(ours, dict | TensorDictBase):
        assert list(ours.keys()) == list(theirs.keys())
        for name in ("batch_size", "device", "names"):
            assert getattr(ours, name, None) == getattr(theirs, name, None)
        assert_identical(list(ours.values()), list(theirs.values()))
    else:
        assert ours == theirs


@pytest.fixture
def compare(monkeypatch):
    """Runs `act` with the fused paths and without. Returns how many draws were compiled."""

    def run(act):
        compiled, compile_draw = [], source.compile_draw

        def noting(*args, **options):
            compiled.append(compile_draw(*args, **options))
            return compiled[-1]

        monkeypatch.setattr(source, "compile_draw", noting)
        torch.manual_seed(0)
        fused = act(), torch.get_rng_state()
        monkeypatch.setattr(source, "compile_draw", lambda *args, **options: None)
        monkeypatch.setattr(transaction, "appender_for", lambda store: None)
        monkeypatch.setattr(_native, "can_sum", lambda table, column: False)
        for selector in (PrioritizedSelector, PrioritizedSliceSelector):
            monkeypatch.setattr(selector, "updater", lambda self: None)
        torch.manual_seed(0)
        assert_identical(fused, (act(), torch.get_rng_state()))
        return sum(sampler is not None for sampler in compiled)

    return run


def training(buffer, lanes=(), as_dict=False):
    """All that comes out of a few laps of writing, sampling and updating."""
    seen = []
    for turn in range(12):
        data = steps(*lanes, 40 if turn == 0 else 17)
        seen.append(buffer.extend(data.to_dict() if as_dict else data))
        batch, info = buffer.sample(BATCH, return_info=True)
        seen += [batch, info]
        if "priority_weight" in info and (as_dict or turn % 2):
            buffer.update_priority(info["index"], torch.rand(info["priority_weight"].shape))
        elif "priority_weight" in info:
            buffer.extend(steps(*lanes, 30))  # which overwrites some of the batch
            buffer.update_tensordict_priority(batch.set("td_error", torch.rand(batch.shape)))
    return seen, buffer.stats(), buffer.state_dict()["_storage"]["stamps"]


@pytest.mark.parametrize("kind", [relive.ReplayBuffer, relive.TensorDictReplayBuffer])
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("sampler", [*SAMPLERS, "uniform, n-step", "prioritized, n-step"])
def test_the_same_seed_gives_the_same_run(compare, kind, storage, sampler):
    def act():
        buffer = kind(
            storage=relive.LazyTensorStorage(ROWS, **STORAGES[storage]),
            sampler=SAMPLERS[sampler.removesuffix(", n-step")](),
            sample_unit=relive.NStep(3, 0.9) if "n-step" in sampler else None,
            shared=storage == "shared",
        )
        return training(buffer, (2,) * (storage == "lanes"), kind is relive.ReplayBuffer)

    assert compare(act)


@pytest.mark.parametrize(
    "record", [lambda: torch.randn(9, 2), lambda: (torch.randn(9), {"a": torch.randn(9, 0)})]
)
def test_records_need_not_have_keys(compare, record):
    def act():
        writer = relive.RoundRobinWriter(track_generations=True)
        buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(20), writer=writer)
        return [(buffer.extend(record()), buffer.sample(4, True)) for _ in range(6)]

    assert compare(act)


CHANGES = {
    "slice length": lambda buffer: setattr(buffer.sampler, "slice_len", 4),
    "span": lambda buffer: setattr(buffer.sampler, "span", (False, True)),
    "alpha": lambda buffer: setattr(buffer.sampler, "alpha", 0.1),
    "sampler": lambda buffer: buffer.set_sampler(relive.RandomSampler()),
    "another size": lambda buffer: buffer.sample(2 * BATCH),
    "a new key": lambda buffer: buffer.extend(steps(9).set("extra", torch.ones(9))),
    "an edit in a view": lambda buffer: buffer["next", "done"][::5].fill_(True),
    "an edit": lambda buffer: buffer.__setitem__(slice(9), steps(9)),
    "emptied": lambda buffer: (buffer.empty(), buffer.extend(steps(50))),
    "loaded": lambda buffer: buffer.load_state_dict(buffer.state_dict()),
    "shared": lambda buffer: buffer.share(),
    "generator": lambda buffer: buffer.set_rng(torch.Generator().manual_seed(3)),
    "transform": lambda buffer: buffer.append_transform(lambda batch: batch.exclude("agents")),
}


@pytest.mark.filterwarnings("ignore:some slices were cut short")
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_reaches_the_very_next_batch(compare, change):
    def act():
        buffer = relive.TensorDictReplayBuffer(
            storage=relive.LazyTensorStorage(ROWS), sampler=SAMPLERS["prioritized slices"]()
        )
        buffer.extend(steps(ROWS))
        before = [buffer.sample(BATCH) for _ in range(4)]
        CHANGES[change](buffer)
        return before, [buffer.sample(BATCH) for _ in range(4)]

    assert compare(act)


def test_a_units_settings_reach_the_very_next_batch(compare):
    def act():
        unit, seen = relive.NStep(2, 0.9), []
        buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(ROWS), sample_unit=unit)
        buffer.extend(steps(ROWS))
        for unit.n, unit.gamma in ((2, 0.9), (2, 0.5), (200, 0.5)):
            seen += [buffer.sample(BATCH, True) for _ in range(4)]
        return seen

    assert compare(act) == 3


def test_a_large_n_step_batch_is_summed_alike_on_two_threads(compare):
    def act():
        storage = relive.LazyTensorStorage(ROWS, ndim=2)
        buffer = relive.ReplayBuffer(storage=storage, sample_unit=relive.NStep(5, 0.9))
        buffer.extend(steps(3, 50))
        return buffer.sample(70_001, True)

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        compare(act)
    finally:
        torch.set_num_threads(before)


def warmed_up(sampler):
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(ROWS), SAMPLERS[sampler]())
    buffer.extend(steps(ROWS))
    for _ in range(4):
        buffer.sample(BATCH)
    return buffer


@pytest.mark.parametrize("sampler", ["uniform", "prioritized", "slices"])
def test_an_emptied_buffer_refuses_and_takes_no_seed(sampler):
    buffer = warmed_up(sampler)
    buffer.empty()
    before = torch.get_rng_state()
    with pytest.raises(RuntimeError, match="empty buffer"):
        buffer.sample(BATCH)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_sampler_that_has_moved_is_refused():
    buffer = warmed_up("prioritized")
    relive.ReplayBuffer(relive.LazyTensorStorage(ROWS), buffer.sampler)
    with pytest.raises(RuntimeError, match="another storage"):
        buffer.sample(BATCH)


def test_a_sampler_of_two_buffers_follows_its_traj_key_in_both():
    sampler, numbers = relive.SliceSampler(slice_len=4, traj_key="a"), torch.arange(ROWS)
    buffers = [relive.ReplayBuffer(relive.LazyTensorStorage(ROWS), sampler) for _ in range(2)]
    for buffer in buffers:
        buffer.extend({"a": numbers // 4, "b": (numbers + 2) // 4})
    for key in "abab":
        sampler.traj_key = key
        for buffer in buffers * 4:
            ids = buffer.sample(BATCH)[key].view(-1, 4)
            assert (ids == ids[:, :1]).all()


@pytest.mark.parametrize("shared", [False, True])
def test_priorities_may_lie_in_the_rows_that_their_write_replaces(shared):
    records = TensorDict({"td_error": torch.arange(1.0, 11)}, [10])
    buffer = relive.TensorDictReplayBuffer(
        storage=relive.TensorStorage(records),
        sampler=relive.PrioritizedSampler(10, 1.0, 1.0, eps=0.0),
        shared=shared,
    )
    buffer.extend(records[2:8])
    priorities = buffer.sampler.state_dict()["arrays"]["priorities"]
    assert priorities[:6].tolist() == records["td_error"][:6].tolist() == [3, 4, 5, 6, 7, 8]


def test_a_fused_draw_keeps_no_memory_alive():
    buffer = warmed_up("prioritized slices")
    gc.disable()
    try:
        old = weakref.ref(buffer._engine.ring)
        buffer.load_state_dict(buffer.state_dict())
        assert old() is None
    finally:
        gc.enable()


# Without tensors, since torch itself aborts if a daemon thread is inside it at exit.
BUSY_AT_EXIT = """
import threading, time, relive
buffer = relive.ReplayBuffer(relive.LazyTensorStorage(99), relive.SliceSampler(slice_len=2))
def write():
    while True:
        buffer.add({"next": {"done": False}})
        len(buffer)
threading.Thread(target=write, daemon=True).start()
while len(buffer) < 99:
    time.sleep(0.01)
"""


def test_python_exits_cleanly_while_a_daemon_thread_is_in_a_native_turn():
    done = subprocess.run([sys.executable, "-c", BUSY_AT_EXIT], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

"""Loading the checkpoints that TorchRL writes."""

import json
import subprocess
import sys

import pytest
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict
from torch.testing import assert_close
from torchrl import data

import relive

pytestmark = pytest.mark.filterwarnings("ignore:::torchrl", "ignore::DeprecationWarning")

RECORDS = {
    "tensordict": lambda *lead: TensorDict(
        {
            "observation": torch.rand(*lead, 2).bfloat16(),
            "a/b c%": torch.randint(9, lead),
            "next": {"done": torch.rand(*lead, 1) < 0.5},
        },
        lead,
    ),
    "tensor": lambda *lead: torch.rand(*lead, 2),
    "pytree": lambda *lead: {
        "a": (torch.rand(lead), {"b": torch.rand(*lead, 3)}),
        "c.d": torch.rand(lead),
    },
}
steps = RECORDS["tensordict"]


def contents(buffer):
    rows = buffer[:]
    return rows.exclude("index").to_dict() if isinstance(rows, TensorDict) else rows


def make(library, storage="LazyTensorStorage", size=12, ndim=1, kind="tensordict", **options):
    cls = library.TensorDictReplayBuffer if kind == "tensordict" else library.ReplayBuffer
    return cls(storage=getattr(library, storage)(size, ndim=ndim), **options)


@pytest.fixture
def saved(tmp_path):
    theirs = make(data, batch_size=5)
    theirs.extend(steps(7))
    theirs.dumps(tmp_path / "saved")
    return tmp_path / "saved"


# With ndim=2, TorchRL's own ring wraps reliably only for TensorDicts.
FILLS = [(kind, (3,), writes) for kind in RECORDS for writes in (1, 4, 5)]
FILLS += [(kind, (3, 2), 1) for kind in RECORDS] + [("tensordict", (3, 2), n) for n in (2, 5)]


@pytest.mark.parametrize("storage", ["LazyTensorStorage", "LazyMemmapStorage"])
@pytest.mark.parametrize(("kind", "lead", "writes"), FILLS)
def test_rows_and_cursor_carry_over(kind, storage, lead, writes, tmp_path):
    theirs, ours = (make(library, storage, 11, len(lead), kind) for library in (data, relive))
    for _ in range(writes):
        theirs.extend(RECORDS[kind](*lead))
    theirs.dumps(tmp_path)
    ours.loads(tmp_path)
    rebuilt = relive.load(tmp_path)
    assert type(rebuilt) is type(ours)
    more = RECORDS[kind](*lead)
    index = theirs.extend(more)
    for buffer in (ours, rebuilt):
        assert_close(buffer.extend(more), index)
        assert (len(buffer), buffer.write_count) == (len(theirs), theirs.write_count)
        assert_close(contents(buffer), contents(theirs), rtol=0, atol=0)


@pytest.mark.parametrize("lead", [(6,), (3, 2)])
@pytest.mark.parametrize("sampler", ["PrioritizedSampler", "PrioritizedSliceSampler"])
def test_priorities_carry_over(sampler, lead, tmp_path):
    options = {"slice_len": 1} if "Slice" in sampler else {}
    try:
        their_sampler = getattr(data, sampler)(12, 0.5, 0.4, **options)
    except (RuntimeError, ImportError, NameError):
        pytest.skip("TorchRL's compiled prioritized samplers do not load with this torch")
    theirs = make(data, ndim=len(lead), sampler=their_sampler)
    index, values = theirs.extend(steps(*lead)), torch.tensor([4.0, 9, 16, 1, 0, 2])
    theirs.update_priority(index, values)
    theirs.dumps(tmp_path)
    ours = make(relive, ndim=len(lead), sampler=getattr(relive, sampler)(12, 1, 1, **options))
    ours.loads(tmp_path)
    for buffer in (ours, relive.load(tmp_path)):
        assert_close(buffer.sampler.state_dict()["arrays"]["priorities"].float(), values)
        assert (buffer.sampler.alpha, buffer.sampler.beta) == (0.5, 0.4)
        assert buffer.sampler.default_priority == 16


@pytest.mark.parametrize(
    "sampler",
    [
        lambda: relive.PrioritizedSampler(12, 0.5, 0.5),
        lambda: relive.SliceSampler(slice_len=1),
        relive.SamplerWithoutReplacement,
    ],
)
def test_any_sampler_starts_afresh_on_the_saved_rows(saved, sampler):
    ours = make(relive, sampler=sampler())
    ours.extend(steps(12))
    ours.sample(2)
    ours.loads(saved)
    assert {int(i) for _ in range(60) for i in ours.sample()["index"]} == set(range(7))


def test_generations_generator_and_counters_carry_over(tmp_path):
    writer = data.TensorDictRoundRobinWriter(track_generations=True)
    theirs = make(data, "LazyMemmapStorage", writer=writer, generator=torch.Generator())
    for _ in range(2):
        theirs.extend(steps(8))
    theirs.sample(3)
    theirs.dumps(tmp_path)
    ours, slots = relive.load(tmp_path), torch.arange(12)
    assert_close(ours.writer.generations_of(slots), writer.generations_of(slots))
    assert ours.stats()["samples_returned"] == 3
    assert_close(ours.sample(50)["index"], relive.load(tmp_path).sample(50)["index"])


def test_the_max_value_writer_carries_over(tmp_path):
    theirs = make(data, size=2, writer=data.TensorDictMaxValueWriter(rank_key="score"))
    theirs.extend(TensorDict(score=torch.tensor([5.0, 1.0]), batch_size=2))
    theirs.dumps(tmp_path)
    ours = relive.load(tmp_path)
    ours.extend({"score": torch.tensor([3.0, 0.0])})
    assert sorted(ours["score"].tolist()) == [3, 5]


def edit(name, **changes):
    def damage(folder):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))

    return damage


def link_out(folder):
    inside = folder / "storage/observation.memmap"
    inside.symlink_to(inside.rename(folder.parent / "outside.memmap"))


def array(*shape, dtype="torch.float32"):
    return {"dtype": dtype, "shape": shape}


DAMAGE = {
    "has 3 bytes": lambda folder: (folder / "storage/next/done.memmap").write_bytes(b"123"),
    "no file named 'done": lambda folder: (folder / "storage/next/done.memmap").unlink(),
    "no file named 'metadata": lambda folder: (folder / "writer/metadata.json").unlink(),
    "not valid JSON": lambda folder: (folder / "storage/meta.json").write_text('{"a'),
    "is a link": link_out,
    "no file named '../": edit("storage/meta.json", **{"../../outside": array(12)}),
    "no folder named '..'": edit("storage/meta.json", **{"..": {"type": "TensorDict"}}),
    "needs 48000000000000000": edit("storage/meta.json", observation=array(12, 10**15)),
    "invalid shape": edit("storage/meta.json", observation=array(-12, -1)),
    "saved with shape": edit("storage/meta.json", observation=array(6, 2)),
    "object": edit("storage/meta.json", observation=array(12, dtype="object")),
    "length 13": edit("storage/storage_metadata.json", len=13),
    "cursor 99": edit("writer/metadata.json", cursor=99),
    "must be a count": edit("writer/metadata.json", write_count=-1),
    "consuming": edit("buffer_metadata.json", consume_after_n_samples=1),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named_and_changes_nothing(saved, cause):
    ours, rows = make(relive), steps(2)
    ours.extend(rows)
    DAMAGE[cause](saved)
    for load in (ours.loads, relive.load):
        with pytest.raises(relive.CheckpointError, match=cause):
            load(saved)
    assert_close(contents(ours), rows.to_dict())


def test_another_size_is_refused(saved):
    with pytest.raises(relive.CheckpointError, match=r"max_size=12 .* max_size=20"):
        make(relive, size=20).loads(saved)


def noted(*values):
    return NonTensorStack(*map(NonTensorData, values))


@pytest.mark.parametrize("ndim", [1, 2])
def test_text_and_json_are_read(ndim, tmp_path):
    notes, metas = ["caf\u00e9", None, "x" * 2000], [{"a": [1]}, "b", 2.5]
    rows = steps(3).update({"task": "same", ("next", "note"): noted(*notes), "meta": noted(*metas)})
    theirs = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(12, ndim=ndim))
    theirs.extend(rows if ndim == 1 else torch.stack([rows, rows]))
    theirs.dumps(tmp_path)
    ours = relive.load(tmp_path)
    ours.extend(ours[:])  # which must not reuse the room of the loaded values
    last = ours[:] if ndim == 1 else ours[1]
    assert list(last["next", "note"]) == notes * 2 and list(last["meta"]) == metas * 2
    assert list(last["task"]) == ["same"] * 6


def test_values_that_only_a_pickle_has_are_refused(tmp_path):
    theirs = make(data)
    theirs.extend(steps(2).set("note", noted(b"a", b"b")))
    theirs.dumps(tmp_path)
    with pytest.raises(relive.CheckpointError, match=r"note .* only a pickle has them"):
        relive.load(tmp_path)


def test_loading_needs_neither_torchrl_nor_its_pickle(saved):
    (saved / "prefetch.pkl").write_bytes(b"not a pickle")
    program = "import sys, relive; print(len(relive.load(sys.argv[1])), 'torchrl' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, saved]).split() == [
        b"7",
        b"False",
    ]


def test_what_is_passed_to_load_wins_whatever_the_default_device(tmp_path):
    theirs = data.ReplayBuffer(storage=data.LazyTensorStorage(9), generator=torch.Generator())
    theirs.extend(torch.arange(9.0))
    theirs.dumps(tmp_path)
    generator, sampler = torch.Generator().manual_seed(5), relive.PrioritizedSampler(9, 0.5, 0.25)
    before = generator.get_state()
    with torch.device("meta"):
        ours = relive.load(tmp_path, generator=generator, sampler=sampler)
    assert torch.equal(generator.get_state(), before)
    assert (ours.sampler.alpha, ours.sampler.beta, ours[:].tolist()) == (0.5, 0.25, [*range(9)])


def test_the_names_of_dimensions_come_along(tmp_path):
    data = pytest.importorskip("torchrl.data")
    theirs = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(4))
    theirs.extend(TensorDict({"a": torch.ones(2, 3)}, [2, 3], names=[None, "time"]))
    theirs.dumps(tmp_path)
    assert relive.load(tmp_path).sample(2).names == theirs.sample(2).names == [None, "time"]

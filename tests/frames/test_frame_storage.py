import copy
import sys
import threading
from functools import partial

import pytest
import torch
from films import assert_films, film
from helpers import assert_same, killed_at, run_in_process, seeded, start_process
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import relive
from relive import FrameStorage, LazyTensorStorage, TensorDictReplayBuffer

CODECS = ["zstd", None]


def each_stack(change):
    return lambda data: data.named_apply(lambda key, v: change(v) if key == "observation" else v)


LAYOUTS = {
    "first": ({}, lambda data: data),
    "last": ({"stack_dim": -1}, each_stack(lambda v: v.movedim(-3, -1))),
    "middle, in floats": ({"stack_dim": 1}, each_stack(lambda v: v.movedim(-3, -2).float().log())),
    "rgb": ({}, each_stack(lambda v: torch.stack([v, v // 2, v // 3], -1))),
    "unstacked": ({"stack_dim": None}, each_stack(lambda v: v[..., 0, :, :])),
    "one byte": ({}, each_stack(lambda v: v[..., 0, 0] % 3 > 0)),
    "cameras": (
        {"frame_key": ["observation", ("wrist", "depth")]},
        lambda data: data.set(("wrist", "depth"), data["observation"][..., :2, :9, :].short()),
    ),
}
OPERATIONS = [
    "add",
    "extend",
    "extend",
    "extend",
    "shuffled",
    "edit",
    "replace",
    "empty",
    "copy",
    "share",
]


@settings(max_examples=80)
@given(
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from(CODECS),
    st.integers(1, 30),
    st.sampled_from([(), (), (3,)]),
    st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(1, 40)), max_size=14),
)
def test_it_agrees_with_a_plain_storage(layout, codec, size, lanes, operations):
    (options, arrange), ndim, random, made = LAYOUTS[layout], 1 + len(lanes), seeded(), 0
    storages = (
        FrameStorage(size, codec=codec, ndim=ndim, **options),
        LazyTensorStorage(size, ndim=ndim),
    )
    ours, plain = (TensorDictReplayBuffer(storage=storage) for storage in storages)
    offsets = 1000 * torch.arange(3)[:, None] if lanes else 0
    for operation, count in operations:
        ids = (
            torch.randint(60, (count,), generator=random)
            if operation == "shuffled"
            else made + torch.arange(count)
        )
        data, made = arrange(film(ids + offsets)), made + (1 if operation == "add" else count)
        rows = torch.randint(max(plain.storage.shape[0], 1), (count,), generator=random)
        for buffer in (ours, plain):
            if operation in ("extend", "shuffled"):
                buffer.extend(data)
            elif operation == "add":
                buffer.add(data[..., 0])
            elif operation == "empty":
                buffer.empty()
            elif operation == "edit" and len(buffer):
                buffer[..., rows] = data.select(["observation", "id"][count % 2])
            elif operation == "replace" and len(buffer) and not lanes:
                buffer.storage.set(rows, data)
        ours = (
            copy.deepcopy(ours)
            if operation == "copy"
            else ours.share(operation == "share" or ours.shared)
        )
        assert len(ours) == len(plain)
        if len(plain):
            assert_same(ours[:], plain[:].contiguous())


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("order", ["stream", "interleaved", "random places"])
def test_each_frame_is_kept_once_and_memory_stays_bounded(codec, order):
    size, held = 600, []
    buffer = TensorDictReplayBuffer(storage=FrameStorage(size, codec=codec))
    for first in range(0, 12 * size, 50):
        ids = torch.arange(first, first + 50)
        data = film(ids // 5 + ids % 5 * 100_000 if order == "interleaved" else ids, 48)
        if order == "random places" and first >= size:
            buffer.storage.set(torch.randint(size, (50,)), data)
        else:
            buffer.extend(data)
        held.append(buffer.stats()["bytes_held"] - (1 << 18))
    assert_films(buffer[:], 48)
    frames = (3.0 if order == "random places" else 1.2) * (0.3 if codec else 1)
    assert held[-1] < frames * size * 48 * 48
    assert held[-1] < 1.05 * held[len(held) // 2]
    stats = buffer.stats()
    assert stats["saving"] == stats["bytes_plain"] / stats["bytes_held"]
    assert stats["bytes_plain"] == size * (8 * 48 * 48 + 14)


def test_frames_with_one_fingerprint_slot_or_a_dictionarys_mark_are_told_apart():
    frames = torch.zeros(40_000, 1, 16, dtype=torch.uint8)  # more than are remembered
    frames[:, 0, :4] = torch.tensor([0x37, 0xA4, 0x30, 0xEC], dtype=torch.uint8)
    frames[:, 0, 8:] = torch.arange(40_000)[:, None].view(torch.uint8)
    buffer = relive.ReplayBuffer(FrameStorage(50_000))
    for data in (frames, frames.flip(0)):
        assert torch.equal(buffer[buffer.extend({"observation": data})]["observation"], data)


PARTS = {
    "prioritized": {"sampler": lambda: relive.PrioritizedSampler(50, 0.5, 0.5)},
    "slices": {"sampler": lambda: relive.SliceSampler(slice_len=4)},
    "n-step": {"sample_unit": lambda: relive.NStep(3, 0.9)},
    "sequences": {"sample_unit": lambda: relive.Sequence(3)},
    "consuming": {"consume_after_n_samples": 1},
    "max-value": {"writer": lambda: relive.TensorDictMaxValueWriter(rank_key="rank")},
    "prefetch": {"prefetch": 2},
}


@pytest.mark.parametrize("parts", PARTS)
def test_every_part_gives_the_batches_of_a_plain_storage(parts, tmp_path):
    ours, plain = (
        TensorDictReplayBuffer(storage=kind(50), batch_size=8, generator=seeded(), **PARTS[parts])
        for kind in (FrameStorage, LazyTensorStorage)
    )
    for first in range(0, 200, 20):
        data = film(range(first, first + 20)).set("rank", torch.rand(20))
        assert_same(ours.extend(data), plain.extend(data))
        assert_same(ours.sample(), plain.sample())
        if first == 100:
            ours.dumps(tmp_path, allow_pickle=False)
            ours = relive.load(tmp_path)


def test_whole_episodes_as_records_and_a_next_that_comes_late():
    buffer = TensorDictReplayBuffer(storage=FrameStorage(9))
    data = film(torch.arange(12).view(2, 6))
    buffer.extend(data.exclude(("next", "observation")))
    buffer.extend(data)
    assert_films(buffer[2:])
    assert not buffer["next", "observation"][:2].any()
    buffer["id"][0] = -1  # other keys are views still
    assert buffer[0]["id"].tolist() == [-1] * 6


def test_large_batches_decode_on_several_threads_while_others_write():
    buffer = TensorDictReplayBuffer(storage=FrameStorage(300))
    buffer.extend(film(range(300), 84))
    chunks, stop = film(range(300, 900), 84).split(10), threading.Event()

    def write():
        while not stop.wait(0.001):
            buffer.extend(chunks[buffer.write_count // 10 % len(chunks)])

    (writer := threading.Thread(target=write)).start()
    torch.set_num_threads(3)
    try:
        batches = [buffer.sample(130) for _ in range(6)]
    finally:
        torch.set_num_threads(1)
        stop.set()
        writer.join()
    for batch in batches:
        assert_films(batch, 84)


def write_film(buffer, first):
    for start in range(first, first + 400, 20):
        buffer.extend(film(range(start, start + 20), 84))


def test_processes_and_loaders_see_frames_that_others_add(tmp_path):
    buffer = TensorDictReplayBuffer(
        storage=FrameStorage(500, codec=None), batch_size=4, shared=True
    )
    writers = [start_process(write_film, buffer, first) for first in (0, 5000)]
    while any(writer.is_alive() for writer in writers):
        assert_films(buffer.sample(wait=True, timeout=60), 84)
    assert buffer.write_count == 800
    for batch in DataLoader(
        buffer.as_dataset(num_batches=4),
        batch_size=None,
        num_workers=2,
        collate_fn=relive.tensordict_collate,
    ):
        assert_films(batch, 84)

    on_disk = TensorDictReplayBuffer(storage=FrameStorage(300, scratch_dir=tmp_path))
    run_in_process(write_film, on_disk, 0, method="forkserver")
    del on_disk
    attached = relive.attach(tmp_path)
    assert (type(attached.storage), attached.storage.codec, len(attached)) == (
        FrameStorage,
        "zstd",
        300,
    )
    assert_films(attached[:], 84)


@pytest.mark.parametrize("operation", ["extend", "grow", "edit", "empty"])
def test_a_kill_at_any_line_costs_no_live_row_its_frames(operation):
    side = 300 if operation == "grow" else 24  # so that the first chunk is too small
    old, new, later = (film(range(n, n + 6), side) for n in (1, 7, 40))
    line = 0
    while True:
        buffer = TensorDictReplayBuffer(storage=FrameStorage(8, codec=None), shared=True)
        buffer.extend(old)
        calls = {"edit": lambda b: b.__setitem__(slice(6), new), "empty": lambda b: b.empty()}
        call = calls.get(operation, lambda b: b.extend(new))
        killed = killed_at(
            line, partial(call, buffer), ("refcounts.py", "heap.py", "transaction.py")
        )
        for data in (later[:1], later[1:3], later[3:]):
            buffer.extend(data)
            assert_films(buffer[:], side)
        if not killed:
            break
        line += 23 if operation == "grow" else 2
    assert line > 20


def test_running_out_of_room_changes_nothing():
    buffer = TensorDictReplayBuffer(storage=FrameStorage(20, codec=None, max_bytes=30 * 24 * 24))
    for first in range(0, 200, 4):  # within the limit, room is found again and again
        buffer.extend(film(range(first, first + 4)))
    with pytest.raises(MemoryError, match="max_bytes"):
        buffer.extend(film(range(500, 600, 10)))
    assert (sorted(buffer["id"].tolist()), buffer.write_count) == (list(range(180, 200)), 200)
    buffer.extend(film(range(200, 204)))
    assert_films(buffer[:])


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        (
            {"frame_key": "pixels"},
            {},
            "frame_key names key 'pixels', but the data has 'id', 'observation'",
        ),
        ({"stack_dim": 3}, {}, r"stack_dim=3 is outside the shape \[4, 84, 84\]"),
        ({"stack_dim": -1}, {}, "would cut key 'observation'.* into 84 frames"),
        ({}, {"next": {"observation": torch.zeros(2, 4, 84, 84)}}, "must have the dtype and shape"),
        ({}, {"observation": torch.zeros(2, 4, 0)}, "has 0 bytes"),
    ],
)
def test_data_that_does_not_fit_the_options_is_refused(options, change, message):
    buffer = TensorDictReplayBuffer(storage=FrameStorage(9, **options))
    with pytest.raises(ValueError, match=message):
        buffer.extend(film([0, 1], 84).update(change))
    assert (len(buffer), buffer.storage.initialized) == (0, False)


@pytest.mark.parametrize(
    "options", [{"codec": "png"}, {"frame_key": []}, {"frame_key": ["a", ("next", "a")]}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        FrameStorage(9, **options)


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing():
    buffer, plain, raw = (
        TensorDictReplayBuffer(storage=storage)
        for storage in (FrameStorage(9), LazyTensorStorage(9), FrameStorage(9, codec=None))
    )
    for each in (buffer, plain, raw):
        each.extend(film(range(5)))
    astray = buffer.state_dict()
    astray["_storage"]["pools"][0]["tables"] = []
    for target, state in (
        (buffer, plain.state_dict()),
        (plain, buffer.state_dict()),
        (buffer, raw.state_dict()),
        (buffer, astray),
    ):
        with pytest.raises(ValueError, match="frame"):
            target.load_state_dict(state)
        target.extend(film([9]))
        assert_films(target[:])


def test_a_snapshot_in_the_middle_of_a_write_is_whole_and_harms_nothing():
    buffer, other = (TensorDictReplayBuffer(storage=FrameStorage(8, codec=None)) for _ in range(2))
    buffer.extend(film(range(8)))

    def interrupt(frame, event, argument):  # as a signal handler would
        if frame.f_code.co_name == "_commit":
            other.storage.load_state_dict(buffer.storage.state_dict())

    for first in range(100, 2000, 100):
        sys.settrace(interrupt)
        try:
            buffer.extend(film(range(first, first + 3)))
        finally:
            sys.settrace(None)
        assert_films(buffer[:])
        assert_films(other[:])


@pytest.mark.parametrize("loads", [False, True])
@pytest.mark.parametrize(
    "setting", [torch.inference_mode, lambda: torch.device("meta"), lambda: torch.autocast("cpu")]
)
def test_torchs_settings_spoil_nothing(setting, loads):
    buffer, data = TensorDictReplayBuffer(storage=FrameStorage(6)), film(range(12))
    first, second, third = data.split(4)
    with setting():
        buffer.extend(first)
        buffer.extend(second)
        if loads:
            buffer.load_state_dict(buffer.state_dict())
        batch = buffer.sample(8)
    assert_films(batch)
    buffer[:4] = third
    assert_films(buffer[:])
    buffer.empty()
    buffer.extend(first)
    assert_films(buffer.sample(8))


def test_dimension_names_are_those_of_a_plain_storage():
    data = film(torch.arange(12).view(2, 6)).refine_names("env", "time")
    for ndim in (1, 2):
        ours, plain = (
            TensorDictReplayBuffer(storage=kind(12, ndim=ndim))
            for kind in (FrameStorage, LazyTensorStorage)
        )
        for buffer in (ours, plain):
            buffer.extend(data)
        for read in (lambda b: b[:], lambda b: b[0], lambda b: b.sample(2)):
            assert read(ours).names == read(plain).names
            assert read(ours)["next"].names == read(plain)["next"].names
        assert any(ours[:].names)

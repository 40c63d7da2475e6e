import itertools

import pytest
import torch
from helpers import assert_distributed, episodes, priorities_of
from tensordict import TensorDict

import relive
from relive import (
    LazyTensorStorage,
    ListStorage,
    NStep,
    PrioritizedSliceSampler,
    ReplayBuffer,
    SliceSampler,
    SliceSamplerWithoutReplacement,
    StreamingSliceSampler,
    TensorDictMaxValueWriter,
    TensorDictReplayBuffer,
    TensorStorage,
)

pytestmark = pytest.mark.filterwarnings("ignore:some slices were cut short")


def filled(data, sampler, capacity=200, **options):
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(capacity), sampler=sampler, **options)
    buffer.extend(data)
    return buffer


def slices_in(batch):
    ends = batch["next", "truncated"].flatten().nonzero().flatten() + 1
    return [tuple(part.tolist()) for part in batch["id"].tensor_split(ends[:-1])]


def assert_slices_follow(batch, weights):
    numbers = {window: number for number, window in enumerate(weights)}
    assert_distributed([numbers[window] for window in slices_in(batch)], list(weights.values()))


def test_an_episode_is_drawn_uniformly_and_then_a_start():
    batch = filled(episodes(2, 4, 1, 6), SliceSampler(slice_len=3)).sample(30_000)
    starts = {2: 2, 3: 2, 7: 1, 8: 1, 9: 1, 10: 1}
    assert_slices_follow(batch, {(n, n + 1, n + 2): weight for n, weight in starts.items()})


def test_many_episodes_are_equally_likely():
    batch = filled(episodes(*[1, 3] * 700), SliceSampler(slice_len=2), 3000).sample(100_000)
    assert_distributed(batch["id"][::2] // 4, [1] * 700)


@pytest.mark.parametrize(
    ("span", "windows"),
    [
        (True, "0 01 012 0123 1234 234 34 4"),
        ((True, False), "0 01 012 0123 1234"),
        ((1, 0), "012 0123 1234"),
        ((0, 1), "0123 1234 234 34"),
        ((0, 3), "0123 1234"),
    ],
)
def test_span(span, windows):
    batch = filled(episodes(5), SliceSampler(slice_len=4, span=span)).sample(8000)
    assert_slices_follow(batch, {tuple(map(int, window)): 1 for window in windows.split()})


def test_flat_batches_mark_their_slices():
    data = episodes(3).set("is_init", torch.zeros(3, 1, dtype=torch.bool))
    batch, info = filled(data, SliceSampler(num_slices=50)).sample(100, True)
    first, last = (torch.tensor([[flag], [not flag]] * 50) for flag in (True, False))
    assert torch.equal(batch["is_init"], first)
    assert torch.equal(batch["next", "truncated"], last)
    assert torch.equal(batch["next", "done"], last)
    assert torch.equal(batch["next", "terminated"][:, 0], batch["id"] == 2)
    assert torch.equal(batch["index"], batch["id"][:, None])
    assert type(info["index"]) is tuple


def test_marks_can_be_turned_off_and_a_plain_buffer_leaves_them_in_the_info():
    data = episodes(9).set("is_init", torch.zeros(9, 1, dtype=torch.bool))
    batch = filled(data, SliceSampler(slice_len=2, truncated_key=None, init_key=None)).sample(40)
    assert "truncated" not in batch["next"]
    assert not batch["is_init"].any()
    plain = ReplayBuffer(TensorStorage(data), SliceSampler(slice_len=2))
    batch, info = plain.sample(40, True)
    assert torch.equal(batch["next", "done"][:, 0], batch["id"] == 8)
    assert info["next", "done"].sum() == 20


def test_short_slices_shrink_the_batch_or_are_padded():
    with pytest.warns(UserWarning, match="cut short"):
        assert (
            len(filled(episodes(2), SliceSampler(slice_len=3, strict_length=False)).sample(6)) == 4
        )
    batch = filled(
        episodes(2), SliceSampler(slice_len=3, strict_length=False, pad_output=True)
    ).sample(3)
    assert batch["id"].tolist() == [0, 1, 1]
    assert batch["collector", "mask"].tolist() == [True, True, False]
    assert batch["next", "truncated"].flatten().tolist() == [False, True, False]


def test_batch_time_layout():
    buffer = filled(episodes(9), SliceSampler(num_slices=30, output_layout="batch_time"))
    batch = buffer.sample(90)
    assert (batch.shape, batch.names, batch["index"].shape) == ((30, 3), [None, "time"], (30, 3, 1))
    assert batch["collector", "slice_end"][..., 0].tolist() == [[False, False, True]] * 30
    assert torch.equal(batch["next", "done"][..., 0], batch["id"] == 8)
    assert buffer.sample(270)["id"].tolist() == [list(range(9))] * 30
    assert buffer.sample(30).shape == (30, 1)


IDS = torch.tensor([7, 7, 7, 7, 3, 3])
FLAGS = torch.tensor([0.0, -0.0, 0.0, 1.0, 0.0, 0.0])


@pytest.mark.parametrize(
    ("entries", "options"),
    [
        ({"episode": IDS}, {}),
        ({"collector": {"traj_ids": IDS}, "episode": torch.arange(6)}, {}),
        ({"run": IDS[:, None].float().expand(6, 2)}, {"traj_key": "run"}),
        ({"end": FLAGS, "episode": torch.arange(6)}, {"end_key": "end"}),
        ({"a": FLAGS * 0, "b": FLAGS}, {"end_keys": ["a", "absent", "b"]}),
        ({}, {"ends": FLAGS.bool(), "cache_values": True}),
        ({}, {"trajectories": IDS}),
    ],
)
def test_each_way_to_tell_episodes_apart(any_storage, entries, options, tmp_path):
    buffer = TensorDictReplayBuffer(
        storage=any_storage(6), sampler=SliceSampler(slice_len=3, **options)
    )
    buffer.extend(episodes(1, 1, 4).update(entries))
    buffer.dumps(tmp_path)
    for each in (buffer, relive.load(tmp_path)):
        assert set(slices_in(each.sample(90))) == {(0, 1, 2), (1, 2, 3)}


def test_text_ids_and_ids_that_come_later():
    words = TensorDictReplayBuffer(storage=ListStorage(), sampler=SliceSampler(slice_len=2))
    words.extend([step.set("episode", word) for step, word in zip(episodes(3), "abb", strict=True)])
    assert set(slices_in(words.sample(40))) == {(1, 2)}
    buffer = filled(episodes(1, 1), SliceSampler(slice_len=2))
    buffer.extend(episodes(1, 1, first=2).set("episode", torch.ones(2)))
    assert set(slices_in(buffer.sample(100))) == {(0, 1), (2, 3)}


def test_an_edit_that_torch_cannot_see_is_never_crossed():
    buffer = filled(episodes(6), SliceSampler(slice_len=3))
    flags = buffer["next", "done"].numpy()
    buffer.sample(3)
    flags[2] = True
    assert set(slices_in(buffer.sample(300))) == {(0, 1, 2), (3, 4, 5)}


def test_errors_say_how_to_fix_them():
    buffer = filled(episodes(2, 3), SliceSampler(slice_len=4))
    with pytest.raises(RuntimeError, match=r"longest has 3.*strict_length=False"):
        buffer.sample(4)
    with pytest.raises(TimeoutError, match="an episode of 4 steps"):
        buffer.sample(4, wait=True, timeout=0)
    with pytest.raises(RuntimeError, match="multiple of slice_len=4"):
        buffer.sample(6)
    with pytest.raises(RuntimeError, match=r"need key 'run'; set traj_key or end_key"):
        filled(episodes(2), SliceSampler(slice_len=1, traj_key="run")).sample(1)
    with pytest.raises(ValueError, match="scatters"):
        filled(episodes(2), SliceSampler(slice_len=1), writer=TensorDictMaxValueWriter())
    with pytest.raises(ValueError, match="already gives consecutive"):
        filled(episodes(2), SliceSampler(slice_len=1), sample_unit=NStep(2, 0.9))


@pytest.mark.parametrize(
    "options",
    [
        {"num_slices": 2},
        {"slice_len": 0},
        {"pad_output": True},
        {"span": 3},
        {"span": (0, -1)},
        {"output_layout": "square"},
        {"end_key": "a", "end_keys": ["b"]},
        {"ends": FLAGS, "traj_key": "a"},
        {"fragmented": True, "end_key": "a"},
        {"fragmented": True, "replacement": False},
        {"traj_key": 3},
    ],
)
def test_impossible_options_are_refused(options):
    with pytest.raises((ValueError, TypeError)):
        SliceSampler(**{"slice_len": 3} | options)


def test_fragments_need_step_numbers_that_are_unique():
    data = episodes(2).set("episode", torch.zeros(2, dtype=torch.int64))
    with pytest.raises(KeyError, match="step_key"):
        filled(data, SliceSampler(slice_len=2, fragmented=True)).sample(2)
    buffer = filled(
        data.set("step_count", torch.arange(2)), SliceSampler(slice_len=2, fragmented=True), 4
    )
    buffer.extend(data)
    with pytest.raises(RuntimeError, match="same trajectory id"):
        buffer.sample(2)
    buffer.extend(data.set("episode", torch.ones(2, dtype=torch.int64)))
    assert set(buffer.sample(200)["index"].flatten().tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 2]), (True, [4])])
def test_an_epoch_has_one_slice_of_each_long_enough_episode(drop_last, sizes):
    sampler = SliceSampler(slice_len=2, replacement=False, drop_last=drop_last, shuffle=False)
    assert type(sampler) is SliceSamplerWithoutReplacement
    buffer = filled(episodes(2, 1, 2, 2), sampler, batch_size=4)
    for _ in range(2):
        batches = list(buffer)
        assert [len(batch) for batch in batches] == sizes
        assert torch.cat(batches)["id"].tolist() == [0, 1, 3, 4, 5, 6][: sum(sizes)]


def test_only_the_first_steps_priority_counts():
    buffer = filled(episodes(4, 1), PrioritizedSliceSampler(9, 1, 1, eps=0.0, slice_len=2))
    buffer.update_priority(torch.arange(5), [2.0, 4.0, 8.0, 100.0, 1.0])
    batch = buffer.sample(20_000)
    assert_slices_follow(batch, {(0, 1): 2, (1, 2): 4, (2, 3): 8})
    assert torch.equal(
        batch["priority_weight"], (0.5 ** (batch["id"][::2] + 1)).repeat_interleave(2)
    )
    buffer.sampler.alpha = 0.0
    assert_slices_follow(buffer.sample(6000), {(0, 1): 1, (1, 2): 1, (2, 3): 1})
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"] + 10.0))
    assert priorities_of(buffer) == [10, 11, 12, 13, 1]
    assert_slices_follow(buffer.sample(6000), {(0, 1): 1, (1, 2): 1, (2, 3): 1})


def test_prioritized_slices_hang_over_the_end_only():
    with pytest.warns(UserWarning, match="only over"):
        sampler = PrioritizedSliceSampler(9, 1, 1, slice_len=2, span=True)
    batch = filled(episodes(3), sampler).sample(6000)
    assert_slices_follow(batch, {(0, 1): 1, (1, 2): 1, (2,): 1})
    assert batch["priority_weight"].shape == batch.shape


def test_a_stream_serves_fresh_windows_once_and_then_uniform_ones():
    buffer = filled(episodes(5, 9)[:8], StreamingSliceSampler(slice_len=2), 10)
    assert slices_in(buffer.sample(4)) == [(0, 1), (2, 3)]
    served = slices_in(buffer.sample(2000))
    assert served[0] == (5, 6)
    assert set(served) == {(0, 1), (1, 2), (2, 3), (3, 4), (5, 6), (6, 7)}
    for first in (8, 14):  # which evicts step 9, the start of the window (9, 10)
        buffer.extend(episodes(99, first=first)[:6])
    assert slices_in(buffer.sample(8)) == [(11, 12), (13, 14), (15, 16), (17, 18)]
    buffer.empty()
    buffer.extend(episodes(4, first=50))
    assert slices_in(buffer.sample(4)) == [(50, 51), (52, 53)]


def test_a_stream_of_several_lanes():
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(20, ndim=2), sampler=StreamingSliceSampler(slice_len=2)
    )
    buffer.extend(episodes(4, 1, 3).reshape(2, 4))
    assert slices_in(buffer.sample(6)) == [(0, 1), (5, 6), (2, 3)]


def test_an_epoch_ends_though_the_loop_writes():
    buffer = filled(
        episodes(*[5] * 20), SliceSamplerWithoutReplacement(slice_len=5), 100, batch_size=5
    )
    assert len([buffer.extend(episodes(5)) for _ in itertools.islice(buffer, 50)]) == 20


def test_padding_sets_no_priority():
    sampler = PrioritizedSliceSampler(
        9, 1, 1, slice_len=4, strict_length=False, output_layout="batch_time"
    )
    buffer = filled(episodes(2), sampler)
    batch = buffer.sample(8)
    buffer.update_tensordict_priority(batch.set("td_error", 5.0 * batch["collector", "mask"]))
    assert priorities_of(buffer) == [5, 5]


def test_setting_records_keeps_the_write_head_and_the_index():
    buffer = filled(episodes(9)[:4], SliceSampler(slice_len=3), 6)
    buffer.storage.set([5, 4], episodes(9)[[5, 4]])
    buffer.storage.set(0, episodes(9)[0])
    assert set(slices_in(buffer.sample(300))) == {(n, n + 1, n + 2) for n in range(4)}


def test_odd_ids_never_break_a_write_and_too_few_given_ids_are_refused():
    buffer = ReplayBuffer(sampler=SliceSampler(slice_len=2, fragmented=True))
    buffer.extend([{"episode": ("w", (1, 2)), "step_count": step} for step in (1, 0)])
    assert buffer.sample(2)["step_count"].tolist() == [0, 1]
    with pytest.raises(ValueError, match="6 values for 9 records"):
        filled(episodes(9), SliceSampler(slice_len=2, trajectories=IDS)).sample(2)


def test_a_stream_loses_no_window_to_an_edit_that_torch_cannot_see():
    buffer = filled(episodes(20), StreamingSliceSampler(slice_len=3))
    buffer["next", "done"].numpy()[0] = True
    assert slices_in(buffer.sample(6)) == [(1, 2, 3), (4, 5, 6)]


@pytest.mark.parametrize("nested", [False, True])
def test_slices_take_the_name_of_time_from_the_records(nested):
    inner = TensorDict({"x": torch.zeros(6, 3)}, [6, 3], names=[None, "time"])
    data = TensorDict({"episode": torch.zeros(6).long()}, [6]).set("a", inner) if nested else inner
    sampler = relive.SliceSampler(
        slice_len=2, trajectories=torch.zeros(6).long(), output_layout="batch_time"
    )
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(6), sampler)
    buffer.extend(data)
    assert buffer.sample(4).names[:2] == [None, "time"]

"""Sampling by staleness and by prompt group."""

import copy
import itertools
import threading

import numpy as np
import pytest
import torch
from helpers import assert_distributed, killed_at, run_in_process, seeded
from tensordict import TensorDict

import relive
from relive import (
    LazyTensorStorage,
    ListStorage,
    PromptGroupSampler,
    ReplayBuffer,
    StalenessAwareSampler,
    TensorDictReplayBuffer,
)

STRATEGIES = ["random", "recency", "reward", "variance"]
KINDS = ["staleness", *STRATEGIES]
STORAGES = [LazyTensorStorage, ListStorage]
pytestmark = pytest.mark.filterwarnings("ignore:the batch needs")


def records(**fields):
    fields = {key: torch.as_tensor(values) for key, values in fields.items()}
    return TensorDict(fields, [len(next(iter(fields.values())))])


def rollouts(rng, count, prompts=7):
    return records(
        query=rng.integers(-3, prompts - 3, count),
        policy_version=rng.integers(-9, 1, count),
        score=rng.integers(-4, 5, count).astype(np.float32),
    )


def sampler_of(kind):
    if kind == "staleness":
        return StalenessAwareSampler(5)
    return PromptGroupSampler(samples_per_group=3, strategy=kind, reward_key="score")


def buffer_of(sampler, data=None, storage=None, **options):
    storage = LazyTensorStorage(64) if storage is None else storage
    buffer = TensorDictReplayBuffer(storage=storage, sampler=sampler, generator=seeded(), **options)
    if data is not None:
        buffer.extend(data)
    return buffer


def draw(buffer, count=12):
    return buffer.sample(count)["index"].tolist()


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1 / 5, 1, 1 / 2, 1 / 2, 1 / 3, 1 / 2]),
        ({"max_staleness": 1}, [0, 1, 1 / 2, 1 / 2, 0, 1 / 2]),
        ({"max_staleness": 2, "staleness_weight_fn": torch.square}, [0, 0, 1, 1, 4, 1]),
    ],
)
def test_records_are_drawn_by_the_weight_of_their_staleness(storage, options, weights):
    sampler, versions = StalenessAwareSampler(**options), torch.tensor([0, 4, 3, 3, 2, 3])
    sampler.consumer_version = 4
    buffer = buffer_of(sampler, records(policy_version=versions[:, None]), storage(8))
    index, info = sampler.sample(buffer.storage, 20_000)
    assert_distributed(index, weights)
    torch.testing.assert_close(info["staleness"], 4.0 - versions[index])


def test_staleness_works_across_lanes():
    data = TensorDict({"policy_version": torch.tensor([[-1, 0, -1], [0, -1, -1]])}, [2, 3])
    buffer = buffer_of(StalenessAwareSampler(0), data, LazyTensorStorage(12, ndim=2))
    assert set(map(tuple, draw(buffer, 50))) == {(1, 0), (0, 1)}


def test_a_wait_for_fresh_records_says_so_and_ends_when_the_bound_is_raised():
    buffer = buffer_of(StalenessAwareSampler(1), records(policy_version=[-2]))
    assert not buffer.can_sample(1)
    with pytest.raises(RuntimeError, match="max_staleness=1"):
        buffer.sample(1)
    with pytest.raises(TimeoutError, match="max_staleness=1"):
        buffer.sample(1, wait=True, timeout=0.01)
    threading.Timer(0.05, setattr, (buffer.sampler, "max_staleness", 2)).start()
    assert buffer.sample(1, wait=True, timeout=20)["staleness"] == 2


@pytest.mark.parametrize(
    ("sampler", "error", "cause"),
    [
        (lambda: StalenessAwareSampler(), RuntimeError, "consumer_version of at least 3"),
        (lambda: StalenessAwareSampler(version_key="age"), KeyError, "age"),
        (lambda: StalenessAwareSampler(version_key="score"), ValueError, "score.*record 1"),
        (lambda: StalenessAwareSampler(-1, torch.clone), ValueError, "not negative"),
        (lambda: StalenessAwareSampler(-1, torch.sum), ValueError, "shape"),
        (lambda: StalenessAwareSampler(-1, torch.zeros_like), RuntimeError, "above zero"),
        (lambda: StalenessAwareSampler(0.5), TypeError, "max_staleness"),
        (lambda: PromptGroupSampler(), TypeError, "exactly one"),
        (lambda: PromptGroupSampler(num_groups=0), ValueError, "num_groups"),
        (lambda: PromptGroupSampler(num_groups=2), ValueError, "divisible"),
        (lambda: PromptGroupSampler(num_groups=1, strategy="best"), ValueError, "best"),
        (lambda: PromptGroupSampler(num_groups=1, group_key="task"), KeyError, "task"),
        (lambda: PromptGroupSampler(num_groups=1, strategy="reward"), KeyError, "reward"),
        (lambda: sampler_of("variance"), ValueError, "score.*record 1"),
    ],
)
@pytest.mark.parametrize("storage", STORAGES)
def test_bad_input_is_named(sampler, error, cause, storage):
    data = records(query=[0, 0], policy_version=[0, 3], score=[0.0, np.nan])
    with pytest.raises(error, match=cause):
        buffer_of(sampler(), data, storage(4)).sample(3)


def test_a_version_first_written_later_is_zero_in_older_records():
    buffer = buffer_of(StalenessAwareSampler(), records(query=[0]))
    buffer.extend(records(query=[1], policy_version=[-2]))
    assert_distributed(draw(buffer, 2000), [3, 1])


def test_groups_are_equally_likely_whatever_their_size():
    sizes = np.array([2, 10, 4])
    queries = np.repeat(np.arange(3), sizes)
    buffer = buffer_of(PromptGroupSampler(num_groups=2), records(query=queries))
    index = np.array([draw(buffer, 4) for _ in range(600)])
    assert_distributed(index, 1 / sizes[queries])
    assert all(len(set(batch)) == 4 for batch in index)
    assert all(a == b != c == d for a, b, c, d in queries[index])


def test_too_few_groups_or_records_are_repeated_with_one_warning():
    buffer = buffer_of(PromptGroupSampler(num_groups=3), records(query=[5, 6, 6]))
    with pytest.warns(UserWarning, match="with replacement") as caught:
        groups = np.reshape(draw(buffer, 9), (3, 3))
    assert len(caught) == 1
    assert set(map(frozenset, groups)) == {frozenset({0}), frozenset({1, 2})}


def test_texts_and_rows_of_tokens_name_groups():
    texts = [TensorDict({"query": text}) for text in ["why?", "how?", "how?", "why?"]]
    tokens = records(query=[[1, 2], [1, 3], [1, 3], [1, 2]])
    for data, storage in ((texts, ListStorage(4)), (tokens, None)):
        buffer = buffer_of(PromptGroupSampler(num_groups=2), data, storage)
        assert sorted(map(sorted, np.reshape(draw(buffer, 4), (2, 2)))) == [[0, 3], [1, 2]]


def test_objects_changed_in_place_are_seen_without_the_cache():
    sampler = PromptGroupSampler(num_groups=1, cache_groups=False)
    buffer = ReplayBuffer(storage=ListStorage(2), sampler=sampler, collate_fn=list)
    buffer.extend([{"query": ["a"]}, {"query": ["b"]}])
    buffer.storage.get(1)["query"][0] = "a"
    assert sorted(sampler.sample(buffer.storage, 2)[0].tolist()) == [0, 1]


def test_recency_covers_earlier_records_and_marked_ones():
    storage = LazyTensorStorage(4)
    TensorDictReplayBuffer(storage=storage).extend(records(query=[0] * 6))
    buffer = buffer_of(sampler_of("recency"), storage=storage)
    assert draw(buffer, 3) == [3, 0, 1]
    buffer.mark_update(torch.tensor([2]))
    assert draw(buffer, 3) == [0, 1, 2]


def test_variance_is_the_greatest_of_any_subset_and_then_the_total():
    rng = np.random.default_rng(0)
    buffer = buffer_of(
        PromptGroupSampler(num_groups=1, strategy="variance", reward_key="score"),
        storage=LazyTensorStorage(7),
    )

    def merit(scores):
        return len(scores) * sum(s * s for s in scores) - sum(scores) ** 2, sum(scores)

    for count in [1, 2, 3, 4, 5, 6] * 6:
        data = rollouts(rng, 7, prompts=1)
        buffer.extend(data)
        best = max(map(merit, itertools.combinations(data["score"].tolist(), count)))
        assert merit(buffer.sample(count)["score"].tolist()) == best


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("storage", "size", "prompts"),
    [(ListStorage, 30, 4), (LazyTensorStorage, 6000, 7), (LazyTensorStorage, 6000, 10_000)],
)
def test_wraps_and_edits_agree_with_a_model_and_with_a_rebuilt_copy(kind, storage, size, prompts):
    rng = np.random.default_rng(1)
    buffer = buffer_of(sampler_of(kind), storage=storage(size))
    model, arrivals, written = rollouts(rng, size), np.zeros(size, int), 0
    for step in range(24):
        if step == 18:
            buffer.empty()
            written = 0
        count = size + 5 if step == 9 else int(rng.integers(size // 10, size // 2))
        data = rollouts(rng, count, prompts)
        data["query"] += step // 4 * prompts  # so that whole ranges of keys die out
        data["policy_version"][-1] = 0
        buffer.extend(data)
        serials = np.arange(written, written := written + count)[-size:]
        model[serials % size], arrivals[serials % size] = data[-size:], serials
        stored = min(written, size)
        edited = torch.from_numpy(rng.choice(stored, 2, replace=False))
        buffer[edited] = model[edited] = rollouts(rng, 2).set(
            "policy_version", torch.zeros(2).long()
        )
        queries, scores = model["query"][:stored].numpy(), model["score"][:stored].numpy()

        rebuilt, index = copy.deepcopy(buffer), draw(buffer)
        assert index == draw(rebuilt)
        if kind == "staleness":
            staleness = -model["policy_version"][:stored].numpy()
            many = buffer.sampler.sample(buffer.storage, 30 * stored)[0].numpy()
            weights = (staleness <= 5) / (staleness + 1)
            assert_distributed(staleness[many], np.bincount(staleness, weights))
            continue
        groups = np.reshape(index, (4, 3))
        assert len(set(queries[groups[:, 0]])) == min(4, len(set(queries)))
        for group in groups:
            members = np.flatnonzero(queries == queries[group[0]])
            assert set(group) <= set(members)
            assert len(set(group)) == min(3, len(members))
            if kind == "recency":
                assert set(group) == set(members[arrivals[members].argsort()[-3:]])
            elif kind == "reward":
                assert set(group) == set(members[(-scores[members]).argsort(kind="stable")[:3]])
            elif kind == "variance":
                assert np.ptp(scores[group]) == np.ptp(scores[members])


def test_an_edit_through_a_view_is_seen():
    buffer = buffer_of(StalenessAwareSampler(0), records(policy_version=[0, -1]))
    assert set(draw(buffer)) == {0}
    buffer[:]["policy_version"].copy_(torch.tensor([-1, 0]))
    assert set(draw(buffer)) == {1}


@pytest.mark.parametrize("kind", KINDS)
def test_a_seeded_run_repeats_and_resumes(kind, tmp_path):
    rng = np.random.default_rng(2)
    data, more = rollouts(rng, 100), rollouts(rng, 20)
    buffer, twin = (buffer_of(sampler_of(kind), data) for _ in range(2))
    assert draw(buffer) == draw(twin)
    if kind == "staleness":
        buffer.sampler.consumer_version, buffer.sampler.max_staleness = 2, 4
    buffer.dumps(tmp_path)
    resumed = relive.load(tmp_path)
    for each in (buffer, resumed):
        each.extend(more)
    assert draw(buffer, 18) == draw(resumed, 18)


def test_a_weight_function_must_be_set_again_after_a_load_or_an_attach(tmp_path):
    storage = relive.LazyMemmapStorage(4, scratch_dir=tmp_path / "live")
    data = records(policy_version=[1, 2])
    buffer = buffer_of(StalenessAwareSampler(-1, torch.square), data, storage)
    buffer.sampler.consumer_version = 2
    buffer.dumps(tmp_path / "saved")
    for reopened in (relive.load(tmp_path / "saved"), relive.attach(tmp_path / "live")):
        with pytest.raises(RuntimeError, match="staleness_weight_fn again"):
            reopened.sample(1)
        reopened.sampler.staleness_weight_fn = torch.square
        assert set(draw(reopened)) == {0}


def test_another_process_shares_versions_and_groups():
    fresh = buffer_of(StalenessAwareSampler(0), shared=True)
    grouped = buffer_of(sampler_of("recency"), storage=fresh.storage, shared=True)
    fresh.extend(records(query=[0, 0], policy_version=[0, 0]))

    def act():
        fresh.sampler.increment_consumer_version()
        fresh.extend(records(query=[0, 0], policy_version=[1, 1]))

    run_in_process(act)
    assert fresh.sampler.consumer_version == 1
    assert set(draw(fresh, 50)) == {2, 3}
    assert draw(grouped, 3) == [1, 2, 3]
    fresh.empty()
    assert fresh.sampler.consumer_version == 0


@pytest.mark.parametrize("line", [3, 8, 35, 60])
def test_a_writer_killed_while_indexing_leaves_the_groups_whole(line):
    data = records(query=[0, 0, 0, 0])
    buffer = buffer_of(sampler_of("recency"), data, LazyTensorStorage(4), shared=True)
    assert killed_at(line, lambda: buffer.extend(data[:2]), ("indexes/groups.py",))
    assert draw(buffer, 3) == [3, 0, 1]

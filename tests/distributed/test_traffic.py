"""What a shard's stats makes of the calls that it is told of, by a clock that the test moves."""

import json
import math
import threading
import tracemalloc
from collections import Counter
from types import SimpleNamespace

import pytest
import ray.util.metrics
import torch
from tensordict import TensorDict

import relive
from relive.api.adapters.storages import records_of
from relive.distributed.monitoring import traffic as traffic_module
from relive.distributed.monitoring.metrics import MOST_TAGGED_WRITERS, OTHERS, Publisher
from relive.distributed.monitoring.traffic import MOST_CALLERS, TrafficStats, combined


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(traffic_module, "monotonic", lambda: clock.now)
    return clock


class Counted:
    """A buffer whose records hold the time at which they were written."""

    def __init__(self, clock, storage, **options):
        self.clock, self.buffer = clock, relive.TensorDictReplayBuffer(storage=storage, **options)
        self.stats = TrafficStats("name", 0, records_of(storage).store)

    def write(self, *shape, **more):
        times = torch.full(shape, self.clock.now, dtype=torch.float64)
        self.buffer.extend(TensorDict({"time": times, **more}, shape))
        self.stats.wrote("writer", shape[-1], 0)

    def age(self, slots):
        self.clock.now += 11  # which leaves earlier reads out
        self.stats.served("reader", len(slots), 0, torch.tensor(slots))
        return self.stats.report()["sample_age"]

    def true_age(self, *index):
        return self.clock.now - float(self.buffer[index]["time"])


def test_rates_are_of_the_latest_seconds_and_totals_stay(clock):
    stats = TrafficStats("name", 3)
    for second in range(40):
        stats.wrote("slow", 10, 100)
        if second >= 20:
            stats.wrote("fast", 50, 1000)
        clock.now += 1
    stats.waited("fast", 1.5, to_write=True)
    stats.waited("learner", 4, to_write=False)
    report = stats.report()
    assert report["writers"]["slow"] == {
        "calls": 40,
        "rows": 400,
        "bytes": 4000,
        "rows_per_second": 10,
        "bytes_per_second": 100,
        "wait_seconds": 0,
        "idle_seconds": 1,
    }
    assert report["written"]["rows_per_second"] == 60 and report["written"]["wait_seconds"] == 1.5
    assert report["readers"]["learner"]["wait_seconds"] == report["read"]["wait_seconds"] == 4
    clock.now += 5
    assert stats.report()["written"]["rows_per_second"] == 30
    clock.now += 6
    written = stats.report()["written"]
    assert (written["rows"], written["rows_per_second"], written["idle_seconds"]) == (1400, 0, 11)


def test_a_young_counter_divides_by_its_age(clock):
    stats = TrafficStats("name", 0)
    stats.served("learner", 64, 0)
    clock.now += 2
    assert stats.report()["read"]["rows_per_second"] == 32


def test_writers_that_come_and_go_take_bounded_memory_and_still_add_up(clock):
    stats = Counted(clock, relive.LazyTensorStorage(10)).stats

    def churn(prefix):
        for number in range(2 * MOST_CALLERS):
            stats.wrote(f"{prefix}{number}", 2, 16)
            stats.wrote("steady", 1, 8)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, second = churn("a"), churn("b")
    finally:
        tracemalloc.stop()
    assert second < first * 1.2
    writers = stats.report()["writers"]
    assert len(writers) == MOST_CALLERS + 1 and writers["steady"]["rows"] == 4 * MOST_CALLERS
    for key in ("rows", "rows_per_second"):
        assert sum(each[key] for each in writers.values()) == 12 * MOST_CALLERS


def test_threads_lose_no_call():
    stats = TrafficStats("name", 0)

    def work():
        for number in range(3000):
            stats.wrote(str(number), 1, 1)
            if number % 500 == 0:
                stats.report()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert stats.report()["written"]["rows"] == 12_000


def test_ages_are_within_3_percent_after_the_log_was_thinned(clock):
    counted = Counted(clock, relive.LazyTensorStorage(5000))
    for number in range(7000):
        clock.now += 0.02 if number % 100 else 30
        counted.write(1)
    for slot in range(0, 5000, 37):
        age = counted.age([slot])
        assert age["mean_seconds"] == pytest.approx(counted.true_age(slot), rel=0.03)
        assert (age["mean_rows"], age["unknown"]) == ((6999 - slot) % 5000, 0)
    assert len(counted.stats._times._ends) <= 2048


def test_ages_with_lanes(clock):
    counted = Counted(clock, relive.LazyTensorStorage(24, ndim=2))
    for _ in range(4):
        clock.now += 100
        counted.write(3, 3)  # 8 steps of 3 lanes are kept
    for step in range(8):
        age = counted.age([step * 3 + 2])
        assert age["mean_seconds"] == counted.true_age(2, step)
        assert age["mean_rows"] == (11 - step) % 8 * 3
    assert counted.stats.report()["written"]["rows"] == 4 * 3 * 3


def test_ages_follow_rows_that_an_eviction_moved(clock):
    fields = {"tokens": relive.fields.Ragged()}
    counted = Counted(clock, relive.LazyTensorStorage(100, fields=fields, max_bytes=100_000))
    for _ in range(40):
        clock.now += 100
        counted.write(1, tokens=torch.nested.nested_tensor([torch.ones(2000)], layout=torch.jagged))
    assert 3 < len(counted.buffer) < 20
    for slot in range(len(counted.buffer)):
        assert counted.age([slot])["mean_seconds"] == counted.true_age(slot)


@pytest.mark.parametrize("reads_first", [False, True])
def test_loaded_rows_have_no_age_and_later_ones_do(clock, reads_first):
    counted = Counted(clock, relive.LazyTensorStorage(100))
    counted.write(6)
    counted.buffer.load_state_dict(counted.buffer.state_dict())
    if reads_first:
        unknown = {"mean_seconds": None, "max_seconds": None, "mean_rows": None, "unknown": 1}
        assert counted.age([0, 5]) == unknown
    counted.write(2)
    age = counted.age([0, 4, 5, 6])
    assert (age["mean_seconds"], age["unknown"]) == (11, 0.75)


def test_rows_from_before_a_restart_have_no_age(clock):
    counted = Counted(clock, relive.LazyTensorStorage(100))
    counted.write(6)
    counted.stats = TrafficStats("name", 0, records_of(counted.buffer.storage).store)
    counted.write(1)
    assert counted.age([5, 6])["unknown"] == 0.5


@pytest.mark.parametrize("resets", [False, True])
def test_ages_after_empty(clock, resets):
    counted = Counted(clock, relive.LazyTensorStorage(100))
    counted.write(6)
    clock.now += 500
    counted.buffer.empty(empty_write_count=resets)
    counted.write(6)
    age = counted.age([0, 5])
    assert (age["max_seconds"], age["unknown"]) == (11, 0)


def test_a_writer_that_replaces_in_place_leaves_ages_unknown(clock):
    writer = relive.TensorDictMaxValueWriter(rank_key="time")
    counted = Counted(clock, relive.LazyTensorStorage(4), writer=writer)
    counted.write(4)
    assert counted.age([0, 3])["mean_seconds"] == 11
    counted.write(2)
    assert counted.age([0, 1, 2, 3])["unknown"] == 1


def test_shards_are_combined_and_a_lost_one_is_listed(clock):
    first, second = TrafficStats("name", 0), TrafficStats("name", 2)
    first.wrote("both", 5, 50)
    first.served("learner", 3, 0, ages=[1, 2, 3])
    first.served("learner", 300, 0, ages=[103] * 300)
    first.waited("learner", 3, to_write=False)
    clock.now += 2
    second.wrote("both", 7, 70)
    second.waited("learner", 3, to_write=False)
    stats = combined({2: second.report() | {"size": 7}, 1: None, 0: first.report()})
    assert [(s["shard"], s["lost"]) for s in stats["shards"]] == [(0, False), (1, True), (2, False)]
    assert stats["shards"][2]["size"] == stats["shards"][2]["written"]["rows"] == 7
    both, age = stats["writers"]["both"], stats["shards"][0]["sample_age"]
    assert (both["bytes"], both["rows_per_second"], both["idle_seconds"]) == (120, 6, 0)
    assert stats["readers"]["learner"]["wait_seconds"] == 3
    assert (age["mean_seconds"], age["max_seconds"]) == (pytest.approx(102), 103)
    json.dumps([stats, combined({0: None})], allow_nan=False)
    clock.now += 12
    assert first.report()["sample_age"] is None


@pytest.fixture
def values(monkeypatch):
    """What Ray would export, by name and tags. Its own classes check each call."""
    values = Counter()

    def record(metric, value, tags=None):
        metric._validate_tags(tags := metric._get_final_tags(tags))
        key = (metric.info["name"], *tags.values())
        values[key] = value + (values[key] if isinstance(metric, ray.util.metrics.Counter) else 0)

    monkeypatch.setattr(ray.util.metrics.Metric, "_record", record)
    return values


def test_statistics_are_published_for_as_long_as_they_live(values, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr("relive.distributed.monitoring.metrics._PAUSE_SECONDS", 0.01)
    before = set(threading.enumerate())
    stats = TrafficStats("mine", 4)
    (thread,) = [t for t in set(threading.enumerate()) - before if t.name == "relive-metrics"]
    stats.wrote("writer", 7, 70)
    while thread.is_alive() and values["relive_bytes", "mine", "4", "written"] != 70:
        thread.join(0.01)
    assert thread.is_alive()
    del stats
    thread.join(60)
    assert not thread.is_alive()


def test_metrics_add_up_with_a_bounded_number_of_tags(values, monkeypatch):
    monkeypatch.setattr(traffic_module, "publish", lambda *_: None)
    stats, publisher = (
        TrafficStats("replay", 1),
        Publisher(ray.util.metrics, {"name": "replay", "shard": "1"}),
    )
    for turn in range(5):
        for number in range(20):
            stats.wrote(f"{turn}-{number}", 3, 30)
        stats.wrote("0-0", 1, 10)
        publisher.send(stats.report())
    assert values["relive_rows", "replay", "1", "written"] == 305
    writers = {key[-1]: value for key, value in values.items() if key[0] == "relive_writer_rows"}
    assert len(writers) == MOST_TAGGED_WRITERS + 1 and sum(writers.values()) == 305
    assert (writers["0-0"], writers[OTHERS]) == (8, 3 * (100 - MOST_TAGGED_WRITERS))
    assert math.isnan(values["relive_sample_age_mean_seconds", "replay", "1"])
    stats.served("learner", 2, 20, ages=[1, 3])
    publisher.send(stats.report())
    assert values["relive_sample_age_mean_seconds", "replay", "1"] == 2

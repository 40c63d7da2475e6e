"""`stats()` and `relive inspect` of what has a name on Ray, with a stand-in for Ray."""

import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from test_names import ray  # noqa: F401

import relive
from relive.cli import main, watch
from relive.indexes.usage import summed_stats

pytestmark = pytest.mark.usefixtures("ray")


def named(**options):
    storage = partial(relive.LazyTensorStorage, 100)
    make = partial(relive.RayReplayBuffer, storage=storage, num_shards=2, **options)
    buffer = relive.attach("ray:replay", make)
    for shard in buffer.shards:
        shard.extend(torch.zeros(30, 256))
    return buffer


def lose(buffer, number):
    buffer._buffer_backend.router.connections[number].actor.restart()


def shown(capsys, *words, status=0):
    assert main(["inspect", "ray:replay", *words]) == status
    return capsys.readouterr().out


def test_stats_count_each_thread_its_bytes_and_its_waits():
    buffer = named()
    with ThreadPoolExecutor(1) as other:
        other.submit(buffer.extend, torch.zeros(7, 256)).result()
    buffer.sample(40)
    stats = buffer.stats()
    assert sorted(each["rows"] for each in stats["writers"].values()) == [7, 60]
    for label, each in stats["writers"].items():
        assert label.startswith(f"{socket.gethostname()}:{os.getpid()}:")
        assert 1024 < each["bytes"] / each["rows"] < 1300
    ((label, reader),) = stats["readers"].items()
    assert reader["rows"] == sum(shard["read"]["rows"] for shard in stats["shards"]) == 40
    assert [shard["sample_age"]["unknown"] for shard in stats["shards"]] == [0, 0]
    assert summed_stats([stats, stats])["size"] == 134
    buffer.empty()
    with pytest.raises(TimeoutError):
        buffer.sample(4, wait=True, timeout=0.2)
    while not buffer.stats()["readers"][label]["wait_seconds"]:  # counted as the sleep ends
        time.sleep(0.01)


def test_one_reading_has_the_shards_and_the_busiest_writers(capsys):
    buffer = named()
    for rows in range(1, 8):
        with ThreadPoolExecutor(1, f"thread{rows}") as other:
            other.submit(buffer.shards[1].extend, torch.zeros(rows, 256)).result()
    writers = buffer.stats()["writers"]
    busiest = sorted(writers, key=lambda label: -writers[label]["rows"])[:5]
    lines = [line.split() for line in shown(capsys).splitlines() if line]
    assert ["records", "88", "of", "200", "(44.0%)"] in lines
    assert [line[:3] for line in lines if line[1:2] == ["node"]][1:] == [
        ["0", "node", "30"],
        ["1", "node", "58"],
    ]
    assert [line[0] for line in lines if line[0] in writers] == busiest
    assert json.loads(shown(capsys, "--json"))["stats"]["writers"].keys() == writers.keys()


@pytest.mark.filterwarnings("ignore:going on with")
def test_a_lost_shard_is_shown_first(capsys):
    lose(named(on_lost_shard="warn"), 1)
    lines = [line.split() for line in shown(capsys).splitlines()]
    assert " ".join(lines[1]) == "LOST 1 of 2 shards: 1" and ["1", "LOST"] in lines


def test_it_follows_a_name_through_failure_and_removal(capsys, monkeypatch):
    made = []
    steps = [
        lambda: made.append(named()),
        lambda: lose(made[0], 0),
        lambda: relive.unlink("ray:replay"),
        named,
    ]
    monkeypatch.setattr(
        watch, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: steps.pop(0)()})
    )
    lines = shown(capsys, "--watch", "--count", "5").splitlines()
    words = ["missing", "records", "FAILED", "missing", "records"]
    assert [line.split()[2] for line in lines] == words and "shard 0 was killed" in lines[2]


def test_it_starts_no_cluster(ray, capsys):  # noqa: F811
    ray.has_cluster = False
    assert main(["inspect", "ray:replay"]) == 2
    assert "no Ray cluster is running" in capsys.readouterr().err and not ray.inits

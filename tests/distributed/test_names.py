"""`attach("ray:NAME")`: its logic on a Ray within this process, and then on the cluster."""

import copy
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from ray_cluster import kill, on_the_cluster
from ray_stand_in import RayActorError, StandIn

import relive
from relive.distributed import cluster
from relive.distributed.actors import names
from relive.distributed.actors.name_actor import NameActor


class Handle:
    """An actor that is found by its name, and pickles as a reference."""

    def __init__(self, ray, actor, options):
        self.actor, self.options, self._number = actor, options, len(ray.started)
        self.ended = Future()
        ray.started.append(self)

    def __reduce__(self):
        return started, (self._number,)

    def __getattr__(self, name):
        if not isinstance(self.actor, NameActor):
            return getattr(self.actor, name)
        answer = self.ended
        if name == "read" and not answer.done():
            (answer := Future()).set_result(self.actor.read())
        return SimpleNamespace(remote=lambda: answer)


def started(number):
    return sys.modules["ray"].started[number]


class RayWithNames(StandIn):
    def __init__(self):
        super().__init__()
        self.has_cluster, self.named, self.started, self.lookups = True, {}, [], 0
        self.util = SimpleNamespace(list_named_actors=self._list)

    def init(self, **options):
        if options.get("address") == "auto" and not self.has_cluster:
            raise ConnectionError("Could not find any running Ray instance. Please specify")
        super().init(**options, token=os.environ.get("RAY_AUTH_TOKEN_PATH"))

    def remote(self, **options):
        def start(kind, *arguments):
            plain = kind if kind is NameActor else StandIn.remote(self, **options)(kind).remote
            handle = Handle(self, plain(*arguments), options)
            if "name" in options and self.named.setdefault(options["name"], handle) is not handle:
                handle.ended.set_exception(error := ValueError("the name is already taken"))
                raise error
            return handle

        return lambda kind: SimpleNamespace(remote=partial(start, kind))

    def get_actor(self, name, namespace):
        self.lookups += 1
        if (handle := self.named.get(name)) is None:
            raise ValueError(name)
        return handle

    def get(self, answer, timeout=None):
        return super().get(answer, timeout)

    def kill(self, handle):
        if not handle.ended.done():
            self.named.pop(handle.options.get("name"), None)
            handle.ended.set_exception(RayActorError("the actor died"))
            if not isinstance(handle.actor, NameActor):
                super().kill(handle.actor)

    def alive(self):
        return [handle for handle in self.started if not handle.ended.done()]

    def _list(self, all_namespaces):
        return [{"name": name, "namespace": "relive"} for name in list(self.named)]


@pytest.fixture
def ray(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(names, "_owned", {})
    return RayWithNames().install(monkeypatch)


def ordinary(**options):
    return relive.ReplayBuffer(storage=relive.LazyTensorStorage(100), batch_size=8, **options)


def sharded(**options):
    storage = partial(relive.LazyTensorStorage, 100)
    return relive.RayReplayBuffer(storage=storage, batch_size=8, num_shards=2, **options)


def filled(make, **options):
    buffer = make(**options)
    buffer.extend(torch.arange(100))
    return buffer


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("make", [ordinary, sharded])
def test_a_name_leads_to_one_buffer_until_it_is_unlinked(ray, make):
    maker = relive.attach("ray:x", partial(filled, make))
    other = relive.attach("ray:x", create=pytest.fail, timeout=0)
    maker.close()
    other.close()
    third = relive.attach("ray:x")
    assert sorted(third[:].tolist()) == list(range(100))
    assert third.sample().shape == (8,)
    assert relive.unlink("ray:x") is True and relive.unlink("ray:x") is False
    assert not ray.alive()
    with pytest.raises(relive.ShardError):
        len(third)
    with pytest.raises(FileNotFoundError, match="nobody has made it"):
        relive.attach("ray:x")


def test_names_that_begin_alike_are_apart(ray):
    for name in ("ray:x", "ray:x.2"):
        relive.attach(name, partial(filled, ordinary))
    relive.unlink("ray:x")
    assert len(relive.attach("ray:x.2")) == 100


def test_an_ordinary_buffer_keeps_its_code_and_prefetches_in_the_handle(ray):
    buffer = relive.attach("ray:x", partial(filled, ordinary, transform=torch.neg, prefetch=3))
    assert (relive.attach("ray:x").sample() <= 0).all()
    handles = [buffer, relive.attach("ray:x"), relive.attach("ray:x", prefetch=0)]
    for handle in handles:
        handle.sample()
        handle.synchronize()
    assert [handle.stats()["prefetch_queue_size"] for handle in handles] == [3, 3, 0]


def test_one_of_many_racers_makes_it(ray):
    makers, line = [], threading.Barrier(8)

    def create():
        makers.append(1)
        return sharded()

    def race(number):
        line.wait()
        relive.attach("ray:x", create).extend(torch.tensor([number]))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(race, range(8)))
    assert len(makers) == 1
    assert sorted(relive.attach("ray:x")[:].tolist()) == list(range(8))


def test_a_maker_that_loses_the_lock_at_the_last_instant_joins(ray, monkeypatch):
    def late(**options):
        monkeypatch.delattr(ray, "remote")
        rival = ray.remote(name="x/maker")(NameActor).remote(b"")
        try:
            return ray.remote(**options)(NameActor).remote(b"")
        finally:
            ray.kill(rival)
            relive.attach("ray:x", partial(filled, ordinary))

    monkeypatch.setitem(vars(ray), "remote", late)
    assert len(relive.attach("ray:x", pytest.fail)) == 100


def test_others_sleep_during_a_making_and_take_over_if_it_fails(ray):
    begun, go_on = threading.Event(), threading.Event()

    def failing():
        sharded()
        begun.set()
        go_on.wait()
        raise TimeoutError("its own")

    with ThreadPoolExecutor(3) as pool:
        first = pool.submit(relive.attach, "ray:x", failing, detached=True)
        assert begun.wait(30)
        before = ray.lookups
        try:
            with pytest.raises(TimeoutError, match="another process to make ray:x") as raised:
                relive.attach("ray:x", pytest.fail, timeout=0.3)
            lookups = ray.lookups - before
            waiter = pool.submit(relive.attach, "ray:x", timeout=30)
            second = pool.submit(relive.attach, "ray:x", partial(filled, ordinary))
        finally:
            go_on.set()
        assert isinstance(raised.value, FileNotFoundError) and lookups < 10
        assert str(first.exception()) == "its own"
        assert len(second.result()) == len(waiter.result()) == 100
    assert len(ray.alive()) == 2  # the name, and one shard


@pytest.mark.parametrize("then", [partial(relive.attach, create=ordinary), relive.unlink])
def test_the_next_ends_what_a_killed_maker_left(ray, then):
    def killed():
        sharded()
        ray.kill(ray.named["x/maker"])  # as Ray does when its maker dies
        raise SystemExit

    with pytest.raises(SystemExit):
        relive.attach("ray:x", killed, detached=True)
    assert len(left := ray.alive()) == 2
    then("ray:x")
    assert not set(left) & set(ray.alive())


@pytest.mark.parametrize("detached", [False, True])
def test_only_the_named_buffers_actors_are_detached(ray, detached):
    relive.attach("ray:x", sharded, detached=detached)
    sharded()
    lasting = [handle.options.get("lifetime") == "detached" for handle in ray.alive()]
    assert lasting == [detached] * 3 + [False] * 2


def test_a_joiner_has_current_settings(ray):
    maker = relive.attach("ray:x", ordinary)
    maker.set_storage(relive.LazyTensorStorage(5))
    joiner = relive.attach("ray:x")
    assert joiner._buffer_backend.router.config.max_size == 5


def test_a_joiner_has_its_own_generator_and_never_the_makers(ray):
    def create():
        buffer = sharded(generator=seeded(0))
        for number, shard in enumerate(buffer.shards):
            shard.extend(torch.stack([torch.full((100,), number), torch.arange(100)], 1))
        return buffer

    def draw(**options):
        """The shards that the rows came from."""
        handle = relive.attach("ray:x", **options)
        return [handle.sample()[:, 0].tolist() for _ in range(5)]

    maker = relive.attach("ray:x", create)
    assert draw() != draw()
    assert draw(generator=seeded(1)) == draw(generator=seeded(1)) != draw(generator=seeded(2))
    one, other = (copy.deepcopy(maker).sample() for _ in range(2))
    assert torch.equal(one[:, 0], other[:, 0]) and not torch.equal(one[:, 1], other[:, 1])


def test_a_joiner_chooses_its_own_device(ray):
    maker = relive.attach("ray:x", partial(filled, ordinary, output_device="meta"))
    assert maker.sample().is_meta and not relive.attach("ray:x").sample().is_meta
    assert relive.attach("ray:x", output_device="meta").sample().is_meta


def test_a_buffer_whose_records_are_lost_is_not_made_again_in_silence(ray):
    relive.attach("ray:x", ordinary)
    ray.kill(next(handle for name, handle in ray.named.items() if name != "x"))
    with pytest.raises(relive.ShardError, match=r"unlink\('ray:x'\) frees the name"):
        relive.attach("ray:x", ordinary)
    assert relive.unlink("ray:x")


def on_disk():
    return relive.ReplayBuffer(storage=relive.LazyMemmapStorage(5, scratch_dir="files"))


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("ray:", {}, ValueError, "a name on a cluster"),
        ("ray:x/maker", {}, ValueError, "a name on a cluster"),
        ("ray:x", {"timeout": -1}, ValueError, "zero or more"),
        ("ray:x", {"batch_size": 2}, TypeError, "no batch_size="),
        ("ray:x", {"prefetch": -1}, ValueError, "prefetch"),
        ("ray:x", {"create": lambda: 5}, TypeError, "a buffer or a queue; got int"),
        ("ray:x", {"create": on_disk}, ValueError, "return a RayReplayBuffer"),
        (
            "ray:x",
            {"create": partial(sharded, remote_config={"name": "mine"})},
            ValueError,
            "sets the actors' name",
        ),
    ],
)
def test_bad_calls_are_named_and_make_nothing(ray, name, options, error, message):
    with pytest.raises(error, match=message):
        relive.attach(name, **{"create": ordinary} | options)
    assert not ray.alive()


def test_a_buffer_that_was_made_before_is_refused_and_left_alone(ray):
    earlier = filled(sharded)
    with pytest.raises(ValueError, match="must make the RayReplayBuffer itself"):
        relive.attach("ray:x", lambda: earlier)
    assert len(earlier) == 100 and not ray.named


def test_options_that_do_not_suit_the_buffer_are_refused(ray):
    relive.attach("ray:x", partial(ordinary, consume_after_n_samples=1))
    with pytest.raises(ValueError, match="has one shard"):
        relive.attach("ray:x", generator=seeded(0))
    with pytest.raises(ValueError, match="prefetch would use up"):
        relive.attach("ray:x", prefetch=2)


def test_only_create_starts_a_cluster_and_only_on_loopback(ray):
    ray.has_cluster = False
    with pytest.raises(FileNotFoundError, match="no Ray cluster is running"):
        relive.attach("ray:x")
    with pytest.raises(TimeoutError):
        relive.attach("ray:x", timeout=0.06)
    assert not relive.unlink("ray:x") and not ray.inits
    with pytest.warns(UserWarning, match="cannot outlive"):
        relive.attach("ray:x", ordinary, detached=True)
    assert [(init["address"], init["outward"]) for init in ray.inits] == [("local", False)]


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_cluster_that_create_starts_has_the_token_that_others_look_for(ray, tmp_path, was_killed):
    ray.has_cluster, token, tokens = False, tmp_path / ".ray" / "auth_token", set()
    if was_killed:  # between making the file and writing it
        token.parent.mkdir()
        token.touch()
    for name in ("ray:x", "ray:y"):
        relive.attach(name, ordinary)
        tokens.add(token.read_text())
        ray.shutdown()
    assert [init["token"] for init in ray.inits] == [str(token)] * 2
    assert [len(text) for text in tokens] == [64] and token.stat().st_mode & 0o777 == 0o600
    assert "RAY_AUTH_TOKEN_PATH" not in os.environ


@pytest.mark.parametrize("address", ["", "head:6379"])
def test_a_running_cluster_is_joined(ray, monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    relive.attach("ray:x", ordinary)
    assert [init["address"] for init in ray.inits] == [address or "auto"]


@pytest.mark.parametrize("connect", [cluster.join, partial(cluster.connect, None)])
def test_ray_does_not_replace_a_loopback_address(ray, monkeypatch, connect):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    connect()
    assert [init["outward"] for init in ray.inits] == [False]
    assert ray._private.ray_constants.ENABLE_RAY_CLUSTER


def test_a_thread_that_looks_for_a_cluster_does_not_undo_the_settings_of_one_that_starts(ray):
    ray.has_cluster, init = False, ray.init
    looking, starting, looked = (threading.Event() for _ in range(3))

    def interleaved(**options):
        if options["address"] == "auto":
            looking.set()
            starting.wait(0.2)  # which must not come about meanwhile
        else:
            starting.set()
            assert looked.wait(30)
        init(**options)

    ray.init = interleaved
    with ThreadPoolExecutor(1) as pool:
        pool.submit(cluster.join).add_done_callback(lambda _: looked.set())
        assert looking.wait(30)
        cluster.connect(None)
    assert [init["outward"] for init in ray.inits] == [False]
    assert ray._private.ray_constants.ENABLE_RAY_CLUSTER


def test_a_cluster_that_does_not_answer_is_not_replaced(ray):
    def init(address, **_):
        raise ConnectionError(f"Failed to connect to {address}")

    ray.init = init
    with pytest.raises(ConnectionError, match="connect to auto"):
        relive.attach("ray:x", ordinary)


def test_a_folder_of_that_name_comes_first(ray):
    os.mkdir("ray:x")
    relive.attach("ray:x", partial(filled, ordinary), detached=True)
    assert len(relive.attach("ray:x")) == 100 and relive.unlink("ray:x")
    assert not ray.inits


def actors_named():
    import ray

    listed = ray.util.list_named_actors(all_namespaces=True)
    return {a["name"]: ray.get_actor(**a) for a in listed if a["namespace"] == "relive"}


SECOND_DRIVER = """
import sys, torch, relive
folder = sys.argv[1]
relive.attach("ray:kept", detached=True, create=lambda: relive.RayReplayBuffer(
    storage=lambda: relive.LazyMemmapStorage(10, scratch_dir=folder)
)).extend(torch.arange(7))
"""


class TestOnTheCluster:
    pytestmark = on_the_cluster

    def test_tasks_race_and_the_queue_lasts_as_long_as_its_makers_process(self, tmp_path):
        import ray

        def create():
            (tmp_path / str(os.getpid())).touch()
            return relive.RolloutQueue(10)

        @ray.remote(max_retries=0)
        def race(number):
            return relive.attach("ray:raced", create).put([{"id": number, "group": number}])

        assert ray.get([race.remote(number) for number in range(2)], timeout=120) == [1, 1]
        (maker,) = tmp_path.iterdir()
        with relive.attach("ray:raced").take("train", timeout=60) as job:
            assert len(job.batch) == 2
        with pytest.raises(TypeError, match="takes no prefetch="):
            relive.attach("ray:raced", prefetch=1)
        os.kill(int(maker.name), signal.SIGKILL)
        deadline = time.monotonic() + 60
        while ray.util.list_named_actors(all_namespaces=True) and time.monotonic() < deadline:
            time.sleep(0.05)
        with pytest.raises(FileNotFoundError):
            relive.attach("ray:raced")
        assert not actors_named()

    def test_a_detached_buffer_outlives_its_driver_and_its_actors_restart(self, tmp_path):
        import ray

        # A worker has the cluster's token, and the settings that keep it on loopback.
        known = ray.get(ray.remote(lambda: dict(os.environ)).remote())
        kept = ("HOME", "RAY_AUTH", "RAY_USAGE")
        environment = os.environ | {k: v for k, v in known.items() if k.startswith(kept)}
        environment["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
        command = [sys.executable, "-c", SECOND_DRIVER, str(tmp_path)]
        subprocess.run(command, env=environment, check=True, timeout=120)
        actors = actors_named()
        has_torch = actors["kept"].__ray_call__.remote(lambda _: "torch" in sys.modules)
        assert len(actors) == 2 and not ray.get(has_torch)
        assert (tmp_path / "shard-0").is_dir()
        for actor in actors.values():
            kill(actor)
        buffer = relive.attach("ray:kept")
        assert buffer[:].tolist() == list(range(7))
        assert relive.unlink("ray:kept") and not actors_named()
        with pytest.raises(relive.ShardError):
            len(buffer)

"""Shards write and read their own parts of a checkpoint, or else go through the caller."""

import ctypes
import errno
import json
import os
import shutil
import signal
import threading
import weakref
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import assert_same, episodes, killed_at, seeded
from interrupting import sweep
from ray_stand_in import StandIn
from tensordict import NonTensorStack, TensorDict

import relive
from relive.checkpoint import folder, folder_writer
from relive.checkpoint.tables import StoredTable
from relive.cli import main
from relive.distributed.client import saving

SIZE, WAIT = 20, 60
RELEASE_1 = Path(__file__).parents[1] / "fixtures" / "release-1-shards"
CLONE_NEWNS, MS_REC, MS_PRIVATE = 0x20000, 0x4000, 0x40000


@pytest.fixture
def ray(monkeypatch):
    return StandIn().install(monkeypatch)


def sharded(count=2, size=SIZE, **options):
    given = {
        "replay_buffer_cls": relive.TensorDictReplayBuffer,
        "storage": partial(relive.LazyTensorStorage, size),
        "sampler": partial(relive.PrioritizedSampler, size, 1.0, 0.5, 0.0),
    }
    return relive.RayReplayBuffer(num_shards=count, **given | options)


def filled(count=2, first=0, width=1, **options):
    """Each shard has three episodes, and a record's priority is one more than its id."""
    buffer = sharded(count, **options)
    for number, shard in enumerate(buffer.shards):
        data = episodes(3, 3, 4, first=first + 10 * number)
        data["wide"] = torch.rand(10, width, generator=seeded(first + number))
        shard.update_priority(shard.extend(data), data["id"] + 1.0)
    return buffer


def ids(buffer):
    return sorted(buffer["id"].tolist()) if len(buffer) else []


def assert_tidy(path):
    chunks = json.loads((path / "manifest.json").read_text())["body"]["chunks"]
    assert set(os.listdir(path)) == {"manifest.json", *chunks}


def hide(path):
    """From now on this thread, and those that it starts, find an empty folder at `path`."""
    libc = ctypes.CDLL(None)
    return (
        libc.unshare(CLONE_NEWNS) == 0
        and libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None) == 0
        and libc.mount(b"tmpfs", bytes(path), b"tmpfs", 0, None) == 0
    )


def isolate(buffer, number, path):
    """Give a shard a file system of its own at `path`."""
    actor = buffer._actors[number]
    if not actor.thread.submit(hide, path).result():
        pytest.skip("mount namespaces are not permitted")
    actor.groups["run_concurrent"] = actor.thread


@pytest.fixture
def traffic(monkeypatch):
    """The bytes of the chunks that are written and read, by shards and by the caller."""
    counts = dict.fromkeys(("shards wrote", "caller wrote", "shards read", "caller read"), 0)
    start, read = folder_writer._Background.start, folder.read_chunk

    def count(verb, size):
        thread = threading.current_thread()
        is_caller = thread is threading.main_thread() or thread.name == "relive-ray"
        counts[f"{'caller' if is_caller else 'shards'} {verb}"] += size

    monkeypatch.setattr(
        folder_writer._Background,
        "start",
        lambda self, path, data: (count("wrote", len(data)), start(self, path, data)),
    )
    monkeypatch.setattr(
        folder, "read_chunk", lambda path, size: (count("read", size), read(path, size))[1]
    )
    return counts


def before_each_write(monkeypatch, action):
    """Of a chunk to an inbox."""
    write = folder_writer._write

    def changed(path, data):
        if data and path.parent.parent.name == "parts.relive-save":
            action(path)
        write(path, data)

    monkeypatch.setattr(folder_writer, "_write", changed)


def test_records_do_not_pass_through_the_caller(ray, tmp_path, traffic, capsys):
    buffer, other = filled(width=5000), sharded()
    buffer.dumps(tmp_path, allow_pickle=False)
    other.loads(tmp_path)
    assert min(traffic["shards wrote"], traffic["shards read"]) > 400_000
    assert max(traffic["caller wrote"], traffic["caller read"]) < 100
    assert_same(other.state_dict(), buffer.state_dict())
    assert_tidy(tmp_path)
    assert main(["verify", str(tmp_path)]) == 0
    capsys.readouterr()
    assert main(["inspect", str(tmp_path), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["buffers"]) == 2


def test_the_checkpoint_of_one_shard_is_a_local_buffers(ray, tmp_path, traffic):
    buffer, other = filled(1, width=5000), sharded(1)
    buffer.dumps(tmp_path)
    other.loads(tmp_path)
    assert max(traffic["caller wrote"], traffic["caller read"]) < 5000
    for opened in (other, relive.load(tmp_path), relive.open_dataset(tmp_path)):
        assert torch.equal(opened[:]["wide"], buffer["wide"])
    assert main(["inspect", str(tmp_path)]) == 0


def test_shards_write_at_once_and_go_on_serving(ray, tmp_path, monkeypatch):
    buffer, met = filled(call_timeout=0.2), set()
    everyone, go_on = threading.Barrier(3, timeout=WAIT), threading.Event()
    add = folder_writer.InboxWriter.add

    def held_up(self, data):
        if self not in met:
            met.add(self)
            everyone.wait()
            go_on.wait(WAIT)
        return add(self, data)

    monkeypatch.setattr(folder_writer.InboxWriter, "add", held_up)
    (saver := threading.Thread(target=buffer.dumps, args=[tmp_path])).start()
    everyone.wait()
    buffer.shards[1].extend(episodes(2, first=20).set("wide", torch.zeros(2, 1)))
    assert len(buffer.sample(5)) == 5
    saver.join(0.6)  # past the time limit
    assert saver.is_alive()
    go_on.set()
    saver.join()
    assert ids(relive.load(tmp_path)) == [*range(22)]


@pytest.mark.parametrize("in_group", [False, True])
def test_a_second_save_writes_only_what_changed(ray, tmp_path, traffic, in_group):
    buffer = filled(4, width=10_000)
    filled(1, 70, 10_000).dumps(tmp_path / "local")
    local = relive.load(tmp_path / "local")
    subject = relive.CheckpointGroup({"far": buffer, "near": local}) if in_group else buffer
    subject.dumps(path := tmp_path / "saved")
    for each in (*buffer.shards, local):
        each[3] = each[3].set("wide", torch.rand(10_000))
    traffic.update(dict.fromkeys(traffic, 0))
    subject.dumps(path)
    assert 4 * 40_000 < traffic["shards wrote"] < 4 * 50_000 and traffic["caller wrote"] < 50_000
    expected = buffer[:]
    buffer.empty()
    subject.loads(path)
    assert_same(buffer[:], expected)
    assert_tidy(path)


def test_equal_chunks_are_one_file_and_a_save_mends_it(ray, tmp_path):
    buffer = sharded()
    for shard in buffer.shards:
        shard.extend({"x": torch.ones(10, 5000)})
    buffer.dumps(tmp_path)
    (shared,) = (file for file in tmp_path.iterdir() if file.stat().st_size > 100_000)
    shared.write_bytes(shared.read_bytes()[:-1] + b"\1")
    with pytest.raises(relive.CheckpointError, match=f"{shared.name} is damaged"):
        buffer.loads(tmp_path)
    buffer.dumps(tmp_path)
    assert relive.load(tmp_path)["x"].sum() == 100_000


@pytest.mark.parametrize("apart", [[], [1], [0, 1, 2]])
@pytest.mark.parametrize("saved, loaded", [(2, 2), (2, 3), (3, 1), (1, 2)])
def test_a_checkpoint_loads_into_any_number_of_shards(ray, tmp_path, saved, loaded, apart):
    buffer, other = filled(saved), sharded(loaded, 2 * SIZE)
    for each in (buffer, other):
        for number in apart[: len(each.shards)]:
            isolate(each, number % len(each.shards), tmp_path)
    buffer.dumps(tmp_path)
    assert_tidy(tmp_path)
    other.loads(tmp_path)
    assert ids(other) == ids(buffer)
    for shard in other.shards:
        records, state = shard[:], shard.state_dict()
        priorities = state["_sampler"]["arrays"]["priorities"][: len(records)]
        assert priorities.tolist() == (records["id"] + 1).tolist()
        goes_on = ~records["next", "done"].view(-1)
        assert not goes_on[-1] and (records["id"].diff()[goes_on[:-1]] == 1).all()


def test_a_shard_ignores_another_checkpoint_at_the_same_path(ray, tmp_path, traffic):
    buffer, other = filled(width=5000), sharded()
    for each in (buffer, other):
        isolate(each, 1, tmp_path)
    filled(first=50, width=5000).dumps(decoy := tmp_path / "saved")
    files = {file.name: file.read_bytes() for file in decoy.iterdir()}
    for each in (buffer, other):
        for name, data in files.items():
            each._actors[1].thread.submit((tmp_path / name).write_bytes, data).result()
    buffer.dumps(tmp_path)
    other.loads(tmp_path)
    assert 200_000 < traffic["caller wrote"] < 300_000
    assert_same(other.state_dict(), buffer.state_dict())


def test_a_load_through_the_caller_holds_one_shards_rows_at_a_time(ray, tmp_path, monkeypatch):
    buffer, other = filled(width=50_000), sharded()
    buffer.dumps(tmp_path)
    monkeypatch.setattr(folder.FolderReader, "is_in_reach", lambda _: False)
    read, in_memory, held = StoredTable.read, weakref.WeakValueDictionary(), []

    def counted(table):
        tensors = read(table)
        in_memory.update({id(tensor): tensor for tensor in tensors})
        held.append(sum(tensor.nbytes for tensor in in_memory.values()))
        return tensors

    monkeypatch.setattr(StoredTable, "read", counted)
    other.loads(tmp_path)
    assert_same(other[:], buffer[:])
    assert 0.4 < max(held) / buffer[:].bytes() < 0.6


def test_a_load_that_one_shard_refuses_changes_none(ray, tmp_path):
    filled(width=5000).dumps(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    last = json.dumps(manifest["body"]["state"]["value"]["dict"][0][1][1])
    file = max((f for f in tmp_path.iterdir() if f.name in last), key=lambda f: f.stat().st_size)
    file.write_bytes(bytes(file.stat().st_size))
    other = filled(first=50, width=5000)
    with pytest.raises(relive.CheckpointError, match=file.name):
        other.loads(tmp_path)
    assert ids(other) == [*range(50, 70)]


def test_a_load_says_so_if_it_fails_after_the_checks(ray, tmp_path, monkeypatch, caplog):
    filled().dumps(tmp_path)
    other, in_each = sharded(), saving._in_each

    def then_a_write(links, *arguments):
        answers = in_each(links, *arguments)
        links[1].call("extend", {"other": torch.ones(3)})
        return answers

    monkeypatch.setattr(saving, "_in_each", then_a_write)
    with pytest.raises(relive.CheckpointError, match="key 'other'"):
        other.loads(tmp_path)
    assert [*map(len, other.shards)] == [10, 3] and "load again" in caplog.text


def test_a_lost_shard_is_not_taken_for_a_damaged_checkpoint(ray, tmp_path):
    (buffer := filled()).dumps(tmp_path)
    buffer._actors[1].restart()
    with pytest.raises(relive.ShardError, match="shard 1 was killed"):
        buffer.loads(tmp_path)


def test_smaller_shards_must_be_asked_for(ray, tmp_path):
    filled().dumps(tmp_path)
    other = sharded(2, 8)
    with pytest.raises(relive.CheckpointError, match="shrink=True"):
        other.loads(tmp_path)
    other.loads(tmp_path, shrink=True)
    assert {6, 7, 8, 9, 16, 17, 18, 19} <= set(ids(other)) and 0 not in ids(other)


@pytest.mark.filterwarnings("ignore:another thread or process wrote")
@pytest.mark.parametrize("size", [SIZE, 2 * SIZE])
def test_a_writer_that_resumes_joins_no_episodes(ray, tmp_path, size):
    """The episode that was under way is in the second shard, and the writer starts at the first."""
    data, sampler = episodes(3, 4, 2, 2, 2), partial(relive.SliceSampler, slice_len=2)
    buffer, other = sharded(sampler=sampler), sharded(2, size, sampler=sampler)
    buffer.extend(data[:5])
    buffer.dumps(tmp_path)
    other.loads(tmp_path)
    assert other.shards[1]["id"].tolist() == [3, 4]
    other.shards[0].extend(data[5:7])
    other.shards[1].extend(data[7:])
    assert (other.sample(400)["id"].view(-1, 2).diff() == 1).all()


@pytest.mark.parametrize("saved, loaded", [(2, 2), (3, 3), (3, 2), (2, 0)])
def test_what_release_1_saved_loads_into_any_number_of_shards(ray, tmp_path, saved, loaded):
    """Release 1 wrote these from `filled(saved)`."""
    shutil.unpack_archive(RELEASE_1 / f"{saved}.zip", tmp_path)
    if loaded:
        (buffer := sharded(loaded)).loads(tmp_path)
    else:
        buffer = relive.load(tmp_path)
    assert ids(buffer) == [*range(10 * saved)]
    for shard in buffer.shards if loaded else [buffer]:
        priorities = shard.state_dict()["_sampler"]["arrays"]["priorities"][: len(shard)]
        assert priorities.tolist() == (shard["id"] + 1).tolist()


def test_shards_load_alone_from_a_group(ray, tmp_path):
    relive.CheckpointGroup({"buffer": filled(), "step": 1}).dumps(tmp_path)
    (other := sharded(3)).loads(tmp_path, member="buffer")
    assert ids(other) == ids(relive.load(tmp_path, member="buffer")) == [*range(20)]


def test_hooks_run_in_the_caller_also_for_other_shards(ray, tmp_path):
    buffer, other, seen = filled(), sharded(3), []
    buffer.register_save_hook(lambda data: seen.append(len(data)) or data.set("id", -data["id"]))
    buffer.dumps(tmp_path)
    with pytest.warns(UserWarning, match="no load hook"):
        (alone := sharded(1)).loads(tmp_path)
    assert seen == [10, 10] and ids(alone) == [*range(-19, 1)]
    other.register_load_hook(lambda data: data.set("id", -data["id"]))
    other.loads(tmp_path)
    assert ids(other) == ids(buffer)


def test_pickles_need_permission_and_text_raises_the_version(ray, tmp_path):
    buffer = relive.RayReplayBuffer(num_shards=2, storage=partial(relive.ListStorage, SIZE))
    buffer.shards[1].add(range(3))
    with pytest.raises(TypeError, match="range needs allow_pickle=True"):
        buffer.dumps(tmp_path, allow_pickle=False)
    assert not os.listdir(tmp_path)
    with pytest.warns(UserWarning, match="pickled objects of type range"):
        buffer.dumps(tmp_path)
    buffer.empty()
    with pytest.raises(relive.CheckpointError, match="pass allow_pickle=True"):
        buffer.loads(tmp_path)
    buffer.loads(tmp_path, allow_pickle=True)
    assert buffer.shards[1][0] == range(3)

    (buffer := sharded()).shards[1].extend({"text": ["a", "b"]})
    buffer.dumps(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 2


class Counting(relive.TensorDictReplayBuffer):
    rounds = 0

    def state_dict(self):
        return super().state_dict() | {"rounds": self.rounds}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.rounds = state["rounds"]


def test_a_subclass_keeps_what_its_state_dict_adds(ray, tmp_path):
    buffer, other = filled(replay_buffer_cls=Counting), sharded(replay_buffer_cls=Counting)
    buffer.rounds = 7
    buffer.dumps(tmp_path)
    other.loads(tmp_path)
    assert (other.rounds, ids(other)) == (7, ids(buffer))


def test_a_full_disk_leaves_the_previous_checkpoint(ray, tmp_path, monkeypatch):
    filled().dumps(tmp_path)
    inboxes = []

    def fail_in_one(path):
        inboxes.append(path.parent)
        if path.parent != inboxes[0]:
            raise OSError(errno.ENOSPC, "No space left on device")

    before_each_write(monkeypatch, fail_in_one)
    with pytest.raises(OSError, match="No space left"):
        filled(first=50).dumps(tmp_path)
    assert ids(relive.load(tmp_path)) == [*range(20)]
    assert_tidy(tmp_path)


def test_chunks_are_durable_before_the_manifest_names_them(ray, tmp_path, monkeypatch):
    fsync, replace, synced, at_commit = os.fsync, os.replace, set(), set()

    def note_commit(source, target):
        if target.name == "manifest.json":
            at_commit.update(synced)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), synced.add(os.fstat(fd).st_ino)))
    monkeypatch.setattr(os, "replace", note_commit)
    filled().dumps(tmp_path)
    assert {path.stat().st_ino for path in (tmp_path, *tmp_path.iterdir())} <= at_commit


def test_a_shard_that_outlives_its_save_does_no_harm_to_the_next(ray, tmp_path, monkeypatch):
    """The late one writes the very chunks that the next save does."""
    filled().dumps(tmp_path)
    buffer, late, go_on = filled(first=50), [], threading.Event()
    add = folder_writer.InboxWriter.add

    def held_up(self, data):
        if not late:
            late.append(threading.current_thread())
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            go_on.wait(WAIT)
        return add(self, data)

    monkeypatch.setattr(folder_writer.InboxWriter, "add", held_up)
    with pytest.raises(KeyboardInterrupt):
        buffer.dumps(tmp_path)
    assert ids(relive.load(tmp_path)) == [*range(20)]
    (saver := threading.Thread(target=buffer.dumps, args=[tmp_path])).start()
    saver.join()
    files = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    go_on.set()
    late[0].join()
    assert {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()} == files
    assert ids(relive.load(tmp_path)) == ids(buffer)
    assert_tidy(tmp_path)


def test_an_interrupted_save_leaves_one_whole_checkpoint(ray, tmp_path):
    old, new = filled(), filled(first=50)

    def check(_):
        assert ids(relive.load(tmp_path)) in (ids(old), ids(new))
        old.dumps(tmp_path)
        assert_tidy(tmp_path)

    old.dumps(tmp_path)
    sweep(lambda: None, lambda _: new.dumps(tmp_path), check)


def test_a_kill_of_caller_and_shards_leaves_one_whole_checkpoint(ray, tmp_path):
    old, seen, line = filled(), [], 0

    def save():
        filled(first=50).dumps(tmp_path)

    def is_killed():
        if killed := killed_at(line, save, ("checkpoint/folder_writer.py",)):
            seen.append([[*range(20)], [*range(50, 70)]].index(ids(relive.load(tmp_path))))
        old.dumps(tmp_path)
        assert_tidy(tmp_path)
        return killed

    old.dumps(tmp_path)
    while is_killed():
        line += 53
    while not is_killed():  # that stride can pass over all the lines after the commit
        line -= 10
    assert set(seen) == {0, 1}


@pytest.mark.xdist_group("ray")
def test_on_a_cluster(cluster, tmp_path, monkeypatch):
    """A shard is killed while it saves; then the shards cannot reach the caller's folder."""
    import ray

    def die_once_in_a_save(_):
        write = folder_writer._write

        def last(path, data):
            write(path, data[: len(data) // 2])
            if data:
                os.kill(os.getpid(), signal.SIGKILL)

        folder_writer._write = last

    storage = partial(relive.LazyMemmapStorage, SIZE, scratch_dir=tmp_path / "shards")
    with filled(storage=storage) as buffer:
        expected = buffer[:]
        ray.get(buffer._actors[1].__ray_call__.remote(die_once_in_a_save))
        buffer.dumps(tmp_path / "saved")
        assert_tidy(tmp_path / "saved")

        fd = os.open(tmp_path, os.O_RDONLY)
        private = f"/proc/self/fd/{fd}/private"  # another place, or none, in any other process
        buffer.dumps(private)
        for path in (tmp_path / "saved", private):
            buffer.empty()
            buffer.loads(path)
            assert_same(buffer[:], expected)
        os.close(fd)

        # Shards know a class of the caller's script by value, and cannot pickle it by name.
        note = type("Note", (), {"__module__": "__main__"})
        monkeypatch.setattr("__main__.Note", note, raising=False)
        buffer.set_sampler(relive.RandomSampler)
        buffer.set_storage(partial(relive.ListStorage, SIZE))
        buffer.shards[1].extend(TensorDict(note=NonTensorStack(note()), batch_size=[1]))
        buffer.dumps(tmp_path / "pickled", allow_pickle=True)
        buffer.empty()
        buffer.loads(tmp_path / "pickled", allow_pickle=True)
        assert type(buffer.shards[1][0]["note"]) is note

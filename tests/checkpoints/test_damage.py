"""Damage gives an error that names the file; the buffer and the last checkpoint stay."""

import copy
import itertools
import json
import os
import random
import resource
import shutil
import signal

import pytest
import torch
import xxhash
from helpers import assert_same, run_in_process, seeded, steps
from tensordict import TensorDict

import relive
from relive import (
    CheckpointError,
    LazyTensorStorage,
    ListStorage,
    TensorDictPrioritizedReplayBuffer,
)

FUZZ_CASES = int(os.environ.get("RELIVE_FUZZ_CASES", 500))


def filled(count, first=0, capacity=60, storage=LazyTensorStorage, **options):
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=storage(capacity), **options)
    buffer.extend(steps(count, first))
    return buffer


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-9] ^= 1
    path.write_bytes(data)


def link_outside(path):
    outside = shutil.move(path, path.parent.parent / path.name)
    path.symlink_to(outside)


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "flipped": (flip_a_bit, "damaged"),
    "truncated": (lambda path: os.truncate(path, path.stat().st_size - 1), "damaged"),
    "emptied": (lambda path: os.truncate(path, 0), "damaged"),
    "missing": (os.unlink, "missing"),
    "linked": (link_outside, "link"),
    "pipe": (replace_with_pipe, "damaged|regular file"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_to_any_file_is_found_and_the_next_save_mends_it(tmp_path, kind):
    damage, cause = DAMAGE[kind]
    source, target, folder = filled(50), filled(9, 100), tmp_path / "saved"
    before = target.state_dict()
    for number in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        for edit in (0, 1):  # so that there is a patch too
            source["id"][3] = edit
            source.dumps(folder)
        if number == len(files := sorted(folder.iterdir())):
            break
        damage(path := files[number])
        with pytest.raises(CheckpointError, match=f"{path.name} .*({cause})"):
            target.loads(folder)
        assert_same(target.state_dict(), before)
        source.dumps(folder)
        assert_same(relive.load(folder)[:], source[:])
    assert number > 4


def test_a_newer_format_a_mismatch_and_a_missing_folder(tmp_path):
    filled(5).dumps(tmp_path)
    with pytest.raises(CheckpointError, match=r"manifest\.json.*max_size=60.*max_size=7"):
        filled(5, capacity=7).loads(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        relive.load(tmp_path / "nowhere")
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"version":1', '"version":3'))
    for use in (relive.load, filled(5).dumps):
        with pytest.raises(CheckpointError, match=r"manifest\.json has format version 3"):
            use(tmp_path)


def test_a_manifest_that_an_editor_saved_again_loads(tmp_path):
    filled(5).dumps(tmp_path)
    manifest = tmp_path / "manifest.json"
    pretty = json.dumps(json.loads(manifest.read_text()), indent=2, sort_keys=True)
    manifest.write_text(pretty, encoding="utf-8-sig", newline="\r\n")
    assert len(relive.load(tmp_path)) == 5


def test_someone_elses_manifest_is_not_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    with pytest.raises(FileExistsError, match=r"manifest\.json"):
        filled(5).dumps(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"name": "my app"}']


def test_huge_and_deep_manifests_are_refused(tmp_path):
    manifest = tmp_path / "manifest.json"
    manifest.write_text("[" * 1_000_000)
    with pytest.raises(CheckpointError, match="damaged"):
        relive.load(tmp_path)
    os.truncate(manifest, 2**40)
    with pytest.raises(CheckpointError, match="more than"):
        relive.load(tmp_path)


def test_running_out_of_room_keeps_the_previous_checkpoint(tmp_path):
    buffer = filled(2)
    buffer.dumps(tmp_path)
    before = set(tmp_path.iterdir())

    def save_with_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
        with pytest.raises(OSError, match=rf"too large.*{tmp_path}/\w+\.safetensors"):
            filled(50).dumps(tmp_path)

    run_in_process(save_with_little_room)
    assert set(tmp_path.iterdir()) == before
    assert len(relive.load(tmp_path)) == 2


ODD_VALUES = [
    *(None, True, -1, 0, 1, 7, 2**31, 2**63, -(2**63), 1.5, 1e308, "", "cuda:9", "os:system"),
    *("../x", "/etc/hostname", "int8", "load", "LazyMemmapStorage", "ListStorage", "pickle"),
    *([], [0], [[]], [2**40, 2**40], {}, {"float": "nan"}, {"pickle": None}, {"tuple": [1]}),
]


def places_in(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places_in(node[key])


def mutate(body, chance):
    places = list(places_in(body))
    holder, key = chance.choice(places)
    other_holder, other_key = chance.choice(places)
    match chance.randrange(5):
        case 0:
            del holder[key]
        case 1:
            holder[key] = copy.deepcopy(other_holder[other_key])
        case 2 if type(holder[key]) is int:
            holder[key] += chance.choice([-1, 1])
        case _:
            holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))


@pytest.mark.timeout(0)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("storage", [LazyTensorStorage, ListStorage])
def test_fuzzed_manifests_with_valid_checksums_load_whole_or_not_at_all(tmp_path, storage):
    source = filled(4, storage=storage, generator=seeded(), batch_size=2, prefetch=1)
    source.add(
        steps(1)[0].update(TensorDict(later=torch.ones(3000)))
        if storage is LazyTensorStorage
        else steps(1)[0]
    )
    source.sample()
    source.dumps(tmp_path)
    original = json.loads((tmp_path / "manifest.json").read_text())
    chance, refused = random.Random(0), 0
    for _ in range(FUZZ_CASES):
        manifest = copy.deepcopy(original)
        for _ in range(chance.choice([1, 1, 2, 4])):
            mutate(manifest["body"], chance)
        canonical = json.dumps(manifest["body"], sort_keys=True, separators=(",", ":"))
        manifest["checksum"] = xxhash.xxh3_128_hexdigest(canonical.encode())
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))

        target = filled(3, 100, storage=storage)
        before = target.state_dict()
        try:
            target.loads(tmp_path)
        except CheckpointError:
            refused += 1
            assert_same(target.state_dict(), before)
        else:
            assert len(target.storage.get(target.sampler.sample(target.storage, 9)[0])) == 9
        try:
            assert len(relive.load(tmp_path)) == 5
        except (CheckpointError, MemoryError):
            refused += 1
    assert FUZZ_CASES < refused < 2 * FUZZ_CASES

"""A resident buffer's checkpoint is an ordinary one's."""

import copy
import pickle

import pytest
import torch
from helpers import assert_same, seeded
from resident_cases import (
    KINDS,
    assert_same_draws,
    assert_same_state,
    learn_from,
    make,
    stream,
)

import relive


def filled(parts, ndim, kinds, resident, steps=31):
    buffer = make(parts, ndim, resident=resident, batch_size=12, **KINDS[kinds])
    for chunk in stream(steps, ndim, ends=0.1).split(7, -1):
        buffer.extend(chunk)
    learn_from(buffer, buffer.sample())
    return buffer


@pytest.mark.filterwarnings("ignore:sampling")
@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize(
    ("ndim", "kinds", "steps"), [(1, "packed", 15), (2, "packed", 31), (1, "plain", 31)]
)
@pytest.mark.parametrize("parts", ["prioritized n-step", "slices", "short prioritized slices"])
def test_a_checkpoint_loads_into_the_other_kind(parts, ndim, kinds, steps, resident, tmp_path):
    saved = filled(parts, ndim, kinds, resident, steps)
    saved.dumps(tmp_path)
    used, fresh = (
        filled(parts, ndim, kinds, not resident, 20),
        make(parts, ndim, resident=not resident, **KINDS[kinds]),
    )
    used.loads(tmp_path)
    fresh.load_state_dict(saved.state_dict())
    assert used.stats()["samples_returned"] == 12
    for buffer in (saved, used, fresh):
        buffer.extend(stream(2, ndim, seed=3))
    for loaded in (used, fresh):
        assert_same_state(loaded, saved)
    assert_same_draws(*((saved, used) if resident else (used, saved)))


def saved_and_loaded(buffer, folder):
    buffer.dumps(folder)
    return relive.load(folder)


@pytest.mark.parametrize(
    "clone",
    [saved_and_loaded, lambda b, _: pickle.loads(pickle.dumps(b)), lambda b, _: copy.deepcopy(b)],
)
def test_a_copy_goes_on_with_the_same_batches(clone, tmp_path):
    buffer = filled("prioritized n-step", 2, "packed", True)
    twin = clone(buffer, tmp_path)
    assert twin.storage.resident
    for chunk in stream(20, 2, seed=1).split(5, 1):
        for each in (buffer, twin):
            each.extend(chunk)
        assert_same(twin.sample(), buffer.sample())
    assert_same_state(twin, buffer)


def test_a_generator_that_is_passed_to_load_decides_the_batches(tmp_path):
    filled("uniform", 1, "plain", True).dumps(tmp_path)
    drawn = [
        relive.load(tmp_path, generator=seeded(n)).sample()["index"].tolist() for n in (1, 1, 2)
    ]
    assert drawn[0] == drawn[1] != drawn[2]


@pytest.mark.parametrize("resident", [True, False])
def test_the_generator_of_an_absent_device_seeds_one_on_the_cpu(resident):
    buffer = filled("uniform", 1, "plain", False)

    def drawn(seed):
        rng = {"device": "cuda:99", "state": torch.full((16,), seed, dtype=torch.uint8)}
        loaded = make(resident=resident)
        loaded.load_state_dict(buffer.state_dict() | {"_rng": rng})
        return loaded.sample()["index"].tolist()

    assert drawn(1) == drawn(1) != drawn(2)


def test_an_unwritten_buffer_and_a_storage_alone_are_saved(tmp_path):
    buffer, unwritten = (
        filled("prioritized n-step", 1, "plain", True),
        make("prioritized n-step", resident=True),
    )
    buffer.storage.dumps(tmp_path / "storage")
    unwritten.dumps(tmp_path / "unwritten")
    unwritten.storage.loads(tmp_path / "storage")
    assert_same(unwritten[:], buffer[:])
    assert unwritten.sample(500)["index"].unique().numel() == len(buffer)
    buffer.loads(tmp_path / "unwritten")
    assert (len(buffer), buffer.write_count, len(relive.load(tmp_path / "unwritten"))) == (0, 0, 0)


def test_episodes_stay_cut_where_another_writer_broke_in():
    ordinary, resident, data = make("n-step"), make("n-step", resident=True), stream(6, ends=0)
    ordinary.extend(data[:2])
    ordinary._engine.end_stream()
    ordinary.extend(data[2:4])
    resident.load_state_dict(ordinary.state_dict())
    resident.extend(data[4:])
    batch = resident.sample(100)
    assert_same(batch["steps_to_next_obs"], 2 - batch["index"] % 2)


def test_a_checkpoint_that_does_not_fit_changes_nothing():
    buffer, reference = (filled("prioritized n-step", 1, "plain", True) for _ in range(2))
    wider = make("prioritized n-step")
    wider.extend(stream(3).set("id", torch.zeros(3, 2)))
    spoilt = reference.state_dict()
    spoilt["_storage"]["fields"][0].zero_()
    spoilt["_sampler"]["arrays"]["priorities"][0] = torch.nan
    for message, state in {
        "max_size": make("prioritized n-step", size=900).state_dict(),
        "'id'": wider.state_dict(),
        "keeps priorities": filled("uniform", 1, "plain", False).state_dict(),
        "share_next": filled("prioritized n-step", 1, "packed", False).state_dict(),
        "finite": spoilt,
    }.items():
        with pytest.raises(ValueError, match=message):
            buffer.load_state_dict(state)
    assert_same_state(buffer, reference)
    assert_same(buffer.sample(), reference.sample())


def test_a_load_is_whole_however_many_next_values_differ():
    options = {"size": 2000, "share_next": True}
    ordinary, fresh, used = make(**options), *(make(resident=True, **options) for _ in range(2))
    ordinary.extend(stream(2000, ends=1))
    used.extend(stream(1))
    fresh.load_state_dict(ordinary.state_dict())
    assert_same_state(fresh, ordinary)
    with pytest.raises(ValueError, match="max_bytes=39980"):
        used.load_state_dict(ordinary.state_dict())
    assert len(used) == 1


def test_it_is_exported_and_inspected(tmp_path, capsys):
    from relive.cli import main

    buffer = make(resident=True, **KINDS["packed"])
    buffer.extend(stream(20).set("action", torch.ones(20, 1)))
    relive.export_dataset(buffer, tmp_path / "steps.npz", format="npz")
    assert_same(relive.open_dataset(tmp_path / "steps.npz")["observation"], buffer["observation"])
    buffer.dumps(tmp_path / "saved")
    assert_same(
        relive.open_dataset(tmp_path / "saved")["next", "observation"],
        buffer["next", "observation"],
    )
    main(["inspect", str(tmp_path / "saved")])
    assert "observation" in capsys.readouterr().out

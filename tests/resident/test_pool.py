"""`share_next` in a resident storage: lossless, within a pool of fixed size."""

import pytest
import torch
from helpers import assert_same, priorities_of
from hypothesis import given, settings
from hypothesis import strategies as st
from resident_cases import make, stream
from tensordict import TensorDict

import relive
from relive.fields import Cast

VALUES = torch.tensor([0.0, -0.0, torch.nan, 1.0])  # few, so that neighbours are often equal
LINE = 12


@settings(max_examples=60)
@given(
    rows=st.integers(1, 8),
    lanes=st.integers(1, 3),
    lines=st.integers(1, 12),
    calls=st.lists(st.sampled_from(["write"] * 3 + ["x", "next", "both", "load"]), max_size=14),
    chance=st.randoms(use_true_random=False, note_method_calls=False),
)
def test_a_full_pool_evicts_the_oldest_steps_and_changes_no_value(
    rows, lanes, lines, calls, chance
):
    options = {"ndim": 2, "resident": True, "share_next": True, "max_bytes": lines * LINE}
    storage = relive.LazyTensorStorage(rows * lanes, **options)
    samplers = relive.PrioritizedSampler(1, 1, 1), relive.RandomSampler()
    unit = relive.Window({"id": [-1, 0, 1]}, done_key=None)
    buffers = [relive.TensorDictReplayBuffer("p", storage, s, sample_unit=unit) for s in samplers]
    buffer, model, kept = buffers[0], torch.zeros(0, 2, dtype=torch.int64), 0  # of x, and its next

    def picks(*shape):
        return torch.tensor(chance.choices(range(4), k=torch.Size(shape).numel())).view(shape)

    def values(picked):
        return VALUES[picked, None].expand(*picked.shape, 3)

    def lines_for(steps):
        held = model[len(model) - steps * lanes :]
        return int((held[:-lanes, 1] != held[lanes:, 0]).sum())

    for call in ["write", *calls]:
        if call == "write":
            steps = chance.randint(1, rows + 2)
            new, ids = picks(steps, lanes, 2), len(model) + torch.arange(steps * lanes)
            data = {"id": ids.view(steps, lanes), "x": values(new[..., 0])}
            data = TensorDict(data | {"next": {"x": values(new[..., 1])}}, [steps, lanes])
            buffer.extend(data.transpose(0, 1))
            model, kept = torch.cat([model, new.view(-1, 2)]), min(kept + steps, rows)
        elif call == "load":
            buffer.load_state_dict(buffer.state_dict())
        else:
            batch = buffer.sample(chance.randint(1, 4))
            new, edit = picks(len(batch), 2), {}
            for column, key in enumerate(("x", ("next", "x"))):
                if call in ("both", ("x", "next")[column]):
                    edit[key] = values(new[:, column])
                    for number, pick in zip(batch["id"][:, 1], new[:, column], strict=True):
                        model[number, column] = pick
            buffer[batch["index"][:, 1], batch["index"][:, 0]] = TensorDict(edit, [len(batch)])
        stored = len(buffer) // lanes
        assert 1 <= stored <= kept and lines_for(stored) <= lines
        if call in ("write", "load"):  # no more is evicted than must be
            assert stored == kept or lines_for(stored + 1) > lines
        assert stored == kept or lines_for(kept) > lines
        kept, first = stored, len(model) - stored * lanes
        assert sorted(buffer["id"].flatten().tolist()) == [*range(first, len(model))]
        for each in buffers:
            batch = each.sample(30 * len(buffer))
            ids = batch["id"][:, 1]
            assert ids.unique().tolist() == [*range(first, len(model))]
            for column, key in enumerate(("x", ("next", "x"))):
                assert_same(
                    batch[key].view(torch.int32), values(model[ids, column]).view(torch.int32)
                )
            assert_same(batch["is_pad", "id"][:, 0], ids - lanes < first)
            assert_same(batch["is_pad", "id"][:, 2], ids + lanes >= len(model))


def test_the_default_pool_warns_once_when_it_evicts(tmp_path):
    size, data = 2000, stream(2500, ends=0.9)
    buffer = make("prioritized slices", size=size, resident=True, share_next=True)
    index = buffer.extend(data.set("td_error", torch.arange(2500.0)))
    with pytest.warns(UserWarning, match="keeps only .* max_bytes"):
        stored = len(buffer)
    assert stored < size and buffer.stats()["heap_bytes"] == buffer.stats()["pool_bytes"]
    assert_same(buffer[index[-stored:]].exclude("index"), data[-stored:])
    assert buffer.sample(3000)["td_error"].min() >= 2500 - stored
    assert_same(buffer.storage.contains(index[-size:]), torch.arange(size) >= size - stored)
    assert next(iter(buffer.storage))["td_error"] == buffer["td_error"][0]
    with pytest.raises(IndexError, match="evicted"):
        buffer[index[-stored - 1]]
    buffer.update_priority(index[-stored - 1], 1e9)  # which is skipped
    buffer.dumps(tmp_path)
    ordinary = relive.load(tmp_path, storage=relive.LazyTensorStorage(size, share_next=True))
    assert_same(ordinary[:].exclude("index"), data[-stored:])
    assert priorities_of(ordinary) == [*range(2500 - stored, 2500)]


@pytest.mark.parametrize(("cast", "share"), [((), 0.55), (("observation", "action"), 0.30)])
def test_wide_steps_in_episodes_of_fifty_take_their_share(cast, share):
    lanes, steps = 4, 500
    seen = torch.randn(lanes, steps + 1, 150)
    done = ((torch.arange(steps) + torch.arange(lanes)[:, None]) % 50 == 0)[..., None]
    following = {"observation": seen[:, 1:] + done, "reward": done.float(), "done": done}
    data = {"observation": seen[:, :-1], "action": seen[:, 1:, :20], "next": following}
    fields = dict.fromkeys(cast, Cast(torch.bfloat16))
    buffer = make(ndim=2, size=lanes * steps, resident=True, share_next=True, fields=fields)
    for _ in range(2):
        buffer.extend(TensorDict(data, [lanes, steps]).set(("next", "done"), done))
        stats = buffer.stats()
        assert stats["size"] >= lanes * (steps - 50)
        assert stats["bytes_held"] <= share * lanes * steps * 1285

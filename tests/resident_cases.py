"""Resident buffers beside ordinary ones that get the same calls, on any device."""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import torch
from helpers import assert_same, priorities_of, seeded
from scipy import stats
from tensordict import TensorDict
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import relive
from relive.fields import Cast

SIZE, LANES, SLICE = 24, 2, 3
SHORT = {"strict_length": False, "slice_len": SLICE}
WINDOW = {"observation": [-2, 0, 1], ("next", "done"): [0, 5], ("next", "observation"): [0, 1]}


def by_priority(**options):
    return relive.PrioritizedSampler(SIZE, 0.7, 0.5, **options)


def slices_by_priority(**options):
    return relive.PrioritizedSliceSampler(SIZE, 0.7, 0.5, **options)


PARTS = {  # a sampler and a unit
    "uniform": lambda: (None, None),
    "n-step": lambda: (None, relive.NStep(3, 0.5)),
    "windows": lambda: (None, relive.Window(WINDOW)),
    "prioritized n-step": lambda: (by_priority(), relive.NStep(2, 0.5)),
    "highest within": lambda: (by_priority(max_priority_within_buffer=True, reduction="sum"), None),
    "slices": lambda: (relive.SliceSampler(slice_len=SLICE), None),
    "padded slices": lambda: (relive.SliceSampler(pad_output=True, traj_key="id", **SHORT), None),
    "slices that span, in windows": lambda: (
        relive.SliceSampler(slice_len=SLICE, span=(True, 1), output_layout="batch_time"),
        relive.Window(WINDOW),
    ),
    "prioritized slices": lambda: (slices_by_priority(slice_len=SLICE), None),
    "short prioritized slices": lambda: (
        slices_by_priority(span=(False, 1), output_layout="batch_time", **SHORT),
        None,
    ),
}
KINDS = {
    "plain": {},
    "packed": {"share_next": True, "fields": {"observation": Cast(torch.float16)}},
}


def make(parts="uniform", ndim=1, size=SIZE, seed=0, batch_size=None, **storage):
    sampler, unit = PARTS[parts]()
    return relive.TensorDictReplayBuffer(
        storage=relive.LazyTensorStorage(size, ndim=ndim, **storage),
        sampler=sampler,
        sample_unit=unit,
        writer=relive.TensorDictRoundRobinWriter(track_generations=True),
        generator=seeded(seed),
        batch_size=batch_size,
    )


def stream(steps, ndim=1, seed=0, ends=0.2, lanes=LANES):
    """`[lanes, steps]` or `[steps]`. Every sum of rewards is exact, whatever its order."""
    lanes, random = lanes if ndim == 2 else 1, seeded(seed)
    seen = torch.randn(lanes, steps + 1, 5, generator=random)
    done = torch.rand(lanes, steps, 1, generator=random) < ends
    first = torch.cat([torch.ones_like(done[:, :1]), done[:, :-1]], 1)
    following = {
        "observation": torch.where(done, -seen[:, 1:], seen[:, 1:]),
        "reward": torch.randint(9, done.shape, generator=random).float(),
        "done": done,
        "terminated": done & (seen[:, 1:, :1] > 0),
    }
    data = {"observation": seen[:, :-1], "is_init": first, "next": following}
    data |= {"id": first.cumsum(1)[..., 0], "version": torch.zeros(lanes, steps, dtype=torch.int64)}
    data = TensorDict(data, [lanes, steps])
    return data if ndim == 2 else data[0]


def assert_same_state(resident, ordinary):
    assert_same(resident[:].cpu(), ordinary[:].cpu())
    assert (len(resident), resident.write_count) == (len(ordinary), ordinary.write_count)
    ours, theirs = (each.state_dict()["_storage"] for each in (resident, ordinary))
    assert_same((ours["head"], ours["stamps"]), (theirs["head"], theirs["stamps"]))
    if isinstance(ordinary.sampler, relive.PrioritizedSampler):
        assert priorities_of(resident) == priorities_of(ordinary)
        assert resident.sampler.default_priority == ordinary.sampler.default_priority


def assert_same_draws(resident, ordinary, draws=4000):
    """The two give the same records or slices, with the same values, equally often."""
    each = SLICE if isinstance(ordinary.sampler, relive.SliceSampler) else 1
    assert resident.can_sample(each) == ordinary.can_sample(each)
    if not ordinary.can_sample(each):
        return
    (ours, our_info), (theirs, their_info) = (
        buffer.sample(draws * each, return_info=True) for buffer in (resident, ordinary)
    )
    assert layout_of(our_info) == layout_of(their_info)
    assert (layout_of(ours), ours.names) == (layout_of(theirs), theirs.names)
    ours = ours.cpu()
    names = [[*map(tuple, b["index"].reshape(draws, -1).tolist())] for b in (ours, theirs)]
    place = {name: at for at, name in enumerate(names[1])}
    known = [(at, place[name]) for at, name in enumerate(names[0]) if name in place]
    assert len(known) > 0.99 * draws
    here, there = torch.tensor(known).T
    for key, values in theirs.items(include_nested=True, leaves_only=True):
        got, expected = ours[key].reshape(draws, -1)[here], values.reshape(draws, -1)[there]
        torch.testing.assert_close(got, expected, rtol=1e-6, atol=0, msg=str(key))
    counts = [*map(Counter, names)]
    table = np.array([[count[name] for name in counts[0] | counts[1]] for count in counts])
    assert table.shape[1] == 1 or stats.chi2_contingency(table).pvalue > 1e-5


def layout_of(data):
    if isinstance(data, torch.Tensor):
        return data.dtype, data.shape
    if isinstance(data, tuple):
        return [*map(layout_of, data)]
    return getattr(data, "batch_size", None), {key: layout_of(data[key]) for key in data.keys()}  # noqa: SIM118


def learn_from(buffer, batch):
    """Every kind of update, all from the batch's own values. Some records come twice."""
    rewards = batch["next", "reward"]
    buffer.update_tensordict_priority(batch.set("td_error", rewards.expand(*batch.shape, 2) / 2))
    if isinstance(buffer.sampler, relive.PrioritizedSampler):
        index = batch["index"].flatten(0, batch.ndim - 1)
        buffer.update_priority(index[:3], rewards.flatten()[-3:] + 1)
        buffer.mark_update(index[3:4])
    seen = rewards.expand(*batch.shape, 5)
    result = buffer.update_if_present(
        index=batch["index"],
        generation=batch["index_generation"],
        patch={"observation": seen, "next": {"observation": seen + 1, "done": rewards > 7}},
        version_key="version",
        version=rewards.squeeze(-1).long(),
    )
    return result.updated, result.version_rejected


def follows_an_ordinary_buffer(device, parts, ndim, kinds, never_waiting=nullcontext):
    ordinary = make(parts, ndim, **KINDS[kinds])
    resident = make(parts, ndim, device=device, resident=True, **KINDS[kinds])
    data, written, batch = stream(90, ndim), 0, None
    for turn, steps in enumerate((4, 1, 7, 5, 1, 30, 3, 12, 6)):
        chunk, written = data[..., written : written + steps].clone(), written + steps
        if turn % 3 == 2:
            chunk["td_error"] = chunk["next", "reward"] * 3
        there = chunk.to(device)
        write = "add" if steps == 1 else "extend"
        with never_waiting(device):
            index = getattr(resident, write)(there[..., 0] if steps == 1 else there)
        expected = getattr(ordinary, write)(chunk[..., 0] if steps == 1 else chunk)
        assert_same(index.cpu(), torch.as_tensor(expected))
        if batch is not None:  # some of whose records have just been replaced
            expected = learn_from(ordinary, batch.cpu())
            with never_waiting(device):
                result = learn_from(resident, batch)
            assert_same(tuple(each.cpu() for each in result), expected)
        assert_same_state(resident, ordinary)
        if turn % 4 == 0:
            assert_same_draws(resident, ordinary)
        batch = None
        if ordinary.can_sample(4 * SLICE):
            with never_waiting(device):
                batch = resident.sample(4 * SLICE)
            assert {tensor.device for tensor in batch.values(True, True)} == {device}
        if turn == 6:
            with never_waiting(device):
                resident.empty()
            ordinary.empty()
            batch = None


def whole_step(buffer, data):
    index = buffer.extend(data)
    batch = buffer.sample()
    return index, batch, learn_from(buffer, batch)


def twins(device, parts, ndim, kinds, **options):
    options |= {"device": device, "resident": True, "batch_size": 4 * SLICE} | KINDS[kinds]
    return make(parts, ndim, **options), make(parts, ndim, **options)


def chunks(device, ndim, count, steps=SLICE):
    """The first has an episode that is long enough for a slice."""
    data = stream(count * steps, ndim, ends=0.1)
    return [chunk.clone().to(device) for chunk in data.split(steps, -1)]


class RecordedGraph(TorchDispatchMode):
    """A CUDA graph for any device: it repeats operations on the same memory, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        assert all(isinstance(each, torch.Tensor) for each in tree_leaves(result)), function
        if not function.is_view:
            self.calls.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        for function, args, kwargs, outputs in self.calls:
            results = function(*args, **kwargs)
            for output, result in zip(tree_leaves(outputs), tree_leaves(results), strict=True):
                output.copy_(result)


def captured(device, call):
    """What replays `call`, and its result. It has run once."""
    if device.type != "cuda":
        with RecordedGraph() as graph:
            return graph.replay, call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    graph.replay()
    return graph.replay, result


def on_host(result):
    index, batch, (updated, rejected) = result
    entries = dict(batch.items(True, True)) | {
        "written": index,
        "updated": updated,
        "old": rejected,
    }
    return {key: values.cpu() for key, values in entries.items()}


def assert_steps_alike(compiled, buffer, reference, device, ndim, guard=nullcontext):
    """As the buffer fills and wraps. The first calls may wait, to compile and to capture."""
    for turn, data in enumerate(chunks(device, ndim, 20)):
        with guard(device) if turn > 3 else nullcontext():
            result = compiled(buffer, data)
        torch.testing.assert_close(on_host(result), on_host(whole_step(reference, data)))
    assert_same_state(buffer, reference)


def replays_a_captured_step(device, parts, ndim, kinds):
    buffer, reference = twins(device, parts, ndim, kinds)
    first, *others = chunks(device, ndim, 16)
    for each in (buffer, reference):
        whole_step(each, first)  # which allocates
    saved, given = reference.state_dict(), others[0].clone()
    replay, result = captured(device, lambda: whole_step(buffer, given))
    whole_step(reference, others[0])
    for turn, data in enumerate(others[1:]):
        for each in (buffer, reference):
            if turn == 4 and "prioritized" in parts:
                each.sampler.alpha, each.sampler.beta = 0.2, 0.9
            if turn == 9:
                each.load_state_dict(saved)
        given.update_(data)
        replay()
        assert_same(on_host(result), on_host(whole_step(reference, data)))
    assert_same_state(buffer, reference)
    assert buffer.stats() == reference.stats()

"""Each public operation of each kind of buffer, interrupted at any point.

The model is the same call on a twin that is left alone: afterwards the buffer must equal the twin
before that call or after it, in its saved state and in all that it goes on to do.
"""

import copy
import functools
import itertools
import pickle
import warnings
from dataclasses import dataclass
from typing import Any

import pytest
import torch
from helpers import seeded
from interrupting import in_another_thread, sweep
from tensordict import TensorDict

import relive

SIZE = 8
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@functools.cache
def rows(kind, first, count):
    """Episodes of four steps, with just the keys that this kind of buffer reads."""
    ids = torch.arange(first, first + count)
    frames = (ids[:, None] + torch.arange(2)).to(torch.uint8)[..., None].repeat(1, 1, 2)
    done = (ids % 4 == 3)[:, None]
    fields = {
        "id": ids,
        "episode": ids // 4,
        "step_count": ids % 4,
        "group_id": ids // 2,
        "policy_version": ids * 0,
        "td_error": (ids % 5 + 2).float(),
        "pixels": frames,
        "next": {"reward": ids.float()[:, None], "done": done, "pixels": frames + 1},
    }
    keys = ["id", *KEYS.get(kind, []), *["td_error"] * (kind in {*PRIORITIZED, "max value"})]
    return TensorDict(fields, [count]).select(*keys)


def tensors():
    return relive.LazyTensorStorage(SIZE)


def buffer_of(storage=tensors, **options):
    return relive.TensorDictReplayBuffer(
        storage=storage, batch_size=2, generator=seeded(), **options
    )


def by_priority(**options):
    return relive.PrioritizedSampler(SIZE, 1.0, 1.0, **options)


def best():
    return relive.TensorDictMaxValueWriter("id")


def tracking():
    return relive.TensorDictRoundRobinWriter(track_generations=True)


def strided():
    data = rows("wrapped", 0, SIZE).clone()
    data["pixels"] = data["pixels"].transpose(1, 2).contiguous().transpose(1, 2)
    return relive.TensorStorage(data)


class Shift(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("by", torch.zeros(()))

    def forward(self, batch):
        return batch.set("shifted", batch["id"] + self.by)


KINDS = {
    "plain": lambda _: relive.ReplayBuffer(tensors, batch_size=2, generator=seeded()),
    "list": lambda _: buffer_of(lambda: relive.ListStorage(SIZE), writer=tracking),
    "wrapped": lambda _: buffer_of(strided, sampler=by_priority),
    "prioritized": lambda _: buffer_of(sampler=by_priority, writer=tracking, transform=Shift()),
    "shared": lambda _: buffer_of(
        sampler=by_priority(max_priority_within_buffer=True), shared=True
    ),
    "disk": lambda folder: buffer_of(
        lambda: relive.LazyMemmapStorage(SIZE, scratch_dir=folder), sampler=by_priority
    ),
    "frames": lambda _: buffer_of(lambda: relive.FrameStorage(SIZE, frame_key="pixels")),
    "epochs": lambda _: buffer_of(sampler=relive.SamplerWithoutReplacement),
    "prefetch": lambda _: buffer_of(sampler=by_priority, prefetch=2, transform=Shift()),
    "slices": lambda _: buffer_of(sampler=relive.SliceSampler(slice_len=2)),
    "fragments": lambda _: buffer_of(sampler=relive.SliceSampler(slice_len=2, fragmented=True)),
    "prioritized slices": lambda _: buffer_of(
        sampler=relive.PrioritizedSliceSampler(SIZE, 1.0, 1.0, slice_len=2)
    ),
    "n-step": lambda _: buffer_of(sample_unit=relive.NStep(2, 0.5)),
    "consuming": lambda _: buffer_of(consume_after_n_samples=3),
    "staleness": lambda _: buffer_of(sampler=relive.StalenessAwareSampler(2)),
    "groups": lambda _: buffer_of(
        sampler=relive.PromptGroupSampler(num_groups=1, group_key="group_id")
    ),
    "max value": lambda _: buffer_of(sampler=by_priority, writer=best),
    "rate limited": lambda _: relive.RateLimitedReplayBuffer(
        samples_per_insert=50, storage=tensors, batch_size=2, generator=seeded()
    ),
}


PRIORITIZED = {"wrapped", "prioritized", "shared", "disk", "prefetch", "prioritized slices"}
WITH_TENSORS = KINDS.keys() - {"list", "wrapped"}
KEYS = {
    "wrapped": ["pixels"],
    "frames": ["pixels", ("next", "pixels")],
    "slices": ["episode"],
    "prioritized slices": [("next", "done")],
    "fragments": ["episode", "step_count"],
    "n-step": [("next", "reward"), ("next", "done")],
    "staleness": ["policy_version"],
    "groups": ["group_id"],
}


@dataclass
class Case:
    kind: str
    buffer: Any
    folder: Any
    given: Any = None

    def rows(self, first, count):
        return rows(self.kind, first, count)


def filled(case):
    case.buffer.extend(case.rows(0, 6))
    case.given = case.buffer.sample(return_info=True)


def unwritten(case):
    pass


def another_state(case):
    """The state to load differs in the records, the counters, the transform and the batch size."""
    filled(case)
    other = copy.deepcopy(case.buffer)
    other.extend(case.rows(6, 4))
    other.sample()
    other.synchronize()
    for transform in other.transform:
        transform.by += 1
    case.given = other.state_dict() | {"_batch_size": 4}
    return other


def another_checkpoint(case):
    another_state(case).dumps(case.folder / "saved")


def with_errors(case):
    filled(case)
    case.given = case.given[0].set("td_error", torch.tensor([20.0, 30.0]))


def edit_if_present(case):
    info = case.given[1]
    patch = {"id": torch.tensor([8, 9])}
    case.buffer.update_if_present(
        index=info["index"], generation=info["index_generation"], patch=patch
    )


def set_alpha(case):
    case.buffer.sampler.alpha = 0.5


def set_key(case):
    """One that the sampler reads, where it reads integers."""
    key = "episode" if "episode" in KEYS.get(case.kind, []) else "id"
    case.buffer.set_at_(key, INDEX + 20, INDEX)


INDEX = torch.tensor([1, 4])

# Each has what prepares it, the call, and the kinds that it applies to.
OPERATIONS = {
    "first extend": (unwritten, lambda c: c.buffer.extend(c.rows(0, 6)), KINDS),
    "add": (filled, lambda c: c.buffer.add(c.rows(6, 1)[0]), KINDS),
    "extend": (filled, lambda c: c.buffer.extend(c.rows(6, 4)), KINDS),
    "new key": (
        filled,
        lambda c: c.buffer.extend(c.rows(6, 4).copy().set("new", torch.ones(4))),
        WITH_TENSORS,
    ),
    "sample": (filled, lambda c: c.buffer.sample(), KINDS),
    "wait": (filled, lambda c: c.buffer.sample(wait=True, timeout=100), KINDS),
    "wait until": (filled, lambda c: c.buffer.wait_until_sampleable(timeout=100), KINDS),
    "iterate": (filled, lambda c: c.buffer.next(), KINDS),
    "read": (filled, lambda c: (c.buffer[1], c.buffer[:3], c.buffer["id"]), KINDS),
    "stats": (filled, lambda c: (c.buffer.stats(), c.buffer.synchronize()), KINDS),
    "assign": (filled, lambda c: c.buffer.__setitem__(INDEX, c.rows(6, 2)), KINDS),
    "set key": (filled, set_key, KINDS),
    "update if present": (filled, edit_if_present, {"list", "prioritized"}),
    "priorities": (filled, lambda c: c.buffer.update_priority(INDEX, [30.0, 0.5]), PRIORITIZED),
    "batch priorities": (
        with_errors,
        lambda c: c.buffer.update_tensordict_priority(c.given),
        PRIORITIZED,
    ),
    "mark": (filled, lambda c: c.buffer.mark_update(INDEX), PRIORITIZED),
    "alpha": (filled, set_alpha, PRIORITIZED),
    "empty": (filled, lambda c: c.buffer.empty(), KINDS),
    "share": (filled, lambda c: c.buffer.share(), WITH_TENSORS - {"shared", "disk"}),
    "state_dict": (filled, lambda c: c.buffer.state_dict(), KINDS),
    "pickle": (filled, lambda c: pickle.dumps(c.buffer), KINDS),
    "load_state_dict": (another_state, lambda c: c.buffer.load_state_dict(c.given), KINDS),
    "dumps": (filled, lambda c: c.buffer.dumps(c.folder / "saved"), {"list", "prefetch", "frames"}),
    "loads": (
        another_checkpoint,
        lambda c: c.buffer.loads(c.folder / "saved"),
        {"list", "disk", "frames"},
    ),
    "set_sampler": (
        filled,
        lambda c: c.buffer.set_sampler(relive.SamplerWithoutReplacement),
        {"prefetch", "disk"},
    ),
    "set_storage": (filled, lambda c: c.buffer.set_storage(tensors), {"prefetch", "max value"}),
    "set_writer": (filled, lambda c: c.buffer.set_writer(best), {"prefetch", "disk"}),
    "transform": (filled, lambda c: c.buffer.append_transform(Shift()), {"prefetch", "disk"}),
}
DRAWS = {"sample", "wait", "iterate"}


def conduct(case, *, drew):
    """What the buffer holds, and what it does from here on.

    An interrupted draw may have used up random numbers, and may not have been counted.
    """
    buffer = case.buffer
    state = buffer.state_dict()
    state["_storage"].pop("stamps")  # a repeated step makes old generations older
    if case.kind == "frames":  # whose pools may hold some that nothing refers to
        pools, _ = state["_storage"].pop("pools"), state["_storage"].pop("fields")
        state["records"] = buffer[:] if pools else None
    if case.kind == "consuming":  # only their order counts
        arrays = state["_sampler"]["arrays"]
        arrays.update(arrivals=arrays["arrivals"].argsort(), arrived=None)
    counts = state["_usage"]["arrays"]["counts"]
    assert counts[1] == 2 * counts[0]
    if drew:
        del state["_usage"], state["_rng"], state["_prefetched"]
    seen = [state, repr(buffer.sampler), repr(buffer.writer), buffer.shared]
    buffer.set_rng(seeded(1))
    for first in (12, 16, 20):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of another batch size
            if buffer.can_sample(2):
                batch = buffer.sample(2)
                seen.append(batch.exclude("index_generation"))
        seen.append(buffer.extend(case.rows(first, 4)))
    return plain(seen)


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.contiguous().numpy().tobytes()
    if hasattr(value, "items"):
        return {key: plain(item) for key, item in value.items()}
    return [*map(plain, value)] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize(
    ("kind", "operation"),
    [(kind, name) for name, (*_, kinds) in OPERATIONS.items() for kind in KINDS if kind in kinds],
)
def test_an_operation_happens_whole_or_not_at_all(kind, operation, tmp_path):
    prepare, act, _ = OPERATIONS[operation]
    folders = (tmp_path / str(number) for number in itertools.count())

    def make():
        folder = next(folders)
        case = Case(kind, KINDS[kind](folder), folder)
        prepare(case)
        return case

    def observe(case):
        return conduct(case, drew=operation in DRAWS)

    twin = make()
    act(twin)
    before, after = (in_another_thread(functools.partial(observe, c)) for c in (make(), twin))

    def check(case):
        if (seen := observe(case)) != before:
            assert seen == after

    sweep(make, act, check, sample=3)

"""After any history, every sampler and unit agrees with a brute-force search for episodes."""

import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import RESIDENT, each_once, seeded
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict

import relive

GAMMA = 0.5
pytestmark = pytest.mark.filterwarnings(
    "ignore:some slices were cut short", "ignore:another thread"
)


class Model:
    """Each lane's steps, oldest first. A step is a dict; its `id` is unique."""

    def __init__(self, rows, lanes, with_ids):
        self.rows, self.with_ids = rows, with_ids
        self.lanes = [[] for _ in range(lanes)]
        self.made, self.writer, self.many_writers = 0, None, False

    def empty(self):
        self.lanes, self.writer = [[] for _ in self.lanes], None

    def reload(self):
        """A lone writer's steps go on, whoever writes next; those of one among many do not."""
        self.writer = "nobody" if self.many_writers else None

    def append(self, ends, writer):
        """Add `len(ends) // lanes` steps to each lane, and return them as [lanes, steps] data."""
        count, flags, chunk = len(ends) // len(self.lanes), iter(ends), []
        breaks, self.writer = self.writer not in (None, writer), writer
        self.many_writers |= breaks
        for lane in self.lanes:
            for n in range(count):
                self.made += 1
                episode = self.made if not lane or lane[-1]["done"] else lane[-1]["episode"]
                lane.append(
                    {
                        "id": self.made,
                        "done": next(flags),
                        "episode": episode,
                        "breaks": breaks and not n,
                    }
                )
            chunk.append(lane[-count:])

        def column(name):
            return torch.tensor([[step[name] for step in steps] for steps in chunk])

        ids, done = column("id"), column("done")[..., None]
        following = {"id": ids, "reward": ids[..., None].float(), "done": done, "terminated": done}
        data = TensorDict(
            {"id": ids, "achieved_goal": ids, "desired_goal": -ids, "next": following}, ids.shape
        )
        return data.set("episode", column("episode")) if self.with_ids else data

    def episodes(self, by_id, by_flag):
        found = []
        for lane in self.lanes:
            previous = None
            for step in lane[-self.rows :]:
                if (
                    previous is None
                    or step["breaks"]
                    or (by_flag and previous["done"])
                    or (by_id and previous["episode"] != step["episode"])
                ):
                    found.append([])
                found[-1].append(step["id"])
                previous = step
        return found


def make_buffers(storage, length, strict):
    options = {"slice_len": length, "strict_length": strict, "output_layout": "batch_time"}
    each_step = relive.SamplerWithoutReplacement
    parts = {
        "uniform": (relive.SliceSampler(**options), None),
        "prioritized": (relive.PrioritizedSliceSampler(1, 1, 1, **options), None),
        "epoch": (relive.SliceSamplerWithoutReplacement(**options), None),
        "sequence": (each_step, relive.Sequence(length, burn_in=1)),
        "n_step": (each_step, relive.NStep(length, GAMMA)),
    }
    if getattr(storage, "resident", False):
        parts = {name: parts[name] for name in ("uniform", "prioritized")}
        parts["n_step"] = None, relive.NStep(length, GAMMA)
    parts["window"] = parts["n_step"][0], relive.Window({("next", "id"): range(-1, length)})
    buffers = {
        name: relive.TensorDictReplayBuffer(
            storage=storage, sampler=sampler, sample_unit=unit, generator=seeded()
        )
        for name, (sampler, unit) in parts.items()
    }
    if "epoch" not in buffers:
        return buffers
    hindsight = {"her_ratio": 1.0, "strategy": "final", "sampler": each_step, "storage": storage}
    return buffers | {"hindsight": relive.HERReplayBuffer(no_reward, **hindsight)}


def no_reward(batch):
    return torch.zeros(len(batch))


def real_steps(batch):
    batch = batch.cpu()
    mask = batch.get(("collector", "mask"), torch.ones(batch.shape, dtype=torch.bool))
    return [tuple(ids[real].tolist()) for ids, real in zip(batch["id"], mask, strict=True)]


def check_slices(buffers, episodes, length, strict):
    usable = [steps for steps in episodes if len(steps) >= length or not strict]
    windows = {
        tuple(steps[at : at + length])
        for steps in usable
        for at in range(max(len(steps) - length, 0) + 1)
    }
    for name in buffers.keys() & {"uniform", "prioritized", "epoch"}:
        assert buffers[name].can_sample(length) == bool(windows)
    if not windows:
        return
    draws = 40 if isinstance(buffers["uniform"].storage, relive.ListStorage) else 1500
    for name in ("uniform", "prioritized"):
        served = set(real_steps(buffers[name].sample(draws * length)))
        assert served <= windows
        assert draws < 1500 or served == windows
    if "epoch" not in buffers:
        return
    served = real_steps(buffers["epoch"].sample(1000 * length))
    assert set(served) <= windows
    assert sorted(
        next(n for n, steps in enumerate(usable) if window[0] in steps) for window in served
    ) == list(range(len(usable)))


def check_units(buffers, episodes, length):
    place = {step: (steps, at) for steps in episodes for at, step in enumerate(steps)}

    def each_step(name):
        is_resident = "epoch" not in buffers
        return each_once(buffers[name], len(place)) if is_resident else buffers[name].sample(1000)

    def check_around(anchor, ids, valid):
        steps, at = place[anchor]
        wanted = range(at - 1, at + length)
        assert ids == [steps[min(max(n, 0), len(steps) - 1)] for n in wanted]
        assert valid == [0 <= n < len(steps) for n in wanted]

    batch = each_step("window")
    columns = batch["id"], batch["next", "id"], ~batch["is_pad", "next", "id"]
    for window in zip(*(column.tolist() for column in columns), strict=True):
        check_around(*window)
    batch = each_step("n_step")
    keys = ("id", ("next", "id"), ("next", "reward"), "steps_to_next_obs", "gamma")
    for first, *got in zip(*(batch[key].flatten().tolist() for key in keys), strict=True):
        steps, at = place[first]
        taken = steps[at : at + length]
        returned = sum(GAMMA**n * reward for n, reward in enumerate(taken))
        assert got == [taken[-1], returned, len(taken), GAMMA ** len(taken)]
    if "sequence" in buffers:
        batch = each_step("sequence").view(len(place), length + 1)
        for ids, valid in zip(batch["id"].tolist(), batch["validity_mask"].tolist(), strict=True):
            check_around(ids[1], ids, valid)
        batch = each_step("hindsight")
        goals = [place[step][0][-1] for step in batch["id"].tolist()]
        assert batch["desired_goal"].tolist() == goals


OPERATIONS = ["extend"] * 5 + [
    "add",
    "other writer",
    "edit",
    "edit a view",
    "pickle",
    "checkpoint",
    "empty",
]


@settings(max_examples=150)
@given(
    kind=st.sampled_from(
        ["LazyTensorStorage", "LazyTensorStorage", "LazyMemmapStorage", "ListStorage", "resident"]
    ),
    rows=st.integers(1, 12),
    lanes=st.integers(1, 3),
    with_ids=st.booleans(),
    length=st.integers(1, 5),
    strict=st.booleans(),
    operations=st.lists(st.sampled_from(OPERATIONS), min_size=4, max_size=10),
    chance=st.randoms(use_true_random=False, note_method_calls=False),
)
def test_any_history(kind, rows, lanes, with_ids, length, strict, operations, chance):
    lanes = 1 if kind == "ListStorage" else lanes
    options = {"ndim": 2} if lanes > 1 else {}
    if kind == "resident":  # whose writes are one stream, whoever makes them
        storage = relive.LazyTensorStorage(rows * lanes, **options, **RESIDENT)
    else:
        storage = getattr(relive, kind)(rows * lanes, **options)
    buffers, model = make_buffers(storage, length, strict), Model(rows, lanes, with_ids)
    with ThreadPoolExecutor(1) as other_thread:
        for operation in operations:
            buffer = buffers["uniform"]
            if operation in ("extend", "add", "other writer"):
                count = 1 if operation == "add" else chance.randint(1, rows + 3)
                ends = [chance.randrange(5) == 4 for _ in range(count * lanes)]
                is_other = operation == "other writer" and kind != "resident"
                data = model.append(ends, "other" if is_other else "main")
                data = data if lanes > 1 else data[0]
                if operation == "other writer":
                    other_thread.submit(buffer.extend, data).result()
                elif operation == "add":
                    buffer.add(data[..., 0])
                else:
                    buffer.extend(data)
            elif operation == "empty":
                buffer.empty()
                model.empty()
            elif operation == "pickle":
                buffers = pickle.loads(pickle.dumps(buffers))
                model.reload()
            elif operation == "checkpoint":
                with tempfile.TemporaryDirectory() as folder:
                    buffer.dumps(folder)
                    buffer.loads(folder)
                model.reload()
            elif len(buffer):
                flip_an_end(
                    buffer, model, chance, operation == "edit a view" and kind.startswith("Lazy")
                )
            if len(buffers["uniform"]):
                check_slices(buffers, model.episodes(with_ids, not with_ids), length, strict)
                check_units(buffers, model.episodes(with_ids, True), length)


def flip_an_end(buffer, model, chance, through_a_view):
    lane, written = chance.randrange(len(model.lanes)), len(model.lanes[0])
    number = chance.randrange(max(written - model.rows, 0), written)
    step = model.lanes[lane][number]
    step["done"] = not step["done"]
    index = number % model.rows if len(model.lanes) == 1 else (lane, number % model.rows)
    for key in (("next", "done"), ("next", "terminated")):
        if through_a_view:
            buffer[key][index] = step["done"]
        else:
            buffer[index] = buffer[index].clone().cpu().set(key, torch.tensor([step["done"]]))


@settings(max_examples=150)
@given(
    capacity=st.integers(1, 30),
    length=st.integers(1, 4),
    order=st.permutations([(episode, step) for episode in (-5, 0, 2**62) for step in range(14)]),
    shuffled=st.integers(0, 42),
    chunk=st.integers(1, 35),
)
def test_fragments_in_any_order(capacity, length, order, shuffled, chunk):
    order = order[:shuffled] + sorted(order[shuffled:], key=lambda position: position[1])
    sampler = relive.SliceSampler(slice_len=length, fragmented=True, output_layout="batch_time")
    buffer = relive.TensorDictReplayBuffer(
        storage=relive.LazyTensorStorage(capacity), sampler=sampler
    )
    for start in range(0, len(order), chunk):
        episodes, steps = zip(*order[start : start + chunk], strict=True)
        buffer.extend(
            {"episode": torch.tensor(episodes), "step_count": torch.tensor(steps)[:, None]}
        )
        stored = set(order[: start + chunk][-capacity:])
        starts = {(e, s) for e, s in stored if all((e, s + n) in stored for n in range(length))}
        assert buffer.can_sample(length) == bool(starts)
        if starts:
            batch = buffer.sample(3000 * length)
            episodes, steps = batch["episode"], batch["step_count"][..., 0]
            assert set(zip(episodes[:, 0].tolist(), steps[:, 0].tolist(), strict=True)) == starts
            assert (episodes == episodes[:, :1]).all()
            assert (steps == steps[:, :1] + torch.arange(length)).all()

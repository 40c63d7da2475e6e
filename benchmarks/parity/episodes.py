"""Whatever depends on episodes: slices, sample units, hindsight and queries."""

import torch

from .fixtures import DENSE, KEYED, PLAIN, STORAGES, episodes, make
from .observing import outline, shares
from .registry import Lines, program

SLICERS = ["SliceSampler", "SliceSamplerWithoutReplacement", "PrioritizedSliceSampler"]
BOUNDS = {
    "found": ("episode", {}),
    "collector": (("collector", "traj_ids"), {}),
    "flags": (None, {}),
    "traj_key": ("run", {"traj_key": "run"}),
    "end_key": (None, {"end_key": ("next", "terminated")}),
    "end_keys": (None, {"end_keys": [("next", "truncated"), ("next", "terminated")]}),
}


def slicer(lib, name, **options):
    return getattr(lib, name)(*((12, 1, 1) if "Prioritized" in name else ()), **options)


def reachable(rb, size, times):
    """Every slice that was drawn, with its flags. Slices end where `truncated` is set."""
    found = set()
    for _ in range(times):
        data, info = rb.sample(size, return_info=True)
        flags = [data["next", "done"], data["next", "terminated"], data["is_init"]]
        rows = torch.cat([data["x"][:, None], *flags], 1)
        ends = info["next", "truncated"].flatten().nonzero().flatten() + 1
        found |= {str(part.T.tolist()) for part in rows.tensor_split(ends.tolist()) if len(part)}
    return dict.fromkeys(found, "drawn")


@program("slices", name=SLICERS, bounds=BOUNDS, wrapped=[False, True], strict=[True, False])
def boundaries(lib, name, bounds, wrapped, strict):
    key, options = BOUNDS[bounds]
    sampler = slicer(lib, name, slice_len=3, strict_length=strict, **options)
    rb = make(lib, episodes(4, 2, 4, key=key), size=12, sampler=sampler)
    if wrapped:
        rb.extend(episodes(4, 2, 4, 5, key=key)[10:14])
    yield "slices", reachable(rb, *((9, 60) if "Without" in name else (600, 1)))


@program(
    "slices",
    name=SLICERS[::2],
    strict=[True, False],
    span=[True, (True, False), (False, True), 1, (2, 0), (0, 1)],
)
def spans(lib, name, strict, span):
    sampler = slicer(lib, name, slice_len=4, strict_length=strict, span=span)
    yield "slices", reachable(make(lib, episodes(5, 2, 5), size=12, sampler=sampler), 1600, 1)


@program(
    "slices",
    name=[*SLICERS, "StreamingSliceSampler"],
    cls=[PLAIN[0], KEYED[0]],
    ndim=[1, 2],
    options=[
        {},
        {"truncated_key": None},
        {"truncated_key": "cut", "init_key": None},
        {"output_layout": "batch_time"},
        {"strict_length": False, "pad_output": True},
        {"output_layout": "batch_time", "strict_length": False, "time_dim_name": "t"},
    ],
)
def layouts(lib, name, cls, ndim, options):
    data = episodes(3, 3, 3, 3).reshape((2, 6) if ndim == 2 else 12)
    rb = make(lib, data, cls, size=12, ndim=ndim, sampler=slicer(lib, name, slice_len=3, **options))
    data, info = rb.sample(6, return_info=True)
    yield "sample", (outline(data), outline(info), data["step_count"], data["next", "truncated"])


@program("slices", name=SLICERS[::2], storage=DENSE, ndim=[1, 2])
def distribution_of_starts(lib, name, storage, ndim):
    data = episodes(2, 4, 6).reshape((2, 6) if ndim == 2 else 12)
    sampler = slicer(lib, name, num_slices=6000, traj_key="episode")
    rb = make(
        lib, data.set("td_error", data["x"] + 1.0), KEYED[0], storage, 12, ndim, sampler=sampler
    )
    yield "starts", shares(rb.sample(12000)["x"][::2])


Lines("slices: options", storage=STORAGES[1:3]).add("""
    go = lambda s, data=episodes(3, 3): make(lib, data, storage=storage, size=20, sampler=s)
    ---
    go(SliceSampler(slice_len=4, strict_length=False, pad_output=True), episodes(2)).sample(4)
    rb = go(SliceSampler(slice_len=4, strict_length=False))
        warns(lambda: rb.sample(8)), len(rb.sample(8))
    go(SliceSampler(num_slices=1, ends=arange(6) == 5, cache_values=True)).sample(6)["x"]
    rb = go(SliceSampler(slice_len=3, cache_values=True)); rb.sample(3)
        rb.extend(episodes(3, 3, 3)[6:]); distinct(drawn(rb, 60, 2))
    s = SliceSampler(slice_len=3, traj_key="episode", fragmented=True)
        rb = go(s, episodes(3, 3)[[0, 3, 1, 4, 2, 5]])
        {str(s) for s in drawn(rb, 60, 1).view(-1, 3).tolist()}
    rb = go(s := SliceSampler(slice_len=3)); rb.sample(3)
        s.traj_key, s.end_key, s.slice_len, s.num_slices, s.strict_length
    rb = go(s := SliceSampler(slice_len=3)); s.slice_len = 2; rb.sample(4)["step_count"].diff()[::2]
    rb = go(SliceSampler(slice_len=3))
        rb.can_sample(3), go(SliceSampler(slice_len=4)).can_sample(4)
    rb = go(SliceSampler(slice_len=2)); rb.sample(2); rb["episode"] = arange(6) // 2
        distinct(drawn(rb, 60, 1)[::2])
    go(SliceSampler(slice_len=3), episodes(3).exclude("next", "is_init")).sample(3)
    go(SliceSampler(slice_len=3), episodes(3).set("episode", torch.zeros(3))).sample(3)["x"]
    flat = episodes(3, key=None).set(("next", "done"), arange(3) == 2)
        go(SliceSampler(slice_len=3), flat).sample(3)
    rb = go(SliceSampler(slice_len=2), episodes(3, 3).set("episode", torch.zeros(6)))
        distinct(drawn(rb, 80, 1)[::2])
    rb = go(SliceSampler(slice_len=3, replacement=False, shuffle=False))
        rb.sampler, drawn(rb, 3, 3)
    rb = make(lib, episodes(2, 2, 2), sampler="slice epochs", batch_size=4)
        [len(b) for b in rb], [len(b) for b in rb]
    s = SliceSamplerWithoutReplacement(num_slices=2, drop_last=True)
        [len(b) for b in make(lib, episodes(2, 2, 2), sampler=s, batch_size=4)]
    rb = go(StreamingSliceSampler(slice_len=2), episodes(5, 4)); drawn(rb, 4, 2)
    rb = go(StreamingSliceSampler(slice_len=3), None); [rb.add(row) for row in episodes(30)]
        drawn(rb, 3, 4)
    rb = go(PrioritizedSliceSampler(20, 1, 1, slice_len=3)); rb.update_priority(3, 4.0)
        distinct(rb.sample(300)["priority_weight"])
""")

Lines("slices: misuse", misuse=True).add("""
    go = lambda data=episodes(3, 3), **k: make(lib, data, sampler=SliceSampler(**k))
    ---
    SliceSampler()
    SliceSampler(num_slices=1, slice_len=1)
    go(slice_len=2).sample(3)
    go(num_slices=2).sample(3)
    go(slice_len=4).sample(4)
    go(td(4), slice_len=2).sample(2)
    go(None, slice_len=2).sample(2)
    go(slice_len=2, span=2).sample(2)
    go(slice_len=2, end_key="a", end_keys=["b"])
    go(slice_len=2, output_layout="other")
    go(slice_len=2, pad_output=True)
    go(slice_len=2, ends=arange(6) == 5)
    go(slice_len=2, fragmented=True, span=True)
    make(lib, episodes(4), storage="ListStorage", sampler="slices").sample(2)
    make(lib, arange(4), PLAIN[0], sampler="slices").sample(2)
    StreamingSliceSampler(slice_len=0)
""")


@program(
    "sample units",
    boundary=["pad", "stop", "include_reset"],
    size=[12, 7],
    ndim=[1, 2],
    options=[{}, {"burn_in": 2}, {"bootstrap": 1, "dilation": 2}, {"done_key": None}],
)
def sequences(lib, boundary, size, ndim, options):
    unit = lib.Sequence(3, boundary, **options)
    rb = make(lib, size=size * ndim, ndim=ndim, sample_unit=unit)
    data = episodes(*[4, 2, 4] * ndim).reshape((2, 10) if ndim == 2 else 10)
    for part in data.chunk(2, -1):
        rb.extend(part)
    data = rb.sample(400)
    yield "sample", outline(data)
    keys = ["x", "step_in_sequence", "learning_mask", "validity_mask"]
    windows = torch.cat([data[key].view(400, -1) for key in keys], 1)
    yield "windows", {str(window): "drawn" for window in windows.tolist()}


Lines("sample units: others", cls=[PLAIN[0], KEYED[0]]).add("""
    go = lambda unit, **k: make(lib, episodes(3, 3), cls, sample_unit=unit, **k)
    ---
    go(Transition(), sampler="in order").sample(3, return_info=True)
    go(Sequence(2), sampler="in order", writer="tracking").sample(3, return_info=True)
    rb = go(Sequence(2), sampler="epochs", batch_size=4); [len(b) for b in rb], rb.stats()
    outline(go(Sequence(2), sampler="prioritized").sample(3, return_info=True))
    outline(go(SubgoalTriplet()).sample(3, return_info=True))
    x = go(SubgoalTriplet(goal_discount=0.5)).sample(6000)["x"].view(-1, 4)
        [shares(x[:, 0] * 10 + x[:, i]) for i in (1, 2, 3)]
    Sequence(2, burn_in=1).expand(tensor([0, 2]), {}, go(None).storage)
    rb = go(Sequence(2), sampler="prioritized"); d = rb.sample(300)
        rb.update_tensordict_priority(d.set("td_error", d["x"] + 1.0))
        distinct(rb.sample(300)["priority_weight"])
""")
Lines("sample units: misuse", misuse=True).add("""
    Sequence(0)
    Sequence(2, "other")
    Sequence(2, burn_in=-1)
    Sequence(2, dilation=0)
    SubgoalTriplet(goal_discount=2)
    make(lib, sample_unit=3)
    make(lib, td(3), sample_unit=Sequence(2)).sample(1)
    make(lib, episodes(3), storage="ListStorage", sample_unit=Sequence(2)).sample(1)
""")

HER = """
    data = episodes(3, 4, key=None)
    goal = data["observation"]
    goals = dict(achieved_goal=goal, desired_goal=goal * 0 - 1)
    data.update(goals)
    usual = dict(strategy=strategy, reward_fn=lambda d: d["desired_goal"] * 2)
    go = lambda data=data, **k: make(lib, data, "HERReplayBuffer", **usual | k)
    pairs = lambda d: shares(d["x"] * 10 + d["desired_goal"][:, 0])
"""
Lines("hindsight: relabelling", HER, strategy=["future", "final", "episode", "random"]).add("""
    pairs(go(her_ratio=1.0).sample(6000))
    rb = go(her_ratio=1.0); rb.extend(data[:5].set("achieved_goal", goal[:5] + 0.5))
        pairs(rb.sample(6000))
    d = go(her_ratio=0.5).sample(9)
        outline(d), d["desired_goal"] >= 0, same(d["next", "reward"][:4], d["desired_goal"][:4] * 2)
    rb = go(her_ratio=0.0, sampler="in order"); rb.sample(3), rb.her_ratio
    rb = go(); rb.sample(9); rb[:]["desired_goal"]
    outline(go(sampler="prioritized").sample(5, return_info=True))
    d = go(data.clone().update({"next": goals}), her_ratio=1.0).sample(9)
        (d["next", "desired_goal"] == d["desired_goal"]).all()
    data.rename_key_("desired_goal", key := ("n", "g"))
        outline(go(reward_fn=lambda d: d[key], goal_key=key).sample(4))
    rb = go(strategy=HindsightStrategy(strategy))
        rb.strategy.value, rb.strategy == strategy, strategy in repr(rb)
""")
Lines("hindsight: misuse", HER, misuse=True, strategy=["future"]).add("""
    go(her_ratio=1.5)
    go(strategy="other")
    go(goal_key="missing").sample(4)
    go(achieved_goal_key="missing").sample(4)
""")

Lines("queries: conditions", key=["episode", "traj_ids", None], storage=STORAGES[1:3]).add("""
    data = episodes(3, 2, 4, key=key)
    rb = make(lib, data, storage=storage)
    ask = lambda *a, **k: [t.x.tolist() for t in rb.query(*a, **k)]
    ---
    ask(), ask(lambda t: t.length > 2), ask(trajectory_key="is_init")
    ask(traj.reward.sum() > 2), ask(traj.reward.mean() <= 1), ask(traj.x.max() == 4)
    ask((traj.x.first() >= 3) & ~(traj.x.last() < 5))
    ask((traj.length == 2) | (traj.x > 7).any())
    ask((traj["next", "reward"] > 1).all()), ask(traj.x.min() != 0)
    rb.extend(episodes(3, 2, 4, 3, key=key)[9:]); ask()
    rb.append_transform(lambda d: d.set("x", -d["x"])); ask(traj.x.sum() < -4)
    rb = make(lib, data[:8].reshape(2, 4), ndim=2); ask()
    rb.empty(); ask()
    (traj.reward.sum() > 1).required_keys(), (traj.length > 1).required_keys()
    [t.x for t in iter_trajectories(data)]
    [t.x for t in filter_trajectories(data, traj.length > 2)]
""")
Lines("queries: trajectories").add("""
    t, u = make(lib, episodes(3, 2)).query()
    ---
    t.length, len(t), t.reward, t.observation, t.done, t.data
    t[1:].length, t[1:].x, t[0].x, type(t[:1]).__name__
    t["x"], t["next", "reward"]
    t.get("x"), t.get(("next", "reward")), t.get("missing", None)
    t.batch_size, t.shape, t.device, set(t.keys())
    t.clone().x, t.to("cpu").x, t.to_tensordict()
    lazy_stack([t, u])[1].x
    Trajectory(episodes(2)).length, repr(t), hasattr(t, "missing")
    restored(t, None, "pickle").x
    find_start_stop_traj(end=arange(6) % 4 == 2, at_capacity=True)
    find_start_stop_traj(trajectory=arange(6) // 4, at_capacity=False)
""")

"""Storages, writers and samplers, alone and in a buffer; priorities, generations and schedulers."""

import torch

from .fixtures import (
    DENSE,
    KEYED,
    KINDS,
    PLAIN,
    SAMPLERS,
    STORAGES,
    batch,
    drawn,
    episodes,
    make,
    record,
    td,
    weights,
)
from .observing import distinct, outline, shares
from .registry import Lines, program


@program("storages", storage=[*STORAGES, "CompressedListStorage"], kind=KINDS)
def set_and_get(lib, storage, kind):
    storage = getattr(lib, storage)(6)
    yield "empty", (len(storage), storage.max_size, storage.ndim)
    yield "set one", (storage.set(0, record(kind, 0)), len(storage), storage.get(0))
    storage.set(range(1, 4), batch(kind, 1, 4))
    yield "set many", (len(storage), storage.get([3, 1]), storage[1:3], storage[-1])
    yield "iterate", list(storage)


Lines("storages: methods", storage=STORAGES).add("""
    s = getattr(lib, storage)(6)
    s.set(range(4), td(4))
    ---
    s.shape
    s.flatten()[1]
    s.contains(3), s.contains(4), s.contains(tensor([0, 5]))
    s.contains(-1)
    s[1] = td(9, 10)[0]; s[1], len(s)
    s.set(slice(4, 6), td(2)); len(s), s[:]
    s.set(tensor([4]), td(1)); len(s), s[4]
    s.set(np.array([1, 0]), td(8, 10)); len(s), s[0]
    s.set(4, td(1)[0], set_cursor=False); len(s)
    s.set(5, td(1)[0]); len(s)
    s.get(0) is s.get(0)
    s.supports_conditional_update, isinstance(s, Storage)
    s.attach(rb := ReplayBuffer(storage=s)); len(rb)
""")

Lines("storages: options").add("""
    fill = lambda s, data=td(3): (ReplayBuffer(storage=s).extend(data), s)[1]
    ---
    s = TensorStorage(x := torch.zeros(4, 2)); s.set(1, torch.ones(2))
        x, len(s), s.max_size, s.device
    s = TensorStorage(x := td(4)); x["x"].zero_(); s[:], s.shape
    s = TensorStorage(batch("dict", 0, 3), max_size=3); len(s), s[1]
    s = TensorStorage(batch("tensorclass", 0, 3)); len(s), s[1:]
    s = TensorStorage(batch("lazy stack", 0, 3)); len(s), s[1:]
    s = TensorStorage(td(6).reshape(3, 2), ndim=2); len(s), s.max_size, s.shape, s[1]
    s = TensorStorage(td(3).memmap(folder()), device="auto"); s.device, s[1]
    s = LazyTensorStorage(5, device="auto"); s.device, s.initialized, fill(s).device, s.initialized
    s = LazyTensorStorage(5); s.device, fill(s).device, s[0].device
    fill(LazyTensorStorage(5, device=None))[:]
    fill(LazyTensorStorage(5, consolidated=True))[:]
    fill(LazyTensorStorage(5.0)).max_size, LazyTensorStorage(np.int64(5)).max_size
    s = fill(LazyMemmapStorage(5, scratch_dir=(p := folder())))
        str(s.scratch_dir).startswith(p), s[:]
    fill(LazyMemmapStorage(5, scratch_dir=(p := folder()))); TensorDict.load_memmap(p)["x"][:3]
    [fill(LazyMemmapStorage(5, scratch_dir=p, existsok=True))[:] for p in [folder()] * 2]
    s = fill(LazyMemmapStorage(5)); s.cleanup(), s.cleanup()
    ListStorage().max_size, len(fill(ListStorage(), [0] * 2000)), LazyStackStorage().max_size
    fill(ListStorage(5, device="cpu"))[0], fill(LazyStackStorage(5, device="cpu"))[:]
    fill(LazyStackStorage(5, stack_dim=-1), td(6).reshape(3, 2))[:]
    s = fill(CompressedListStorage(5), torch.zeros(3, 999))
        0 < s.bytes() < 999, s.compression_level
    s = CompressedListStorage(5); bytes(s.to_bytestream(torch.ones(1))).hex()
    codec = dict(compression_fn=lambda x: x.half(), decompression_fn=lambda x, meta: x.float())
        fill(CompressedListStorage(5, **codec), torch.ones(2, 2))[0]
    fill(CompressedListStorage(5), batch("text", 0, 2))[1]
    issubclass(LazyMemmapStorage, LazyTensorStorage), issubclass(LazyTensorStorage, TensorStorage)
    isinstance(LazyStackStorage(1), ListStorage), isinstance(CompressedListStorage(1), ListStorage)
""")

Lines("storages: misuse", misuse=True).add("""
    LazyTensorStorage(3).get(0)
    ListStorage(3).get(0)
    ListStorage(3).set(2, 1)
    ListStorage(1).set(range(2), [1, 2])
    LazyTensorStorage(3).set(range(5), td(5))
    LazyTensorStorage(3).set(0, object())
    TensorStorage(torch.ones(3), max_size=5)
    TensorStorage(None)
    LazyMemmapStorage(3, device="meta")
    LazyTensorStorage(3).load_state_dict({})
    TensorStorage(td(3)).contains("x")
    [LazyMemmapStorage(5, scratch_dir=p).set(0, td(1)[0]) for p in [folder()] * 2]
""")

Lines(
    "writers: alone",
    writer=["RoundRobinWriter", "TensorDictRoundRobinWriter"],
    storage=STORAGES[::2],
    track=[False, True],
).add("""
    w = getattr(lib, writer)(track_generations=track)
    s = getattr(lib, storage)(4)
    w.register_storage(s)
    ---
    w.add(td(1)[0]), w.extend(td(5)), len(s), s[0], w.tracks_generations
    w.extend(td(3)); w.write_at(1, td(9, 10)[0]), w.add(td(1)[0]), s[1]
    w.extend(td(3)); w.write_at(tensor([0, 2]), td(8, 10)), w.generations_of(arange(4))
    w.extend(td(6)); [w.generations_of(i) for i in (arange(4), 1, tensor([[0], [9]]))]
    w.extend(data := td(2)); data
    w.extend(td(3)); new = type(w)(track_generations=track); new.register_storage(type(s)(4))
        restored(w, new, "state_dict")._cursor
""")

Lines(
    "writers: max value", storage=STORAGES[::2], reduction=["sum", "max", "min", "mean", "median"]
).add("""
    w = TensorDictMaxValueWriter("r", reduction)
    rb = make(lib, storage=storage, size=3, writer=w)
    ranked = lambda *r: td(len(r), r=tensor(r)[:, None] * tensor([1.0, 2.0, 4.0]))
    ---
    [rb.add(row) for row in ranked(3, 1, 2, 0, 5, 2)], rb[:], rb.write_count
    rb.extend(ranked(3, 1, 2)), rb.extend(ranked(0, 5, 4)), rb[:], rb.write_count
    rb.extend(ranked(1, 2, 3, 4, 5, 0)), rb[:]["x"]
    rb.extend(ranked(3, 4, 5)); rb.empty(); rb.extend(ranked(1, 2)), len(rb)
    rb.extend(ranked(3, 1, 2)); w.get_insert_index(ranked(0)[0]), w.get_insert_index(ranked(9)[0])
    rb.extend(ranked(3, 1, 2))
        new = make(lib, storage=storage, size=3, writer=type(w)("r", reduction))
        restored(rb, new, "dumps").extend(ranked(0, 9))
    rb = make(lib, episodes(5), size=3, writer=TensorDictMaxValueWriter()); distinct(rb["x"])
""")


@program("samplers", storage=STORAGES[1:3], sampler=SAMPLERS, cls=[PLAIN[0], KEYED[0]])
def every_sampler(lib, storage, sampler, cls):
    rb = make(lib, episodes(4, 4), cls, storage, sampler=sampler)
    yield "sample", outline(rb.sample(4, return_info=True))
    rb.empty()
    yield "empty", (len(rb), rb.can_sample(2))
    rb.extend(episodes(2, 2).set("x", torch.arange(10, 14)))
    yield "refilled", distinct(drawn(rb, 4, 2 if sampler == "consuming" else 20))


Lines("samplers: alone", sampler=SAMPLERS).add("""
    s = sampler_of(lib, sampler)
    storage = TensorStorage(episodes(5, 5))
    s.extend(arange(10))
    s.mark_update(arange(10), storage=storage)
    ---
    outline(s.sample(storage, 4))
    s.can_sample(storage, 4), s.ran_out, s.default_priority
    s.requires_shared_state
    warns(lambda: s.update_priority(arange(2), torch.ones(2), storage=storage))
    s.sample(storage, 4)
        outline(restored(s, sampler_of(lib, sampler), "state_dict").sample(storage, 4))
    kin = Sampler, RandomSampler, SliceSampler, PrioritizedSampler, SamplerWithoutReplacement
        [isinstance(s, cls) for cls in kin]
""")

Lines("samplers: epochs", drop=[False, True], shuffle=[False, True]).add("""
    s = SamplerWithoutReplacement(drop, shuffle)
    rb = make(lib, td(7), sampler=s, batch_size=3)
    ---
    [(len(rb.sample()), s.ran_out) for _ in range(7)]
    [len(data) for data in rb], [len(data) for data in rb]
    rb.sample(); rb.extend(td(2)); [len(data) for data in rb]
    [outline(rb.next()) for _ in range(5)]
    len(distinct(drawn(rb, 3, 2))), len(rb.sample(7)), s.drop_last, s.shuffle
    RandomSampler(replacement=False, drop_last=drop, shuffle=shuffle)
""")


@program("samplers", cls=[PLAIN[0], KEYED[0]])
def parts_of_ones_own(lib, cls):
    def nothing(*_, **__):
        return {}

    stubs = dict.fromkeys(["_empty", "dumps", "loads", "state_dict", "load_state_dict"], nothing)

    def newest(_, storage, size):
        return torch.arange(len(storage) - size, len(storage)), {"mark": torch.ones(size)}

    def twice(_, index, info, storage):
        return index.repeat_interleave(2), {}

    class Counting(lib.LazyTensorStorage):
        def get(self, index):
            return super().get(index).set("n", super().get(index)["x"] + 1)

    sampler = type("Newest", (lib.Sampler,), stubs | {"sample": newest})
    unit = type("Twice", (lib.SampleUnit,), {"expand": twice})
    yield "sampler", make(lib, td(5), cls, sampler=sampler()).sample(2, return_info=True)
    yield "unit", make(lib, td(5), cls, sampler=sampler(), sample_unit=unit()).sample(2)
    rb = getattr(lib, cls)(storage=Counting(5), sampler=sampler())
    rb.extend(td(5))
    yield "storage", rb.sample(2)


@program("priorities", route=["update_priority", "update_tensordict_priority"])
def an_overridden_update(lib, route):
    class Clipping(lib.TensorDictPrioritizedReplayBuffer):
        def update_priority(self, index, priority):
            super().update_priority(index, priority.clamp(max=2))

    rb = Clipping(alpha=1, beta=1, storage=lib.LazyTensorStorage(4))
    rb.extend(td(4))
    data = rb[:].set("td_error", torch.arange(1.0, 5))
    getattr(rb, route)(*([data] if "tensordict" in route else [data["index"], data["td_error"]]))
    yield "weights", weights(rb)


@program("priorities", alpha=[0, 0.5, 1], beta=[0, 0.4], eps=[1e-8, 0.5], within=[False, True])
def distribution_and_weights(lib, alpha, beta, eps, within):
    sampler = lib.PrioritizedSampler(5, alpha, beta, eps, max_priority_within_buffer=within)
    rb = make(lib, td(4), size=5, sampler=sampler)
    for step, priority in enumerate([[1.0, 2.0, 9.0, 0.5], [1.0, 2.0, 3.0, 0.5]]):
        rb.update_priority(torch.arange(4), torch.tensor(priority))
        rb.add(td(4, 5)[0])
        data = rb.sample(6000)
        weights = dict(zip(data["index"].tolist(), data["priority_weight"].tolist(), strict=True))
        yield f"step {step}", (shares(data["index"]), weights, float(sampler.default_priority))


Lines("priorities: updates", cls=[PLAIN[1], KEYED[1]], storage=STORAGES[::2]).add("""
    rb = make(lib, td(4), cls, storage)
    ---
    rb.update_priority(1, 3.0), weights(rb)
    rb.update_priority([0, 1], [2.0, 3.0]); weights(rb)
    rb.update_priority(np.array([0, 1]), np.float32([2, 3])); weights(rb)
    rb.update_priority(arange(2), 3); weights(rb)
    rb.update_priority(arange(2), tensor([[2.0], [3.0]])); weights(rb)
    rb.update_priority(arange(2)[:, None], tensor([2, 3])); weights(rb)
    rb.update_priority(tensor([1, 1, -1]), tensor([2.0, 3.0, 4.0], requires_grad=True)); weights(rb)
    rb.update_priority(arange(2), torch.zeros(2)); distinct(rb.sample(99, True)[1]["index"])
    rb.update_priority(arange(0), torch.ones(0)); weights(rb)
    rb.update_priority(1, 4.0); rb.extend(td(2)); weights(rb)
    rb.update_priority(1, 4.0); rb[0] = td(1)[0]; weights(rb)
    rb.update_priority(1, 4.0); rb.mark_update(tensor([0])); weights(rb)
    rb.update_priority(1, 4.0); rb.empty(); rb.extend(td(2))
        weights(rb), float(rb.sampler.default_priority)
    rb.update_priority(1, 4.0); rb.sampler.alpha, rb.sampler.beta = 1.0, 1.0; weights(rb)
    rb.update_priority(1, 4.0); ReplayBuffer(storage=rb.storage).extend(td(1)); weights(rb)
    s = rb.sampler; s.alpha, s.beta, s.reduction, s.dtype, s.max_size, rb.prioritized_sampler is s
""")

Lines("priorities: from a key", reduction=["max", "min", "mean", "median", "sum"]).add("""
    go = lambda data, **k: make(lib, data, KEYED[1], reduction=reduction, **k)
    errors = arange(1.0, 13).reshape(4, 3) ** 2
    ---
    rb = go(td(4, td_error=errors[:, :1])); weights(rb)
    rb = go(None); [rb.add(row) for row in td(4, td_error=errors)]; weights(rb)
    rb = go(td(4).set(("n", "p"), errors[:, 0]), priority_key=("n", "p")); weights(rb)
    rb = go(td(4)); rb.update_tensordict_priority(rb[:].set("td_error", errors)); weights(rb)
    rb = go(td(4)); rb.update_tensordict_priority(rb[1].set("td_error", errors[1])); weights(rb)
    rb = go(td(4)); rb.update_priority(1, 3.0); rb.update_tensordict_priority(rb[:1]); weights(rb)
    rb = go(td(12).reshape(4, 3)); rb.update_tensordict_priority(rb[:].set("td_error", errors))
        weights(rb)
    rb = go(None); rb.extend(td(4, td_error=errors), update_priority=False); weights(rb)
    rb = go(td(12, td_error=errors.flatten()).reshape(4, 3), ndim=2, size=12); d = rb.sample(3000)
        dict(zip(d["x"].tolist(), d["priority_weight"].tolist()))
    rb = make(lib, td(4), sampler=PrioritizedSampler(10, 0.7, 0.5, reduction=reduction))
        rb.update_tensordict_priority(rb[:].set("td_error", errors)); weights(rb)
""")

Lines("priorities: misuse", misuse=True).add("""
    rb = make(lib, td(4), KEYED[1])
    ---
    PrioritizedSampler(5, -1, 1)
    PrioritizedSampler(5, 1, -1)
    PrioritizedSampler(5, 1, 1, dtype=torch.int32)
    rb.update_priority(arange(3), torch.ones(2))
    rb.update_tensordict_priority(td(2, td_error=torch.ones(2)))
    make(lib, None, KEYED[1]).sample(1)
    make(lib, td(2, td_error=torch.ones(2, 2)), KEYED[1], reduction="other")
    make(lib, None, PLAIN[1], sampler="random")
""")

PATCH = """
    rb = make(lib, td(4, v=torch.ones(4, dtype=torch.long)), cls, storage, 4, writer="tracking")
    stamps = lambda: rb.writer.generations_of(arange(4))
    kw = dict(index=tensor([0, 2]), generation=tensor([0, 0]), patch={"x": tensor([8, 9])})
    counts = lambda r: (r.updated_count, r.stale_count, r.version_rejected_count)
    told = lambda r: (r.updated, r.version_rejected, counts(r), rb["x"], rb["v"])
    patch = lambda **k: told(rb.update_if_present(**kw | k))
"""
Lines("generations: updates", PATCH, cls=[PLAIN[0], KEYED[0]], storage=DENSE).add("""
    rb.extend(rb[:1].clone()); stamps(), patch(), stamps()
    rb.empty(); stamps(), rb.extend(td(2, v=arange(2))), stamps(), patch()
    rb[0] = rb[1]; stamps(), outline(rb.sample(2, return_info=True))
    patch(patch=td(8, 10)), rb["n", "y"]
    patch(index=tensor([1, 1]))
    patch(index=tensor([[0], [2]]), generation=tensor([[0], [0]]))
    patch(generation=tensor([-1, 5]))
    patch(index=arange(0), generation=arange(0), patch={"x": arange(0)})
    patch(version_key="v", version=tensor([0, 1]))
    patch(version_key="v", version=1, require_newer=True)
    patch(index=tensor([1, 1]), version_key="v", version=tensor([5, 3]))
    told(rb.submit_update_if_present(**kw).result())
    r = rb.update_if_present(**kw); r.batch_size, r[0].updated
""")
Lines("generations: misuse", PATCH, misuse=True, cls=KEYED[:1], storage=DENSE[:1]).add("""
    patch(patch={"missing": arange(2)})
    patch(patch={"x": arange(3)})
    patch(patch={"x": torch.ones(2)})
    patch(generation=arange(3))
    patch(version=1)
    patch(version_key="x", version=1)
    patch(version_key="n.y", version=1)
    patch(version_key=("n", "y"), version=1)
    make(lib, td(4)).update_if_present(**kw)
    make(lib, td(4), storage="ListStorage", writer="tracking").update_if_present(**kw)
""")

Lines("staleness: draws", limit=[-1, 1], weigh=[None, True], storage=DENSE[:1]).add("""
    s = StalenessAwareSampler(limit, weigh and (lambda age: 0.5**age))
    rb = make(lib, td(4, policy_version=arange(4)), storage=storage, sampler=s)
    s.consumer_version = 3
    ---
    shares(drawn(rb, 300, 20)), distinct(rb.sample(300)["staleness"])
    s.increment_consumer_version(), s.consumer_version, s.max_staleness, distinct(drawn(rb))
    s.consumer_version = 9; rb.can_sample(1)
    s.max_staleness = 0; distinct(drawn(rb))
    s.state_dict()["consumer_version"]
    restored(s, StalenessAwareSampler(), "dumps").consumer_version
    rb.empty(); s.consumer_version
""")

Lines(
    "prompt groups: draws",
    storage=STORAGES[1:3],
    strategy=["random", "recency", "reward", "variance"],
).add("""
    data = td(9, query=arange(9) % 3, next={"reward": (arange(9.0) * 4 % 9)[:, None] ** 2})
    groups = lambda **k: PromptGroupSampler(strategy=strategy, **k)
    go = lambda data=data, **k: make(lib, data, storage=storage, size=9, sampler=groups(**k))
    ---
    rb = go(num_groups=3); {str(distinct(group)) for group in drawn(rb, 6, 30).view(-1, 2)}
    rb = go(samples_per_group=2); rb.extend(data[:2]); distinct(drawn(rb, 6, 20))
    rb = go(samples_per_group=4)
        warns(lambda: rb.sample(4)), warns(lambda: rb.sample(4)), len(rb.sample(16))
    rb = go(num_groups=3, cache_groups=False); rb["query"] = arange(9) // 3
        distinct(drawn(rb, 6, 20))
    text = lazy_stack([row.set("query", str(row["query"])) for row in data])
        distinct(drawn(go(text, num_groups=3), 6, 20))
""")

Lines("samplers: misuse", misuse=True).add("""
    PromptGroupSampler()
    PromptGroupSampler(num_groups=1, samples_per_group=1)
    PromptGroupSampler(num_groups=0)
    PromptGroupSampler(num_groups=1, strategy="other")
    make(lib, episodes(4, 4), sampler="groups").sample(3)
    make(lib, td(4), sampler="groups").sample(2)
    make(lib, episodes(4, 4), storage="ListStorage", sampler="groups").sample(2)
    make(lib, td(4), sampler="staleness").sample(2)
    s = StalenessAwareSampler(0); s.consumer_version = 5
        make(lib, td(2, policy_version=arange(2)), sampler=s).sample(1)
    RandomSampler().sample(ListStorage(2), 1)
    RandomSampler(drop_last=True)
""")

Lines("schedulers: steps", name=["alpha", "beta"]).add("""
    rb = make(lib, td(4), KEYED[1])
    run = lambda s: [(s.step(), float(getattr(rb.sampler, name))) for _ in range(5)]
    ---
    run(LinearScheduler(rb, name, 1.0, 3))
    run(LinearScheduler(rb.sampler, name, 0.1, 4))
    run(LambdaScheduler(rb, name, lambda i: 1 / (i + 1), min_value=0.2))
    run(StepScheduler(rb, name, 0.5, 2))
    run(StepScheduler(rb, name, 0.2, mode="additive", max_value=1))
    run(SchedulerList([LinearScheduler(rb, "alpha", 0, 5), StepScheduler(rb, "beta")]))
    s = LinearScheduler(rb, name, 1.0, 9); run(s)
        run(restored(s, LinearScheduler(rb, name, 1.0, 9), "state_dict"))
    s = LinearScheduler(rb, name, 1.0, 9)
        s.initial_val, s.final_val, s.num_steps, s.sampler is rb.sampler
    setattr(rb.sampler, name, tensor(0.5)); run(LinearScheduler(rb, name, 1.0, 3))
""")
Lines("schedulers: misuse", misuse=True).add("""
    rb = make(lib, td(4), KEYED[1])
    ---
    LinearScheduler(3, "beta", 1, 1)
    LinearScheduler(rb, "missing", 1, 1)
    StepScheduler(rb, "beta", mode="other")
""")

"""Buffers: writing, reading, sampling, transforms, and the buffers with a purpose of their own."""

from .fixtures import (
    COLLECTIONS,
    DENSE,
    INDICES,
    KEYED,
    KINDS,
    PLAIN,
    STORAGES,
    batch,
    make,
    record,
)
from .observing import outline
from .registry import Lines, program


def write_and_read(lib, cls, storage, kind):
    rb = make(lib, None, cls, storage, size=5)
    yield "extend", rb.extend(batch(kind, 0, 3))
    yield "add", rb.add(record(kind, 3))
    yield "part full", (len(rb), rb[1], rb[:])
    yield "wrap", rb.extend(batch(kind, 4, 7))
    yield "full", (len(rb), rb.write_count, rb[:])
    yield "sample", outline(rb.sample(3, return_info=True))


@program("buffers", cls=PLAIN, storage=STORAGES, kind=[*KINDS, "numpy", "text"])
def plain_buffers(lib, cls, storage, kind):
    yield from write_and_read(lib, cls, storage, kind)


@program("buffers", cls=KEYED, storage=STORAGES, kind=[*COLLECTIONS, "text"])
def tensordict_buffers(lib, cls, storage, kind):
    yield from write_and_read(lib, cls, storage, kind)


@program("buffers", storage=[*STORAGES, "CompressedListStorage"], kind=KINDS)
def adding_one_by_one(lib, storage, kind):
    rb = make(lib, None, PLAIN[0], storage, size=3, sampler="in order")
    yield "add", [rb.add(record(kind, i)) for i in range(4)]
    yield "read", rb[0]
    yield "sample", rb.sample(3)
    rb.empty()
    yield "again", (len(rb), rb.add(record(kind, 9)), rb[0])


@program("buffers", storage=STORAGES, sampler=["epochs", "in order"], size=[3, 4, 20], pre=[0, 2])
def iteration(lib, storage, sampler, size, pre):
    options = {"sampler": sampler, "batch_size": size, "prefetch": pre or None}
    rb = make(lib, batch("td", 0, 8), storage=storage, **options)
    for epoch in "12":
        batches = [data["x"].tolist() for data in rb]
        yield epoch, ([len(b) for b in batches], sorted(x for b in batches for x in b))


Lines("buffers: methods", cls=[PLAIN[0], *KEYED], storage=STORAGES[1:3]).add("""
    rb = make(lib, td(6), cls, storage, batch_size=4)
    ---
    rb.empty(); len(rb), rb.write_count, rb.extend(td(2)), rb[:]
    rb.empty(empty_write_count=False); len(rb), rb.write_count
    rb.extend(td(25)), rb[:]["x"], rb.write_count
    outline((rb.next(), next(iter(rb)), rb.sample(20)))
    warns(lambda: rb.sample(3)), warns(lambda: rb.sample(4)), rb.batch_size
    rb.can_sample(), rb.can_sample(100), rb.wait_until_sampleable(2, timeout=0.01)
    rb.wait_until_sampleable(7, timeout=0.01)
    rb.read_all_in_order(), rb.read_all_in_order(2)
    rb.write_all(rb[:].apply(lambda x: x + 1)); rb[:]["x"], rb.write_count
    rb.set_sampler(SamplerWithoutReplacement(shuffle=False)), rb.sample()["x"]
    rb.set_storage(LazyTensorStorage(10)), len(rb), rb.extend(td(2)), len(rb)
    rb.set_writer(RoundRobinWriter()), rb.extend(td(2)), len(rb)
    rb.start() is rb, rb.is_alive, rb.client() is rb, rb.service_backend, rb.synchronize()
    rb.shutdown(), rb.is_alive
    data = td(2); rb.extend(data); rb.add(data[0]); data
    rb.extend(rb.sample()); set(rb[0].keys())
    0 in rb.storage, 7 in rb.storage, rb.dim_extend, rb.initialized, bool(rb)
""")

Lines("buffers: construction").add("""
    rb = ReplayBuffer(); rb.storage, rb.storage.max_size, rb.sampler, rb.writer, rb.batch_size
    rb = TensorDictReplayBuffer(); rb.storage, rb.sampler, rb.writer, rb.priority_key
    rb = PrioritizedReplayBuffer(alpha=1, beta=1); rb.storage, rb.sampler, rb.writer
    rb = ReplayBuffer(storage=lambda: ListStorage(3), sampler=RandomSampler); rb.extend([1, 2])
    rb = ReplayBuffer(collate_fn=lambda x: x); rb.extend(["a", "a"]); rb.sample(2), rb[:]
    rb = ReplayBuffer(); rb.add("a"), rb.add(None), len(rb)
    rb = ReplayBuffer(); rb.extend([{"a": 1.5, "b": np.ones(2)}] * 2); rb.sample(2)
    rb = ReplayBuffer(); rb.extend([(torch.ones(2), 1, True)] * 2); rb.sample(2)
    rb = ReplayBuffer(); rb.extend(range(3)), rb[1]
    rb = ReplayBuffer(); rb.extend([torch.ones(1), torch.ones(2)]); rb[1], rb.storage[:]
    type(make(lib, OrderedDict(a=torch.ones(2)), PLAIN[0])[0]).__name__
    make(lib, Node(torch.ones(2)), PLAIN[0]).sample(1).x
    make(lib, [episodes(2), episodes(3)], PLAIN[0], "ListStorage", sampler="in order").sample(2)
    s = sampler_of(lib, "slices"); a, b = (make(lib, episodes(2), sampler=s) for _ in "ab")
        a.sample(2), b.sample(2)
    make(lib, td(1), PLAIN[0], collate_fn=lambda x: x["x"]).sample(2)
    make(lib, td(1), storage="ListStorage", collate_fn=torch.stack).sample(2)
    make(lib, td(1), prefetch=True, batch_size=2).sample()
    make(lib, td(1), prefetch=0, pin_memory=None, size=1e2).sample(np.int64(2))
    make(lib, td(1), writer=RoundRobinWriter())[:]
    make(lib, td(2), PLAIN[0], writer=TensorDictRoundRobinWriter())[:]
    rb = make(lib, td(3), shared=True); len(rb), rb.shared, rb.write_count, rb[:]
    rb = make(lib, td(3), compilable=True); len(rb), int(rb.write_count), rb[:]
    rb = ReplayBuffer(storage=TensorStorage(td(4))); len(rb), rb.write_count, rb.extend(td(1))
    rb = TensorDictReplayBuffer(storage=TensorStorage(td(1))); rb[:], rb.sample(2)
    a = make(lib, td(4)); b = ReplayBuffer(storage=a.storage); a.extend(td(2)); len(b), b[5]
    a, b = (make(lib, td(9), generator=seeded()) for _ in "ab"); same(a.sample(9), b.sample(9))
    rb = make(lib, td(9)); rb.set_rng(seeded()); x = drawn(rb); rb.set_rng(seeded())
        same(x, drawn(rb))
""")

Lines("buffers: unusual records", storage=STORAGES).add("""
    rb = make(lib, storage=storage)
    ---
    rb.extend(td(2, g=torch.ones(2, requires_grad=True))); rb[:]["g"].tolist()
    x = torch.ones(2); rb.extend(td(2, h=x.bfloat16(), c=x.cfloat(), e=torch.ones(2, 0))); rb[:]
    rb.extend(td(2, empty={})); rb[:]
    rb.extend(td(2)); rb.extend(td(0)), len(rb)
    rb.extend(td(1, a=torch.ones(1, 1))); rb.add(td(1, a=torch.ones(1))[0]); rb[1]
    rb.extend(td(1, a=np.ones((1, 2)))); rb[0]
    rb.extend(td(1).refine_names("time")); rb[:], rb.sample(2)
    rb.extend(td(1).to("cpu")); rb[:], rb.sample(2)
    rb.extend(td(1).lock_()); rb.sample(2).is_locked, rb[:].is_locked
    rb.extend(td(6).reshape(2, 3).refine_names(None, "time")); rb[:], outline(rb.sample(2))
    rb.add(td(3)); rb[:], rb.sample(2)
    rb.extend(td(1, agents=TensorDict(a=torch.ones(1, 3, 2), batch_size=[1, 3]))); rb.sample(2)
    rb.extend(td(1, inner=batch("tensorclass", 0, 1))); rb.sample(2)
    rb.extend(td(1, index=tensor([7]))); rb[:], rb.sample(2)
    rb.extend(td(4)); rb.extend(rb.sample(3)); rb[:]["index"]
    rb.extend(td(2)); rb.extend(td(2, more=torch.ones(2))); rb[:]["x"]
    rb.extend(td(2, more=torch.ones(2))); rb.extend(td(2)); rb[:]["x"]
    rb.extend(td(2)); rb.extend(td(2).float()); rb[3]["x"]
    rb.extend(td(2)); rb.extend(td(2).double()); rb[3]["n"]
    parts = [TensorDict(a=torch.ones(2, n), batch_size=[2]) for n in (1, 3)]
        rb.extend(td(2, agents=lazy_stack(parts, 1))); rb[0]
    rb.extend(lazy_stack([td(3), td(3, 6)], 1)); rb[:]["x"], outline(rb.sample(2)["x"])
    rb.extend(lazy_stack([TensorDict(a=torch.ones(n)) for n in (1, 2)])); rb[1], rb[:]
""")

Lines("buffers: misuse", misuse=True).add("""
    rb = make(lib, td(6))
    ---
    rb.sample()
    next(iter(rb))
    make(lib).sample(2)
    make(lib)[0]
    make(lib, td(0), PLAIN[0])
    rb.extend(torch.ones(3))
    rb.extend(td(2)[0])
    rb.extend(td(2).set("x", torch.ones(2, 3, dtype=torch.long)))
    make(lib, (torch.ones(2), torch.ones(3)), PLAIN[0])
    rb[6]
    rb[[0, 20]]
    rb["missing"]
    rb.sample(-1)
    rb.append_transform(3)
    make(lib, prefetch=2)
    make(lib, dim_extend=-1)
    make(lib, sampler=SamplerWithoutReplacement(drop_last=True))
    make(lib, td(2), sampler=SamplerWithoutReplacement(drop_last=True), batch_size=3).sample()
    make(lib, transform=abs, transform_factory=lambda: abs)
    make(lib, batch_size=2).sample(wait=True, timeout=0.01)
    stop = threading.Event(); stop.set(); make(lib).sample(2, wait=True, cancel_event=stop)
    rb.sample(2, wait=True, timeout=-1)
    rb.wait_until_sampleable(0)
    make(lib, td(2), writer=ImmutableDatasetWriter())
    ReplayBuffer(storage=3).add(1)
    ReplayBuffer(service_backend="none")
""")


@program("indexing", storage=STORAGES, kind=["tensor", "dict", "td"], index=INDICES)
def reading(lib, storage, kind, index):
    rb = make(lib, [record(kind, i) for i in range(6)], PLAIN[0], storage)
    yield "read", rb[INDICES[index]]


@program("indexing", storage=STORAGES[::2], kind=["tensor", "dict", "td"], index=INDICES)
def assignment(lib, storage, kind, index):
    rb, other = (
        make(lib, [record(kind, i + n) for i in range(6)], PLAIN[0], storage) for n in (0, 10)
    )
    rb[INDICES[index]] = other[INDICES[index]]
    yield "after", (rb[:], len(rb), rb.write_count, rb.add(record(kind, 7)))


Lines("indexing: by key", cls=[PLAIN[0], KEYED[0]], storage=STORAGES[1:]).add("""
    rb = make(lib, td(6), cls, storage)
    ---
    rb["x"], rb["n", "y"], rb["n"]
    rb["x"] = arange(6) + 10; rb["x"]
    rb["n", "y"] = torch.zeros(6, 2); rb["n", "y"]
    rb["new"] = arange(6); rb["new"]
    rb["x"][1] = 9; rb["x"]
    rb[1:3]["x"].zero_(); rb["x"]
    rb[:]["x"] = arange(6) + 1; rb["x"]
    rb[1]["x"].zero_(); rb["x"]
    rb.sample(20)["x"].zero_(); rb["x"]
    rb.set_("x", arange(6) * 2) is rb, rb["x"]
    rb.set_at_("x", tensor([8, 9]), tensor([0, 2])) is rb, rb["x"]
    rb.set_at_(("n", "y"), 5.0, slice(2)); rb["n", "y"]
    rb.update_({"x": arange(6) * 3}) is rb, rb["x"]
    rb.update_(td(10, 16), keys_to_update=["x"]); rb[:]
    rb[:2] = td(8, 10).select("x"); rb[:]
    rb[1] = {"x": tensor(9), "n": {"y": torch.ones(2)}}; rb[:]
    rb[:3] = td(9, 10)[0]; rb["x"]
    rb[6] = td(9, 10)[0]; len(rb), rb["x"]
    rb[:6] = rb[:].flip(0); rb["x"]
    rb[:]["n", "y"].view(-1)
""")

Lines("ndim: lanes", cls=[PLAIN[0], *KEYED], storage=DENSE[:1], ndim=[2, 3]).add("""
    shape = (2, 3, 4)[-ndim:]
    data = td(np.prod(shape)).reshape(shape)
    rb = make(lib, None, cls, storage, 60, ndim)
    ---
    rb.extend(data), len(rb), rb.write_count, rb.storage.shape, rb.storage.max_size, rb.dim_extend
    rb.add(data[..., 0]), rb.add(data[..., 1]), len(rb), rb[:]["x"]
    rb.extend(data); rb[:], rb.storage[:], rb.storage.flatten()[:]
    [rb.extend(data + 100 * i) for i in range(6)]; rb[:]["x"], len(rb), rb.write_count
    rb.extend(data); outline(rb.sample(5, return_info=True)), distinct(drawn(rb))
    rb.extend(data); rb[:1]["x"], rb[:, 1:]["x"], rb[..., -1:]["x"], rb[0, 1]["x"], rb["x"]
    rb.extend(data); got, info = rb.sample(5, True); same(got["x"], rb.storage[info["index"]]["x"])
    rb.extend(data); rb[:, :1] = rb[:, 1:2].clone(); rb[:]["x"]
    rb.extend(data.refine_names(..., "time")); rb[:].names, rb.sample(2).names
    rb.extend(data); rb.empty(); len(rb), rb.extend(data)
    index = rb.extend(data); rb.update_priority(index, (arange(len(index)) == 1) * 1e12)
        distinct(drawn(rb))
    rb.extend(data); rb.stats()
""")


@program("ndim", storage=DENSE, kind=["tensor", "dict", "tuple"], ndim=[1, 2], dim=[None, 0, 1])
def dim_extend(lib, storage, kind, ndim, dim):
    x = batch("tensor", 0, 3)
    data = {"tensor": x, "dict": {"a": x, "b": {"c": x[..., None]}}, "tuple": (x, x + 1)}[kind]
    rb = make(lib, None, PLAIN[0], storage, 20, ndim, dim_extend=dim)
    yield "extend", (rb.extend(data), rb.extend(data), len(rb))
    yield "read", (rb[:], outline(rb.sample(4)))


Lines("transforms: callables", storage=STORAGES[::2]).add("""
    rb = make(lib, None, PLAIN[0], storage)
    x = torch.ones(1)
    double, more = lambda x: x * 2, lambda x: x + 1
    ---
    rb.append_transform(more) is rb, rb.extend(x), rb.sample(2), rb[0], rb.storage[0]
    rb.append_transform(more, invert=True); rb.extend(td(2)); rb.add(td(1)[0]); rb[:]
    rb.append_transform(double).insert_transform(0, torch.nn.Tanh()); rb.extend(x); rb.sample(1)
    rb.append_transform(double).insert_transform(-1, torch.nn.Tanh()); rb.extend(x); rb.sample(1)
    [rb.append_transform(f, invert=True) for f in (double, more)]; rb.extend(td(2)); rb[:]
    rb.extend(td(2)); rb.append_transform(more, invert=True); rb[0] = td(1)[0]; rb[:]
    rb.append_transform(lambda d: d["a"]); rb.add({"a": x}); rb.sample(2)
    rb.append_transform(torch.nn.Flatten(0)); rb.add(x); rb.sample(2)
    rb.append_transform(lambda x: None, invert=True); rb.extend(td(2)), rb.add(td(1)[0]), len(rb)
    rb.append_transform(abs); len(rb.transform), rb.transform
""")

Lines("transforms: TorchRL's", cls=[PLAIN[0], KEYED[0]]).add("""
    go = lambda t, **k: make(lib, episodes(2, 2), cls, sampler="in order", transform=t, **k)
    obs = ["observation"]
    ---
    go(T.ObservationNorm(1.0, 2.0, in_keys=obs)).sample(4)
    rb = go(T.ObservationNorm(1.0, 2.0, in_keys=obs, in_keys_inv=obs)); rb.storage[:], rb[:]
    scale = T.RewardScaling(1, 2, in_keys=[("next", "reward")])
        go(T.Compose(scale, T.ExcludeTransform("x"))).sample(4)
    go(T.RenameTransform(["y"], ["x"], ["y"], ["x"])).storage[:]
    go(T.Reward2GoTransform(gamma=0.5, out_keys=["to_go"]))[:]
    rb = go(T.MultiStepTransform(2, 0.9)); len(rb), rb.extend(episodes(5)), rb[:]
    go(T.SelectTransform("x")).sample(4, True)
    go(T.UnsqueezeTransform(-1, in_keys=obs))[1]
    go(None, transform_factory=lambda: T.ExcludeTransform("next")).sample(4)
    go(lambda data: data.reshape(2, 2)).sample(4)
    go(lambda data: data.set("x", data["x"] + 1), storage="ListStorage").sample(4)["x"]
    go(lambda data: data.set("had index", tensor(["index" in data] * 4))).sample(4)["had index"]
    rb = go(t := T.ExcludeTransform("x")); rb.transform[0] is t, isinstance(rb.transform, T.Compose)
    rb = go(T.Compose(T.SelectTransform("x"), T.SelectTransform("x"))); len(rb.transform)
    rb = go(T.ExcludeTransform("x")); rb.transform[0] = T.SelectTransform("x"); rb[0]
    rb = go(None); rb.transform.append(T.ExcludeTransform("x")); rb.sample(2)
    rb = go(None); rb.append_transform(T.ObservationNorm(1.0, 2.0, in_keys=obs), invert=True)
        rb.extend(episodes(2)); rb[:]
    data = episodes(3, 3).reshape(2, 3).refine_names(None, "time")
        make(lib, data, cls, transform=T.CatFrames(2, -1, obs))[:]
""")

Lines("consuming: use", cls=[PLAIN[0], KEYED[0]], storage=STORAGES[::2], n=[1, 2]).add("""
    rb = make(lib, td(6), cls, storage, 8, consume_after_n_samples=n, batch_size=4)
    ---
    len(rb.sample()), len(rb), rb.sampler, rb.writer
    drawn(rb, 6, n).sort()[0], len(rb), rb.can_sample(), rb.stats()
    drawn(rb, 6, n); rb.extend(td(10, 16)).sort()[0], len(rb), distinct(drawn(rb, 6, 1))
    rb.extend(td(10, 15)), len(rb), distinct(drawn(rb, 8, 1))
    torch.cat([data["x"] for data in rb]).sort()[0]
    drawn(rb, 6, n); rb[1] = td(9, 10)[0]; len(rb)
    rb.empty(); len(rb), rb.add(td(1)[0]), rb.sample(return_info=True)
""")

Lines("consuming: misuse", misuse=True).add("""
    make(lib, consume_after_n_samples=0)
    make(lib, consume_after_n_samples=1.5)
    ConsumingSampler(True)
    make(lib, consume_after_n_samples=1, sampler="epochs")
    make(lib, consume_after_n_samples=1, prefetch=1, batch_size=1)
    make(lib, td(4).reshape(2, 2), ndim=2, consume_after_n_samples=1).sample(1)
    drawn(make(lib, td(2), consume_after_n_samples=1), 2, 2)
""")

Lines("rate limits: budget", ratio=[0.5, 1, 2.5]).add("""
    rb = make(lib, td(4), "RateLimitedReplayBuffer", size=5, samples_per_insert=ratio, batch_size=2)
    ---
    [rb.can_sample(n) for n in range(1, 12)], rb.samples_per_insert
    rb.sample(); rb.extend(td(4)); [rb.can_sample(n) for n in range(1, 20)]
    rb.sample(); rb.stats()
    rb.sample(); rb.empty(); rb.extend(td(4)); [rb.can_sample(n) for n in range(1, 12)]
    rb.sample(); new = restored(rb, rb, "pickle"); [new.can_sample(n) for n in range(1, 12)]
    threading.Timer(0.02, rb.extend, [td(40)]).start(); len(rb.sample(12, wait=True, timeout=5))
""")

Lines("rate limits: misuse", misuse=True).add("""
    go = lambda r, **k: make(lib, td(4), "RateLimitedReplayBuffer", samples_per_insert=r, **k)
    ---
    go(1).sample(5)
    go(1).sample(5, wait=True, timeout=0.01)
    go(0)
    go(float("inf"))
    go(True)
    go("1")
    go(1, prefetch=1, batch_size=1)
""")

Lines("offline: mixing", cls=[PLAIN[0], KEYED[0]], part=[0.25, 0.5]).add("""
    offline = make(lib, td(8), cls)
    usual = dict(online_capacity=9, offline_fraction=part)
    go = lambda **k: OfflineToOnlineReplayBuffer(offline, **usual | k)
    rb = go()
    ---
    outline(rb.sample(6)), len(rb), rb.offline_buffer is offline, rb.online_buffer
    rb.extend(td(10, 14)), len(rb), (rb.sample(10)["x"] < 8).sum(), outline(rb.sample(5))
    rb.extend(td(10, 14))
        [(rb.anneal(i, 4), rb.offline_fraction, (rb.sample(8)["x"] < 8).sum()) for i in (1, 4, 9)]
    rb = go(online_capacity=None, online_storage=LazyMemmapStorage(5), batch_size=4)
        rb.extend(td(3)); outline(rb.sample())
    rb = go(transform=T.ExcludeTransform("n")); rb.extend(td(3)); outline(rb.sample(4))
    rb = make(lib, size=20)
        prefill_replay_buffer(rb, offline, chunk_size=3) is rb, len(rb), outline(rb[:])
    [len(prefill_replay_buffer(make(lib), offline, n)) for n in (5, 50)]
""")

Lines("offline: misuse", misuse=True).add("""
    go = lambda **k: OfflineToOnlineReplayBuffer(make(lib, td(8)), **k)
    ---
    go()
    go(online_capacity=3, online_storage=ListStorage(3))
    go(online_capacity=3, offline_fraction=1.5)
    go(online_capacity=3, offline_fraction=0)
    go(online_capacity=3).sample()
    go(online_capacity=3, split="train")
""")

Lines(
    "datasets: loaders", storage=STORAGES[:3], kind=["tensor", "dict", "td", "tensorclass"]
).add("""
    rows = [record(kind, i) for i in range(6)]
    rb = make(lib, rows, PLAIN[0], storage, sampler="in order", batch_size=4)
    load = lambda data, **k: list(DataLoader(data, collate_fn=tensordict_collate, **k))
    ---
    data = rb.storage.as_dataset(); data, len(data), data[1], data.__getitems__([2, 0])
    load(StorageDataset(rb.storage, share_memory=False), batch_size=4)
    load(rb.storage, batch_size=4)
    load(rb.as_dataset(), batch_size=None)
    load(ReplayBufferDataset(rb, num_batches=1), batch_size=None)
    read = lambda data: (len(data), copy.deepcopy(data[2]))
        rb.export(SimpleNamespace(to_external=read))
""")

ENSEMBLE = """
    a, b = make(lib, td(1), cls), make(lib, td(5, 6), cls)
    go = lambda **k: ReplayBufferEnsemble(a, b, **k)
"""
Lines("ensembles: sampling and routing", ENSEMBLE, cls=[PLAIN[0], *KEYED]).add("""
    go(sample_from_all=True).sample(4, return_info=True)
    outline(go(num_buffer_sampled=3, batch_size=6).sample()), go(p=[0, 1]).sample(4)
    go(sample_from_all=True, transform=T.ExcludeTransform("n")).sample(2)
    b.append_transform(lambda d: d.set("x", -d["x"])); go(sample_from_all=True).sample(2)["x"]
    go(routing_key="to").extend(td(3, to=tensor([1, 0, 1]))), a["x"], b["x"]
    go(routing_dim=0).extend(td(4).reshape(2, 2)), a["x"], b["x"]
    s, w = StorageEnsemble(a.storage, b.storage), WriterEnsemble(a.writer, b.writer)
        draws = SamplerEnsemble(a.sampler, b.sampler, sample_from_all=True)
        ReplayBufferEnsemble(storages=s, samplers=draws, writers=w).sample(2)
""")
Lines("ensembles: members", ENSEMBLE, cls=KEYED[:1]).add("""
    len(go()), go()[1] is b, len(go()[:1]), len(go()[[1, 0]]), go()[tensor([0])]
    go()[1, 0]
    isinstance(go(), ReplayBuffer), go(batch_size=2).batch_size, go().transform
    go().storage[1] is b.storage, go().sampler[0] is a.sampler, len(go().writer)
    outline(go(batch_size=2, prefetch=1).sample())
    go().stats()
""")

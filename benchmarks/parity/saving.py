"""Round trips through state_dict, dumps and pickle; hooks and checkpointers."""

from .fixtures import (
    KEYED,
    PLAIN,
    ROUTES,
    SAMPLERS,
    STORAGES,
    batch,
    episodes,
    make,
    record,
    restored,
    seeded,
)
from .observing import same
from .registry import Lines, program

KINDS = ["tensor", "dict", "tuple", "td", "tensorclass", "text"]


@program("saving", storage=[*STORAGES, "CompressedListStorage"], kind=KINDS, route=ROUTES[1:4])
def records_and_cursor(lib, storage, kind, route):
    # TorchRL loads a pytree only into a storage that has seen one.
    rb, new = (make(lib, data, PLAIN[0], storage, 4) for data in (None, [record(kind, 7)]))
    for number in range(5):
        rb.add(record(kind, number))
    new = restored(rb, new, route)
    yield "restored", (len(new), new.write_count, new[0], new[3])
    yield "written", (new.add(record(kind, 9)), new[1], rb[1])


@program("saving", sampler=SAMPLERS, route=ROUTES, used=[False, True])
def the_draws_go_on(lib, sampler, route, used):
    rb = make(lib, episodes(4, 4), sampler=sampler, generator=seeded(), batch_size=4)
    new = make(lib, episodes(5, 5) if used else None, sampler=sampler, generator=seeded(1))
    rb.sample()
    new = restored(rb, new, route)
    yield "restored", (len(new), new.batch_size, new.stats())
    yield "same draws", same(rb.sample(4)["x"], new.sample(4)["x"])


@program("saving", storage=STORAGES, kind=["tensor", "td"], route=ROUTES)
def a_storage_alone(lib, storage, kind, route):
    source, target = (getattr(lib, storage)(5) for _ in "ab")
    source.set(range(3), batch(kind, 0, 3))
    target = restored(source, target, route)
    yield "restored", (len(target), target[2])


Lines("saving: options", route=["state_dict", "dumps", "pickle"]).add("""
    trip = lambda data, **k: restored(make(lib, data, **k), make(lib, **k), route)
    ---
    rb = trip(None); len(rb), rb.extend(td(2))
    rb = trip(td(6).reshape(2, 3), ndim=2); rb[:], rb.extend(td(4).reshape(2, 2))
    trip(td(13), writer="tracking").writer.generations_of(arange(10))
    weights(trip(td(3, td_error=arange(1.0, 4)), cls=KEYED[1]))
    rb = make(lib, td(2), KEYED[1], alpha=0.1, beta=0.2)
        restored(rb, make(lib, None, KEYED[1]), route).sampler.beta
    rb = make(lib, td(9), prefetch=2, batch_size=3); rb.sample()
        new = restored(rb, make(lib, prefetch=2, batch_size=3), route)
        same(rb.sample(), new.sample())
    norm = lambda loc: T.ObservationNorm(loc, 1.0, in_keys=["x"])
        restored(make(lib, td(2), transform=norm(5.0)), make(lib, transform=norm(0.0)), route)[:]
    restored(make(lib, td(3)), make(lib, storage=DENSE[1]), route)[:]
    rb = restored(make(lib, td(3)), make(lib, size=20), route); len(rb), rb[:]["x"]
""")

Lines("saving: layout").add("""
    rb = make(lib, td(3), KEYED[1])
    path = folder()
    ---
    {"_storage", "_sampler", "_writer", "_batch_size"} <= set(rb.state_dict())
    rb.storage.state_dict()["_len"], rb.writer.state_dict()["_cursor"]
    rb.save(path); rb.empty(); rb.load(path); rb.dump(path); len(rb)
    rb.dumps(path); TensorDict.load_memmap(path + "/storage")["x"][:3]
    open(path + "/notes.txt", "w").close(); rb.dumps(path); rb.loads(path); len(rb)
    rb.dumps(path + "/a/b"); rb.loads(path + "/a/b"); len(rb)
""")

Lines(
    "checkpointers: round trips", cls=[PLAIN[0], KEYED[0]], storage=STORAGES[2:], size=[7, 10]
).add("""
    data = episodes(3, 4)
    data.update(data["next"].select("done", "terminated", "truncated").apply(torch.zeros_like))
    go = lambda data=None, **k: make(lib, data, cls, storage, size, **k)
    trip = lambda c: restored(go(data, checkpointer=c()), go(checkpointer=c()), "dumps")[:]
    ---
    trip(TensorStorageCheckpointer)
    trip(FlatStorageCheckpointer)
    trip(NestedStorageCheckpointer)
    a, b = go(data), go(); a.register_save_hook(TED2Flat()); b.register_load_hook(Flat2TED())
        restored(a, b, "dumps")[:]
    a, b = go(data), go(); a.storage.checkpointer = FlatStorageCheckpointer()
        b.storage.checkpointer = FlatStorageCheckpointer(); restored(a, b, "dumps")[:]
    a, b = go(data), go(); a.register_save_hook(lambda d, path=None: d.exclude("next"))
        restored(a, b, "dumps")[:]
    go().storage.checkpointer, ListStorage().checkpointer, CompressedListStorage(1).checkpointer
""")

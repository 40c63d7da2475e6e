"""Names, signatures, stats and repr, and the private names that public programs use."""

import inspect

import torchrl.data.replay_buffers

from .fixtures import DENSE, KEYED, PLAIN, SAMPLERS, STORAGES, episodes, make
from .registry import Lines, program

NAMES = sorted(torchrl.data.replay_buffers.__all__)
FUNCTIONS = [name for name in NAMES if name[0].islower()]
# A tensorclass has hundreds of methods; other programs try the useful ones.
CLASSES = [
    n
    for n in NAMES
    if n[0].isupper() and not n.isupper() and n not in ("Trajectory", "ConditionalUpdateResult")
]


def public(thing) -> list[str]:
    return [name for name in dir(thing) if not name.startswith("_")]


def keywords(function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def lacking(theirs, ours) -> list[str]:
    """TorchRL's keywords that Relive does not take. `**kwargs` is trusted to pass them on."""
    if any(p.kind == p.VAR_KEYWORD for p in inspect.signature(ours).parameters.values()):
        return []
    return [name for name in keywords(theirs) if name not in [*keywords(ours), "self"]]


@program("surface", name=NAMES)
def importable_names(lib, name):
    yield "present", hasattr(lib, name)


@program("surface", name=CLASSES)
def methods_and_keywords(lib, name):
    theirs, ours = getattr(torchrl.data.replay_buffers, name), getattr(lib, name)
    methods = [m for m in ["__init__", *public(theirs)] if inspect.isfunction(getattr(theirs, m))]
    yield "lacks", [m for m in methods if not hasattr(ours, m)]
    pairs = {m: lacking(getattr(theirs, m), getattr(ours, m)) for m in methods if hasattr(ours, m)}
    yield "keywords", [f"{m}({keyword}=)" for m, missing in pairs.items() for keyword in missing]


@program(
    "surface",
    options=[{"cls": c} for c in PLAIN + KEYED]
    + [{"sampler": s} for s in SAMPLERS]
    + [{"storage": s} for s in [*STORAGES, "CompressedListStorage"]],
)
def attributes_of_instances(lib, options):
    (part,) = options
    theirs, ours = (make(one, episodes(4), **options) for one in (torchrl.data.replay_buffers, lib))
    if part != "cls":
        theirs, ours = getattr(theirs, part), getattr(ours, part)
    yield "lacks", [n for n in public(theirs) if hasattr(theirs, n) and not hasattr(ours, n)]


Lines("surface: private names", cls=[PLAIN[0], KEYED[0]], storage=DENSE).add("""
    rb = make(lib, td(4), cls, storage)
    s = rb.storage
    ---
    s._len, rb.writer._cursor, len(s._storage), s._storage["x"][:4], s._storage[1]
    s._storage["x"][1] = 9; rb[1]["x"]
    s._storage[:2] = rb[2:4].clone(); rb["x"]
    view = s._storage; rb.extend(td(8, 10)); view["x"][:6]
    s._storage["new"] = torch.ones(10); rb[:]["new"]
    s._len = 2; len(rb), distinct(drawn(rb))
    rb.writer._cursor = 1; rb.add(td(1)[0])
    rb._replay_lock.acquire(); n = len(rb.sample(2)); rb._replay_lock.release(); n
    rb.set_sampler(sampler_of(lib, "prioritized")); rb._sampler._beta = 1.0; rb.sampler.beta
    rb._storage is s, rb._sampler is rb.sampler, rb._writer is rb.writer, rb._batch_size
""")

Lines("stats and repr: stats").add("""
    make(lib).stats(), ReplayBuffer().stats()
    rb = make(lib, td(13)); rb.sample(3); rb.sample(2); rb.stats()
    rb = make(lib, td(3)); rb.sample(3); rb.empty(); rb.stats()
    rb = make(lib, td(3), prefetch=2, batch_size=2); rb.sample(); rb.stats()
    rb = make(lib, delayed_init=True); rb.initialized, rb.stats(), rb.extend(td(2)), rb.initialized
    ReplayBuffer(storage=lambda: ListStorage(3), delayed_init=True).stats()
    ReplayBuffer(storage=TensorStorage(td(3)), writer=ImmutableDatasetWriter()).stats()
    make(lib, episodes(3, 1), sampler="slices").stats()
    make(lib, episodes(12), writer=TensorDictMaxValueWriter()).stats()
""")

Lines("stats and repr: repr", storage=STORAGES[1:3], sampler=SAMPLERS).add("""
    rb = make(lib, episodes(4), storage=storage, sampler=sampler, batch_size=2)
    ---
    [type(part).__name__ in repr(rb) for part in (rb, rb.storage, rb.sampler, rb.writer)]
    "batch_size=2" in repr(rb)
    "observation" in repr(rb.storage), "cursor=4" in repr(rb.writer)
    [repr(part).startswith(type(part).__name__) for part in (rb.storage, rb.sampler, rb.writer)]
""")

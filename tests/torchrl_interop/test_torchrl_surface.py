"""TorchRL's public replay classes, members and signatures, against the known exceptions."""

import inspect
from inspect import Parameter

from torchrl import data

import relive

THEIRS = {
    name: kind
    for module in (data, data.replay_buffers)
    for name, kind in inspect.getmembers(module, inspect.isclass)
    if "replay_buffers" in kind.__module__ and not name.startswith("_")
}
NO_TENSORCLASSES_HERE = {"ConditionalUpdateResult", "Trajectory"}
SHARED = [name for name in THEIRS.keys() - NO_TENSORCLASSES_HERE if hasattr(relive, name)]

ABSENT_CLASSES = {"StoreStorage"}
# By a part of the class's name.
ABSENT_MEMBERS = {
    # Ensembles of parts are no subclasses of their members' classes here.
    "SamplerEnsemble": {"add", "can_sample", "default_priority", "extend"}
    | {"mark_update", "ran_out", "requires_shared_state", "update_priority"},
    "StorageEnsemble": {"add", "as_dataset", "contains", "extend", "flatten", "ndim", "set"}
    | {"shape", "register_load_hook", "register_save_hook"}
    | {"attach", "checkpointer", "supports_conditional_update"},
}
# A method, TorchRL's name for its argument, and how Relive differs.
DIFFERENCES = {
    # These are taken by position too, through `*operands`.
    *(("TrajectoryPredicate.__init__", name, "moved") for name in ("description", "keys")),
    *((f"{name}.__init__", "done_key", "default") for name in ("Flat2TED", "Nested2TED")),  # unused
    ("RemoteTensorDictReplayBuffer.sample", "include_info", "moved"),
    ("RemoteTensorDictReplayBuffer.sample", "return_info", "moved"),
    ("RayReplayBuffer.__init__", "delayed_init", "default"),  # None is as good as False
    ("RayReplayBuffer.__init__", "replay_buffer_cls", "default"),  # each library's own
    ("PrioritizedReplayBuffer.__init__", "delayed_init", "default"),
    ("TensorDictPrioritizedReplayBuffer.__init__", "compilable", "default"),
}
# Methods whose `**options` go to another.
PASSED_ON = {"submit_update_if_present": "update_if_present"}

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def public(kind):
    return {member for member in dir(kind) if not member.startswith("_")}


def parameters(function):
    return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]


def keywords(kind, method):
    """What a method takes by name, following its `**options` to where they end."""
    functions = [vars(base)[method] for base in kind.__mro__[:-1] if method in vars(base)]
    if method in PASSED_ON:
        functions = [getattr(kind, PASSED_ON[method])]
    found = {}
    for function in functions:
        own = parameters(getattr(function, "__func__", function))
        found = {p.name: p for p in own if p.kind not in VARIADIC} | found
        if all(p.kind is not Parameter.VAR_KEYWORD for p in own):
            break
    return found


def differences(name, method):
    """The ways in which a call that is right for TorchRL would fail or differ in Relive."""
    kind = getattr(relive, name)
    theirs, ours = parameters(getattr(THEIRS[name], method)), keywords(kind, method)
    order = [p.name for p in parameters(getattr(kind, method)) if p.kind in POSITIONAL]
    for place, parameter in enumerate(theirs):
        if parameter.kind in VARIADIC:
            continue
        positional = parameter.kind in POSITIONAL
        aliased = [name for name in order[:1] if not place and ours[name].default is ...] or None
        if parameter.name not in ours:
            yield parameter.name, "renamed" if positional and place < len(order) else "absent"
        elif positional and order[place : place + 1] not in ([parameter.name], aliased):
            yield parameter.name, "moved"
        elif parameter.default not in (Parameter.empty, ours[parameter.name].default):
            yield parameter.name, "default"
    if all(p.kind not in VARIADIC for p in theirs):
        named = {p.name for p in theirs} | set(order[: len(theirs)])
        for parameter in parameters(getattr(kind, method)):
            optional = parameter.kind in VARIADIC or parameter.default is not Parameter.empty
            if not optional and parameter.name not in named and name != "WriterEnsemble":
                yield parameter.name, "required"


def test_only_the_known_classes_are_absent():
    absent = {name for name in THEIRS if not hasattr(relive, name)}
    assert absent == ABSENT_CLASSES


def test_only_the_known_members_are_absent():
    known = {(role, member) for role, members in ABSENT_MEMBERS.items() for member in members}
    found = {
        (next((role for role, m in known if role in name and m == member), name), member)
        for name in SHARED
        for member in public(THEIRS[name]) - public(getattr(relive, name))
    }
    assert found == known


def test_only_the_known_signatures_differ():
    found = {
        (method if (method, *difference) in DIFFERENCES else f"{name}.{method}", *difference)
        for name in SHARED
        for method in ["__init__", *public(THEIRS[name]) & public(getattr(relive, name))]
        if inspect.isfunction(getattr(THEIRS[name], method))
        or inspect.ismethod(getattr(THEIRS[name], method))
        for difference in differences(name, method)
    }
    assert found == DIFFERENCES

"""TorchRL's public replay classes and their members, against the known exceptions."""

import inspect

import pytest
from torchrl import data

import relive

THEIRS = {
    name: kind
    for module in (data, data.replay_buffers)
    for name, kind in inspect.getmembers(module, inspect.isclass)
    if "replay_buffers" in kind.__module__ and not name.startswith("_")
}
ABSENT_CLASSES = {
    *("Flat2TED", "Nested2TED", "TED2Flat", "TED2Nested", "H5Combine", "H5Split"),
    *("HindsightStrategy", "StoreStorage", "Trajectory", "TrajectoryPredicate"),
}
ABSENT_MEMBERS = {
    "Buffer": {"query", "export", "synchronize", "shutdown", "start", "client", "clients"}
    | {"is_alive", "service_backend", "transport_kind", "prioritized_sampler"},
    "Storage": {"attach", "checkpointer", "cleanup", "supports_conditional_update"},
    "Writer": {"write_at", "get_insert_index", "WRITING_ERR"},
    # All but the first two are attributes of instances in Relive.
    "Sampler": {"device", "max_size", "fragmented", "output_layout", "slice_end_key", "step_key"}
    | {"time_dim_name"},
    "SubgoalTriplet": {"num_records"},
}
# Ensembles are no subclasses of their members' classes here, and the result is no tensorclass.
COMPARED = [
    name
    for name in THEIRS
    if hasattr(relive, name) and not name.endswith(("Ensemble", "ConditionalUpdateResult"))
]


def test_only_the_known_classes_are_absent():
    absent = {name for name in THEIRS if not hasattr(relive, name) and "Checkpointer" not in name}
    assert absent == ABSENT_CLASSES


@pytest.mark.parametrize("name", COMPARED)
def test_only_the_known_members_are_absent(name):
    known = {member for role, names in ABSENT_MEMBERS.items() if role in name for member in names}
    public = {member for member in dir(THEIRS[name]) if not member.startswith("_")}
    assert public - set(dir(getattr(relive, name))) - known == set()

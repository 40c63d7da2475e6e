"""Every sampler, storage and sample unit together: private, shared, checkpointed and attached.

A cell gives the batches of the plainest storage, or is refused when it is made.
"""

import itertools

import pytest
from cells import SAMPLERS, STORAGES, UNITS, VARIABLE, batches, refusal, write
from helpers import assert_same, cheapen_forks, run_in_process, seeded

import relive

CELLS = [
    *itertools.product(STORAGES, ("private", "shared", "checkpointed")),
    *itertools.product(("file", "frames", "all in a file"), ["attached"]),
    ("variable", "attached"),
]
EVERY_STORAGE = STORAGES | {"variable": VARIABLE}


def make(sampler, storage, unit, mode, folder):
    buffer = relive.TensorDictReplayBuffer(
        storage=EVERY_STORAGE[storage](**{"scratch_dir": folder} if mode == "attached" else {}),
        sampler=SAMPLERS[sampler],
        sample_unit=UNITS[unit],
        batch_size=4,
        generator=seeded(),
        shared=mode == "shared",
    )
    buffer.empty()
    return buffer


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_cell(sampler, unit, tmp_path, subtests):
    cheapen_forks()
    expected = None
    for storage, mode in CELLS:
        with subtests.test(storage=storage, mode=mode):
            folder, variable = tmp_path / mode / storage, storage == "variable"
            if reason := refusal(sampler, unit, storage, mode):
                with pytest.raises(ValueError, match=reason):
                    make(sampler, storage, unit, mode, folder)
                continue
            buffer = make(sampler, storage, unit, mode, folder)
            run_in_process(write, buffer) if mode == "shared" else write(buffer, variable)
            if mode == "checkpointed":
                buffer.dumps(folder, allow_pickle=False)
                buffer = relive.load(folder)
            elif mode == "attached":
                buffer = relive.attach(folder, generator=seeded())
            served = batches(buffer, variable)
            expected = expected or served
            assert_same(served, expected)

import gc
import mmap
import os
import resource

import pytest
import torch

import relive
from relive import FrameStorage, LazyMemmapStorage, TensorDictReplayBuffer

ROWS, BATCH = 10_000, 32


def blocks_read():
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock


def drop_from_cache(folder):
    for path in folder.iterdir():
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("storage_type", [LazyMemmapStorage, FrameStorage])
def test_a_cold_buffer_reads_little_more_than_the_batch_from_disk(tmp_path, storage_type):
    noise = torch.randint(256, (ROWS, 1, 64, 64), dtype=torch.uint8)
    buffer = TensorDictReplayBuffer(storage=storage_type(ROWS, scratch_dir=tmp_path))
    buffer.extend({"observation": noise})
    del buffer
    gc.collect()
    drop_from_cache(tmp_path)

    buffer = relive.attach(tmp_path)
    at_first = blocks_read()
    buffer.sample(4)
    if (before := blocks_read()) == at_first:
        pytest.skip("the temporary directory is not on a disk")
    batch = buffer.sample(BATCH)
    assert 0 < (blocks_read() - before) * 512 <= BATCH * 6 * mmap.PAGESIZE
    assert torch.equal(batch["observation"], noise[batch["index"]])

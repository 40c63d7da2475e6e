import ctypes
import shutil
from pathlib import Path

import torch

import relive
from relive import _native

FILE_OF_FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "files" / "frames.zip"


def test_the_native_module_neither_exports_zstd_nor_depends_on_it():
    module = ctypes.CDLL(_native.__file__)  # whose dependencies are searched too
    assert hasattr(module, "PyInit__native")
    assert not hasattr(module, "ZSTD_createCCtx")
    assert not hasattr(module, "ZSTD_XXH64")


def test_a_file_that_holds_another_hash_of_its_frames_takes_them_again(tmp_path):
    shutil.unpack_archive(FILE_OF_FORMAT_1, tmp_path)
    buffer = relive.attach(tmp_path)
    stored = buffer[:]
    for _ in range(3):
        slots = buffer.extend(stored)
        read = buffer[slots]
        assert torch.equal(read["observation"], stored["observation"])
        assert torch.equal(read["next"]["observation"], stored["next"]["observation"])

"""The rules of docs/architecture.md that ruff and import-linter cannot state."""

import ast
import graphlib
import sys
from pathlib import Path

import pytest
import torch
from helpers import episodes

import relive

SOURCE = Path(relive.__file__).parent
MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): ast.parse(path.read_text())
    for path in SOURCE.rglob("*.py")
}
# TorchRL's `as_dataset` and `service_backend` import what they make when they are called.
LAZY_FACTORIES = {
    ("relive.api.buffers.replay_buffer", "relive.api.dataloader"),
    ("relive.api.storages.base", "relive.api.dataloader"),
    ("relive.api.buffers.replay_buffer", "relive.distributed.buffer"),
}


def imports_of(tree):
    """Those for type checking and within functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_no_modules_import_each_other_in_a_circle():
    graph = {
        name: {other for other in imports_of(tree) if (name, other) not in LAZY_FACTORIES}
        for name, tree in MODULES.items()
    }
    assert "relive.engine.store" in graph["relive.pipeline.base"]
    graphlib.TopologicalSorter(graph).prepare()  # which raises, and names the circle


def modules_with(kind, matches):
    return {
        name
        for name, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, kind) and matches(node)
    }


def test_only_the_store_takes_the_lock():
    users = modules_with(ast.Attribute, lambda node: node.attr == "lock")
    assert users == {"relive.engine.arena", "relive.engine.store"}  # its maker, and its taker


def test_no_warning_counts_the_frames_up_to_its_caller():
    def counts(keyword):
        return keyword.arg == "stacklevel" and ast.unparse(keyword.value) != "1"

    assert modules_with(ast.keyword, counts) == {"relive.runtime.callers"}


def test_no_class_has_a_mixin():
    def carries_code(base):
        name = ast.unparse(base).partition("[")[0]
        return name not in ("ABC", "Generic", "Protocol", "str") and not name.endswith("Error")

    mixed = {
        node.name
        for tree in MODULES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef) and sum(map(carries_code, node.bases)) > 1
    }
    assert mixed == {"PrioritizedSliceSampler"}  # whose two bases are TorchRL's API


def is_wrapper(frame):
    """That of `never_compiled` on torch 2.6, or its question to torch."""
    if frame.f_code is torch.compiler.is_dynamo_compiling.__code__:
        frame = frame.f_back
    return frame.f_code.co_name == "uncompiled"


def calls_in(action):
    """The files of the Python functions that `action` runs."""
    python = []

    def note(frame, event, function):
        if event == "call" and frame.f_code is not action.__code__ and not is_wrapper(frame):
            python.append(frame.f_code.co_filename)

    for _ in range(2):  # the first calls check the settings, and compile the draw
        action()
    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return python


@pytest.mark.parametrize("kind", ["ReplayBuffer", "TensorDictReplayBuffer"])
def test_a_plain_sample_is_a_short_way_through_the_code(kind):
    buffer = getattr(relive, kind)(storage=relive.LazyTensorStorage(10), batch_size=4)
    buffer.extend(episodes(4, 4))
    files = calls_in(lambda: buffer.sample())
    assert 0 < len(files) <= 10 and len(set(files)) <= 5, files

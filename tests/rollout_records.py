"""Records with text, JSON and two ragged keys, each made from its number."""

import torch

import relive
from relive.fields import Json, Ragged

FIELDS = {"tokens": Ragged(), "log_probs": Ragged(), "meta": Json()}


def record(n, length=None):
    length = n * 7 % 11 if length is None else length
    return {
        "n": n,
        "tokens": torch.arange(length) + n,
        "log_probs": torch.full((length, 2), -float(n)),
        "text": None if n % 5 == 4 else f"text {n}",
        "meta": {"number": n, "tools": [None]},
    }


def storage(size=32, **options):
    return relive.LazyTensorStorage(size, fields=FIELDS, **options)


def filled(first=0, count=12, kind=relive.TensorDictReplayBuffer, **options):
    buffer = kind(**{"storage": storage(), "batch_size": 8} | options)
    buffer.extend([record(n) for n in range(first, first + count)])
    return buffer


def numbers_of(batch, length=None):
    """Those of a batch of one or two dimensions, which must be whole."""
    numbers = batch["n"].view(-1).tolist()
    expected = [record(n, length) for n in numbers]
    flat = batch["n"].ndim == 1
    for key in ("tokens", "log_probs", "text", "meta"):
        values = batch[key] if flat else [value for row in batch[key] for value in row]
        if key in ("text", "meta"):
            assert list(values) == [each[key] for each in expected]
        else:
            rows = values.values().split(values.offsets().diff().tolist()) if flat else values
            assert [row.tolist() for row in rows] == [each[key].tolist() for each in expected]
    assert not flat or batch["tokens"].shape[1] == batch["log_probs"].shape[1]  # so they combine
    return numbers

"""Indexes: what is kept beside a store's records so that batches can be chosen quickly.

A process that joins a store keeps all of its indexes up to date, so every kind is registered here.
"""

# ruff: noqa: F401
from . import (
    episodes,
    epochs,
    fractions,
    ledger,
    priorities,
    prompts,
    ranks,
    starts,
    usage,
    uses,
    versions,
)

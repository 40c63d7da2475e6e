"""Internal: the checkpoint format, which `docs/checkpoints.md` describes."""

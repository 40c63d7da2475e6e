"""Errors about records. Each is also a `RuntimeError`, which is what TorchRL's programs catch."""


class BadShape(ValueError, RuntimeError):
    """The shapes of some data disagree with each other, or with the stored records'."""


class EmptyBatch(ValueError, RuntimeError):
    """A batch has no records."""


class NotStored(IndexError, RuntimeError):
    """Nothing is stored yet, or a write would leave a gap."""

"""Errors about records. Some are also a `RuntimeError`, which TorchRL's programs catch."""


class BadPriority(ValueError):
    """A priority that came with new records is negative, or not finite."""


class BadShape(ValueError, RuntimeError):
    """The shapes of some data disagree with each other, or with the stored records'."""


class EmptyBatch(ValueError, RuntimeError):
    """A batch has no records."""


class TooLarge(MemoryError, ValueError):
    """A write would not fit even if nothing else were stored."""


class NotStored(IndexError, RuntimeError):
    """Nothing is stored yet, or a write would leave a gap."""

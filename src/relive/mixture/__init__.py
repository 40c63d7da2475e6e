"""Internal: several buffers used as one."""

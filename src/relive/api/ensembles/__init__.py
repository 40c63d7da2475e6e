"""Several buffers that are sampled and written as one."""

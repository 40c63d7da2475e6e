"""Starting, killing and naming Ray actors, for buffers and queues alike."""

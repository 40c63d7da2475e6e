"""Internal: which slots make up a batch."""

"""Internal: a batch's way out of a buffer, and a record's way in."""

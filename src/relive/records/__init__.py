"""Internal: nested data taken apart, checked against a schema, and put together."""

"""Internal: what a store keeps up to date about its records, so that they can be chosen."""

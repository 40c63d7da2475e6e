"""Internal: one reader, and perhaps a writer, for each format of dataset."""

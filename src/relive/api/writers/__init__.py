"""Writers: which slot a new record takes."""

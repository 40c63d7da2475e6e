"""The back end of a resident storage: torch operations of fixed shape, none of which waits."""

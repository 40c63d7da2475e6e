"""How each key of a storage's records is kept."""

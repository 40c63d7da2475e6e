"""Internal: reference-counted bytes in the arena, and the codecs that fill them."""

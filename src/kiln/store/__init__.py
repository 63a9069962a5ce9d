"""The download store, keyed by sha256, and the indexes that fill it."""

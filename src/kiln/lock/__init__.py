"""Locks: what goes into an image, by hash, and never where it came from."""

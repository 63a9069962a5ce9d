"""Reads what is installed, without importing or running any of it."""

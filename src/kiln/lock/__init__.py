"""Keeping a stack's lock up to date."""

"""Helpers shared by the tests. Every stand-in lives here or beside the tests that use it."""

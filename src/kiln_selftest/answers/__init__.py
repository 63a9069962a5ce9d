"""Holds a server to its reference answers and to its card, and finds where a wrong answer begins."""

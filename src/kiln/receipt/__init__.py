"""Receipts: what a passing build looked at and what it answered, so that an unchanged one can answer at once.

Importing the builder takes several times as long as checking a receipt. So this package uses only the lightest
parts of the standard library, and on any doubt leaves the command to take the long way.
"""

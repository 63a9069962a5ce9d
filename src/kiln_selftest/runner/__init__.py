"""Deals the checks out to worker processes, supervises them, and adds their results up to a report."""

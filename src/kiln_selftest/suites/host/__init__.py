"""The host tier: what a CPU can show."""

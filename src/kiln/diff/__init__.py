"""`kiln diff`."""

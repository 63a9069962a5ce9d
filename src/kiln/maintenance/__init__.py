"""`kiln doctor` and `kiln clean`."""

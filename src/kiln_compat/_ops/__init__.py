"""What `ops`, attention and the patches are built from: compiled kernels, and their ATen counterparts."""

"""`kiln build`: from a stack to a tested image."""

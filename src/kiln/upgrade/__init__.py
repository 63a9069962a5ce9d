"""`kiln upgrade`: move all of a lock that can move and still pass."""

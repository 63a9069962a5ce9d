"""A module for each kind of input that a lock names. `kinds` lists them."""

"""Base images: getting one into the engine, and learning the facts that a lock needs of it."""

"""The serve tier: start the stack's server on a model, and judge what it answers. Standard library only."""

"""The image tier: what the files say. Nothing here imports torch."""

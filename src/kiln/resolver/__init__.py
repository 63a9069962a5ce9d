"""Python dependency resolution around the pins, with uv."""

"""The half of `kiln dev` that runs in the image."""

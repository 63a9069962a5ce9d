"""Tags, and images in registries: `kiln push`, `pull` and `promote`."""

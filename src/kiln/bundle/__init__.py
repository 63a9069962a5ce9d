"""Bundles for air-gapped sites: `kiln save` and `kiln load`."""

"""Registries, through oras, and signatures, through cosign."""

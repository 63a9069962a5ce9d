"""Images on their way elsewhere: registries, evidence, signatures and bundles."""

"""The gate: the self-test run in a container, its report, and the tags that the verdict earns."""

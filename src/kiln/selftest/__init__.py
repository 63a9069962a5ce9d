"""The host's side of the self-test: getting it into a container, running it and keeping its report."""

"""Container engines: Docker, the host's Podman, and a private Podman, behind one class."""

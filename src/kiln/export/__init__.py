"""Files with which other tools run an image: Compose services, and Kubernetes Jobs and Deployments."""

"""Dockerfiles and build contexts, and the stages that every build starts with."""

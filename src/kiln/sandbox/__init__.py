"""The work of locking that takes a container: the OS stage, apt's plan, and wheels from source."""

"""`kiln dev`: a service in its real image, restarted and retested on each save."""

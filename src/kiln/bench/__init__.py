"""`kiln bench` on the host: interleave two images, judge the difference, and show it."""

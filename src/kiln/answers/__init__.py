"""`[answers]` on the host: the requests and the reference that go into an image, and recording a new reference."""

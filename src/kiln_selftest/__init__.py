"""The self-test that runs inside an image. `cli` is the way in; docs/selftest.md is the manual."""

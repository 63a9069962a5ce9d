"""The self-test that runs inside an image. `cli` is the way in; docs/concepts/selftest.md is the manual."""

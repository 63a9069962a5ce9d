"""The one place that chains the steps: check, lock, fetch, render, build, self-test, tag."""

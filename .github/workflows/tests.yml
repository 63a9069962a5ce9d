name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: make ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-extended, rehearse]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: "3.11"
      # The tests start Docker daemons of their own, which takes root.
      - run: sudo make "$TARGET" PYTHON="$PYTHON"
        env:
          TARGET: ${{ matrix.target }}
          PYTHON: ${{ steps.python.outputs.python-path }}

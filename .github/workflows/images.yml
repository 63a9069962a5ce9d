# Builds the matrix, pushes what passes, and promotes each candidate on a runner that has its card.
# docs/guides/ci.md lists the variables, secrets and runner labels that it needs.
name: images

on:
  workflow_dispatch:
  push:
    branches: [main]
    paths: [images/**, ops/**, src/**, templates/**]

permissions:
  contents: read

# One run at a time, or a slow build of an older commit could take an alias from a newer one.
concurrency: images

defaults:
  run:
    shell: bash

env:
  KILN_CONFIG: .github/kiln.toml
  KILN_SITE: ${{ vars.KILN_SITE }}
  REGISTRY: ${{ vars.KILN_REGISTRY }}

jobs:
  plan:
    if: vars.KILN_REGISTRY != ''
    runs-on: ubuntu-24.04
    outputs:
      builds: ${{ steps.matrix.outputs.builds }}
      promotions: ${{ steps.matrix.outputs.promotions }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install kiln, and write the site file, which may name more vendors
        run: |
          make setup
          printf '%s\n' "$KILN_SITE" >"$KILN_CONFIG"
      - id: matrix
        run: .venv/bin/python .github/matrix.py >>"$GITHUB_OUTPUT"
        env:
          ONLY: ${{ vars.KILN_ONLY }}
          CARDS: ${{ vars.KILN_CARDS }}

  build:
    needs: plan
    name: build ${{ matrix.stack }} ${{ matrix.chip }} ${{ matrix.arch }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.builds) }}
    runs-on: ${{ matrix.arch == 'arm64' && (vars.KILN_RUNNER_ARM64 || 'ubuntu-24.04-arm') || vars.KILN_RUNNER_AMD64 || 'ubuntu-24.04' }}
    timeout-minutes: 180
    permissions:
      contents: read
      packages: write # for ghcr.io
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/site
        with:
          username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || (startsWith(vars.KILN_REGISTRY, 'ghcr.io/') && github.token) || '' }}
      - uses: docker/setup-buildx-action@v4
        id: buildx
        with:
          driver-opts: ${{ vars.KILN_BUILDKIT_IMAGE && format('image={0}', vars.KILN_BUILDKIT_IMAGE) || '' }}
      - name: Build and self-test
        run: |
          .venv/bin/kiln build "$STACK" --chip "$CHIP" --json --builder "$BUILDER" --registry "$REGISTRY" \
            --cache-from "$REGISTRY/cache" --cache-to "$REGISTRY/cache" >build.json
        env:
          STACK: ${{ matrix.stack }}
          CHIP: ${{ matrix.chip }}
          BUILDER: ${{ steps.buildx.outputs.name }}
      - name: Push with the evidence
        run: .venv/bin/kiln push "$(jq -r .image build.json)" --registry "$REGISTRY" --json >pushed.json
        env:
          COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.id }}
          path: |
            build.json
            pushed.json

  promote:
    needs: [plan, build]
    # One stack's failure does not hold back the others.
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.promotions != '[]' }}
    name: promote ${{ matrix.stack }} ${{ matrix.chip }} ${{ matrix.arch }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.promotions) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.id }}
      - uses: ./.github/actions/site
        with:
          username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || (startsWith(vars.KILN_REGISTRY, 'ghcr.io/') && github.token) || '' }}
      - name: Run the device tier on the very image that this run pushed
        run: |
          image=$(.venv/bin/python -c 'import json; print(json.load(open("pushed.json"))["tags"][0])')
          .venv/bin/kiln promote "$image"
        env:
          COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}

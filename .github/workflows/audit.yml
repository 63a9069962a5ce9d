# Audits each stack's lock, and opens a pull request with the upgrades that pass the self-test.
# docs/guides/security.md lists the variables that it needs.
name: audit

on:
  workflow_dispatch:
  schedule:
    - cron: 17 4 * * *

permissions:
  contents: read

concurrency: audit

defaults:
  run:
    shell: bash

jobs:
  audit:
    if: vars.KILN_AUDIT != ''
    name: audit ${{ matrix.stack }}
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(vars.KILN_AUDIT) }}
    runs-on: ${{ vars.KILN_RUNNER_AMD64 || 'ubuntu-24.04' }}
    timeout-minutes: 180
    permissions:
      contents: write
      pull-requests: write
      security-events: write
    env:
      KILN_CONFIG: .github/kiln.toml
      STACK: ${{ matrix.stack }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install kiln, and copy the advisories that the lock needs
        run: |
          make setup
          printf 'advisories = "%s"\n%s\n' "$RUNNER_TEMP/osv" "$KILN_SITE" >"$KILN_CONFIG"
          [[ $STACK == *.toml ]] || .venv/bin/kiln lock "$STACK"  # a shipped lock has no debs
          .venv/bin/kiln audit "$STACK" --json >"$RUNNER_TEMP/needed.json" || [ $? = 3 ]
          for file in $(jq -r '.exports[]' "$RUNNER_TEMP/needed.json"); do
            curl -fsSL --retry 3 --create-dirs -o "$RUNNER_TEMP/osv/$file" "$EXPORTS/$file"
          done
        env:
          KILN_SITE: ${{ vars.KILN_SITE }}
          EXPORTS: ${{ vars.KILN_ADVISORIES || 'https://osv-vulnerabilities.storage.googleapis.com' }}
      - name: Audit the lock as it is committed
        if: vars.KILN_SARIF != ''
        run: .venv/bin/kiln audit "$STACK" --sarif "$RUNNER_TEMP/audit.sarif" || [ -s "$RUNNER_TEMP/audit.sarif" ]
      - uses: github/codeql-action/upload-sarif@v4
        if: vars.KILN_SARIF != ''
        with:
          sarif_file: ${{ runner.temp }}/audit.sarif
          category: kiln/${{ matrix.stack }}
      - name: Take the upgrades that pass
        id: upgrade
        run: |
          lock=$(.venv/bin/kiln upgrade "$STACK" --in-checkout --summary "$RUNNER_TEMP/upgrade.md" --json | jq -r .lock)
          git diff --quiet -- "$lock" || echo "lock=$lock" >>"$GITHUB_OUTPUT"
      - name: Propose them
        if: steps.upgrade.outputs.lock != ''
        run: |
          branch="audit/${STACK//[^A-Za-z0-9]/-}"
          git config user.name "$GITHUB_ACTOR"
          git config user.email "$GITHUB_ACTOR@users.noreply.github.com"
          git commit --message "Upgrade the lock of $STACK" --message "$(head -1 "$RUNNER_TEMP/upgrade.md")" -- "$LOCK"
          gh auth setup-git
          git push --force origin "HEAD:refs/heads/$branch"
          if [ "$(gh pr list --head "$branch" --json number --jq length)" = 0 ]; then
            gh pr create --head "$branch" --title "$(git log -1 --format=%s)" --body-file "$RUNNER_TEMP/upgrade.md"
          else
            gh pr edit "$branch" --body-file "$RUNNER_TEMP/upgrade.md"
          fi
        env:
          GH_TOKEN: ${{ github.token }}
          LOCK: ${{ steps.upgrade.outputs.lock }}
      - name: Fail on what no upgrade fixes, and on missing or stale advisories
        run: |
          [[ $STACK == *.toml ]] || .venv/bin/kiln lock "$STACK"
          .venv/bin/kiln audit "$STACK"

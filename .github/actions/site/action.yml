name: site
description: Installs kiln, writes the site file from $KILN_SITE, and logs in to $REGISTRY

inputs:
  username:
    description: The registry's user
    required: true
  password:
    description: That user's password or token
    required: true

runs:
  using: composite
  steps:
    - id: site
      shell: bash
      run: |
        make setup
        printf '%s\n' "$KILN_SITE" >"$KILN_CONFIG"
        echo "host=${REGISTRY%%/*}" >>"$GITHUB_OUTPUT"
    - uses: docker/login-action@v4
      with:
        registry: ${{ steps.site.outputs.host }}
        username: ${{ inputs.username }}
        password: ${{ inputs.password }}

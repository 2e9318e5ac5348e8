# Compares the simulator with Arm's Corstone-300 FVP. The FVP is licensed by Arm, so this runs only in a repository
# that opts in: docs/internals/firmware.md names the variable and the secret.
name: FVP

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fvp:
    if: vars.ARM_TOOLS_REGISTRY != ''
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Install the compiler and the package
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends gcc-arm-none-eabi
          python -m pip install -e ".[test]"

      - name: Choose the FVP
        env:
          REGISTRY: ${{ vars.ARM_TOOLS_REGISTRY }}
        run: |
          jq -n '{
            registries: [{name: "arm", kind: "artifact", location: env.REGISTRY}],
            requires: {"arm:models/arm/avh-fvp": "^11.31.28"}
          }' > vcpkg-configuration.json

      - name: Install the FVP
        uses: ARM-software/cmsis-actions/vcpkg@v1

      - name: Activate its licence
        uses: ARM-software/cmsis-actions/armlm@v1
        with:
          code: ${{ secrets.ARM_LICENSE_CODE }}

      # With the variable set, a missing FVP fails the tests instead of skipping them.
      - name: Compare outputs and cycles
        run: |
          program=$(command -v FVP_Corstone_SSE-300_Ethos-U55)
          NPU_ENCODE_FVP=$(dirname "$program") python -m pytest -m fvp

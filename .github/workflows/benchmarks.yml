name: Benchmarks

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      benchmarks: ${{ steps.lists.outputs.benchmarks }}
    steps:
      - uses: actions/checkout@v5
      - id: lists
        run: scripts/job-lists >>"$GITHUB_OUTPUT"

  measure:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        name: ${{ fromJSON(needs.plan.outputs.benchmarks) }}
    runs-on: ubuntu-26.04
    # The runner's kernel, with the userland that the figures in the docs come from.
    container:
      image: debian:12
      options: --privileged --init
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: ./dev install benchmarks # the image has no Python
      - run: benchmarks/run ${{ matrix.name }} >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: benchmark-${{ matrix.name }}
          path: build/benchmarks/results

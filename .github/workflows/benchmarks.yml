name: Benchmarks

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  measure:
    strategy:
      fail-fast: false
      matrix:
        name:
          [ls, dd, tar, churn, churn-threads, deep, sqlite3, python, compile, shell,
           startup, allocators, bystanders, length]
    runs-on: ubuntu-26.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: benchmarks/run ${{ matrix.name }} >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: benchmark-${{ matrix.name }}
          path: build/benchmarks/results

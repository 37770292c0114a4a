name: Overhead against another revision

on:
  workflow_dispatch:
    inputs:
      base:
        description: The revision to compare with
        default: origin/main
      workload:
        description: The workload
        type: choice
        default: churn
        options: [ls, dd, tar, churn, churn-threads, deep, sqlite3, python, compile, shell]
      rounds:
        description: Rounds
        default: "10"

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-26.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - env:
          BASE: ${{ inputs.base }}
          WORKLOAD: ${{ inputs.workload }}
          ROUNDS: ${{ inputs.rounds }}
        run: benchmarks/ab "$BASE" "$WORKLOAD" -- --rounds "$ROUNDS" --format markdown >>"$GITHUB_STEP_SUMMARY"

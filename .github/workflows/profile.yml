name: Profile a workload

on:
  workflow_dispatch:
    inputs:
      workload:
        description: The workload
        type: choice
        default: sqlite3
        options: [ls, dd, tar, churn, churn-threads, deep, sqlite3, python, compile, shell]
      mode:
        description: What to profile
        type: choice
        default: both
        options: [heap, cpu, both]

permissions:
  contents: read

jobs:
  profile:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: ./dev install benchmarks.txt test-cpu && ./dev build
      - env:
          MODE: ${{ inputs.mode }}
          WORKLOAD: ${{ inputs.workload }}
        run: action/profile profile "$MODE" "$WORKLOAD" >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        with:
          name: profile-${{ inputs.workload }}
          path: profile

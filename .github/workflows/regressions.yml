# memtrack's action, used on memtrack itself. To copy it, replace `./` with OWNER/memtrack@REF,
# the build step with your own, and leave out the input `memtrack`.
name: Heap and CPU regressions

on:
  push:
    branches: [main] # these runs leave the baseline
  pull_request:

permissions:
  contents: read
  actions: read
  pull-requests: write

jobs:
  compare:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: ./dev install test-cpu && ./dev build
      - uses: ./
        with:
          memtrack: build/bin/memtrack
          command: |
            for _ in $(seq 20); do
              build/bin/memtrack export tests/cli/data/format-1.trace --format jsonl >/dev/null
            done
          mode: both
          cpu-options: --user-only
          module: memtrack
          fail-on: |
            peak>=1MiB
            leaked>0
            count>=5%
            self>=3pp

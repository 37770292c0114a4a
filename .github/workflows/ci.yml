name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The other jobs' lists come from the checkout, so a new suite or cell needs no change here.
  plan:
    runs-on: ubuntu-24.04
    outputs:
      suites: ${{ steps.lists.outputs.suites }}
      vms: ${{ steps.lists.outputs.vms }}
      userlands: ${{ steps.lists.outputs.userlands }}
    steps:
      - uses: actions/checkout@v5
      - id: lists
        run: scripts/job-lists >>"$GITHUB_OUTPUT"

  lint:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 20
    steps:
      - name: Install what the actions below need
        run: apt-get update && apt-get install -y git ca-certificates bzip2
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v3
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE" && ./dev lint

  unit:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: debian:12
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - run: ./dev test unit sanitize

  static:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: debian:12
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - run: ./dev package
      - uses: actions/upload-artifact@v6
        with:
          name: memtrack-${{ runner.arch }}
          path: build-static/bin/memtrack

  bpf:
    needs: [plan, static]
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, ubuntu-26.04, ubuntu-26.04-arm]
        suite: ${{ fromJSON(needs.plan.outputs.suites) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          name: memtrack-${{ runner.arch }}
          path: prebuilt
      - run: scripts/test-prebuilt prebuilt/memtrack -L suite-${{ matrix.suite }}-cells

  # The tests that are not in the suite: commands, views and the harness itself.
  commands:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --privileged --init
    timeout-minutes: 30
    steps:
      - name: Install what the actions below need
        run: apt-get update && apt-get install -y git ca-certificates bzip2
      - uses: actions/checkout@v5
      # The newest Python comes from conda-forge.
      - uses: mamba-org/setup-micromamba@v3
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE" && ./dev test commands

  vm:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        cell: ${{ fromJSON(needs.plan.outputs.vms) }}
    runs-on: ubuntu-24.04
    # The guests run Debian 12's libraries, so the fixtures are compiled against those.
    container:
      image: debian:12
      options: --device /dev/kvm
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v5
      - run: ./dev install build test-suite test-matrix
      - run: matrix/run ${{ matrix.cell }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: cell-${{ matrix.cell }}
          path: build/matrix/results

  # memtrack's BPF programs, as three versions of clang make them, on four kernels.
  verify:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --device /dev/kvm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: ./dev install verify
      - run: matrix/verify --markdown "$GITHUB_STEP_SUMMARY"

  # The tests of memtrack-matrix itself.
  matrix-commands:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --device /dev/kvm --init
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: ./dev install test-suite test-matrix && ./dev build
      - run: ctest --test-dir build --output-on-failure --no-tests=error -R '^matrix\.(fault|commands|thorough)'

  userland:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        cell: ${{ fromJSON(needs.plan.outputs.userlands) }}
    runs-on: ubuntu-26.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: ./dev install build test-suite test-containers
      - run: matrix/run ${{ matrix.cell }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: cell-${{ matrix.cell }}
          path: build/matrix/results

  install:
    runs-on: ubuntu-26.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - run: ./dev install test-containers
      - run: scripts/check-install

  grid:
    needs: [vm, userland]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          pattern: cell-*
          merge-multiple: true
          path: results
      - run: matrix/grid results >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: grid
          path: results/grid.*

  # The one check to require. GitHub counts a skipped job as passed, so this one always runs.
  all-green:
    needs: [plan, lint, unit, static, bpf, commands, vm, verify, matrix-commands, userland, install, grid]
    if: always()
    runs-on: ubuntu-24.04
    steps:
      - env:
          NEEDS: ${{ toJSON(needs) }}
        run: jq -en 'env.NEEDS | fromjson | all(.result == "success")'

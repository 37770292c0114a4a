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
  lint:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 20
    steps:
      - name: Install what the actions below need
        run: apt-get update && apt-get install -y git ca-certificates bzip2
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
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
      - uses: actions/checkout@v4
      - run: ./dev test unit sanitize

  static:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: debian:12
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: ./dev package
      - uses: actions/upload-artifact@v4
        with:
          name: memtrack-${{ runner.arch }}
          path: build-static/bin/memtrack

  bpf:
    needs: static
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-22.04, ubuntu-24.04, ubuntu-24.04-arm, ubuntu-26.04, ubuntu-26.04-arm]
        suite: [c, cpp, rust, spawn, dlopen, rss, stack, regions, hostile]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: memtrack-${{ runner.arch }}
          path: prebuilt
      - run: scripts/test-prebuilt prebuilt/memtrack -L suite-${{ matrix.suite }}-cells

  # The tests that are not cells of the suite: commands, views and the harness itself.
  commands:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --privileged --init
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: ./dev test commands

  vm:
    strategy:
      fail-fast: false
      matrix:
        kernel: ["5.10", "6.1", "6.12", "7.x"]
        arch: [x86_64, aarch64]
    runs-on: ubuntu-24.04
    # The guests run Debian 12's libraries, so the fixtures are compiled against those.
    container:
      image: debian:12
      options: --device /dev/kvm
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
      - run: ./dev install build test
      - run: matrix/run ${{ matrix.kernel }}-${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: cell-${{ matrix.kernel }}-${{ matrix.arch }}
          path: build/matrix/results

  userland:
    strategy:
      fail-fast: false
      matrix:
        cell: [debian11, debian12, debian13]
    runs-on: ubuntu-26.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: ./dev install build test-suite test-containers
      - run: matrix/run ${{ matrix.cell }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: cell-${{ matrix.cell }}
          path: build/matrix/results

  install:
    runs-on: ubuntu-26.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: ./dev install test-containers
      - run: scripts/check-install

  grid:
    needs: [vm, userland]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: cell-*
          merge-multiple: true
          path: results
      - run: matrix/grid results >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: grid
          path: results/grid.*

  # The one check to require. GitHub counts a skipped job as passed, so this one always runs.
  all-green:
    needs: [lint, unit, static, bpf, commands, vm, userland, install, grid]
    if: always()
    runs-on: ubuntu-24.04
    steps:
      - env:
          NEEDS: ${{ toJSON(needs) }}
        run: jq -en 'env.NEEDS | fromjson | all(.result == "success")'

"""Runs the suite, other trackers and BPF objects on many kernels.

docs/reference/matrix.md is the manual.

The core is vm.boot(): boot this kernel, run this payload, and return what it wrote. The commands
(run, verify, grid and fetch) prepare payloads and judge the results.
"""

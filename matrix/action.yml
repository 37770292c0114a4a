name: BPF verifier matrix
description: Puts BPF programs to the verifiers of several kernels, as several compilers make them

inputs:
  files:
    description: BPF objects or C sources, one on each line. Globs are expanded.
    required: true
  cells:
    description: The kernels, such as "5.10-x86_64, 6.12-x86_64". By default, four from 5.10 to 7.x.
    default: ""
  clang:
    description: Versions of clang, such as "16, 19". By default, those on the runner.
    default: ""
  mcpu:
    description: Instruction sets, such as "v2, v3". By default, each compiler's own.
    default: ""
  cflags:
    description: Words for clang, one on each line
    default: ""
  set:
    description: Global variables as NAME=VALUE, one on each line
    default: ""
  baseline:
    description: The JSON of an earlier run. A program that now costs more fails the job.
    default: ""
  tolerance:
    description: By how many percent a cost may exceed the baseline
    default: ""
  json:
    description: Where to write the results
    default: verify.json

runs:
  using: composite
  steps:
    - name: Install QEMU and the tools that unpack kernels
      shell: bash
      run: '"$GITHUB_ACTION_PATH/../dev" install verify'

    - id: verify
      name: Verify
      shell: bash
      env:
        INPUT_FILES: ${{ inputs.files }}
        INPUT_CELLS: ${{ inputs.cells }}
        INPUT_CLANG: ${{ inputs.clang }}
        INPUT_MCPU: ${{ inputs.mcpu }}
        INPUT_CFLAGS: ${{ inputs.cflags }}
        INPUT_SET: ${{ inputs.set }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_TOLERANCE: ${{ inputs.tolerance }}
        INPUT_JSON: ${{ inputs.json }}
      run: '"$GITHUB_ACTION_PATH/action-step"'

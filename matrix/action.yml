name: BPF verifier matrix
description: Puts BPF programs to the verifiers of several kernels, and runs your tests on them

inputs:
  files:
    description: BPF objects or C sources, one on each line. Globs are expanded.
    default: ""
  config:
    description: The TOML file of the project's settings. Without files, all that it names are checked.
    default: ""
  exec:
    description: A command to run with bash on each kernel. The workspace is in /payload/files, and JUnit files go in /results.
    default: ""
  guest-packages:
    description: Debian packages that the command needs, such as "python3-pytest, bpftool"
    default: ""
  guest-release:
    description: The release of Debian that the command runs in. By default, bookworm.
    default: ""
  cells-file:
    description: A file of cells of your own, which the input cells can then name
    default: ""
  cells:
    description: The kernels, such as "5.10-x86_64, 6.12-x86_64". exec needs them; otherwise the default is four, from 5.10 to 7.x.
    default: ""
  clang:
    description: Versions of clang, such as "16, 19". By default, those on a Debian runner, and otherwise 19.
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
  junit:
    description: Where to write the verdicts as JUnit XML
    default: ""

runs:
  using: composite
  steps:
    - id: verify
      name: Verify and test
      shell: bash
      env:
        INPUT_FILES: ${{ inputs.files }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_EXEC: ${{ inputs.exec }}
        INPUT_GUEST_PACKAGES: ${{ inputs.guest-packages }}
        INPUT_GUEST_RELEASE: ${{ inputs.guest-release }}
        INPUT_CELLS_FILE: ${{ inputs.cells-file }}
        INPUT_CELLS: ${{ inputs.cells }}
        INPUT_CLANG: ${{ inputs.clang }}
        INPUT_MCPU: ${{ inputs.mcpu }}
        INPUT_CFLAGS: ${{ inputs.cflags }}
        INPUT_SET: ${{ inputs.set }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_TOLERANCE: ${{ inputs.tolerance }}
        INPUT_JSON: ${{ inputs.json }}
        INPUT_JUNIT: ${{ inputs.junit }}
      run: '"$GITHUB_ACTION_PATH/action-step"'

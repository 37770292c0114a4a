name: memtrack
description: Record a command's heap or CPU profile, compare it with the main branch's, and gate on the change.

inputs:
  command:
    description: What to record, run with bash -eo pipefail, once for each mode. If it is a script, its shell is recorded too; use module to leave that out.
    required: true
  mode:
    description: heap, cpu or both. With both, rules on self and samples go to the CPU profile.
    default: heap
  fail-on:
    description: Rules that fail the step, one a line, such as peak>=1MiB, region:peak>=1MiB or self>=3pp.
    default: ""
  runs:
    description: How many times to record the command. With several, a rule fails only on a change that stands out from their spread. If empty, it is recorded once, and a threaded program's peak only gets a warning.
    default: ""
  name:
    description: Tells this use of the action from others in the repository. The artifact is memtrack-NAME.
    default: default
  module:
    description: Count only stacks with a frame in this program or library.
    default: ""
  region:
    description: Record regions, and count only this one.
    default: ""
  suppressions:
    description: A file of leak:PATTERN lines.
    default: ""
  record-options:
    description: Further options for memtrack record, such as --leak-check or --pytest, split at white space.
    default: ""
  cpu-options:
    description: Further options for memtrack cpu, split at white space.
    default: ""
  baseline-branch:
    description: The branch whose runs are baselines. The run of the merge base is taken, or else the latest. Forks' branches never count.
    default: ${{ github.base_ref || github.event.repository.default_branch }}
  comment:
    description: Whether to post the result on the pull request.
    default: "true"
  sudo:
    description: Whether to record through sudo, which the BPF engine and perf need.
    default: "true"
  memtrack:
    description: The path of a memtrack to use, instead of building one. On a runner that is not Debian, the build needs podman or Docker.
    default: ""
  token:
    description: Needs to read actions and contents, and to write pull requests for the comment. The command does not get it.
    default: ${{ github.token }}

outputs:
  folder:
    description: Holds comment.md, the traces, the flame graphs and the HTML reports.
    value: ${{ steps.measure.outputs.folder }}
  status:
    description: 0 if the rules passed, 1 if one failed, 2 if they could not be judged.
    value: ${{ steps.compare.outputs.status }}

runs:
  using: composite
  steps:
    - id: measure
      name: Record
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_RUNS: ${{ inputs.runs }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_REGION: ${{ inputs.region }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_RECORD_OPTIONS: ${{ inputs.record-options }}
        INPUT_CPU_OPTIONS: ${{ inputs.cpu-options }}
        INPUT_SUDO: ${{ inputs.sudo }}
        INPUT_MEMTRACK: ${{ inputs.memtrack }}
      run: '"$GITHUB_ACTION_PATH/action/run" record'

    # A step of its own, so that the recorded command does not inherit the token.
    - id: compare
      name: Compare with the baseline
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_RUNS: ${{ inputs.runs }}
        INPUT_MODULE: ${{ inputs.module }}
        INPUT_REGION: ${{ inputs.region }}
        INPUT_SUPPRESSIONS: ${{ inputs.suppressions }}
        INPUT_BASELINE_BRANCH: ${{ inputs.baseline-branch }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_MEMTRACK: ${{ inputs.memtrack }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
      run: '"$GITHUB_ACTION_PATH/action/run" compare'

    - name: Upload the traces, graphs and comment
      uses: actions/upload-artifact@v6
      with:
        name: ${{ steps.measure.outputs.artifact }}
        path: ${{ steps.measure.outputs.folder }}
        overwrite: true

    - name: Gate
      shell: bash
      env:
        INPUT_NAME: ${{ inputs.name }}
      run: '"$GITHUB_ACTION_PATH/action/run" gate'

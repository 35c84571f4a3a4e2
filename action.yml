name: tfbench
description: Fail a pull request that makes a TensorFlow or Keras model slower, or track its speed every night.

inputs:
  selector:
    description: What to time, such as bench.py.
    required: true
  base:
    description: The revision to compare with. By default, what the pull request or push started from.
    default: ""
  history:
    description: A branch, such as `speed`. With it, the action runs `tfbench track` and pushes that branch.
    default: ""
  threshold:
    description: The smallest slowdown that matters. By default 5%, or 2% with a `history`.
    default: ""
  budget:
    description: When to stop adding pairs. By default 10m, or 1h with a `history`.
    default: ""
  arguments:
    description: More flags for `tfbench ab` or `tfbench track`, quoted as in a shell.
    default: ""
  inconclusive:
    description: Whether an inconclusive comparison should `fail` or `pass`.
    default: fail
  comment:
    description: Whether to keep one comment on the pull request up to date.
    default: "true"
  install:
    description: Whether to install tfbench into the current Python.
    default: "true"
  working-directory:
    description: Where the selector is.
    default: .
  artifact:
    description: The name of the uploaded report. Each use of the action in a run needs its own.
    default: tfbench-report
  token:
    description: For fetching, for the comment, and for pushing the history.
    default: ${{ github.token }}

outputs:
  verdict:
    description: The worst verdict, or the `outcome` of `track`. It is `error` if there was none.
    value: ${{ steps.measure.outputs.verdict }}
  report:
    description: The folder with report.html, comment.md and verdicts.json.
    value: ${{ steps.measure.outputs.report }}

runs:
  using: composite
  steps:
    - if: inputs.install == 'true'
      shell: bash
      run: |
        extra=$(python -c 'from importlib.util import find_spec; print("[tensorflow]" * (not find_spec("tensorflow")))')
        python -m pip list --format=freeze | grep -iE '^(tensorflow|keras|tf.keras|jax|torch|numpy|protobuf|ml.dtypes|h5py|wrapt)[a-z_-]*==' > "$RUNNER_TEMP/tfbench-held.txt" || true
        PIP_CONSTRAINT="$RUNNER_TEMP/tfbench-held.txt ${PIP_CONSTRAINT:-}" python -m pip install --quiet "$GITHUB_ACTION_PATH$extra"
    - id: fetch
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GATE_TOKEN: ${{ inputs.token }}
        GATE_BASE: ${{ inputs.base }}
        GATE_HISTORY: ${{ inputs.history }}
      run: python "$GITHUB_ACTION_PATH/action/repository.py" fetch
    # This step runs the pull request's code, so it does not get the token.
    - id: measure
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GATE_SELECTOR: ${{ inputs.selector }}
        GATE_BASE: ${{ steps.fetch.outputs.base }}
        GATE_HISTORY: ${{ inputs.history }}
        GATE_THRESHOLD: ${{ inputs.threshold }}
        GATE_BUDGET: ${{ inputs.budget }}
        GATE_ARGUMENTS: ${{ inputs.arguments }}
        GATE_INCONCLUSIVE: ${{ inputs.inconclusive }}
      run: python "$GITHUB_ACTION_PATH/action/measure.py"
    - if: inputs.comment == 'true' && github.event.pull_request.number
      shell: bash
      env:
        GATE_TOKEN: ${{ inputs.token }}
        GATE_NUMBER: ${{ github.event.pull_request.number }}
        GATE_NAME: ${{ inputs.artifact }}
        GATE_REPORT: ${{ steps.measure.outputs.report }}
      run: python "$GITHUB_ACTION_PATH/action/comment.py"
    - uses: actions/upload-artifact@v6
      continue-on-error: true
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.measure.outputs.report }}
    - if: inputs.history != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GATE_TOKEN: ${{ inputs.token }}
        GATE_HISTORY: ${{ inputs.history }}
      run: python "$GITHUB_ACTION_PATH/action/repository.py" push
    - shell: bash
      env:
        GATE_CODE: ${{ steps.measure.outputs.code }}
      run: exit "${GATE_CODE:-3}"

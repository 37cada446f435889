# For GitHub Actions, in the zoo's own repository: .github/workflows/nightly.yml
#
# Set the repository's variable TPU_BENCH_GIT to the Git URL of tpu-bench, with @TAG to pin it. In the zoo's root config:
#
#   baseline: accepted
#   strict: true
#   toolchains:
#     pinned: {pip: [onnxruntime==1.26.0]}
#
# Start it once by hand with `first_night`. A pull request that moves the pin is then timed in turns with the old one.
# To accept a slower result or a removed model, download the job's artifact, and commit the file that this writes:
#
#   tpu-bench accept MODEL --from ARTIFACT/runs --why "..."
name: nightly
on:
  schedule: [{cron: "0 1 * * *"}]
  pull_request:
  workflow_dispatch:
    inputs:
      first_night: {type: boolean, description: "Begin a history, and accept what is measured"}
permissions: {contents: read}
concurrency: nightly-${{ github.ref }}
env:
  TPU_BENCH_GIT: ${{ vars.TPU_BENCH_GIT }}
  TPU_BENCH_CACHE: ${{ github.workspace }}/.cache
  # The builds and the history; the databases and references; the toolchains and downloads.
  KEPT: |
    output
    data
    .cache
defaults:
  run: {shell: bash}
jobs:
  measure:
    runs-on: [self-hosted, linux]
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4  # which deletes all that is not committed
      - uses: actions/cache/restore@v4
        id: restore
        with:
          path: ${{ env.KEPT }}
          key: tpu-bench-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: tpu-bench-
          fail-on-cache-miss: ${{ !inputs.first_night }}  # a lost history must not pass as a first night
      - name: Install
        run: python3 -m venv .venv && .venv/bin/pip install "tpu-bench[report] @ git+$TPU_BENCH_GIT"
      - name: Measure
        timeout-minutes: 210  # so that the steps below still run
        run: |
          status=0
          .venv/bin/tpu-bench run --full --toolchain pinned --timeout 1800 || status=$?
          # Drop this line while no case is scored: a stage with nothing to do is no pass.
          .venv/bin/tpu-bench precision --full --toolchain pinned --timeout 1800 || status=$?
          exit "$status"
      - name: Report
        if: ${{ !cancelled() }}
        run: |
          .venv/bin/tpu-bench report --junit output/results.xml --html output/report.html \
            --markdown >>"$GITHUB_STEP_SUMMARY"
          .venv/bin/tpu-bench clean --history 730
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-${{ github.run_attempt }}
          path: |
            output/runs
            output/results.xml
            output/report.html
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.restore.outcome == 'success' && github.event_name != 'pull_request' }}
        with:
          path: ${{ env.KEPT }}
          key: tpu-bench-${{ github.run_id }}-${{ github.run_attempt }}

# A nightly job for GitHub Actions, in the zoo's own repository: .github/workflows/nightly.yml
#
# Set the repository's variable TPU_BENCH_GIT to the Git URL of tpu-bench, with @TAG to pin it.
# The baseline is the folder baseline/. To make or to move it, put a good night's shard-* artifacts there and commit.
# Timings compare only on the same kind of machine, so give the runners one.
name: nightly
on:
  schedule: [{cron: "0 1 * * *"}]
  workflow_dispatch:
env:
  TPU_BENCH_GIT: ${{ vars.TPU_BENCH_GIT }}
defaults:
  run: {shell: bash}
jobs:
  measure:
    runs-on: [self-hosted, linux]
    strategy:
      fail-fast: false
      matrix: {shard: [1, 2, 3]}
    env:
      SHARD: ${{ matrix.shard }}/3
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: python3 -m venv .venv && .venv/bin/pip install "tpu-bench @ git+$TPU_BENCH_GIT"
      - name: Measure
        run: |
          flags=(--full --shard "$SHARD" --group "$GITHUB_RUN_ID")
          [ ! -d baseline ] || flags+=(--baseline baseline --balance-by baseline)
          status=0
          .venv/bin/tpu-bench run "${flags[@]}" || status=$?
          .venv/bin/tpu-bench precision "${flags[@]}" || status=$?
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: "shard-${{ matrix.shard }}", path: output/runs}
  judge:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - name: Install
        run: python3 -m venv .venv && .venv/bin/pip install "tpu-bench[report] @ git+$TPU_BENCH_GIT"
      - uses: actions/download-artifact@v4
        with: {pattern: shard-*, path: tonight}
      - name: Judge
        run: >
          .venv/bin/tpu-bench report tonight --exit-code --junit results.xml --html report.html
          --markdown >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: |
            results.xml
            report.html

# A training job, once alone and once data-parallel. The data is the UCI handwritten digits, which scikit-learn carries.
name: digits
tags: [training]
runs_on: cpu
requires: [{package: scikit-learn, how: pip install scikit-learn}]
trainers: 4
run_env: [OPENBLAS_NUM_THREADS=1]

commands:
  run:
    - name: alone
      command: [$(python), $(home)/train.py, 0]
      outputs: [trainerstand.log]
      prec: FP64
      metrics:
        final_loss: {series: learning/loss, file: metrics.jsonl}
        avg_step_time: {series: perf/step_time_seconds, file: metrics.jsonl, unit: s}
        avg_tflops: {series: perf/per_device_tflops_per_sec, file: metrics.jsonl}
    - name: cluster
      command: [$(python), $(home)/train.py, $(trainers)]
      needs: [alone]
      prec: FP64
      metrics:
        loss_error: {parity: Loss, trainers: $(trainers)}
        test_loss_error: {parity: Test Loss, trainers: $(trainers), per_trainer: true}

# The two bounds on speed are loose enough for any machine.
expect:
  - {metric: final_loss, below: 0.3}
  - {metric: avg_step_time, below: 0.1}
  - {metric: avg_tflops, above: 1.0e-5}
  - {metric: loss_error, at_most: 1.0e-6}
  - {metric: test_loss_error, at_most: 1.0e-6}

"""The names of the `monitoring` events that the engine records."""

ENGINE_START = "/tpu_bench/engine/start"
STEP_START = "/tpu_bench/step/start"
STEP_PROGRESS = "/tpu_bench/step/progress"
STEP_SPAN = "/tpu_bench/step/span"
STEP_DURATION = "/tpu_bench/step/duration"
STEP_END = "/tpu_bench/step/end"
ENGINE_END = "/tpu_bench/engine/end"

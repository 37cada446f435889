"""No GPU is at hand, so this covers the ways of not having one, FP16 conversion, and NVML through a stand-in."""

import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import toy
from tpu_bench.backends.onnxruntime.build import convert_to_fp16
from tpu_bench.backends.onnxruntime.nvml import Gpu
from tpu_bench.backends.onnxruntime.session import Session
from tpu_bench.errors import BenchError
from tpu_bench.models.session import example_inputs, ran_as


@pytest.mark.thorough
def test_a_missing_provider_is_an_error_with_the_swap_and_the_other_targets_go_on(zoo):
    toy.add_case(zoo)
    error = zoo.error("run", "-t", "cuda,cpu")
    assert "has no CUDAExecutionProvider" in error and "pip install 'onnxruntime-gpu" in error
    assert [(row["target"], row["status"]) for row in zoo.table()] == [("cpu", "ok"), ("N/A", "failed")]


def test_a_provider_that_leaves_the_work_to_the_cpu_is_an_error(zoo):
    toy.add_case(zoo)
    # Every stock build has this one. It loads without complaint, and takes no operator.
    error = zoo.error("run", "-t", "AzureExecutionProvider", code=1)
    assert "AzureExecutionProvider left Conv, Gemm to the CPU" in error


def test_doctor_notices_two_builds_of_onnx_runtime(zoo):
    zoo.write("site/onnxruntime_gpu-1.20.0.dist-info/METADATA", "Name: onnxruntime-gpu\nVersion: 1.20.0\n")
    zoo.env["PYTHONPATH"] = str(zoo.root / "site")
    assert "onnxruntime-gpu 1.20.0 overwrite each other" in zoo.run("doctor").stdout


def test_fp16_keeps_fp32_inputs_and_is_not_believed_where_it_runs_in_fp32(tmp_path):
    full, half = str(toy.save_model(tmp_path / "full.onnx", shape=(1, 3, 16, 16))), str(tmp_path / "half.onnx")
    convert_to_fp16(full, half)
    assert {tensor.data_type for tensor in onnx.load(half).graph.initializer} == {onnx.TensorProto.FLOAT16}
    sessions = Session(full), Session(half)
    exact, rough = (session.infer(example_inputs(session.inputs))[0] for session in sessions)
    assert rough.dtype == np.float32 and np.abs(exact - rough).max() < 1e-2
    with pytest.raises(BenchError, match="FP16 was asked for, but the runtime ran the model in FP32"):
        ran_as(sessions[0], "FP16")


def test_power_is_the_energy_over_the_time_and_memory_is_this_process_on_the_visible_device(monkeypatch):
    asked = []
    nvml = SimpleNamespace(
        NVMLError=OSError,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByIndex=lambda index: asked.append(index) or "handle",
        nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(used=5 << 30),
        nvmlDeviceGetTotalEnergyConsumption=lambda _: time.perf_counter() * 250_000,  # mJ
        nvmlDeviceGetComputeRunningProcesses=lambda _: [
            SimpleNamespace(pid=pid, usedGpuMemory=size << 20) for pid, size in ((1, 9000), (os.getpid(), 700))
        ],
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "3,5"})
    with Gpu(1).metering() as metrics:
        time.sleep(0.5)
    assert asked == [5] and metrics["device_memory"].value == 700
    assert metrics["power"].value == pytest.approx(250, rel=0.2)

"""No GPU is at hand, so this covers the ways of not having one, FP16 conversion, and stand-ins for CUDA and NVML."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import toy
from support import wait_for
from tpu_bench.backends.onnxruntime.build import convert_to_fp16
from tpu_bench.errors import BenchError
from tpu_bench.models.session import example_inputs, ran_as, with_provenance
from tpu_bench.results.record import Record
from tpu_bench.runtimes.devices import numbered_device
from tpu_bench.runtimes.onnxruntime import nvml
from tpu_bench.runtimes.onnxruntime.session import Session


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
    full, half = toy.save_model(tmp_path / "full.onnx", shape=(1, 3, 16, 16)), tmp_path / "half.onnx"
    convert_to_fp16(full, half)
    assert {tensor.data_type for tensor in onnx.load(half).graph.initializer} == {onnx.TensorProto.FLOAT16}
    sessions = Session(str(full)), Session(str(half))
    exact, rough = (session.infer(example_inputs(session.inputs))[0] for session in sessions)
    assert rough.dtype == np.float32 and np.abs(exact - rough).max() < 1e-2
    with pytest.raises(BenchError, match="FP16 was asked for, but the runtime ran the model in FP32"):
        ran_as(sessions[0], "FP16")


@pytest.fixture
def on_provider(tmp_path, monkeypatch):
    """Return a function that runs the toy model on the CPU, and credits its nodes to other providers in the profile."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
    real = onnxruntime.InferenceSession

    def run(name, options={}, prec="FP32", device="0", placed={}):  # noqa: B006
        told = {}

        class StandIn(real):
            def __init__(self, artifact, settings, providers, **keywords):
                told.update((each.removesuffix("ExecutionProvider"), given) for each, given in providers)
                settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
                super().__init__(artifact, settings, ["CPUExecutionProvider"], **keywords)

            def get_providers(self):
                return [f"{each}ExecutionProvider" for each in (*told, "CPU")]

            def end_profiling(self):
                file = Path(super().end_profiling())
                events = json.loads(file.read_text())
                for args in (event["args"] for event in events if "provider" in event.get("args", {})):
                    args["provider"] = f"{placed.get(args['op_name'], name)}ExecutionProvider"
                file.write_text(json.dumps(events))
                return str(file)

        monkeypatch.setattr(onnxruntime, "InferenceSession", StandIn)
        os.environ["TPU_BENCH_DEVICE"] = device
        model = toy.save_model(tmp_path / f"{prec}.onnx", shape=(1, 3, 16, 16))
        session = Session(str(model), f"{name}ExecutionProvider", options)
        session.infer(example_inputs(session.inputs))
        return told, session

    return run


def test_each_node_that_falls_back_is_logged_and_counted_in_the_row(on_provider, capsys):
    _, session = on_provider("Tensorrt", placed={"Gemm": "CUDA", "Flatten": "CPU", "GlobalAveragePool": "CPU"})
    note = with_provenance(Record("stats", "toy", "toy", "trt", "FP32"), session).note
    assert note == "2 nodes fell back to CPU: 1 GlobalAveragePool, 1 Flatten; 1 node fell back to CUDA: 1 Gemm"
    assert capsys.readouterr().out.count("fell back to") == 3


@pytest.mark.parametrize("name", ["CUDA", "Tensorrt", "ROCM", "MIGraphX", "CANN", "Dml", "QNN"])
def test_a_provider_gets_the_granted_device(on_provider, name):
    told, session = on_provider(name, device="2")
    assert {options["device_id"] for options in told.values()} == {"2"} and not session.notes


def test_openvino_gets_the_granted_device_in_its_name(on_provider):
    told, session = on_provider("OpenVINO", {"device_type": "GPU"}, device="1")
    assert told["OpenVINO"] == {"device_type": "GPU.1", "precision": "FP32"} and not session.notes
    assert [numbered_device(*each) for each in (("GPU", "0"), ("GPU.2", "1"), ("CPU", "1"))] == ["GPU", "GPU.2", "CPU"]


@pytest.mark.parametrize(
    ("name", "options", "note"),
    [
        ("Xnnpack", {}, "--devices 1 was not applied: XnnpackExecutionProvider takes no device number"),
        ("CUDA", {"device_id": "3"}, "--devices 1 was not applied: the target's options name device 3"),
        ("CUDA", {"use_tf32": "1"}, "with use_tf32, products keep only 10"),
        ("Dml", {"no_such_setting": "1"}, "the target's option 'no_such_setting' seems unknown"),
    ],
)
def test_what_a_provider_is_not_doing_as_asked_is_a_note(on_provider, name, options, note):
    (found,) = on_provider(name, options, device="1")[1].notes
    assert found.startswith(note)


@pytest.mark.parametrize(
    ("name", "option", "value", "prec"),
    [
        ("Tensorrt", "trt_fp16_enable", "True", "FP32"),
        ("Tensorrt", "trt_fp16_enable", "false", "FP16"),
        ("Tensorrt", "trt_int8_enable", "true", "FP16"),
        ("Tensorrt", "trt_bf16_enable", "true", "FP32"),
        ("MIGraphX", "migraphx_fp16_enable", "1", "FP32"),
    ],
)
def test_an_option_that_changes_a_rows_precision_is_refused(on_provider, name, option, value, prec):
    with pytest.raises(BenchError, match=f"with `{option}: {value}`, the row would say {prec} and be wrong"):
        on_provider(name, {option: value}, prec)


def test_tensorrt_is_told_of_fp16_for_that_variant_alone(on_provider):
    flags = [on_provider("Tensorrt", prec=prec)[0]["Tensorrt"].get("trt_fp16_enable") for prec in ("FP32", "FP16")]
    assert flags == [None, "true"]


@pytest.mark.parametrize("has_counter", [True, False])
def test_power_is_the_mean_however_coarse_the_counter_and_memory_is_this_process(monkeypatch, has_counter):
    asked, polls = [], []

    def energy(_):
        """Each call takes 10 ms of a made-up clock. The card draws 250 W, and its counter moves every 100 ms."""
        polls.append(None)
        if not has_counter:
            raise OSError("Not Supported")
        return 10**9 + (len(polls) + 7) // 10 * 25_000  # mJ

    library = SimpleNamespace(
        NVMLError=OSError,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByIndex=lambda index: asked.append(index) or "handle",
        nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(used=5 << 30),
        nvmlDeviceGetTotalEnergyConsumption=energy,
        nvmlDeviceGetPowerUsage=lambda _: 250_000,  # mW
        nvmlDeviceGetComputeRunningProcesses=lambda _: [
            SimpleNamespace(pid=pid, usedGpuMemory=size << 20) for pid, size in ((1, 9000), (os.getpid(), 700))
        ],
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "3,5"})
    monkeypatch.setattr(nvml, "time", SimpleNamespace(perf_counter=lambda: len(polls) / 100))
    with nvml.Gpu(1).metering() as metrics:
        wait_for(lambda: len(polls) > 25)
    assert asked == [5] and metrics["device_memory"].value == 700
    assert metrics["power"].value == pytest.approx(250)

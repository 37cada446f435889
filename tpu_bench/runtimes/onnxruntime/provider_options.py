"""What each execution provider must be told, so that it works on the chosen device and in the row's precision."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tpu_bench.errors import InputError
from tpu_bench.runtimes.devices import numbered_device

CPU_PROVIDER, CUDA, TENSORRT, OPENVINO = (
    f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt", "OpenVINO")
)
GPUS = ("CUDA", "Tensorrt", "NvTensorRT", "ROCM", "MIGraphX")
REFUSE_UNKNOWN_OPTIONS = (*GPUS, "CANN", "OpenVINO")
_TAKE_DEVICE_ID = (*GPUS, "CANN", "Dml", "QNN")
_OFF = ("", "0", "false")
_LOWER_PRECISION = re.compile("(?=.*enable).*?(fp16|bf16|bfloat16|fp8|int8|fast_math)", re.IGNORECASE)


def unwanted_optimisers(prec: str, keeps_float: bool) -> list[str]:
    """The first turns a quantised product with a float bias into a float one. The second quantises a float layer."""
    return ["MatMulAddFusion", *["WeightBiasQuantization"] * keeps_float] if prec == "INT8" else []


def provider_list(
    provider: str, options: Mapping[str, str], device: str, prec: str
) -> list[tuple[str, dict[str, str]]]:
    """Return the providers in their order, with their options. The user's own win."""
    ours, kind = {}, options.get("device_type", "")
    cuda = {"device_id": device, "use_tf32": "0"}  # TF32 keeps only 10 bits, which is no FP32
    if provider == OPENVINO and kind in ("GPU", "NPU"):
        options = {**options, "device_type": numbered_device(kind, device)}
    elif provider.startswith(_TAKE_DEVICE_ID):
        if not device.isdecimal():
            raise InputError(f"the target's option 'device_id' takes a device's number, not {device!r}")
        ours = cuda if provider == CUDA else {"device_id": device}
    if provider == OPENVINO and re.fullmatch(r"[GN]PU(\.\d+)?", kind):
        ours["precision"] = prec  # those default to FP16
    if provider == TENSORRT and prec == "FP16":
        ours["trt_fp16_enable"] = "true"  # or it works an FP16 graph out in FP32
    return [(provider, ours | dict(options)), *([(CUDA, cuda)] if provider == TENSORRT else [])]


def caveats(provider: str, options: Mapping[str, str], granted: str, prec: str) -> list[str]:
    """Return the row's notes, given what the provider is told."""
    notes = []
    told = options.get("device_id") or options.get("device_type", "").partition(".")[2]
    if provider != CPU_PROVIDER and granted not in ("0", told):
        cause = f"the target's options name device {told}" if told else f"{provider} takes no device number"
        notes.append(f"--devices {granted} was not applied: {cause}")
    if prec == "FP32" and options.get("use_tf32", "").lower() not in _OFF:
        notes.append("with use_tf32, products keep only 10 of FP32's 23 bits")
    return notes


def refuse_precision(provider: str, options: Mapping[str, str], env: Mapping[str, str], prec: str) -> None:
    """Refuse an option under which a variant would not run in its precision. A fused graph does not show that."""
    if provider.startswith("MIGraphX"):
        options = {**options, **{name: value for name, value in env.items() if name.startswith("ORT_MIGRAPHX_")}}
    for name, value in options.items():
        is_on, lower = value.lower() not in _OFF, _LOWER_PRECISION.match(name)
        if (
            (lower and is_on and lower[1].upper() != prec)
            or (name == "trt_fp16_enable" and not is_on and prec == "FP16")
            or (name in ("precision", "device_type") and value.endswith("FP16") and prec != "FP16")
        ):
            message = f"with `{name}: {value}`, the row would say {prec} and be wrong"
            raise InputError(f"{message}; remove that, and let `precisions` choose")

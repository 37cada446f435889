"""Names devices as OpenVINO does, by itself or as a provider of ONNX Runtime."""

OPENVINO_HINTS = {"FP16": "f16", "BF16": "bf16"}


def numbered_device(kind: str, number: str) -> str:
    """A machine's only GPU has no number, and `GPU` is always the first."""
    return f"{kind}.{number}" if number.isdigit() and number != "0" and kind != "CPU" and "." not in kind else kind

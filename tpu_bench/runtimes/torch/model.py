"""A PyTorch module, with the inputs that it takes."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tpu_bench.errors import BenchError, InputError
from tpu_bench.runtimes.declared import Declared
from tpu_bench.runtimes.framework import (
    NARROWEST_FIRST,
    FrameworkModel,
    Work,
    holds_quantised_weights,
    named_outputs,
    precision_name,
    seed,
)
from tpu_bench.runtimes.session import Arrays
from tpu_bench.system.redaction import shorten

DTYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16, "FP64": torch.float64}
_OPSET = 18  # the exporter's own; IREE and OpenVINO read it too


class TorchModel(FrameworkModel):
    def __init__(self, module: Any, inputs: Sequence[Declared], call: Callable[..., Any] | None = None) -> None:
        """`call` takes the inputs in their order, if the module itself does not."""
        self.module, self.inputs, self.call = module.eval(), inputs, call or module
        self.device = torch.device("cpu")
        self.float_type = torch.bfloat16 if self.precision() == "BF16" else None  # that float inputs are cast to

    def precision(self) -> str:
        found = {precision_name(each.dtype) for each in self._tensors() if _is_a_weight(each)}
        return next((each for each in NARROWEST_FIRST if each in found), "FP32")

    def _tensors(self) -> list[Any]:
        return [x for _, each in named_outputs(self.module.state_dict(), torch.is_tensor) for x in _parts(each)]

    def tensors(self, arrays: Arrays) -> list[Any]:
        made = (torch.tensor(array, device=self.device) for array in arrays)
        return [each.to(self.float_type) if self.float_type and each.is_floating_point() else each for each in made]

    def run(self, arrays: Arrays) -> dict[str, NDArray[Any]]:
        seed()
        torch.manual_seed(0)
        with torch.no_grad():
            return as_arrays(self.call(*self.tensors(arrays)))

    def work(self, arrays: Arrays) -> Work:
        from tpu_bench.runtimes.torch.counting import count  # it imports PyTorch's compiler

        return count(self.call, self.tensors(arrays))

    def weights(self) -> Iterable[NDArray[Any]]:
        unique = {(each.data_ptr(), each.shape): each for each in self._tensors() if each.layout == torch.strided}
        plain = (each.int_repr() if each.is_quantized else each for each in unique.values() if each.numel())
        return (each.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy() for each in plain)

    def export(self, arrays: Arrays, open_axes: Sequence[Sequence[int]], outputs: list[str], file: str) -> list[int]:
        dynamic = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) or None for axes in open_axes)
        with torch.no_grad(), _with_the_exporters_reason():
            converted = torch.onnx.export(
                _Flat(self).eval(),
                tuple(self.tensors(arrays)),
                file,
                input_names=[each.name for each in self.inputs],
                output_names=outputs,
                opset_version=_OPSET,
                dynamic_shapes=(dynamic,) if any(dynamic) else None,
                dynamo=True,
                external_data=True,
            )
        ranges = converted.exported_program.range_constraints.values()
        return [int(end) for each in ranges for end in (each.lower, each.upper) if end.is_Integer]


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes tensors and gives tensors, as an ONNX graph does."""

    def __init__(self, model: TorchModel) -> None:
        super().__init__()
        self.module, self._calls = model.module, [model.call]

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(each for _, each in named_outputs(self._calls[0](*tensors), torch.is_tensor))


@contextmanager
def _with_the_exporters_reason() -> Iterator[None]:
    """Its own message is a page of advice."""
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        traceback.print_exc()
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise BenchError(f"PyTorch cannot convert it to ONNX: {shorten(reason, 300)}") from error


def _parts(tensor: Any) -> list[Any]:
    """A quantising library's tensor says that it is float, and holds integers and scales."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    return [each for name in tensor.__tensor_flatten__()[0] for each in _parts(getattr(tensor, name))]


def _is_a_weight(tensor: Any) -> bool:
    if tensor.dtype in (torch.int8, torch.uint8):
        return holds_quantised_weights(as_array(tensor))
    return bool(tensor.ndim > 1 and (tensor.is_quantized or tensor.is_floating_point()))


def as_array(tensor: Any) -> NDArray[Any]:
    """NumPy has no BF16."""
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach().cpu()
    return np.asarray((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())


def as_arrays(result: Any) -> dict[str, NDArray[Any]]:
    if not (arrays := {name: as_array(each) for name, each in named_outputs(result, torch.is_tensor)}):
        raise InputError(f"the model returns no tensor, but {type(result).__name__}")
    return arrays

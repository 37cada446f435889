"""Serves one bmodel over standard input and output: runtime.py (sail DEVICE | simulator CHIP) BMODEL

It runs in the vendor's Python, on a board or in the compiler's environment, so it imports nothing of tpu-bench.
"""

from __future__ import annotations

import importlib
import io
import json
import os
import sys
from typing import IO, Any

import numpy as np

READY = b"bmodel ready "
# CV186X shares the simulator of BM1688.
_SIMULATED_AS = {"cv186x": "bm1688"}
_SAIL_TYPES = ("float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "uint32")


def send(stream: IO[bytes], arrays: Any) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    stream.write(buffer.tell().to_bytes(8, "big") + buffer.getvalue())
    stream.flush()


def receive(stream: IO[bytes]) -> list[Any] | None:
    """Return None once the other side is gone."""
    size = int.from_bytes(stream.read(8), "big")
    if not size or len(content := stream.read(size)) < size:
        return None
    with np.load(io.BytesIO(content)) as archive:
        return [archive[f"arr_{index}"] for index in range(len(archive.files))]


def _tensor(name: str, shape: Any, dtype: str, scale: float, zero_point: int, is_input: bool) -> list[Any]:
    """The vendor multiplies an input by its scale, and tpu-bench divides."""
    if dtype not in ("int8", "uint8") or not scale:
        scale, zero_point = 1.0, 0
    return [name, [int(size) for size in shape], dtype, 1 / scale if is_input else scale, zero_point]


class Sail:
    def __init__(self, device: str, bmodel: str) -> None:
        sail = importlib.import_module("sophon.sail")
        engine = self._engine = sail.Engine(bmodel, int(device), sail.IOMode.SYSIO)
        graph = self._graph = engine.get_graph_names()[0]
        names = {getattr(sail.Dtype, f"BM_{name.upper()}", None): name for name in _SAIL_TYPES}
        self.description: dict[str, Any] = {"tools": {"sophon.sail": str(getattr(sail, "__version__", "unknown"))}}
        self._tensors: dict[str, dict[str, Any]] = {}
        for side in ("input", "output"):
            self.description[f"{side}s"], self._tensors[side] = [], {}
            for name in getattr(engine, f"get_{side}_names")(graph):
                shape, dtype, scale = (
                    getattr(engine, f"get_{side}_{fact}")(graph, name) for fact in ("shape", "dtype", "scale")
                )
                self.description[f"{side}s"].append(_tensor(name, shape, names[dtype], scale, 0, side == "input"))
                self._tensors[side][name] = sail.Tensor(engine.get_handle(), shape, dtype, True, True)

    def infer(self, arrays: list[Any]) -> list[Any]:
        for index, tensor in enumerate(self._tensors["input"].values()):
            tensor.update_data(arrays[index].view(np.uint16) if arrays[index].dtype == np.float16 else arrays[index])
        self._engine.process(self._graph, self._tensors["input"], self._tensors["output"])
        return [np.array(tensor.asnumpy()) for tensor in self._tensors["output"].values()]


class Simulator:
    def __init__(self, chip: str, bmodel: str) -> None:
        self._model = importlib.import_module("pyruntime_bm").Model(bmodel, 0, "")
        self._net = self._model.Net(self._model.networks[0])
        self.description: dict[str, Any] = {"tools": {"simulator": chip}}
        for side, tensors in (("inputs", self._net.inputs), ("outputs", self._net.outputs)):
            self.description[side] = [
                _tensor(each.name, each.data.shape, self._type(each), each.qscale, each.qzero_point, side == "inputs")
                for each in tensors
            ]

    @staticmethod
    def _type(tensor: Any) -> str:
        return "float32" if tensor.dtype == "bf16" else str(tensor.data.dtype)

    def infer(self, arrays: list[Any]) -> list[Any]:
        # NumPy has no bfloat16; it is the upper half of a float32.
        for index, tensor in enumerate(self._net.inputs):
            tensor.data[...] = arrays[index].view(np.uint32) >> 16 if tensor.dtype == "bf16" else arrays[index]
        self._net.forward()
        return [
            (tensor.data.astype(np.uint32) << 16).view(np.float32) if tensor.dtype == "bf16" else np.array(tensor.data)
            for tensor in self._net.outputs
        ]


def _restart_with_simulator(chip: str) -> None:
    """The library path counts only at start-up. A link of our own picks the chip, so that two can run at once."""
    if "TPUC_ROOT" not in os.environ:
        importlib.import_module("tpu_mlir")  # sets the variables that a release's envsetup.sh does
    library = f"{os.environ['TPUC_ROOT']}/lib/libcmodel_{_SIMULATED_AS.get(chip, chip)}.so"
    if not os.path.exists(library):
        sys.exit(f"there is no simulator for this chip: {library}")
    os.symlink(library, "libcmodel.so")
    os.environ["LD_LIBRARY_PATH"] = f"{os.getcwd()}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    os.execv(sys.executable, [sys.executable, *sys.argv])


def main(kind: str, which: str, bmodel: str) -> None:
    if kind == "simulator" and not os.path.lexists("libcmodel.so"):
        _restart_with_simulator(which.lower())
    # The runtimes print as they like.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    model = (Simulator if kind == "simulator" else Sail)(which, bmodel)
    answers.write(b"\n" + READY + json.dumps(model.description).encode() + b"\n")
    answers.flush()
    while (arrays := receive(sys.stdin.buffer)) is not None:
        send(answers, model.infer(arrays))


if __name__ == "__main__":
    main(*sys.argv[1:])

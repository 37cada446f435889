"""A backend: onnx's own evaluator, in NumPy. A zoo's root takes it with `targets: {numpy: {backend: reference}}`."""

from collections.abc import Sequence
from typing import Any

from tpu_bench.backends import Model, Variant, session
from tpu_bench.backends.in_process import InProcessBackend
from tpu_bench.plan import Plan


class Session(session.Session):
    """It is made in a step's own process, so the runtime loads here."""

    def __init__(self, artifact: str, threads: int | None = None) -> None:
        import onnx.reference

        from tpu_bench.backends.onnx_file import graph_inputs, tensor_of

        model = onnx.load(artifact)
        self._evaluator = onnx.reference.ReferenceEvaluator(model)
        self.inputs = list(map(tensor_of, graph_inputs(model)))
        self.outputs = list(map(tensor_of, model.graph.output))
        self.tools = {"onnx": onnx.__version__}

    def infer(self, arrays: session.Arrays) -> session.Arrays:
        feed = {tensor.name: array for tensor, array in zip(self.inputs, arrays, strict=True)}
        return list(self._evaluator.run(None, feed))


class Reference(InProcessBackend):
    packages = ("onnx",)

    def supports(self, plan: Plan, prec: str) -> bool:
        return prec == "FP32"

    def build(self, plan: Plan, model: Model, precisions: Sequence[str]) -> list[Variant]:
        return [Variant("FP32", model.onnx)]  # it runs the graph as it is; a compiler would take `plan.add_build`

    def session(self, plan: Plan) -> dict[str, Any]:
        return {"open": f"{__name__}:Session"}


BACKEND = Reference()

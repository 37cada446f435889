"""IBM's TGIS, and vLLM's adapter for it: the gRPC service `fmaas.GenerationService`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tpu_bench.load.protocols import Protocol, grpc
from tpu_bench.load.reply import Reply, RequestFailed

if TYPE_CHECKING:
    from tpu_bench.load.prompts import Prompt

# The fields that we use, as number, name and type. `*` marks a repeated one.
_MESSAGES = {
    "Text": [(2, "text", "string")],
    "Stopping": [(1, "max_new_tokens", "uint32"), (2, "min_new_tokens", "uint32")],
    "Options": [(2, "generated_tokens", "bool")],
    "Parameters": [(3, "stopping", "Stopping"), (4, "response", "Options")],
    # A batch of one request is the same on the wire as a single one.
    "Request": [(1, "model_id", "string"), (3, "request", "Text"), (10, "params", "Parameters")],
    "Response": [
        (2, "generated_token_count", "uint32"),
        (4, "text", "string"),
        (6, "input_token_count", "uint32"),
        (7, "stop_reason", "int32"),
    ],
    "Batch": [(1, "responses", "*Response")],
}
_FAILED_STOP_REASONS = {
    0: "the reply was cut short: it has no stop reason",
    3: "the server cancelled it",
    7: "the server stopped with an error",
}


def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="tgis.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, title, kind in fields:
            label = "LABEL_REPEATED" if "*" in kind else "LABEL_OPTIONAL"
            field = message.field.add(name=title, number=number, label=label)
            field.type = getattr(field, f"TYPE_{kind.upper()}" if kind.islower() else "TYPE_MESSAGE")
            if not kind.islower():
                field.type_name = f".{kind.lstrip('*')}"
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


class Tgis(Protocol):
    options, required = grpc.OPTIONS, ("host", "port", "model_name")
    counts_late_tokens = True

    @classmethod
    def problem_with(cls, options: Mapping[str, Any]) -> str:
        return grpc.problem_with(options["host"])

    async def open(self) -> None:
        self._classes = _classes()
        method, answer = ("GenerateStream", "Response") if self.streams else ("Generate", "Batch")
        self._client = grpc.Client(self.settings, self.key, f"/fmaas.GenerationService/{method}", self._classes[answer])

    async def close(self) -> None:
        await self._client.close()

    async def send(self, prompt: Prompt, reply: Reply) -> None:
        def on_message(message: Any, now: float) -> None:
            for response in [message] if self.streams else message.responses:
                reply.add(now, response.text)
                reply.count(response.input_token_count, response.generated_token_count)
                reply.stop_reason = response.stop_reason or reply.stop_reason

        stopping = dict.fromkeys(("max_new_tokens", "min_new_tokens"), prompt.output_tokens)
        parameters = {"stopping": stopping, "response": {"generated_tokens": self.streams}}
        model = self.settings["model_name"]
        request = self._classes["Request"](model_id=model, request={"text": prompt.text}, params=parameters)
        await self._client.call(request, on_message)
        if problem := _FAILED_STOP_REASONS.get(int(reply.stop_reason or 0)):
            raise RequestFailed(problem, 0)

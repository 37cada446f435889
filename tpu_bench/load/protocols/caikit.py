"""Caikit's text generation, over HTTP or gRPC."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from tpu_bench.errors import BenchError, import_extra
from tpu_bench.load.protocols import Protocol, grpc, http
from tpu_bench.load.reply import Reply, RequestFailed
from tpu_bench.tree import checks

if TYPE_CHECKING:
    from tpu_bench.load.prompts import Prompt

_SERVICE = "caikit.runtime.Nlp.NlpService"
_FAILED_STOP_REASONS = ("NOT_FINISHED", "CANCELLED", "ERROR", 0, 3, 7)


class Caikit(Protocol):
    options: ClassVar = {**http.OPTIONS, **grpc.OPTIONS, "interface": checks.one_of("http", "grpc")}
    required = ("host", "port", "model_name", "interface")

    @classmethod
    def problem_with(cls, options: Mapping[str, Any]) -> str:
        return (http.problem_with if options["interface"] == "http" else grpc.problem_with)(options["host"])

    async def open(self) -> None:
        options = self.settings
        self._client: http.Client | grpc.Client
        if options["interface"] == "http":
            task = f"{'server-streaming-' * self.streams}text-generation"
            url = f"{options['host'].rstrip('/')}:{options['port']}/api/v1/task/{task}"
            self._client = http.Client(url, options, self.key)
        else:
            method = f"{'ServerStreaming' * self.streams}TextGenerationTaskPredict"
            self._request, answer = _reflect_message_types(options, self.key, method)
            metadata = [("mm-model-id", options["model_name"])]
            self._client = grpc.Client(options, self.key, f"/{_SERVICE}/{method}", answer, metadata)

    async def close(self) -> None:
        await self._client.close()

    async def send(self, prompt: Prompt, reply: Reply) -> None:
        end: str | int = 0

        def on_answer(answer: Any, now: float) -> None:
            nonlocal end
            if isinstance(answer, dict) and "generated_text" not in answer and "code" in answer:
                raise RequestFailed(f"an error inside the reply: {answer.get('details')}", 200)
            reply.add(now, _field(answer, "generated_text"))
            details = _field(answer, "details") if self.streams else answer
            reply.count(_field(details, "input_token_count"), _field(details, "generated_tokens"))
            end = _field(details, "finish_reason") or end

        lengths = dict.fromkeys(("min_new_tokens", "max_new_tokens"), prompt.output_tokens)
        if isinstance(self._client, grpc.Client):
            await self._client.call(self._request(text=prompt.text, **lengths), on_answer)
        else:
            body = {"model_id": self.settings["model_name"], "inputs": prompt.text, "parameters": lengths}
            await self._client.post(body, on_answer, self.streams, reply)
        # A whole answer need not say why it ended.
        if end in _FAILED_STOP_REASONS and (self.streams or end or not reply.chunks):
            code = 200 if self.settings["interface"] == "http" else 0
            raise RequestFailed(f"the reply was cut short: its finish reason is {end or 'missing'}", code)


def _field(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else getattr(message, name, None)


def _reflect_message_types(options: Mapping[str, Any], key: str, method: str) -> tuple[Any, Any]:
    """The fields' numbers differ from server to server, so it is asked for them."""
    from google.protobuf import descriptor_pool, message_factory

    reflection = import_extra("grpc_reflection.v1alpha.proto_reflection_descriptor_database", "load")
    with grpc.blocking_channel(options, key) as channel:
        try:
            pool = descriptor_pool.DescriptorPool(reflection.ProtoReflectionDescriptorDatabase(channel))
            found = pool.FindServiceByName(_SERVICE).methods_by_name[method]
        except (KeyError, import_extra("grpc", "load").RpcError) as error:
            cause = error.details() if hasattr(error, "details") else f"it has no {error}"
            raise BenchError(f"cannot learn {_SERVICE} from {options['host']}:{options['port']}: {cause}") from None
    return message_factory.GetMessageClass(found.input_type), message_factory.GetMessageClass(found.output_type)

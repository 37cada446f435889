"""Caikit's own runtime around a model that counts: caikit_server.py http|grpc PORT. It runs in Caikit's environment."""

import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import caikit
import grpc
import uvicorn
from caikit.core import ModuleBase, ModuleSaver, module
from caikit.interfaces.nlp import data_model
from caikit.interfaces.nlp.tasks import TextGenerationTask
from caikit.runtime.http_server import RuntimeHTTPServer
from caikit.runtime.service_factory import ServicePackageFactory
from grpc_reflection.v1alpha import reflection

interface, port = sys.argv[1:]


@module("00000000-0000-0000-0000-000000000001", "Counter", "0.0.1", TextGenerationTask)
class Counter(ModuleBase):
    @classmethod
    def load(cls, model_path):
        return cls()

    def save(self, model_path):
        with ModuleSaver(self, model_path=model_path):
            pass

    @TextGenerationTask.taskmethod()
    def run(self, text: str, max_new_tokens: int = 20, min_new_tokens: int = 0) -> data_model.GeneratedTextResult:
        counted = "".join(map(str, range(min_new_tokens)))
        return data_model.GeneratedTextResult(
            generated_text=counted,
            generated_tokens=max_new_tokens,
            finish_reason=data_model.FinishReason.MAX_TOKENS,
            input_token_count=11,
        )

    @TextGenerationTask.taskmethod(output_streaming=True)
    def run_stream_out(
        self, text: str, max_new_tokens: int = 20, min_new_tokens: int = 0
    ) -> Iterable[data_model.GeneratedTextStreamResult]:
        for number in range(min_new_tokens):
            reason = "MAX_TOKENS" if number + 1 == max_new_tokens else "NOT_FINISHED"
            details = data_model.TokenStreamDetails(
                finish_reason=data_model.FinishReason[reason], generated_tokens=number + 1, input_token_count=11, seed=0
            )
            yield data_model.GeneratedTextStreamResult(generated_text=str(number), details=details)


class Servicer:
    def TextGenerationTaskPredict(self, request, context):
        assert ("mm-model-id", "counter") in context.invocation_metadata()
        return Counter().run(request.text, request.max_new_tokens, request.min_new_tokens).to_proto()

    def ServerStreamingTextGenerationTaskPredict(self, request, context):
        for result in Counter().run_stream_out(request.text, request.max_new_tokens, request.min_new_tokens):
            yield result.to_proto()


with tempfile.TemporaryDirectory() as models:
    Counter().save(f"{models}/counter")
    runtime = {"library": "__main__", "local_models_dir": models, "metrics": {"enabled": False}}
    runtime |= {"service_generation": {"package": "caikit.runtime.Nlp", "domain": "Nlp"}}
    caikit.configure(config_dict={"runtime": runtime})
    if interface == "http":
        uvicorn.run(RuntimeHTTPServer().app, host="127.0.0.1", port=int(port))
    else:  # its own gRPC server listens on every interface, so its service goes on one of ours
        service = ServicePackageFactory.get_service_package(ServicePackageFactory.ServiceType.INFERENCE)
        server = grpc.server(ThreadPoolExecutor(4))
        service.registration_function(Servicer(), server)
        reflection.enable_server_reflection([service.descriptor.full_name], server)
        server.add_insecure_port(f"127.0.0.1:{port}")
        server.start()
        server.wait_for_termination()

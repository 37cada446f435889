"""The client's connections must neither hide a server's faults nor add to its latency."""

import asyncio
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

import llm


def summary(zoo, settings, **expected):
    return json.loads(llm.load(zoo, settings, "--json", **expected).stdout)["levels"][0]


def test_a_request_that_the_server_drops_is_a_failure_and_is_not_sent_again(zoo):
    numbers, dropped = itertools.count(1), []

    async def handle(request):
        if next(numbers) % 3:
            return await llm.replying(0.01, llm.chat("a", "stop"), llm.DONE)(request)
        dropped.append(await asyncio.sleep(0.2))
        request.transport.close()
        return await asyncio.sleep(5)

    with llm.serving(handle) as port:
        found = summary(zoo, llm.config(port, load={"concurrency": 1, "duration": 1}))
    assert (found["total_failures"], found["resent_requests"]) == (len(dropped), 0)
    assert dropped


def test_grpc_calls_do_not_queue_in_the_client_behind_a_connections_limit(zoo):
    everyone = threading.Barrier(24, timeout=20)

    def generate(request, context):
        everyone.wait()
        yield b"\x10\x01\x22\x01a\x38\x01"  # one token, the text `a`, and a stop reason

    server = grpc.server(ThreadPoolExecutor(32), options=[("grpc.max_concurrent_streams", 1)])
    methods = {"GenerateStream": grpc.unary_stream_rpc_method_handler(generate)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("fmaas.GenerationService", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        options = {"host": "127.0.0.1", "port": port, "model_name": "m", "use_tls": False}
        found = summary(zoo, llm.config(port, options, {"rate": 24, "duration": 1}, plugin="tgis_grpc_plugin"))
    finally:
        server.stop(0)
    assert (found["total_requests"], found["total_failures"]) == (24, 0)

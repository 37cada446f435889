"""Calls one method of a gRPC service."""

from __future__ import annotations

import itertools
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tpu_bench.errors import InputError, Location, import_extra
from tpu_bench.load.reply import RequestFailed
from tpu_bench.tree import checks

OPTIONS: Mapping[str, checks.Check[Any]] = {
    "host": checks.text,
    "port": checks.matching(r"[0-9]{1,5}|\{port\}", "a port number"),
    "use_tls": checks.flag,
    "verify_tls": checks.flag,
}
_CONNECTIONS = 8  # a server limits the streams of each, and more would queue in the client
_CHANNEL_OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0)]


def problem_with(host: str) -> str:
    return "`host` must be a bare name here, with the port in `port`" if "/" in host else ""


def channel(options: Mapping[str, Any], is_async: bool = True) -> Any:
    grpc = import_extra("grpc", "load")
    maker, address = grpc.aio if is_async else grpc, f"{options['host']}:{options['port']}"
    if not options.get("use_tls", True):
        return maker.insecure_channel(address, _CHANNEL_OPTIONS)
    return maker.secure_channel(address, grpc.ssl_channel_credentials(_trusted(options)), _CHANNEL_OPTIONS)


def _trusted(options: Mapping[str, Any]) -> bytes | None:
    """gRPC cannot skip its check, so with `verify_tls: false` it trusts the certificate that the server shows."""
    try:
        if not options.get("verify_tls", True):
            return ssl.get_server_certificate((options["host"], int(options["port"])), timeout=10).encode()
        return Path(options["ca_file"]).read_bytes() if "ca_file" in options else None
    except OSError as error:
        if options.get("verify_tls", True):
            raise InputError(f"cannot be read: {error.strerror}", Location(options["ca_file"])) from error
        return None  # each request then fails with the cause


class Client:
    def __init__(
        self, options: Mapping[str, Any], key: str, method: str, answer: Any, metadata: Sequence[tuple[str, str]] = ()
    ) -> None:
        """`answer` is the class of the method's reply."""
        self._grpc, self._streams = import_extra("grpc", "load"), options["streaming"]
        self._metadata = (*metadata, *([("authorization", f"Bearer {key}")] if key else []))
        self._channels = [channel(options) for _ in range(_CONNECTIONS)]
        self._methods = itertools.cycle(
            (each.unary_stream if self._streams else each.unary_unary)(
                method, lambda request: request.SerializeToString(), answer.FromString
            )
            for each in self._channels
        )

    async def close(self) -> None:
        for each in self._channels:
            await each.close()

    async def call(self, request: Any, on_message: Callable[[Any, float], None]) -> None:
        call = next(self._methods)(request, metadata=self._metadata)
        try:
            if self._streams:
                async for message in call:
                    on_message(message, time.monotonic())
            else:
                on_message(await call, time.monotonic())
        except self._grpc.RpcError as error:
            raise RequestFailed(f"{error.code().name}: {error.details()}", error.code().value[0]) from None
        finally:
            call.cancel()

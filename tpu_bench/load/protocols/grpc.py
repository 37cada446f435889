"""Calls one method of a gRPC service."""

from __future__ import annotations

import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import methodcaller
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
_CHANNEL_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    # Its own pauses grow to two minutes, in which calls to a server that is back would still fail.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
_SETUP_SECONDS = 30


def problem_with(host: str) -> str:
    return "`host` must be a bare name here, with the port in `port`" if "/" in host else ""


def _channel_maker(options: Mapping[str, Any], is_async: bool) -> Callable[[], Any]:
    grpc = import_extra("grpc", "load")
    api, address = grpc.aio if is_async else grpc, f"{options['host']}:{options['port']}"
    if not options.get("use_tls", True):
        return partial(api.insecure_channel, address, _CHANNEL_OPTIONS)
    return partial(api.secure_channel, address, grpc.ssl_channel_credentials(_ca_bundle(options)), _CHANNEL_OPTIONS)


def _authorization(key: str) -> list[tuple[str, str]]:
    return [("authorization", f"Bearer {key}")] if key else []


def blocking_channel(options: Mapping[str, Any], key: str) -> Any:
    """Return a channel for reflection, which adds the key and a deadline to each call."""
    grpc = import_extra("grpc", "load")

    class Completing(grpc.StreamStreamClientInterceptor):  # type: ignore[misc,name-defined]
        def intercept_stream_stream(self, proceed: Any, details: Any, requests: Any) -> Any:
            return proceed(details._replace(timeout=_SETUP_SECONDS, metadata=_authorization(key)), requests)

    return grpc.intercept_channel(_channel_maker(options, is_async=False)(), Completing())


def _ca_bundle(options: Mapping[str, Any]) -> bytes | None:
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
        self._metadata = (*metadata, *_authorization(key))
        self._method, self._answer, self._new_channel = method, answer, _channel_maker(options, is_async=True)
        self._channels: list[Any] = []
        self._idle = [self._connect()]

    def _connect(self) -> Callable[..., Any]:
        """Each open call has a connection, as over HTTP. Past a server's limit for one, calls would queue here."""
        self._channels.append(channel := self._new_channel())
        kind = channel.unary_stream if self._streams else channel.unary_unary
        method: Callable[..., Any] = kind(self._method, methodcaller("SerializeToString"), self._answer.FromString)
        return method

    async def close(self) -> None:
        for each in self._channels:
            await each.close()

    async def call(self, request: Any, on_message: Callable[[Any, float], None]) -> None:
        method = self._idle.pop() if self._idle else self._connect()
        call = method(request, metadata=self._metadata)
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
            self._idle.append(method)

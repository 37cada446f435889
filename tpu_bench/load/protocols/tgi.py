"""Hugging Face's Text Generation Inference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tpu_bench.load.protocols import Protocol, http
from tpu_bench.load.reply import Reply, RequestFailed

if TYPE_CHECKING:
    from tpu_bench.load.prompts import Prompt


class Tgi(Protocol):
    options, required = http.OPTIONS, ("host",)

    @classmethod
    def problem_with(cls, options: Mapping[str, Any]) -> str:
        return http.problem_with(options["host"])

    async def open(self) -> None:
        url = f"{self.settings['host'].rstrip('/')}/generate{'_stream' * self.streams}"
        self._client = http.Client(url, self.settings, self.key)

    async def close(self) -> None:
        await self._client.close()

    async def send(self, prompt: Prompt, reply: Reply) -> None:
        is_whole = False

        def on_event(event: Any, now: float) -> None:
            nonlocal is_whole
            if self.streams:
                reply.add(now, None if event["token"].get("special") else event["token"]["text"])
            else:
                reply.add(now, event["generated_text"])
            is_whole = event.get("generated_text") is not None
            if details := event.get("details"):
                reply.count(details.get("input_length"), details.get("generated_tokens"))

        parameters = {"max_new_tokens": prompt.output_tokens, "temperature": 1.0, "details": True}
        await self._client.post({"inputs": prompt.text, "parameters": parameters}, on_event, self.streams, reply)
        if not is_whole:
            raise RequestFailed("the reply was cut short: no event had `generated_text`", 200)

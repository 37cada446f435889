"""OpenAI's completions and chat, as vLLM, llama.cpp and most others serve them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from tpu_bench.load.protocols import Protocol, http
from tpu_bench.load.reply import Reply, RequestFailed
from tpu_bench.tree import checks

if TYPE_CHECKING:
    from tpu_bench.load.prompts import Prompt


class OpenAi(Protocol):
    options: ClassVar = {
        **http.OPTIONS,
        "endpoint": checks.text,
        "api": checks.one_of("chat", "legacy"),
        "require_done": checks.flag,
    }
    required = ("host", "endpoint")
    counts_late_tokens = True

    @classmethod
    def problem_with(cls, options: Mapping[str, Any]) -> str:
        return http.problem_with(options["host"])

    async def open(self) -> None:
        url = f"{self.settings['host'].rstrip('/')}/{self.settings['endpoint'].lstrip('/')}"
        self._is_chat = self.settings.get("api", "chat" if "/chat/completions" in url else "legacy") == "chat"
        self._client = http.Client(url, self.settings, self.key)

    async def close(self) -> None:
        await self._client.close()

    async def send(self, prompt: Prompt, reply: Reply) -> None:
        messages = [{"role": "user", "content": prompt.text}]
        body: dict[str, Any] = {"messages": messages} if self._is_chat else {"prompt": prompt.text}
        body |= {"max_tokens": prompt.output_tokens, "min_tokens": prompt.output_tokens, "temperature": 0, "seed": 42}
        body |= {"model": self.settings["model_name"]} if "model_name" in self.settings else {}
        body |= {"stream": True, "stream_options": {"include_usage": True}} if self.streams else {}

        def on_event(event: Any, now: float) -> None:
            text = reasoning = None
            if choices := event["choices"] if not self.streams else event.get("choices"):
                choice = choices[0]
                if (part := choice.get("delta") or choice.get("message")) is None:
                    text = choice.get("text")
                elif not (text := part.get("content")) or len(part) > 1:
                    reasoning = part.get("reasoning_content") or part.get("reasoning") or _tool_text(part)
                reply.stop_reason = choice.get("finish_reason") or reply.stop_reason
            reply.add(now, text, reasoning)
            if usage := event.get("usage"):
                reply.count(usage.get("prompt_tokens"), usage.get("completion_tokens"))

        is_done = await self._client.post(body, on_event, self.streams, reply)
        if reply.stop_reason in ("abort", "error"):
            raise RequestFailed(f"the server gave up: finish_reason is {reply.stop_reason}", 200)
        if self.streams and not is_done and (self.settings.get("require_done", True) or not reply.stop_reason):
            raise RequestFailed("the reply was cut short: the stream ended before [DONE]", 200)
        if not reply.chunks and not reply.stop_reason:
            raise RequestFailed("the reply holds neither text nor a finish_reason", 200)


def _tool_text(part: Mapping[str, Any]) -> str:
    calls = (call.get("function") or {} for call in part.get("tool_calls") or ())
    return "".join((call.get("name") or "") + (call.get("arguments") or "") for call in calls)

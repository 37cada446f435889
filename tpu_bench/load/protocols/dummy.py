"""No server at all: the prompt comes back reversed, after fixed waits. It is for trying a config out."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from tpu_bench.load.protocols import Protocol

if TYPE_CHECKING:
    from tpu_bench.load.prompts import Prompt
    from tpu_bench.load.reply import Reply


class Dummy(Protocol):
    is_simulated = True

    async def send(self, prompt: Prompt, reply: Reply) -> None:
        if not self.streams:
            await asyncio.sleep(1)
            reply.add(time.monotonic(), prompt.text[::-1])
            reply.count(None, prompt.output_tokens)
            return
        first, *rest = pieces = prompt.text[::-1].split(" ")
        for wait, texts in ((0.1, [""]), (0.1, [first]), (1, rest)):
            await asyncio.sleep(wait)
            for text in texts:
                reply.add(time.monotonic(), text)
        reply.count(None, len(pieces))

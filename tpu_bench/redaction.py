"""Keeps secrets out of logs, messages and results."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cache

from tpu_bench.files import MIB

_SECRET_NAME = re.compile(r"(?i:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS)_?KEY)(_|$)|_KEY$")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_URL_QUERY = re.compile(r"(\bhttps?://[^\s?'\"]+\?)[^\s'\"]+")
# Shorter values ("true", "4096") are settings, and hiding them would garble ordinary output.
_MIN_LENGTH = 6


def is_secret(name: str, value: str) -> bool:
    return len(value) >= _MIN_LENGTH and not value.isdigit() and bool(_SECRET_NAME.search(name))


@cache
def _inherited_secrets() -> frozenset[str]:
    return frozenset(value for name, value in os.environ.items() if is_secret(name, value))


def _secrets(env: Mapping[str, str] | None) -> list[str]:
    own = {value for name, value in (env or {}).items() if is_secret(name, value)}
    return sorted(own | _inherited_secrets(), key=len, reverse=True)


def redact(text: str, env: Mapping[str, str] | None = None) -> str:
    """Hide the values of secret variables (ours and those in `env`), and the logins and queries of URLs."""
    for secret in _secrets(env):
        text = text.replace(secret, "***")
    return _URL_QUERY.sub(r"\1***", _URL_LOGIN.sub("***", text)) if "://" in text else text


def redact_file(path: str, env: Mapping[str, str]) -> None:
    """Overwrite the values of secret variables in place, a block at a time: a log can be gigabytes long."""
    secrets = [os.fsencode(secret) for secret in _secrets(env)]
    if not secrets:
        return
    overlap = max(map(len, secrets))
    with open(path, "r+b", buffering=0) as file:
        for offset in range(0, os.fstat(file.fileno()).st_size, MIB):
            block = hidden = os.pread(file.fileno(), MIB + overlap, offset)
            for secret in secrets:
                hidden = hidden.replace(secret, b"*" * len(secret))
            if hidden != block:
                os.pwrite(file.fileno(), hidden, offset)


def without_secrets(name: str, value: object) -> object:
    """Return a config's value with what is named like a secret hidden, `NAME=value` entries included."""
    if isinstance(value, dict):
        return {key: without_secrets(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(name, item) for item in value]
    if not isinstance(value, str):
        return value
    variable, _, rest = value.partition("=")
    if variable.isidentifier() and is_secret(variable, rest):
        return f"{variable}=***"
    return "***" if is_secret(name, value) else redact(value)

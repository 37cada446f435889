"""Keeps secrets out of logs, messages and results."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping

from tpu_bench.system.files import MIB

_SECRET_WORDS = ("token", "secret", "passw", "passphrase", "credential", "key", "authorization")
_SECRET_NAME = re.compile(
    r"(?i:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTHORIZATION|(API|ACCESS)_?KEY(?!_ENV$))(_|$)|_KEY$"
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_URL_QUERY = re.compile(r"(\bhttps?://[^\s?'\"]+\?)[^\s'\"\\]+")
# Shorter values ("true", "4096") are settings, and hiding them would garble ordinary output.
_MIN_LENGTH = 6

_secrets: list[str] = []  # the longest first, since one may hold another


def may_name_a_secret(text: str) -> bool:
    """Return False for a file that surely names none."""
    return any(map(text.lower().__contains__, _SECRET_WORDS))


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def remember_secrets(name: str, value: object) -> None:
    """From now on, hide whatever in this value is named like a secret, `NAME=value` entries included."""
    if isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            remember_secrets(key, item)
    elif isinstance(value, str):
        variable, equals, rest = value.partition("=")
        for key, text in [(name, value), *([(variable, rest)] if equals and variable.isidentifier() else [])]:
            is_literal = len(text) >= _MIN_LENGTH and not text.isdigit() and "$(" not in text
            if is_literal and is_secret_name(key) and text not in _secrets:
                spellings = {twice for once in _escaped(text) for twice in _escaped(once)}
                _secrets[:] = sorted({*_secrets, *spellings}, key=len, reverse=True)


def _escaped(text: str) -> set[str]:
    """Return a text as it stands within a message, JSON or a shell command. One of those may hold another."""
    return {text, repr(text)[1:-1], repr(f'"{text}')[2:-1], json.dumps(text)[1:-1], text.replace("'", "'\"'\"'")}


def url_queries(text: str) -> list[str]:
    """Return the URLs in a text that have a query, which `redact` hides although it may be no secret."""
    return [match[0] for match in _URL_QUERY.finditer(_URL_LOGIN.sub("***", hide_secrets(text)))]


def known_secrets() -> list[str]:
    return list(_secrets)


def secrets_in(text: str) -> list[str]:
    return [secret for secret in _secrets if secret in text]


def hide_secrets(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "***")
    return text


def redact(text: str) -> str:
    """Hide the secrets, and the logins and queries of URLs."""
    text = hide_secrets(text)
    return _URL_QUERY.sub(r"\1***", _URL_LOGIN.sub("***", text)) if "://" in text else text


def shorten(text: str, length: int) -> str:
    """Return the start of a text for a message. Cutting it first would leave part of a secret, which nothing finds."""
    return redact(text)[:length]


def redact_file(path: str) -> None:
    """Overwrite the secrets in place, a block at a time: a log can be gigabytes long."""
    secrets = list(map(os.fsencode, _secrets))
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


remember_secrets("", dict(os.environ))


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not is_secret_name(name) and redact(value) == value}

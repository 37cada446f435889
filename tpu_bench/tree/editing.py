"""Sets one option in a case's config, and leaves all the rest of the text as it is."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import atomic_write, encoding_of
from tpu_bench.tree.case import Case

_PATH_KEYS = ("source", "path", "labels")


def set_option(
    cases: Sequence[Case], key: str, option: str, value: Any, read_back: Callable[[], Sequence[Case]]
) -> None:
    """The `cases` are of one file. It stays as it was unless they read back with just that change."""
    file = Path(os.path.realpath(cases[0].file))
    before = file.read_bytes()
    wanted = [{**case.get(key, {}), option: value} for case in cases]
    with suppress(InputError, yaml.YAMLError, UnicodeError):
        text = _edited(before.decode(encoding := encoding_of(before)), cases[0], key, option, value)
        _replace(file, text.encode(encoding))
        again = {case.label: case for case in read_back()}
        if [again[case.label].get(key) if case.label in again else None for case in cases] == wanted:
            return
    _replace(file, before)
    message = f"`{key}` is written in a way that cannot be edited here; add `{option}: {_flow(value)}` to it"
    raise InputError(message, cases[0].where(key) if key in cases[0] else Location(cases[0].file))


def _replace(file: Path, content: bytes) -> None:
    with atomic_write(file) as partial:
        partial.write_bytes(content)
        shutil.copymode(file, partial)


def _flow(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _edited(text: str, case: Case, key: str, option: str, value: Any) -> str:
    newline, root = "\r\n" if "\r\n" in text else "\n", yaml.compose(text, yaml.SafeLoader)
    assert root
    present = case.settings.get(key)
    if not present or present.file != case.file:
        # A key replaces the whole of its group's, so that is repeated.
        inherited = _moved(present.plain(), present.file, case.file) if present and present.data else {}
        lines = [f"{key}:", *(f"  {name}: {_flow(each)}" for name, each in {**inherited, option: value}.items())]
        indent = " " * root.start_mark.column
        return text.removesuffix(newline) + newline + "".join(f"{indent}{line}{newline}" for line in lines)
    maps = (each for name, each in _entries(root) if str(name.value).lower() == key)
    if not (node := min(maps, key=lambda each: abs(each.start_mark.line + 1 - present.line), default=None)):
        return text
    start, entry = node.start_mark, f"{option}: {_flow(value)}"
    if not isinstance(node, yaml.MappingNode) or not node.value:
        return f"{text[: start.index].rstrip(' ')} {{{entry}}}{text[node.end_mark.index :]}"
    for name, old in node.value:
        if str(name.value).lower() != option:
            continue
        if isinstance(old, yaml.SequenceNode) and not old.flow_style:  # its items may have comments
            end = text.find(newline, old.value[-1].end_mark.index) % (len(text) + 1)
            indent = " " * (old.value[0].start_mark.column - 2)
            more = "".join(f"{newline}{indent}- {_flow(each)}" for each in value[len(old.value) :])
            return text[:end] + more + text[end:]
        return f"{text[: old.start_mark.index].rstrip(' ')} {_flow(value)}{text[old.end_mark.index :]}"
    first = node.value[0][0].start_mark
    after = ", " if node.flow_style else newline + " " * first.column
    return f"{text[: first.index]}{entry}{after}{text[first.index :]}"


def _entries(node: yaml.Node) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """Those of a config, and of its targets' sections."""
    for name, value in node.value:
        yield name, value
        yield from value.value if isinstance(value, yaml.MappingNode) else ()


def _moved(value: Any, old_file: str, new_file: str, key: str = "") -> Any:
    """A relative path starts at the file that it is written in."""
    if isinstance(value, dict):
        return {name: _moved(each, old_file, new_file, name) for name, each in value.items()}
    if key in _PATH_KEYS and isinstance(value, str) and not value.startswith(("/", "~", "$(")) and "://" not in value:
        return os.path.join(os.path.relpath(os.path.dirname(old_file), os.path.dirname(new_file)), value)
    return value

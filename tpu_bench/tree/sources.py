"""How a config says where a model or a data set comes from."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tpu_bench.errors import InputError, suggestion
from tpu_bench.system.python_files import python_name
from tpu_bench.tree import checks
from tpu_bench.tree.checks import Check, fields, like, matching, path, text
from tpu_bench.tree.loader import Node


@like(text)
def _sha256(node: Node, key: str) -> str:
    return matching("[0-9a-fA-F]{64}", "64 hexadecimal digits, as `sha256sum` prints them")(node, key).lower()


@like(checks.list_of(text))
def command(node: Node, key: str) -> str | list[str]:
    """A shell line, or a list of arguments that needs no shell."""
    words = checks.list_of(text)(node, key) if isinstance(node.data, list) else text(node, key).strip()
    if not words:
        raise checks.mismatch(node, key, "a command")
    return words


def name_or_file(name: Check[str]) -> Check[str]:
    """A plugin's name, or `FILE.py:NAME` with the file's path made absolute."""

    @like(text)
    def check(node: Node, key: str) -> str:
        if found := python_name(written := text(node, key).strip()):
            return f"{os.path.normpath(os.path.join(node.home, os.path.expanduser(found.file)))}:{found.name}"
        if re.search(r"\.py(:|$)", written, re.IGNORECASE):
            raise checks.mismatch(node, key, "a file and a name in it, such as metrics.py:Wer")
        return name(node, key)

    return check


def _all_of(**known: Check[Any]) -> Check[dict[str, Any]]:
    return fields(known, required=known)


def _path_or(forms: dict[str, Check[dict[str, Any]]]) -> Check[dict[str, Any]]:
    """A path, which becomes `{"path": ...}`, or the one of several maps whose leading key is present."""

    @like(path, *forms.values())
    def check(node: Node, key: str) -> dict[str, Any]:
        if isinstance(node.data, str) and "://" in node.data:
            form = "{url: ..., sha256: ...}" if "url" in forms else "a local path"
            raise InputError(f"`{key}` cannot be a bare URL; give {form}", node.where)
        if not isinstance(node.data, dict):
            return {"path": path(node, key)}
        for name in node.data:
            if name.lower() in forms:
                return forms[name.lower()](node, key)
        hint = next(filter(None, (suggestion(name, forms) for name in node.data)), "")
        raise InputError(f"`{key}` must be a path, or a map with one of: {', '.join(forms)}{hint}", node.where)

    return check


_DOWNLOADS = {
    "url": _all_of(url=matching("(?i)https?://\\S+", "an http or https URL"), sha256=_sha256),
    "hub": _all_of(hub=text, file=text, revision=text, sha256=_sha256),
}

file_source = _path_or(_DOWNLOADS)

data_source = _path_or(
    {
        "folder": fields({"folder": path, "labels": path, "name": text, "smoke": checks.flag}, required=["folder"]),
        "file": fields({"file": path, "name": text, "smoke": checks.flag}, required=["file"]),
        "wheel": fields(
            {
                "wheel": matching(r"\w[\w.-]*==[\w.!+]+", "a pinned requirement such as foolbox==3.3.4"),
                "sha256": _sha256,
                "members": text,
                "tag": matching(r"cp3\d+-\w+-\w+", "a wheel's tag such as cp311-cp311-manylinux_2_28_x86_64"),
                "name": text,
                "smoke": checks.flag,
            },
            required=["wheel", "sha256", "members"],
        ),
    }
)


def user_cache() -> Path:
    import platformdirs

    return Path(os.environ.get("TPU_BENCH_CACHE") or platformdirs.user_cache_dir("tpu-bench")).absolute()


def local_path(source: Mapping[str, Any]) -> Path:
    """Return where a source is, or will be once it is downloaded."""
    if "sha256" not in source:
        return Path(source.get("path") or source.get("file") or source["folder"])
    name = f"{source['wheel']}.whl" if "wheel" in source else source.get("file") or urlsplit(source["url"]).path
    name = re.sub(r"[^\w.-]+", "-", os.path.basename(name)).lstrip(".")[-100:]
    return user_cache() / "downloads" / str(source["sha256"]) / (name or "download")


def dataset_name(source: Mapping[str, Any]) -> str:
    place = local_path(source)
    return str(
        source.get("name")
        or source.get("wheel")
        or (f"{place.parent.name}/{place.name}" if place.is_file() else place.name)
    )

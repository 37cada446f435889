"""What a portable case's `model` says: in which format it is, where, and for which precision."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from tpu_bench.errors import InputError, suggestion
from tpu_bench.system.python_files import python_name
from tpu_bench.tree import checks, sources
from tpu_bench.tree.checks import Check, fields, like, list_of, map_of, text
from tpu_bench.tree.loader import Node
from tpu_bench.tree.toolchains import requirement
from tpu_bench.tree.values import PRECISIONS

ONNX, LITERT, TORCH, JAX = "ONNX", "LiteRT", "PyTorch", "JAX"
SUFFIXES = {".onnx": ONNX, ".tflite": LITERT}
_WEIGHTS_ONLY = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".msgpack", ".npz", ".py")


class Source(NamedTuple):
    format: str
    options: dict[str, Any]  # a file source, or one of the maps below
    precision: str = ""  # empty if the config does not say

    @property
    def is_a_file(self) -> bool:
        return self.format in SUFFIXES.values()


@like(text)
def _function(node: Node, key: str) -> str:
    return sources.name_or_file(checks.matching(r"(?!)", "a file and a function in it, such as net.py:make"))(node, key)


_PIP = {"pip": checks.some_of(requirement)}
_OF_A_FUNCTION = {"args": map_of(checks.anything), "axes": map_of(list_of(checks.anything)), **_PIP}
_OF_A_REPOSITORY = {"class": text, "remote_code": checks.flag, **_PIP}
REPOSITORY = checks.matching(r"\w[\w.-]*(/\w[\w.-]*)?", "a model's id on the Hub, such as microsoft/resnet-50")
_COMMIT = checks.matching("[0-9a-f]{40}", "a commit's 40 digits, since a branch moves (`init --hub` pins one)")
_FRAMEWORKS: dict[str, tuple[str, Check[dict[str, Any]]]] = {
    "torch": (TORCH, fields({"torch": _function, **_OF_A_FUNCTION}, ["torch"])),
    "jax": (JAX, fields({"jax": _function, **_OF_A_FUNCTION}, ["jax"])),
    "hub": (TORCH, fields({"hub": REPOSITORY, "revision": _COMMIT, **_OF_A_REPOSITORY}, ["hub", "revision"])),
    "folder": (TORCH, fields({"folder": checks.path, **_OF_A_REPOSITORY}, ["folder"])),
}
_FORMS = ("url", *_FRAMEWORKS)


def suffix_of(name: str | os.PathLike[str]) -> str:
    return os.path.splitext(name)[1].lower()


@like(sources.file_source, *(check for _, check in _FRAMEWORKS.values()))
def _source(node: Node, key: str) -> Source:
    names = [name.lower() for name in node.data] if isinstance(node.data, dict) else []
    if (form := next(filter(_FRAMEWORKS.__contains__, names), None)) and "file" not in names:
        return Source(_FRAMEWORKS[form][0], _FRAMEWORKS[form][1](node, key))
    if names and set(names).isdisjoint(_FORMS):
        hint = next(filter(None, (suggestion(name, (*_FORMS, *PRECISIONS)) for name in names)), "")
        raise InputError(f"`{key}` must be a path, or a map with one of: {', '.join(_FORMS)}{hint}", node.where)
    path = sources.local_path(file := sources.file_source(node, key))
    if suffix_of(path) in _WEIGHTS_ONLY or python_name(str(path)):
        message = "name a function that builds the model, as in {torch: net.py:make} or {jax: net.py:make}"
        raise InputError(f"`{key}` cannot be {path.name}; {message}", node.where)
    return Source(SUFFIXES.get(suffix_of(path), ONNX), file)


@like(sources.file_source)
def _onnx_file(node: Node, key: str) -> Source:
    return Source(ONNX, sources.file_source(node, key))


@like(text)
def _exported_file(node: Node, key: str) -> Source:
    """Its path starts at the workdir."""
    return Source(SUFFIXES.get(suffix_of(path := text(node, key)), ONNX), {"path": path})


def _one_or_by_precision(source: Check[Source]) -> Check[list[Source]]:
    @like(source, fields(dict.fromkeys(PRECISIONS, source)))
    def check(node: Node, key: str) -> list[Source]:
        if not isinstance(node.data, dict) or not any(name.upper() in PRECISIONS for name in node.data):
            return [source(node, key)]
        if not (found := fields({name.lower(): source for name in PRECISIONS})(node, key)):
            raise InputError(f"`{key}` names no model", node.where)
        return [each._replace(precision=name.upper()) for name, each in found.items()]

    return check


models, onnx_files, exported_files = map(_one_or_by_precision, (_source, _onnx_file, _exported_file))


def names_a_model(node: Node) -> bool:
    """Other programs' configs have a `model` too, and so have tpu-perf's."""
    if not isinstance(node.data, dict):
        return isinstance(node.data, str) and suffix_of(node.data.strip()) in SUFFIXES
    names = {name.lower() for name in node.data}
    by_precision = any(name.upper() in PRECISIONS and names_a_model(each) for name, each in node.data.items())
    return by_precision or not names.isdisjoint(_FRAMEWORKS) or {"url", "sha256"} <= names

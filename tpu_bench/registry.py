"""The one way in which backends, preprocessors, harnesses and report formats are found by name."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from typing import Generic, TypeVar, cast

from tpu_bench.errors import InputError, Location, suggestion
from tpu_bench.system.python_files import python_name

T = TypeVar("T")


class Registry(Generic[T]):
    """Maps names to `module:attribute` references, which are imported only when asked for.

    Other packages add names through the entry-point group `tpu_bench.<kind>`. With `from_file`, a name may also be a
    PythonName, which that function turns into a T.
    """

    has_given_plugin = False  # so a built-in step may run code that reads files of its own choice

    def __init__(self, kind: str, built_in: Mapping[str, str], from_file: str = "") -> None:
        self._kind, self._from_file = kind, from_file
        self._references = dict(built_in)

    def __contains__(self, name: str) -> bool:
        if name.lower() not in self._references:
            self._add_entry_points()
        return name.lower() in self._references

    def names(self) -> list[str]:
        self._add_entry_points()
        return list(self._references)

    def get(self, name: str, where: Location | None = None) -> T:
        if self._from_file and (in_file := python_name(name)):
            return cast(T, pkgutil.resolve_name(self._from_file)(in_file, where))
        if name not in self:
            hint = suggestion(name, self._references) or f"; there is {', '.join(self._references)}"
            raise InputError(f"unknown {self._kind} {name!r}{hint}", where)
        reference = self._references[name.lower()]
        Registry.has_given_plugin |= not reference.startswith("tpu_bench.")
        return cast(T, pkgutil.resolve_name(reference))

    def _add_entry_points(self) -> None:
        from importlib.metadata import entry_points  # slow to import, and most runs never need it

        for entry in entry_points(group=f"tpu_bench.{self._kind}"):
            self._references.setdefault(entry.name.lower(), entry.value)

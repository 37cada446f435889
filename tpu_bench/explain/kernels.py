"""Profiles a side in a process of its own, and names each kernel after the user's nodes."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

from tpu_bench.models.feed import Feed
from tpu_bench.models.nodes import Node, all_nodes, is_of_kind, lead_of, nodes_of, trace
from tpu_bench.models.runtime_process import RemoteSession, RuntimeProcess
from tpu_bench.runtimes.profile import Kernel
from tpu_bench.system import machine
from tpu_bench.timing.sides import Side


class NoProfile(Exception):
    pass


class NamedKernel(NamedTuple):
    node: str  # the user's node that names it; for an inserted one, its neighbour
    op: str  # the user's operator, unless it is a fusion of another kind
    nodes: tuple[str, ...]  # none for an inserted one
    kernel: Kernel

    @property
    def keys(self) -> tuple[str, ...]:
        """What finds it on the other side."""
        return self.nodes or (f"{self.op} beside {self.node}",)


class Profiled:
    """The process is paused between its turns."""

    def __init__(self, side: Side, process: RuntimeProcess, feed: Feed, scratch: Path) -> None:
        self._process, self._folder = process, tempfile.mkdtemp(dir=scratch)
        RemoteSession(process, {**side.session, "threads": side.session["threads"] or machine.physical_cores()})
        if not process.ask("start_profile", list(feed.arrays), self._folder):
            raise NoProfile
        self.take(2)  # warms it up, and is left out

    def take(self, rounds: int) -> None:
        self._process.ask("profile_a_turn", rounds)
        self._process.pause()

    def finish(self, users: Sequence[Node] | None) -> list[NamedKernel]:
        listed, graph = self._process.ask("finish_profile")
        self._process.close()
        kernels = [Kernel(name, op, times[1:], *rest) for name, op, times, *rest in listed]
        optimised = onnx.load(graph, load_external_data=False) if graph else None
        shutil.rmtree(self._folder)
        return named(kernels, optimised, users)


def named(kernels: list[Kernel], optimised: onnx.ModelProto | None, users: Sequence[Node] | None) -> list[NamedKernel]:
    if users is None:
        return [NamedKernel(each.name, each.op, (each.name,), each) for each in kernels]
    known = {node.name: node for node in nodes_of(optimised)} if optimised else {}
    if optimised:  # a branch's time is within that of its `If` or `Loop`
        inner = {node.name for node in all_nodes(optimised.graph.node)} - {node.name for node in optimised.graph.node}
        kernels = [each for each in kernels if each.name not in inner]
    # Without a graph, a kernel's output goes by a name that no tensor has.
    nodes = [
        known.get(x.name) or Node(x.name, x.op, [f"\0{y}" for y in x.after], [f"\0{x.name}"], x.origins)
        for x in kernels
    ]
    traced = trace(users, nodes)
    leads = [lead_of(fused, node.op) if fused else None for node, fused in zip(nodes, traced, strict=True)]
    neighbours = _neighbours(nodes, [lead.name if lead else "" for lead in leads])
    return [
        NamedKernel(name, lead.op if lead and is_of_kind(lead.op, x.op) else x.op, tuple(y.name for y in fused), x)
        for x, fused, lead, name in zip(kernels, traced, leads, neighbours, strict=True)
    ]


def _neighbours(nodes: Sequence[Node], names: list[str]) -> list[str]:
    """A kernel that has no name takes that of the one that feeds it, or else of the one that it feeds."""
    writers: dict[str, str] = {}
    for place, node in enumerate(nodes):
        names[place] = names[place] or next(filter(None, map(writers.get, node.inputs)), "")
        writers |= dict.fromkeys(node.outputs, names[place])
    readers: dict[str, str] = {}
    for place, node in reversed(list(enumerate(nodes))):
        names[place] = names[place] or next(filter(None, map(readers.get, node.outputs)), node.name)
        readers |= dict.fromkeys(node.inputs, names[place])
    return names

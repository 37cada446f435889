"""Reads a zoo's config files into Cases. Nothing here writes."""

from tpu_bench.tree.build_tree import BuildTree, Selected
from tpu_bench.tree.case import Case
from tpu_bench.tree.keys import Kind
from tpu_bench.tree.selection import Selection

__all__ = ["BuildTree", "Case", "Kind", "Selected", "Selection"]

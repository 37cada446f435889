"""The step that explains a timing. Each side has a plain process and a profiled one, and all take turns."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tpu_bench.engine.child import report_progress
from tpu_bench.explain import ExplainArgs
from tpu_bench.explain.kernels import NoProfile, Profiled
from tpu_bench.explain.ranking import Sample, changes, is_settled, shares
from tpu_bench.explain.sides import read_graph, save_result, scratch_folder, sides_of, users_graph
from tpu_bench.models.feed import Feed, load_feed
from tpu_bench.models.nodes import Node, nodes_of
from tpu_bench.results.explanation import TIME, Explanation
from tpu_bench.runtimes.rounds import Turn
from tpu_bench.timing.sides import Side

FEWEST_PAIRS, MOST_PAIRS, PROCESSES_ALONE = 3, 12, 3
_TURN = Turn(0.01, 20)
_FEWEST_TURNS, _MOST_TURNS, _SECONDS_OF_A_SIDE = 3, 25, 1.0


def explain_time(args: ExplainArgs) -> None:
    blank = Explanation(args.timing.blank.label, TIME, "")
    with scratch_folder(args) as scratch:
        try:
            save_result(args, _explain(args, blank, scratch))
        except NoProfile:
            why = f"the target {args.timing.blank.target} gives no profile"
            save_result(args, replace(blank, line=why, is_explained=False))


def _explain(args: ExplainArgs, blank: Explanation, scratch: Path) -> Explanation:
    deadline, feed = time.monotonic() + args.budget, load_feed(args.timing.facts)
    new, old, differences = sides_of(args, scratch)
    sides = [new, old] if old else [new]
    files = [users_graph(args, side, side is old) for side in sides]
    users = [nodes_of(read_graph(file)) if file else None for file in files]
    samples: list[list[Sample]] = []
    while True:
        started, order = time.monotonic(), slice(None, None, -1 if len(samples) % 2 else 1)
        samples.append(_take_turns(sides[order], users[order], feed, scratch)[order])
        report_progress(len(samples), 0, "processes")
        has_no_time = 2 * time.monotonic() - started > deadline
        if not old:
            if has_no_time or len(samples) >= PROCESSES_ALONE:
                return shares(blank, [each for (each,) in samples])
        elif len(samples) >= FEWEST_PAIRS:
            found = changes(replace(blank, against=args.against), samples)
            if has_no_time or len(samples) >= MOST_PAIRS or is_settled(found):
                return replace(found, line="; ".join(filter(None, [found.line, differences])))


def _take_turns(
    sides: Sequence[Side], users: Sequence[Sequence[Node] | None], feed: Feed, scratch: Path
) -> list[Sample]:
    launched = [(side.launch(), side.launch()) for side in sides]  # all Pythons start at once
    profiled = [Profiled(side, process, feed, scratch) for side, (process, _) in zip(sides, launched, strict=True)]
    plain = [side.start(feed, process) for side, (_, process) in zip(sides, launched, strict=True)]
    usual = max(statistics.median(worker.take(_TURN)) for worker in plain)
    turn = Turn(math.inf, min(_TURN.rounds, math.ceil(_TURN.seconds * 1000 / usual)))
    times: list[list[float]] = [[] for _ in sides]
    deadline = time.monotonic() + _SECONDS_OF_A_SIDE * len(sides)
    while len(times[0]) < _FEWEST_TURNS or (len(times[0]) < _MOST_TURNS and time.monotonic() < deadline):
        for worker, own in zip(plain, times, strict=True):
            own.append(statistics.median(worker.take(turn)))
        for each in profiled:
            each.take(turn.rounds)
    for worker in plain:
        worker.close()
    return [Sample(own, each.finish(nodes)) for own, each, nodes in zip(times, profiled, users, strict=True)]

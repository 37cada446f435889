"""Ranks nodes by their share of the time, or by their part in a change. A fresh process is one independent sample."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from tpu_bench.errors import counted
from tpu_bench.explain.kernels import NamedKernel
from tpu_bench.results.explanation import Explanation, Part
from tpu_bench.results.statistics import mean_interval, t_quantile

_CONFIDENCE = 0.99  # one-sided, that a culprit has got slower
_LEAST_OF_THE_TIME, _LEAST_OF_THE_CHANGE = 0.025, 0.15  # that a culprit adds
_MOST_HEAVY = 5


class Sample(NamedTuple):
    """One side, in one round of fresh processes."""

    milliseconds: Sequence[float]  # of each turn that was not profiled
    kernels: Sequence[NamedKernel]


class _Timed(NamedTuple):
    part: Part
    differences: Sequence[float]  # new less old, for each pair of processes


def shares(blank: Explanation, samples: Sequence[Sample]) -> Explanation:
    nodes, operators = ([x.part for x in each] for each in _timed([[sample] for sample in samples]))
    total, ms = sum(x.ms or 0 for x in nodes), statistics.median(statistics.median(x.milliseconds) for x in samples)
    nodes, operators = (
        sorted((replace(x, share=(x.ms or 0) / (total or 1)) for x in parts), key=lambda x: -(x.ms or 0))
        for parts in (nodes, operators)
    )
    line = (
        f"the slowest node is {_title(nodes[0])}: {nodes[0].ms:.3g} ms, {nodes[0].share:.0%} of the time"
        if nodes
        else "no node ran"
    )
    found = replace(blank, line=line, culprits=nodes[:_MOST_HEAVY], nodes=nodes, operators=operators)
    return replace(found, ms=ms, processes=len(samples), outside_ms=ms - total)


def changes(blank: Explanation, pairs: Sequence[Sequence[Sample]]) -> Explanation:
    """Each pair holds the new side, and then the old one."""
    nodes, operators = _timed(pairs)
    change, width = mean_interval([_difference(new.milliseconds, old.milliseconds) for new, old in pairs])
    old_ms = statistics.fmean(statistics.median(old.milliseconds) for _, old in pairs)

    # A profiler may overstate a node, such as a loop. So only a model that is surely slower bears out any amount.
    most = math.inf if change > max(width, _LEAST_OF_THE_TIME * old_ms) else 2 * change
    bounds = max(_LEAST_OF_THE_TIME * old_ms, _LEAST_OF_THE_CHANGE * change), most
    # Many nodes of one type may each have a small part.
    kinds = {each.part.op for each in operators if _stands_out(each, operators, *bounds)}
    guilty = [
        each.part.node + each.part.op
        for each in nodes
        if _stands_out(each, nodes, *bounds) or (each.part.op in kinds and each.part.interval[0] > 0)
    ]
    explained = sum(x.part.change_ms or 0 for x in nodes if x.part.node + x.part.op in guilty)
    whole = max(change, explained, *(x.part.change_ms or 0 for x in nodes)) if change > 0 else change

    def ranked(timed: Iterable[_Timed]) -> list[Part]:
        parts = (
            replace(x.part, share=(x.part.change_ms or 0) / whole if abs(change) > width or guilty else None)
            for x in timed
        )
        return sorted(parts, key=lambda x: -(x.change_ms or 0) * math.copysign(1, change))

    found = replace(
        blank,
        nodes=ranked(nodes),
        operators=ranked(operators),
        culprits=ranked(x for x in nodes if x.part.node + x.part.op in guilty),
        ms=old_ms + change,
        old_ms=old_ms,
        change_ms=change,
        interval=(change - width, change + width),
        processes=len(pairs),
        unexplained=1 - explained / whole if guilty or change > width else None,
        outside_ms=change - sum(x.part.change_ms or 0 for x in nodes),
    )
    return replace(found, line=_line(found))


def is_settled(found: Explanation) -> bool:
    """Whether more pairs would tell no more."""
    is_no_slower = found.interval[1] < _LEAST_OF_THE_TIME * (found.old_ms or 0)
    return found.processes > 3 and (is_no_slower or (bool(found.culprits) and (found.unexplained or 0) < 0.4))


def _difference(new: Sequence[float], old: Sequence[float]) -> float:
    """Neighbouring turns have met the same machine."""
    return float(np.median(np.subtract(new, old)))


def _timed(samples: Sequence[Sequence[Sample]]) -> tuple[list[_Timed], list[_Timed]]:
    """Return the nodes, and the operator types. Nodes that share a kernel on either side count as one."""
    every = [kernel for sides in samples for side in sides for kernel in side.kernels]
    fused = DisjointSet(key for kernel in every for key in kernel.keys)
    for kernel in every:
        for key in kernel.keys[1:]:
            fused.merge(kernel.keys[0], key)

    groups: dict[str, list[list[list[NamedKernel]]]] = defaultdict(lambda: [[[] for _ in x] for x in samples])
    for number, sides in enumerate(samples):
        for place, side in enumerate(sides):
            for kernel in side.kernels:
                groups[fused[kernel.keys[0]]][number][place].append(kernel)
    nodes, members = list(map(_measured, groups.values())), defaultdict[str, list[_Timed]](list)
    for each in nodes:
        members[each.part.op].append(each)
    return nodes, list(map(_summed, members.values()))


def _summed(nodes: Sequence[_Timed]) -> _Timed:
    parts = [each.part for each in nodes]
    whole = Part("", parts[0].op, [each.node for each in parts], ms=sum(each.ms or 0 for each in parts))
    differences = np.sum([each.differences for each in nodes], axis=0).tolist()
    return _changed(whole, sum(each.old_ms or 0 for each in parts), differences) if differences else _Timed(whole, [])


def _changed(part: Part, old_ms: float, differences: Sequence[float]) -> _Timed:
    change, width = mean_interval(differences)
    return _Timed(
        replace(part, old_ms=old_ms, change_ms=change, interval=(change - width, change + width)), differences
    )


def _measured(kernels: Sequence[Sequence[Sequence[NamedKernel]]]) -> _Timed:
    """`kernels` are by round of processes, and then by side."""
    turns = [[np.sum([x.kernel.milliseconds for x in side], axis=0) for side in sides] for sides in kernels]
    ms, *old_ms = (statistics.fmean(float(np.median(x)) for x in side) for side in zip(*turns, strict=True))
    new, *old = next(filter(any, kernels))
    growth: dict[tuple[str, str], float] = defaultdict(float)
    for sides in kernels:
        for side, sign in zip(sides, (1, -1), strict=False):
            for each in side:
                growth[each.node, each.op] += sign * statistics.median(each.kernel.milliseconds)
    shown = new or old[0]
    node, op = max(((x.node, x.op) for x in shown), key=growth.__getitem__)
    names = list(dict.fromkeys(name for each in shown for name in each.nodes))
    part = Part(node, op, names, ms=ms, precision=_all(shown, "precision"), device=_all(shown, "device"))
    if not old:
        return _Timed(part, [])
    return _changed(replace(part, finding=_structure(new, old[0])), old_ms[0], [_difference(*x) for x in turns])


def _all(kernels: Sequence[NamedKernel], field: str) -> str:
    return "+".join(sorted({getattr(each.kernel, field) for each in kernels} - {""}))


def _structure(new: Sequence[NamedKernel], old: Sequence[NamedKernel]) -> str:
    if not (new and old):
        return "it is gone" if old else "it is new" if new[0].nodes else f"a new {new[0].op} beside it"
    now, before = (Counter(each.kernel.op for each in side) for side in (new, old))
    became = " became ".join(" + ".join(f"{n} {op}" if n > 1 else op for op, n in x.items()) for x in (before, now))
    found = []
    if now != before:
        is_the_same_model = {x for each in new for x in each.nodes} == {x for each in old for x in each.nodes}
        how = "a fusion was lost" if len(new) > len(old) else "it is newly fused" if len(new) < len(old) else ""
        found.append(f"{how}: {became}" if how and new[0].nodes and is_the_same_model else became)
    if (was := _all(old, "device")) != (device := _all(new, "device")):
        found.append(f"it left {was} for {device}")
    if (was := _all(old, "precision")) != (precision := _all(new, "precision")) and was and precision:
        found.append(f"it ran in {was}, and now in {precision}")
    return "; ".join(found)


def _stands_out(one: _Timed, everything: Sequence[_Timed], least: float, most: float) -> bool:
    """It has surely got slower, by enough to matter, and by twice as much for its size as the rest has."""
    own, count = one.part.change_ms or 0, len(one.differences)
    if not least <= own <= most:
        return False
    rest = [each.part for each in everything if each is not one]
    usual = sum(x.change_ms or 0 for x in rest if x.old_ms) / (sum(x.old_ms or 0 for x in rest) or math.inf)
    error = statistics.stdev(one.differences) / math.sqrt(count)
    return own > t_quantile(_CONFIDENCE, count - 1) * error and own >= 2 * usual * (one.part.old_ms or 0)


def _title(part: Part) -> str:
    return f"{part.op} {'' if part.nodes else 'beside '}`{part.node}`"


def _line(found: Explanation) -> str:
    old, (low, high) = found.old_ms or 1, found.interval
    if not found.culprits:
        change = f"{(found.change_ms or 0) / old:+.1%} ({low / old:+.1%} to {high / old:+.1%})"
        if low <= 0:
            return f"no slowdown shows in {found.processes} pairs of processes: {change}"
        if any((each.share or 0) >= 0.5 and (each.old_ms or 0) < old / 4 for each in found.nodes):
            return f"no node is certain after {found.processes} pairs of processes: {change}; a larger budget may tell"
        is_outside = (found.outside_ms or 0) > (found.change_ms or 0) / 2
        return f"no node stands out: {change} is {'mostly outside the nodes' if is_outside else 'spread over many'}"
    first = found.culprits[0]
    alike = [each for each in found.culprits if each.op == first.op]
    if (first.share or 0) >= 0.5 or len(alike) == 1:
        alike, title = [first], _title(first)
    else:
        title = f"{counted(len(alike), f'{first.op} node')}, most of all `{first.node}`"
    ms = (share := sum(x.share or 0 for x in alike)) * (found.change_ms or 0)
    return f"{title}: {ms:+.{2 if ms < 100 else 4}g} ms, {share:.0%} of the change" + (
        first.finding and f" ({first.finding})"
    )

"""What two rows were measured with, where that differs."""

from __future__ import annotations

from dataclasses import replace

from tpu_bench.results.record import PROGRAM, Record

_NOT_SOFTWARE = ("threads", "device", "yardstick")
_PARTS = {"artifact": "the built model", "options": "the runtime's options", "variables": "environment variables"}


def opponent_as_a_row(row: Record) -> Record:
    """Return the old side of an alternation, with tonight's values of it."""
    metrics = {x: row.metrics[x]._replace(value=y) for x, y in row.against_values.items() if x in row.metrics}
    if not (old := row.opponent):
        return replace(row, metrics=metrics)
    toolchain = {**old.toolchain, **({"commit": old.commit} if old.commit else {})}
    build = {"runtime": old.runtime} if old.runtime else {}
    return replace(row, metrics=metrics, tools=old.tools, toolchain=toolchain, build=build)


def software_differences(old: Record, new: Record) -> list[str]:
    found = [
        f"{name} {old.tools[name]} against {version}"
        for name, version in new.tools.items()
        if name not in _NOT_SOFTWARE and old.tools.get(name, version) != version
    ]
    a, b = old.toolchain, new.toolchain
    if a.get("versions") and b.get("versions"):
        theirs, ours = (dict(each.rpartition(" ")[::2] for each in x["versions"].split(", ")) for x in (a, b))
        found += [f"{x} {theirs[x]} against {y}" for x, y in ours.items() if theirs.get(x, y) != y]
    if a.get("commit") and b.get("commit") and a["commit"] != b["commit"]:
        found.append(f"commit {_short(a['commit'])} against {_short(b['commit'])}")
    found += [f"the {key}" for key in b if key.startswith(PROGRAM) and a.get(key, b[key]) != b[key]]
    if not found and (
        _differs(old, new, "runtime") or (_is_named(old, new) and a.get("identity") != b.get("identity"))
    ):
        found.append("the toolchain's content, under the same versions")
    if a.get("name") != b.get("name"):
        found.insert(0, f"toolchain {a.get('name', 'none')} against {b.get('name', 'none')}")
    found += [text for part, text in _PARTS.items() if _differs(old, new, part)]
    return list(dict.fromkeys(found))


def system_differences(old: Record, new: Record) -> list[str]:
    """Return those that an alternation cannot see, since both sides get tonight's."""
    a, b = old.machine.get("system"), new.machine.get("system")
    kernel = [f"{a} against {b}"] if a and b and a != b else []
    return kernel + ["the C library or a driver"] * _differs(old, new, "system")


def is_unchanged(old: Record, new: Record) -> bool:
    """Whether a portable case's build, toolchain, driver, kernel and hardware are all the same."""
    a, b = (
        (x.build.get("id"), x.threads, x.tools.get("device"), *map(x.machine.get, ("processor", "cores")))
        for x in (old, new)
    )
    return bool(new.build) and a == b and not system_differences(old, new)


def _is_named(old: Record, new: Record) -> bool:
    return "name" in old.toolchain and "name" in new.toolchain


def _differs(old: Record, new: Record, part: str) -> bool:
    return part in old.build and part in new.build and old.build[part] != new.build[part]


def _short(commit: str) -> str:
    return commit[:10] + "-dirty" * commit.endswith("-dirty")

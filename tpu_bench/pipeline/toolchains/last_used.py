"""Notes a toolchain beside its builds: by the time that they are the old side, its name may stand for another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from tpu_bench.engine.step import Outcome
from tpu_bench.errors import InputError, Location, warn
from tpu_bench.pipeline.toolchains.contents import contents_of
from tpu_bench.plan import Plan, ToolchainContents
from tpu_bench.system.files import STATE_FOLDER, write_json
from tpu_bench.system.redaction import without_secrets
from tpu_bench.tree.toolchains import Toolchain
from tpu_bench.tree.zoo import Zoo


class LastUsed(msgspec.Struct):
    python: str
    env: dict[str, str | None]  # None for a secret
    inputs: list[str]
    root_config: str
    identity: str
    versions: str
    cases: dict[str, str]  # the identity that each was last built with, by its label
    version: Literal[1] = 1

    def restored(self, tonights: Toolchain) -> Toolchain | None:
        """Return it if it is still there as it was. Secrets are tonight's."""
        secrets = dict(tonights.given_env)
        if hidden := [name for name, value in self.env.items() if value is None]:
            warn(f"--against: the old side gets tonight's {', '.join(hidden)}, since what may be a secret is not kept")
        env = tuple((name, secrets.get(name, "") if value is None else value) for name, value in self.env.items())
        found = Toolchain(tonights.name, Location(self.root_config), (), self.python, env, tuple(self.inputs))
        with suppress(InputError):
            return found if contents_of(found).facts["identity"] == self.identity else None
        return None


def note_use(
    zoo: Zoo, contents: ToolchainContents, plans: Iterable[Plan], outcomes: Mapping[str, Outcome] | None = None
) -> None:
    """Call it before the steps, and with their outcomes after them: until then, a case may be of either toolchain."""
    if not (toolchain := zoo.toolchain):
        return
    plain, facts = without_secrets(dict(toolchain.given_env)), contents.facts
    env = {name: plain.get(name) for name, _ in toolchain.given_env}
    about = list(toolchain.inputs), toolchain.where.file, facts["identity"], facts.get("versions", "")
    cases = earlier.cases if (earlier := last_used(zoo.builds)) else {}
    for plan in plans:
        if outcomes is not None and all(outcomes[step].succeeded for step in plan.steps if step in outcomes):
            cases[plan.case.label] = facts["identity"]
        elif cases.get(plan.case.label) != facts["identity"]:
            cases.pop(plan.case.label, None)
    write_json(note_file(zoo.builds), msgspec.to_builtins(LastUsed(toolchain.python, env, *about, cases)))


def last_used(builds: Path) -> LastUsed | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(note_file(builds).read_bytes(), type=LastUsed)
    return None


def note_file(builds: Path) -> Path:
    return builds / STATE_FOLDER / "toolchain.json"

"""Says which workers may take a step."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from tpu_bench.engine.cluster.link import Link
from tpu_bench.engine.cluster.roster import Roster
from tpu_bench.engine.commands import programs_in
from tpu_bench.engine.needs import Need, Question
from tpu_bench.engine.programs import has_program, identity
from tpu_bench.engine.step import PYTHON, Step
from tpu_bench.errors import note, short_path, warn


def meeting(needs: Sequence[Need], links: Iterable[Link]) -> list[Link]:
    return [link for link in links if all(link.answers.get(need.question) == need.answer for need in needs)]


def program_question(program: str, step: Step) -> Question:
    return Question.of(identity, program, step.env.get("PATH"))


def can_see(path: str) -> bool:
    return os.path.exists(path)


class Matching:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._sharing: Question | None = None
        self._wishes: dict[str, tuple[Need, ...]] = {}  # by step: needs, if any worker meets them
        self._distinct: set[Need] = set()
        self._ever_met: set[Need] = set()
        self._hardware: dict[tuple[Need, ...], str] = {}
        self._links: list[Link] = []
        self._takers: dict[tuple[Need, ...], list[Link]] = {}

    def prepare(self, steps: Collection[Step], shared: Sequence[Path], sharing: Question) -> None:
        """Put all of the steps' questions at once, so that none has to wait for an answer later."""
        within = tuple(f"{folder}/" for folder in shared)
        distinct: dict[tuple[Need, ...], tuple[Need, ...]] = {}
        questions = {sharing: None}
        for step in steps:
            named = programs_in(step.command) if step.zoo_root else ()
            programs = [program for program in (*named, *step.programs) if program != PYTHON]
            wishes = (
                *(Need(each, Question.of(has_program, each, step.env.get("PATH")), True) for each in programs),
                *(Need(short_path(x), Question.of(can_see, x), True) for x in step.inputs if not x.startswith(within)),
            )
            self._wishes[step.id] = distinct.setdefault(wishes, wishes)
            questions |= dict.fromkeys(program_question(program, step) for program in named)
        self._sharing = sharing
        self._roster.ask([*questions, *(need.question for wishes in distinct for need in wishes)])
        self._distinct = {need for wishes in distinct for need in wishes}

    def refresh(self) -> bool:
        """Return whether the workers have changed."""
        links = []
        for link in self._roster.links():
            if self._sharing and (problem := link.answers[self._sharing]) != "":
                warn(f"the worker {link.name} is left out: it {problem}")
            else:
                links.append(link)
        if links == self._links:
            return False
        self._links, self._takers = links, {}
        # A word that no worker has as a program may be the shell's own, or come from an earlier step.
        self._ever_met |= {need for need in self._distinct - self._ever_met if meeting([need], links)}
        return True

    def needs(self, step: Step) -> tuple[Need, ...]:
        return (*step.requires, *(need for need in self._wishes[step.id] if need in self._ever_met))

    def takers(self, step: Step) -> list[Link]:
        if (needs := self.needs(step)) not in self._takers:
            self._takers[needs] = meeting(needs, self._links)
        links = self._takers[needs]
        return self._alike(needs, links) if step.alone and not step.cacheable else links

    def identities(self, program: str, step: Step) -> set[str]:
        question = program_question(program, step)
        return {link.answers.get(question) or "" for link in self.takers(step)}

    def what_lacks(self, step: Step) -> str:
        needs = self.needs(step)
        if not self._links:
            return "no worker is left"
        unmet = [need for need in needs if not meeting([need], self._links)]
        if not unmet and meeting(needs, self._links):
            return "no worker is left like the one that began its timing"
        return f"no worker has {' together with '.join(dict.fromkeys(need.what for need in unmet[:1] or needs))}"

    def _alike(self, needs: tuple[Need, ...], links: list[Link]) -> list[Link]:
        """Timings keep to the most common hardware, or tonight's could not be compared with last night's."""
        if needs not in self._hardware and (kinds := Counter(link.welcome.hardware for link in links)):
            self._hardware[needs] = best = max(kinds, key=lambda kind: (kinds[kind], kind))
            if len(kinds) > 1:
                note(f"the workers' hardware differs; timings go to the {kinds[best]} with {best}")
        return [link for link in links if link.welcome.hardware == self._hardware[needs]]

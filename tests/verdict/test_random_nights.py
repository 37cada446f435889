"""Random nights through the real command line, against a model that knows the truth.

NIGHTS=200 plays that many sequences, and NIGHTS_SEED others than usual.
"""

import json
import os
import shutil
import signal
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from support import Zoo

FOLDERS = {"a": "g/a", "b": "g/b", "c": "c"}
SELECTIONS = {"--full": "abc", "g": "ab", "a": "a", "c": "c"}
GATE, CRASH, BROKEN, GONE, PENDING = 20, "crash", "broken", "gone", "pending"
# A case's command logs that it ran. With a file `signal` beside it, it sends that to tpu-bench, and waits.
COMMAND = """if [ -e $(home)/signal ]; then
  until [ -s $(root)/pid ]; do sleep .02; done; kill -`cat $(home)/signal` `cat $(root)/pid`; sleep 60
fi
echo $(name) >>$(root)/ran; grep '[0-9]' $(home)/ms"""

states = st.sampled_from([10, 10, 10, 15, 50, CRASH, BROKEN, GONE])
edits = st.dictionaries(st.sampled_from("abc"), states, max_size=2)
stops = st.tuples(st.sampled_from("abc"), st.sampled_from([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
baselines = st.sampled_from([None, "good", "good", "previous"])


@dataclass(eq=False)
class Night:
    """The model of a run group."""

    covers: str
    results: dict  # of each case that it owes: its milliseconds, CRASH, BROKEN or PENDING
    baseline: dict | None
    is_tagged: bool
    is_finished: bool = True
    lacks_a_shard: bool = False
    lost: str = ""  # the cases of that shard
    ids: list = field(default_factory=list)

    @property
    def times(self):
        return {name: ms for name, ms in self.results.items() if isinstance(ms, int)}

    def failing(self, baseline):
        worse = {name for name, ms in (baseline or {}).items() if self.times.get(name, 1e9) > ms * 1.05}
        failed = {name for name, ms in self.results.items() if ms in (CRASH, BROKEN) or self.times.get(name, 0) > GATE}
        return failed | {name for name in worse if self.results.get(name) != PENDING}

    def exit_code(self, baseline, minds_shards):
        if BROKEN in self.results.values():
            return 2
        if self.failing(baseline) or (self.lacks_a_shard and minds_shards):
            return 1
        return 2 if not self.is_finished or PENDING in self.results.values() or baseline == {} else 0


class Nights(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.zoo, self.cases, self.nights = Zoo(self.folder / "zoo"), {}, []

    def teardown(self):
        shutil.rmtree(self.folder)

    # The truth.

    def good(self):
        """Each row's newest tagged result that did not fail, or else its newest. A night that passes may drop one."""
        tagged = []
        for night in (night for night in self.nights if night.is_tagged):
            if not night.exit_code(night.baseline, minds_shards=True):
                tagged = [each for each in tagged if each[0] in night.results or each[0] not in night.covers]
            tagged += [(x, ms, x not in night.failing(night.baseline)) for x, ms in night.times.items()]
        return {name: ms for name, ms, _ in sorted(tagged, key=lambda each: each[2])}

    def previous(self, nights, owed):
        """A case that is owed has its last result. One that has gone counts until a night has shown that."""
        found = {}
        for night in (night for night in nights if night.is_finished):
            found = {x: ms for x, ms in found.items() if x in owed or x not in night.covers} | night.times
        return found

    def baseline_of(self, name, covers, owed):
        rows = self.good() if name == "good" else self.previous(self.nights, owed)
        return name and {case: ms for case, ms in rows.items() if case in covers}

    # The zoo.

    def edit(self, changes):
        self.cases |= changes
        for name, state in changes.items():
            shutil.rmtree(self.zoo.root / FOLDERS[name], ignore_errors=True)
            if state == BROKEN:
                self.zoo.write(f"{FOLDERS[name]}/config.yaml", "commands: [")
            elif state != GONE:
                run = [{"command": COMMAND, "metrics": {"time": {"regex": "(.+)", "unit": "ms"}}}]
                self.zoo.case(FOLDERS[name], commands={"run": run}, expect={"metric": "time", "at_most": GATE})
                self.zoo.write(f"{FOLDERS[name]}/ms", str(state))

    def owed(self, names):
        return {x: BROKEN if self.cases[x] == BROKEN else PENDING for x in names if self.cases[x] != GONE}

    def play(self, night, words, stop=None, zoo=None):
        """Run a stage, note what really ran, and return the exit code and what `--json` printed."""
        zoo = zoo or self.zoo
        for name in ("ran", "pid"):
            zoo.write(name, "")
        marked = stop and self.cases[stop[0]] != GONE and zoo.write(f"{FOLDERS[stop[0]]}/signal", str(int(stop[1])))
        process = zoo.start("run", *words, "--json", "--report", "report.json")
        zoo.write("pid", str(process.pid))
        stdout, stderr = process.communicate(timeout=300)
        assert "a bug in" not in stderr, stderr
        if marked:
            marked.unlink()
        night.results |= {name: self.cases[name] for name in (zoo.root / "ran").read_text().split()}
        night.ids += [x.name for x in (zoo.out / "runs").iterdir() if not any(x.name in n.ids for n in self.nights)]
        night.is_finished = 0 <= process.returncode <= 2
        if night.is_finished or stdout:
            printed = json.loads(stdout)
            assert printed["exit_code"] == process.returncode
            assert f"verdict: {printed['verdict'].title()}" in stderr
            return process.returncode, printed
        assert not (zoo.root / "report.json").exists()
        return process.returncode, None

    def check_stage(self, night, code, printed):
        if not night.is_finished:
            assert code and (not printed or printed["verdict"] != "passed")
            return
        if not (night.lacks_a_shard and night.baseline == {}):  # a lone shard may have only new cases
            assert code == night.exit_code(night.baseline, minds_shards=False), printed["outcomes"]
        failed = night.failing(night.baseline) | {x for x, result in night.results.items() if result == PENDING}
        assert set(json.loads((self.zoo.root / "report.json").read_text())["failed_cases"]) == failed
        assert all(case["passed"] == (case["name"] not in failed) for case in printed["cases"])
        assert (printed["verdict"] == "failed") == bool(night.failing(night.baseline))

    def report(self, *side):
        """Return the verdict, on which the exit code and every format must agree."""
        formats = ("--json", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
        process = self.zoo.start("report", *side, "--exit-code", *formats)
        assert "a bug in" not in (stderr := process.communicate(timeout=300)[1]), stderr
        data, xml = json.loads((self.zoo.root / "r.json").read_text()), ElementTree.parse(self.zoo.root / "r.xml")
        word = data["verdict"].title()
        assert data["exit_code"] == process.returncode
        assert bool(xml.findall(".//failure") + xml.findall(".//error")) == bool(process.returncode)
        assert {each.get("value") for each in xml.iter("property")} == {word}
        assert (self.zoo.root / "r.md").read_text().startswith(f"## tpu-bench: {word}")
        assert f"<h1>{word}</h1>" in (self.zoo.root / "r.html").read_text()
        assert not (process.returncode and word == "Passed")
        return data

    def shown(self, night):
        """A report compares a night that had no baseline with the previous results, if there are any."""
        if night.baseline is not None:
            return night.baseline
        rows = self.previous(self.nights[: self.nights.index(night)], night.results)
        return {name: ms for name, ms in rows.items() if name in night.covers} or None

    def check_reports(self):
        night = self.nights[-1]
        latest, whole = self.report("latest"), self.report()
        assert latest["exit_code"] == night.exit_code(self.shown(night), minds_shards=True), latest["outcomes"]
        newest = {name: each for each in self.nights for name in each.covers + each.lost}
        not_passed = {
            name
            for name, each in newest.items()
            if name in each.failing(self.shown(each)) or each.results.get(name) == PENDING or name in each.lost
        }
        if not_passed or latest["exit_code"]:
            assert whole["exit_code"] and "nothing is wrong" not in (whole["summary"] + latest["summary"]).lower()
        else:
            assert whole["verdict"] == "passed", whole["outcomes"]

    def begin(self, changes, selection, baseline, is_tagged):
        self.edit(changes)
        if not self.owed(covers := SELECTIONS[selection]):
            self.edit({covers[0]: 10})
        if baseline == "good" and not any(night.is_tagged for night in self.nights):
            baseline = None
        owed = self.owed(covers)
        night = Night(covers, owed, self.baseline_of(baseline, covers, owed), is_tagged)
        self.nights.append(night)
        return night, [selection, *(["--baseline", baseline] if baseline else []), *["--tag", "good"] * is_tagged]

    # What befalls it.

    @initialize()
    def a_good_night(self):
        night, words = self.begin(dict.fromkeys("abc", 10), "--full", None, is_tagged=True)
        assert self.play(night, words)[0] == 0

    @rule(
        changes=edits,
        selection=st.sampled_from(["--full", *SELECTIONS]),
        baseline=baselines,
        is_tagged=st.booleans(),
        stop=st.none() | stops,
    )
    def run(self, changes, selection, baseline, is_tagged, stop):
        night, words = self.begin(changes, selection, baseline, is_tagged)
        self.check_stage(night, *self.play(night, words, stop))
        self.check_reports()

    @rule(changes=edits, baseline=st.sampled_from([None, "good"]), is_tagged=st.booleans(), loses_one=st.booleans())
    def run_shards(self, changes, baseline, is_tagged, loses_one):
        night, words = self.begin(changes, "--full", baseline, is_tagged)
        night.lacks_a_shard = loses_one
        for lost in sorted(night.results)[1::2] if loses_one else ():
            del night.results[lost]
            night.covers, night.lost = night.covers.replace(lost, ""), night.lost + lost
            (night.baseline or {}).pop(lost, None)
        codes = [self.play(night, [*words, "--shard", f"{number}/2"])[0] for number in (1, 2)[: 2 - loses_one]]
        assert any(codes) == bool(night.failing(night.baseline))
        self.check_reports()

    @rule(changes=edits, stop=st.none() | stops)
    def rerun_failed(self, changes, stop):
        self.edit(changes)
        night = self.nights[-1]
        again = night.failing(night.baseline) | {x for x, result in night.results.items() if result == PENDING}
        before = dict(night.results)
        night.results |= self.owed(again)
        code, printed = self.play(night, ["--rerun-failed"], stop)
        assert set((self.zoo.root / "ran").read_text().split()) <= again
        # A result that an interrupted rerun did not get to stands.
        night.is_finished = night.is_finished and PENDING not in (night.results[x] for x in self.owed(again))
        if night.is_finished and not any(self.cases[x] == BROKEN and before.get(x) != BROKEN for x in again):
            self.check_stage(night, code, printed)
            self.check_reports()
        else:
            assert code and self.report("latest")["exit_code"]
            self.edit(dict.fromkeys(again, 10))
            night.results |= self.owed(again)
            self.check_stage(night, *self.play(night, ["--rerun-failed"]))

    @rule(changes=edits, baseline=baselines, stop=stops)
    def interrupt_and_resume(self, changes, baseline, stop):
        night, words = self.begin(changes, "--full", baseline, is_tagged=False)
        twin = Zoo(Path(shutil.copytree(self.zoo.root, self.folder / "twin", dirs_exist_ok=False)))
        expected = self.play(Night("", {}, None, False), words, zoo=twin)
        shutil.rmtree(twin.root)
        self.play(night, words, stop)
        code, printed = self.play(night, ["--rerun-failed"])

        def outcomes(data):
            return sorted((x["kind"], x["subject"], x["outcome"]) for x in data["outcomes"] if x["kind"] != "run")

        assert (code, printed["verdict"], outcomes(printed)) == (
            expected[0],
            expected[1]["verdict"],
            outcomes(expected[1]),
        )
        self.check_stage(night, code, printed)
        self.check_reports()

    @precondition(lambda self: len(self.nights) > 1)
    @rule(keep=st.integers(1, 2), model=st.sampled_from([None, "a", "c"]))
    def clean(self, keep, model):
        if all(state == GONE for state in self.cases.values()) or (model and self.cases[model] == GONE):
            return
        self.zoo.start("clean", *filter(None, [model]), "--history", keep).communicate()
        left = {folder.name for folder in (self.zoo.out / "runs").iterdir()}
        for night in self.nights:
            assert left.isdisjoint(night.ids) or left.issuperset(night.ids)
            is_safe = night.is_tagged or night is self.nights[-1] or (model and set(night.results) != {model})
            assert left.issuperset(night.ids) or not is_safe
        self.nights = [night for night in self.nights if left.issuperset(night.ids)]
        self.check_reports()


@pytest.mark.thorough
def test_no_sequence_of_nights_passes_wrongly():
    options = settings(
        max_examples=int(os.environ.get("NIGHTS", "5")),
        stateful_step_count=8,
        phases=[Phase.generate],  # shrinking would take hours
        suppress_health_check=list(HealthCheck),
        derandomize=False,
    )
    run_state_machine_as_test(seed(int(os.environ.get("NIGHTS_SEED", "0")))(Nights), settings=options)

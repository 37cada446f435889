"""The manual must name everything that users can write or read."""

import re

from support import PROJECT
from tpu_bench.cli.parsers import COMMANDS, command_parser
from tpu_bench.data import image, text
from tpu_bench.engine import events
from tpu_bench.harness import agreement, coco, similarity, text_classification, topk
from tpu_bench.report.tables import tables_of
from tpu_bench.results.record import STATS, Record
from tpu_bench.tree import keys
from update_docs import updated

PAGES = [PROJECT / "README.md", *(PROJECT / "docs").glob("*.md")]


def test_every_command_key_column_and_event_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    columns = tables_of([Record(STATS, "n", "n", "cpu", "FP32")])[STATS][0]
    names = [*COMMANDS, *keys.KEYS, *keys.PRESETS, *image.options, *text.Text.options, *columns]
    for module in (topk, text_classification, similarity, coco, agreement):
        names += [*module.HARNESS.options, *module.HARNESS.metrics]
    names += [value for name, value in vars(events).items() if name.isupper()]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_tables_of_keys_are_those_of_the_code():
    assert sum("<!-- keys: " in page.read_text() for page in PAGES) == 3
    for page in PAGES:
        assert updated(page.read_text()) == page.read_text(), "run scripts/update_docs.py"


def test_every_flag_in_the_manual_exists():
    known = {flag for name in COMMANDS for flag in command_parser(name)._option_string_actions}
    for page in PAGES:
        for name, words in re.findall(r"tpu-bench ([a-z-]+)( [^`#\n]*)", page.read_text()):
            own = command_parser(name)._option_string_actions if name in COMMANDS else known
            assert [flag for flag in re.findall(r" (--?[a-z][a-z-]*)", words) if flag not in own] == [], (page, words)


def test_every_link_leads_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / file if file else page).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ], (page, anchor)

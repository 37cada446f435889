"""Rewrites the manual's tables of config keys from `tpu_bench/tree/keys.py`: python scripts/update_docs.py"""

import re
from pathlib import Path

from tpu_bench.tree import keys


def updated(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        rows = (f"| `{name}` | {key.meaning} |\n" for name, key in getattr(keys, match[1]).items())
        return f"<!-- keys: {match[1]} -->\n| Key | Meaning |\n|---|---|\n{''.join(rows)}"

    return re.sub(r"<!-- keys: (\w+) -->\n(?:\|.*\n)*", table, page)


if __name__ == "__main__":
    for file in (Path(__file__).parent.parent / "docs").glob("*.md"):
        file.write_text(updated(file.read_text()))

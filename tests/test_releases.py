"""A program written against a release keeps working. Its plugin is run in test_examples.py."""

import sys

import pytest

from support import FIXTURES
from surface import surface


@pytest.mark.thorough
def test_every_released_command_flag_key_column_field_and_name_is_still_there(tmp_path):
    now = set(surface(sys.executable, tmp_path))
    released = [line for file in FIXTURES.glob("release-*/surface.txt") for line in file.read_text().splitlines()]
    assert {line.split()[0] for line in released} == {"flag", "key", "column", "field", "name"}
    assert [line for line in released if line not in now] == []

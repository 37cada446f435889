"""`tpu-bench schema`"""

from __future__ import annotations

import argparse

from tpu_bench.cli.config_schema import config_schema
from tpu_bench.cli.output import print_json

USAGE = ""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Save it in the zoo, and begin a config with: # yaml-language-server: $schema=PATH"


def main(args: argparse.Namespace) -> int:
    print_json(config_schema())
    return 0

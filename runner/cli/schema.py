"""`dlm schema`: the JSON Schema of models.yaml, for editors."""

from __future__ import annotations

import argparse
import json

from runner.suite.keys import json_schema
from runner.support import outlet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Save it as dlm.schema.json, and start a suite with `# yaml-language-server: $schema=dlm.schema.json`."
    )


def main(options: argparse.Namespace) -> int:
    outlet.show(json.dumps(json_schema(), indent=1))
    return 0

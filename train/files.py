"""Output files, each written whole or not at all."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ctprep.support.atomic import write_atomically
from ctprep.support.tables import to_csv


def write_file(path: Path, data: bytes) -> None:
    write_atomically(path, [data])


def write_json(path: Path, value: Any) -> None:
    write_file(path, json.dumps(value, indent=1).encode())


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    write_file(path, to_csv(rows).encode(errors="backslashreplace"))

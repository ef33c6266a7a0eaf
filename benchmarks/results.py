"""The committed file of raw results, from which `publish` makes the docs' tables and charts.

It maps a benchmark's name to its records, each by a key that says what was measured. A record is replaced
whole, and carries its own machine, versions and date, so parts of a benchmark can be run at different times.
"""

import json
import tempfile
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks.report import machine
from thinned import atomic

FILE = Path(__file__).with_name("results.json")

Record = dict[str, Any]
Records = dict[str, Record]


def read(path: Path = FILE) -> dict[str, Records]:
    return json.loads(path.read_text(encoding="utf-8"))


def stamped(record: Record) -> Record:
    """With this machine and today's date."""
    return record | {"machine": machine(), "date": date.today().isoformat()}


def merge(benchmark: str, key: str, record: Record, path: Path = FILE) -> None:
    """Add or replace one record. Several processes may do so at once."""
    from filelock import FileLock

    with FileLock(Path(tempfile.gettempdir()) / "thinned-results.lock"):
        results = read(path)
        results.setdefault(benchmark, {})[key] = record
        atomic.write(path, _text(results).encode())


def _text(results: dict[str, Records]) -> str:
    """JSON with a line for each record, so that a diff shows what was measured again."""
    sections = []
    for benchmark, records in sorted(results.items()):
        lines = [
            f"    {json.dumps(key)}: {json.dumps(records[key], allow_nan=False)}" for key in sorted(records)
        ]
        sections.append(f"  {json.dumps(benchmark)}: {{\n" + ",\n".join(lines) + "\n  }")
    return "{\n" + ",\n".join(sections) + "\n}\n"

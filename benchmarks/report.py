"""Markdown tables, and a description of the machine to go with them."""

import os
import platform
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

LIBRARIES = [
    "thinned",
    "numba",
    "numpy",
    "jax",
    "torch",
    "onnxruntime",
    "scikit-learn",
    "catboost",
    "lightgbm",
]


def cell(value: str | float) -> str:
    """Text as it is, and a number to at least three significant digits."""
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def with_error(value: float, error: float | None, digits: int = 3) -> str:
    if error is None:
        return f"{value:.{digits}f}"
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def loss_cell(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"


def task_cell(classes: int) -> str:
    return f"{classes} classes" if classes else "regression"


def saved_megabytes(model: Any, weights_only: bool) -> float:
    """The size of the file that one of thinned's models saves."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        model.save(path, weights_only=weights_only)
        return path.stat().st_size / 1e6


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    """Without padding, so that one new figure changes one line of a page."""
    lines = ["| " + " | ".join(map(cell, row)) + " |" for row in [header, *rows]]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        print("| " + " | ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)) + " |")


def provenance(records: dict[str, dict[str, Any]], *libraries: str) -> str:
    """The days, CPUs and versions of those records."""
    days = sorted(record["date"] for record in records.values())
    when = f"on {days[0]}" if days[0] == days[-1] else f"from {days[0]} to {days[-1]}"
    machines = [record["machine"] for record in records.values()]
    cpus = sorted({f"{machine['cpu']} ({machine['cores']} cores)" for machine in machines})
    versions = {
        f"{library} {machine['versions'][library]}"
        for machine in machines
        for library in libraries
        if library in machine["versions"]
    }
    return f"Measured {when} on {' and '.join(cpus)}, with {', '.join(sorted(versions))}."


def machine() -> dict[str, Any]:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {"cpu": cpu, "cores": cores, "versions": versions}

"""Make the docs' tables and charts from results.json.

A region of a page lies between `<!-- benchmarks: NAME -->` and `<!-- end -->`. One that has no records
says so, and thus no figure outlives its record.
"""

import hashlib
import json
import os
import re
from pathlib import Path

from benchmarks import chart, figures, results
from benchmarks.results import Records
from benchmarks.sections import SECTIONS

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/performance.md", "docs/accuracy.md", "docs/dropout.md", "docs/study.md"]
REGION = re.compile(r"(<!-- benchmarks: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
NO_RECORDS = "No figures are recorded for this version."
CHARTS = {"train": chart.draw_train, "sweep": chart.draw_sweep, "suite": chart.draw_suite}
_CAPTIONS = {  # of the chart in a region
    "train-headline": "The time of a training step in JAX and PyTorch, over thinned's",
    "suite-headline": "thinned's loss over CatBoost's on each table",
    "sweep": "The speed-up over the fastest peer for each network of the sweep",
}


def chart_file(root: Path, benchmark: str) -> Path:
    return root / "docs" / "images" / f"{benchmark}.svg"


def fingerprint(records: Records) -> str:
    """A chart carries this, since its bytes also depend on the release of Matplotlib."""
    return "Records " + hashlib.sha256(json.dumps(records, sort_keys=True).encode()).hexdigest()


def charted(measured: dict[str, Records]) -> list[str]:
    """The benchmarks that have a chart, and both sides of its comparison."""
    comparisons = {
        "train": figures.median_leads(measured.get("train", {})),
        "sweep": figures.median_leads(measured.get("sweep", {})),
        "suite": figures.over_catboost(measured.get("suite", {}), "standard"),
    }
    return [benchmark for benchmark, ratios in comparisons.items() if ratios]


def rewritten(root: Path, page: str, measured: dict[str, Records]) -> str:
    """The page's text, with its regions made from the records."""

    def region(match: re.Match[str]) -> str:
        opening, name, closing = match.groups()
        benchmark = name.partition("-")[0]
        paragraphs = SECTIONS[name](measured[benchmark]) if benchmark in measured else []
        if not paragraphs:
            paragraphs = [NO_RECORDS]
        elif name in _CAPTIONS:
            source = Path(os.path.relpath(chart_file(root, benchmark), (root / page).parent)).as_posix()
            paragraphs.append(f'<img src="{source}" width="640" alt="{_CAPTIONS[name]}">')
        return "\n".join([opening, "\n\n".join(paragraphs), "", closing])

    return REGION.sub(region, (root / page).read_text(encoding="utf-8"))


def stale(root: Path, measured: dict[str, Records]) -> list[str]:
    """The pages and charts that do not show those records."""
    names = [
        page for page in PAGES if rewritten(root, page, measured) != (root / page).read_text(encoding="utf-8")
    ]
    for benchmark in charted(measured):
        path = chart_file(root, benchmark)
        if not path.exists() or fingerprint(measured[benchmark]) not in path.read_text(encoding="utf-8"):
            names.append(path.name)
    return names


def publish(root: Path, measured: dict[str, Records]) -> None:
    for page in PAGES:
        (root / page).write_text(rewritten(root, page, measured), encoding="utf-8")
    for benchmark in charted(measured):
        records = measured[benchmark]
        chart.save(CHARTS[benchmark], records, chart_file(root, benchmark), fingerprint(records))


def run() -> None:
    publish(ROOT, results.read())

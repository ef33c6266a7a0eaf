"""The Markdown that the docs show for the records of `uncertainty`."""

import statistics

from benchmarks.report import markdown_table, provenance
from benchmarks.results import Records


def _ordinary_rows(cases: Records) -> list[list[str]]:
    tables = dict(cases)
    mean = tables.pop("mean")
    covered = [table["covered"] for table in tables.values()]
    worst = max(table["ratio"] for table in tables.values())
    rows = [
        [
            "Coverage on ordinary rows",
            f"{mean['covered']:.1%}; {min(covered):.1%} to {max(covered):.1%} over {len(tables)} tables",
        ],
        ["Missed below, and above", f"{mean['below']:.1%}, {mean['above']:.1%}"],
    ]
    if "quiet below" in mean:
        halves = [f"{mean[f'{half} below']:.1%}, {mean[f'{half} above']:.1%}" for half in ["quiet", "loud"]]
        rows.append(["The same for skewed targets: low-noise half; high-noise half", "; ".join(halves)])
    score = f"{mean['ratio']:.2f} as a geometric mean; {worst:.2f} at worst"
    rows.append(["Interval score / conformalised CatBoost's", score])
    rows.append(["Ordinary rows with a familiarity under 0.01", f"{mean['unfamiliar']:.1%}"])
    return rows


def real_tables(records: Records) -> list[str]:
    rows = _ordinary_rows(records["ordinary"]["cases"]) if "ordinary" in records else []
    if "beyond" in records:
        covered = [case["covered"] for name, case in records["beyond"]["cases"].items() if name != "mean"]
        poor = f"{sum(share < 0.75 for share in covered)} of {len(covered)} cases under 75%"
        summary = f"{statistics.mean(covered):.1%}; {poor}, and {min(covered):.0%} at worst"
        rows.append(["Coverage beyond the training range", summary])
    if "classes" in records:
        classes = records["classes"]["cases"]["all"]
        summary = f"{classes['covered']:.1%}; {classes['worst']:.1%} at worst"
        rows.append(["Coverage of each class with 20 or more test rows", summary])
    if not rows:
        return []
    efforts = " and ".join(sorted({record["effort"] for record in records.values()}))
    return [
        markdown_table(["Measure", "Result"], rows),
        f"The effort is {efforts}. {provenance(records, 'numba', 'catboost')}",
    ]


def synthetic_tables(records: Records) -> list[str]:
    if "synthetic" not in records:
        return []
    record = records["synthetic"]
    rows = []
    for name, case in record["cases"].items():
        shares = [f"{case[key]:.1%}" for key in ["covered", "below", "above", "unfamiliar"]]
        rows.append([name, *shares, case["width"]])
    header = ["Case", "Coverage", "Missed below", "Missed above", "Familiarity under 0.01", "Mean width"]
    return [markdown_table(header, rows), provenance({"synthetic": record}, "numba")]

"""Benchmarks of thinned beside its peers. Times drift, so compare only the figures of one run."""

import argparse
import json
from importlib import import_module
from pathlib import Path

from benchmarks import contenders, large_data, large_memory, publish, results
from benchmarks.graph_workloads import GRAPHS, SCALES, SIZES
from benchmarks.report import machine
from benchmarks.sections import SECTIONS
from benchmarks.workloads import WORKLOADS

# A command has regions in the docs, and its module's `run` yields the records that they show.
COMMANDS = [name for name in SECTIONS if "-" not in name]
FOLDERS = "mnist/, suite/, tables/ and text/"


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def workload_name(text: str) -> str:
    if text not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(WORKLOADS)}")
    return text


def graph_name(text: str) -> str:
    if text not in GRAPHS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(GRAPHS)}")
    return text


def output_file(text: str) -> Path:
    """Refuse now what would otherwise fail after minutes of timing."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} must name a file in a folder that exists")
    return path


def build_parser() -> argparse.ArgumentParser:
    """Each command is the module of that name, and its options are the arguments of the module's `run`."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    subparsers.add_parser("publish", help="make the docs' tables and charts from results.json")
    commands = {}
    for name in COMMANDS:
        summary = (import_module(f"benchmarks.{name}").__doc__ or "").partition("\n")[0]
        commands[name] = command = subparsers.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "--data", type=Path, default=Path("data"), metavar="FOLDER", help=f"holds {FOLDERS}"
        )
        command.add_argument("--json", type=output_file, metavar="FILE", help="also write the figures here")
        command.add_argument("--record", action="store_true", help="merge the figures into results.json")

    suite = import_module("benchmarks.suite")
    add = commands["suite"].add_argument
    add("tables", nargs="*", help="names in the suite (default: all)")
    add("--contenders", nargs="+", choices=suite.CONTENDERS, default=suite.USUAL_CONTENDERS)
    add("--effort", nargs="+", choices=suite.EFFORTS, default=suite.EFFORTS)
    add("--index-losses", action="store_true", help="only time the peers, and take index.csv's losses")
    ablation = import_module("benchmarks.ablation")
    add = commands["ablation"].add_argument
    add("--tables", nargs="+", default=ablation.TABLES, metavar="NAME", help="in the suite, or synthetic")
    add("--stages", nargs="+", choices=list(ablation.STAGES), default=list(ablation.STAGES))
    add = commands["large"].add_argument
    names = list(large_data.TABLES)
    add("--tables", nargs="+", choices=names, default=names)
    parts = import_module("benchmarks.large").PARTS
    add("--parts", nargs="+", choices=parts, default=parts)
    meaning = "the sizes at which memory is measured (default: %(default)s)"
    add("--rows", nargs="+", type=positive, default=large_memory.ROWS, metavar="N", help=meaning)
    tables = import_module("benchmarks.monotonic").TABLES
    commands["monotonic"].add_argument("--tables", nargs="+", choices=tables, default=tables)
    for name in ["suite", "large", "ablation", "monotonic"]:
        meaning = "thinned's random states (default: %(default)s)"
        commands[name].add_argument("--seeds", nargs="+", type=int, default=suite.SEEDS, help=meaning)
    seeds = import_module("benchmarks.mnist").SEEDS
    commands["mnist"].add_argument(
        "--seeds", nargs="+", type=int, default=seeds, help="(default: %(default)s)"
    )
    usual = ", ".join(import_module("benchmarks.frames").TABLES)
    commands["frames"].add_argument("tables", nargs="*", help=f"names in the suite (default: {usual})")
    for name in ["train", "profile", "predict"]:
        choices = f"any of {', '.join(WORKLOADS)} (default: all)"
        commands[name].add_argument("workloads", nargs="*", type=workload_name, help=choices)
    choices = f"any of {', '.join(WORKLOADS)} (default: digits, paper)"
    commands["crossings"].add_argument("workloads", nargs="*", type=workload_name, help=choices)
    commands["train"].add_argument(
        "--contenders", nargs="+", choices=contenders.BEST_FORMS, default=contenders.BEST_FORMS
    )
    commands["sweep"].add_argument(
        "--contenders", nargs="+", choices=contenders.DEFAULT, default=contenders.DEFAULT
    )
    choices = f"any of {', '.join(GRAPHS)} (default: all)"
    commands["graphs"].add_argument("workloads", nargs="*", type=graph_name, help=choices)
    commands["graphs"].add_argument(
        "--scale", choices=list(SCALES), default="standard", help="a set of sizes"
    )
    for size, meaning in SIZES.items():
        commands["graphs"].add_argument(f"--{size}", type=positive, metavar="N", help=meaning)
    for name in ["train", "graphs", "sweep"]:
        meaning = "timings of each workload (default: %(default)s)"
        commands[name].add_argument("--runs", type=positive, default=1, metavar="N", help=meaning)
    kinds = list(import_module("benchmarks.kinds").KINDS)
    commands["kinds"].add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    commands["experiments"].add_argument("--images", type=Path, metavar="FOLDER", help="draw figures here")
    uncertainty = commands["uncertainty"]
    uncertainty.add_argument("tables", nargs="*", help="names in the suite (default: all)")
    uncertainty.add_argument("--effort", choices=["quick", "standard", "thorough"], default="standard")
    uncertainty.add_argument("--splits", type=positive, default=1, metavar="N", help="up to 3 (default: 1)")
    uncertainty.add_argument("--cache", type=output_file, metavar="FILE", help="keep the peer's scores here")
    parts = list(import_module("benchmarks.uncertainty").PARTS)
    uncertainty.add_argument("--parts", nargs="+", choices=parts, default=parts)
    text = commands["text"]
    text.add_argument("tables", nargs="*", help="names in text/ (default: all)")
    names = import_module("benchmarks.text").CONTENDERS
    text.add_argument("--contenders", nargs="+", choices=names, default=names)
    text.add_argument("--effort", choices=["quick", "standard", "thorough"], default="standard")
    cases = list(import_module("benchmarks.study").CASES)
    commands["study"].add_argument("--cases", nargs="+", choices=cases, default=cases)
    commands["study"].add_argument("--repeats", type=positive, metavar="N", help="of each repeated case")
    commands["study"].add_argument("--reports", type=Path, metavar="FOLDER", help="keep the reports here")
    return parser


def run(command: str, record: bool = False, **options: object) -> results.Records:
    """A record is kept as soon as it is measured, so a run that is stopped loses only its last part."""
    records = {}
    for key, measured in import_module(f"benchmarks.{command}").run(**options):
        records[key] = results.stamped(measured)
        if record:
            results.merge(command, key, records[key])
    for name, section in SECTIONS.items():
        benchmark, _, part = name.partition("-")
        if records and benchmark == command and part != "headline":
            print("", *section(records), sep="\n\n")
    return records


def main() -> None:
    parser = build_parser()
    options = vars(parser.parse_args())
    command = options.pop("command")
    if command == "publish":
        return publish.run()
    json_file = options.pop("json")
    try:
        figures = run(command, **options)
    except FileNotFoundError as error:
        parser.error(f"{error}; --data must name a folder that holds {FOLDERS}")
    host = machine()
    print(f"\n{host['cpu']}, {host['cores']} cores")
    if json_file:
        json_file.write_text(json.dumps({"machine": host, command: figures}, indent=2) + "\n")


if __name__ == "__main__":
    main()

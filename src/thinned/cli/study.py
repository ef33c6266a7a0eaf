"""`thinned study`: does dropout help on this table?"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from thinned.cli import common


def _output(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Output")


def _budget(text: str, metavar: str = "N", **limits: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Budget", **limits)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal, and else a line for each stage."""
    from rich.console import Console
    from rich.progress import Progress

    console, stages = Console(stderr=True), set()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        line = bar.add_task("Starting", total=None)

        def show(stage: str, done: int, total: int) -> None:
            bar.update(line, description=stage, completed=done, total=total)
            if stage not in stages and not console.is_terminal:
                common.say(f"{stage} ...")
            stages.add(stage)

        yield show


def study(
    file: common.File,
    target: common.Target,
    report: Annotated[Path | None, _output("--report", "HTML", "Write the report, as one file.")] = None,
    json: Annotated[Path | None, _output("--json", "FILE", "Write the verdict and its figures.")] = None,
    out: Annotated[Path | None, _output("--out", "MODEL", "Fit the winner on all rows, and save it.")] = None,
    trials: Annotated[int | None, _budget("Settings for each arm to try; 9 unless given.", min=1)] = None,
    seconds: Annotated[float | None, _budget("Search for about so long instead.", "S", min=1)] = None,
    folds: Annotated[int | None, _budget("8 for up to 3,000 rows, and else 5.", min=3)] = None,
    max_rows: Annotated[int | None, _budget("Sample a larger table; 20,000 unless it is wide.")] = None,
    jobs: Annotated[int | None, _budget("Processes; one for each core unless given.", min=1)] = None,
    scheduler: Annotated[str | None, _budget("Run the trials on this Dask cluster.", "ADDRESS")] = None,
    seed: common.Seed = 0,
    task: common.Task = None,
    drop: common.Drop = None,
    no_header: common.NoHeader = False,
    encoding: common.Encoding = None,
    separator: common.Separator = None,
    sheet: common.Sheet = None,
    decimal: common.Decimal = None,
    dates: common.Dates = None,
    missing: common.Missing = None,
    category: common.Category = None,
    keep: common.Keep = None,
) -> None:
    """Find out whether dropout helps on a table, by tuning networks with it and without it."""
    with common.plain_errors():
        common.check_outputs([report, json, out], [file])
        data = common.load_training(
            file,
            target,
            drop=drop,
            task=task,
            no_header=no_header,
            encoding=encoding,
            separator=separator,
            sheet=sheet,
            decimal=decimal,
            dates=dates,
            missing=missing,
            category=category,
            keep=keep,
        )
        from thinned import studies

        with _progress() as progress:
            result = studies.study(
                data.X,
                data.y,
                task=str(data.task),
                trials=trials,
                seconds=seconds,
                folds=folds,
                max_rows=max_rows,
                seed=seed,
                n_jobs=jobs,
                scheduler=scheduler,
                progress=progress,
            )
        result.target = data.source["target"]
        # A reader that has closed the pipe must not cost the files.
        with contextlib.suppress(BrokenPipeError):
            print(f"{result}\n\nThe best settings:\n\n{result.code}")
        if json:
            json.write_text(result.to_json(), encoding="utf-8")
        if report:
            from thinned.report import write

            write(result, report, file.name)
        if out:
            from thinned.cli.fitting import fitted

            fitted(data, seed, **{**result.best_settings, "random_state": None}).save(out)
        for path in filter(None, (json, report, out)):
            common.say(f"Wrote {path}")

"""Run `thinned study`, which tests whether dropout helps on a table."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thinned import atomic
from thinned.cli.options import File, OutlierRule, Outliers, Reading, Roles, Scheduler, Seed
from thinned.cli.outputs import check_outputs
from thinned.cli.terminal import emit, plain_errors, progress, say


def _output(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Output")


def _budget(text: str, metavar: str = "N", **limits: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Budget", **limits)


def study(
    file: File,
    roles: Roles,
    reading: Reading,
    report: Annotated[Path | None, _output("--report", "HTML", "Write an HTML report.")] = None,
    json: Annotated[Path | None, _output("--json", "FILE", "Write the verdict and its figures.")] = None,
    out: Annotated[Path | None, _output("--out", "MODEL", "Fit the winner on all rows, and save it.")] = None,
    trials: Annotated[
        int | None, _budget("Try N hyperparameter settings in each arm. The default is 9.", min=1)
    ] = None,
    seconds: Annotated[
        float | None, _budget("Search for about S seconds, in place of --trials.", "S", min=1)
    ] = None,
    folds: Annotated[int | None, _budget("Use N cross-validation folds. The default is 5.", min=3)] = None,
    max_rows: Annotated[
        int | None,
        _budget("Sample a larger table down to N rows. The default is 20,000, or fewer if it is wide."),
    ] = None,
    jobs: Annotated[int | None, _budget("Use N processes. The default is one for each core.", min=1)] = None,
    scheduler: Scheduler = None,
    margin: Annotated[
        float,
        typer.Option(metavar="SHARE", help="A difference below this share of the loss does not matter."),
    ] = 0.02,
    outliers: Outliers = OutlierRule.AUTO,
    seed: Seed = 0,
) -> None:
    """Find out whether dropout helps on a table, by tuning networks with it and without it."""
    with plain_errors():
        check_outputs([report, json, out], [file])
        data = roles.read(file, reading, outliers)
        from thinned import studies

        with progress() as show:
            result = studies.study(
                data.table.used(),
                data.y,
                task=data.task,
                groups=data.groups,
                times=data.times,
                outliers=outliers.value,
                trials=trials,
                seconds=seconds,
                folds=folds,
                max_rows=max_rows,
                margin=margin,
                seed=seed,
                n_jobs=jobs,
                scheduler=scheduler,
                progress=show,
            )
        result.target = data.source["target"]
        emit(f"{result}\n\nThe best settings:\n\n{result.code}\n")
        if json:
            atomic.write(json, result.to_json().encode())
        if report:
            from thinned.report.study import write

            write(result, report, file.name)
        if out:
            from thinned.cli.fitting import fitted

            estimator, _ = fitted(
                data, seed, None, outliers.value, scheduler, **{**result.best_settings, "random_state": None}
            )
            estimator.save(out, weights_only=True)
        for path in filter(None, (json, report, out)):
            say(f"Wrote {path}")

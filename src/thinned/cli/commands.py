"""Declare the options of `thinned fit`, `predict`, `show` and `export`. Their work is imported on use."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

import thinned
from thinned.cli.options import (
    Asked,
    Decreasing,
    Effort,
    File,
    Increasing,
    Loss,
    OutlierRule,
    Outliers,
    Reading,
    Roles,
    Scheduler,
    Seed,
    TaskName,
    Weight,
    check_coverage,
)
from thinned.cli.outputs import check_outputs, check_standard_output
from thinned.cli.terminal import emit, plain_errors, printable, say

ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file from 'thinned fit', or from save() in Python.")
]


def fit(
    file: File,
    roles: Roles,
    reading: Reading,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Save the model in this file.")],
    report: Annotated[Path | None, typer.Option(metavar="HTML", help="Also write an HTML report.")] = None,
    positive: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="Set the positive class. Of two, the default is the rarer."),
    ] = None,
    weight: Weight = None,
    increasing: Increasing = None,
    decreasing: Decreasing = None,
    seed: Seed = 0,
    effort: Annotated[
        Effort, typer.Option(help="Set how long to search for a good model.")
    ] = Effort.STANDARD,
    loss: Annotated[
        Loss | None, typer.Option(help="Set the regression loss. The default is squared_error.")
    ] = None,
    outliers: Outliers = OutlierRule.AUTO,
    dropout: Annotated[
        float | None, typer.Option(min=0, max=0.95, help="Fix the dropout rate. By default, fit chooses it.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Train for at most this many epochs.")] = None,
    scheduler: Scheduler = None,
) -> None:
    """Train on a table, save the model, and print its cross-validated scores.

    Example: thinned fit customers.csv --target Churn --out churn.safetensors --report churn.html
    """
    with plain_errors():
        check_outputs([out, report], [file])
        if loss and roles.task == TaskName.CLASSIFICATION:
            raise ValueError("--loss is for regression. Leave it out, or leave out --task.")
        if loss:  # Otherwise a few distinct counts would be taken for classes.
            roles = dataclasses.replace(roles, task=TaskName.REGRESSION)
        directions = [(name, 1) for name in increasing or ()] + [(name, -1) for name in decreasing or ()]
        training = roles.read(file, reading, outliers, weight, directions)
        from thinned.cli.fitting import fitted, positive_lines, score_lines
        from thinned.report.choice import dropout_lines

        estimator, outcomes = fitted(
            training,
            seed,
            positive,
            effort=effort.value,
            loss=loss and loss.value,
            outliers=outliers.value,
            scheduler=scheduler,
            dropout=dropout,
            max_iter=epochs,
        )
        estimator.save(out, weights_only=True)
        say(f"Saved {out}.")
        choices = dropout_lines(estimator.fitted_.tried)
        for line in (*choices, *score_lines(estimator.source_), *positive_lines(estimator, positive)):
            say(line)
        if report:
            from thinned.report import fit, page

            page.write(report, fit.html(estimator, training.table.used(), outcomes, estimator.source_))
            say(f"Wrote {report}.")


def predict(model: ModelFile, file: File, asked: Asked, reading: Reading) -> None:
    """Write a prediction for each row, with probabilities or an interval, to standard output as CSV.

    Example: thinned predict churn.safetensors new.csv --copy customerID > predictions.csv
    """
    with plain_errors():
        asked.check()
        check_standard_output([model, file])
        from thinned.cli.predicting import write_predictions

        write_predictions(thinned.load(model), file, reading.options(), asked)


def show(model: ModelFile) -> None:
    """Describe a saved model: its layers, its columns and its scores."""
    with plain_errors():
        from thinned.cli.showing import description

        emit("".join(printable(line) + "\n" for line in description(thinned.load(model))))


def export(
    model: ModelFile,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="Write the graph to this file.")],
    samples: Annotated[
        int, typer.Option(min=0, help="Add the mean and spread of this many dropout samples.")
    ] = 0,
    coverage: Annotated[
        float | None, typer.Option(help="Add a prediction interval with this coverage, such as 0.9.")
    ] = None,
) -> None:
    """Write a saved model as an ONNX graph."""
    with plain_errors():
        check_coverage(coverage)
        check_outputs([onnx], [model])
        thinned.export_onnx(thinned.load(model), onnx, samples, coverage)
        say(f"Saved {onnx}.")

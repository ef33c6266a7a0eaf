"""`thinned fit`, `predict`, `show` and `export`: their options. Their work is imported when they run."""

from pathlib import Path
from typing import Annotated

import typer

import thinned
from thinned.cli import common

ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file that fit, or save in Python, wrote.")
]


def fit(
    file: common.File,
    target: common.Target,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the model.")],
    task: common.Task = None,
    drop: common.Drop = None,
    seed: common.Seed = 0,
    dropout: Annotated[
        float | None, typer.Option(min=0, max=0.95, help="The chance of dropping a unit.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="The most passes over the rows.")] = None,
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
    """Train on a table, save the model, and print its score on held-out rows."""
    with common.plain_errors():
        common.check_outputs([out], [file])
        training = common.load_training(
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
        from thinned.cli.fitting import fitted, score_lines

        estimator = fitted(training, seed, dropout=dropout, max_iter=epochs)
        estimator.save(out, weights_only=True)
        common.say(f"Saved {out}.")
        for line in score_lines(estimator.source_):
            common.say(line)


def predict(
    model: ModelFile,
    file: common.File,
    coverage: Annotated[float, typer.Option(help="The share of true values that intervals hold.")] = 0.9,
    no_header: common.NoHeader = False,
    encoding: common.Encoding = None,
    separator: common.Separator = None,
    sheet: common.Sheet = None,
    decimal: common.Decimal = None,
    dates: common.Dates = None,
    missing: common.Missing = None,
) -> None:
    """Write a prediction for each row, with probabilities or an interval, to standard output as CSV."""
    with common.plain_errors():
        if not 0 < coverage < 1:
            raise ValueError(f"--coverage is a share between 0 and 1, such as 0.9, not {coverage:g}.")
        common.check_standard_output([model, file])
        from thinned.cli.predicting import write_predictions
        from thinned.tabular.files import Options

        options = Options(no_header, encoding, separator, sheet, decimal, dates, tuple(missing or ()))
        write_predictions(thinned.load(model), file, options, coverage)


def show(model: ModelFile) -> None:
    """Describe a saved model: its layers, its columns and its score."""
    with common.plain_errors():
        from thinned.cli.showing import description

        common.emit("".join(common.printable(line) + "\n" for line in description(thinned.load(model))))


def export(
    model: ModelFile,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the graph.")],
    samples: Annotated[int, typer.Option(min=0, help="Sub-networks for a mean and a spread.")] = 0,
) -> None:
    """Write a saved model as an ONNX graph."""
    with common.plain_errors():
        common.check_outputs([onnx], [model])
        thinned.export_onnx(thinned.load(model), onnx, samples)
        common.say(f"Saved {onnx}.")

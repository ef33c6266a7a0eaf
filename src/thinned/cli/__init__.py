"""Define the `thinned` command. Each subcommand imports its work on use, so that `--help` is quick."""

from typing import Annotated

import typer

from thinned import __version__
from thinned.cli import commands, study
from thinned.cli.options import Seed, with_groups

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"thinned {__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train neural networks with dropout on a CPU, without computing what dropout drops."""


for command in (commands.fit, commands.predict, commands.show, commands.export, study.study):
    app.command()(with_groups(command))


@app.command()
def demo(
    epochs: Annotated[int, typer.Option(min=1, help="Train for this many epochs.")] = 60,
    seed: Seed = 0,
) -> None:
    """Train on scikit-learn's bundled digits with and without dropout, and compare accuracy and time."""
    from thinned.cli.digits import compare

    compare(epochs, seed)


def main() -> None:
    """Run the `thinned` script."""
    app(prog_name="thinned")

"""Write a study as one self-contained HTML file."""

import os

import numpy as np

from thinned.report import drawing, figures, page
from thinned.studies import Study
from thinned.studies.space import Settings


def _in_words(settings: Settings) -> str:
    words = ["-".join(map(str, np.ravel(settings["hidden_layer_sizes"]))) + " units"]
    if np.any(settings["dropout"]):
        words.append(f"{settings.get('dropout_kind', 'standard')} dropout at {settings['dropout']}")
    if settings["input_dropout"]:
        words.append(f"{settings['input_dropout']} on the input")
    words.append(f"weight decay {settings['weight_decay']}")
    words.append(f"learning rate {settings['learning_rate_init']}")
    return ", ".join([*words, f"{settings['max_iter']} epochs"])


def html(study: Study, name: str | None = None) -> str:
    """Render a study's report.

    Parameters
    ----------
    study : Study
        The result of `thinned.study`.
    name : str, default=None
        The name of the data, which the page shows.

    Returns
    -------
    str
        The HTML page, which needs no network and no other file.
    """
    with_ = study.with_dropout
    without = study.without_dropout
    metric = study.metric
    arms = {"With dropout": with_, "Without dropout": without}
    drawn = {
        "effect": drawing.effect(study),
        "rates": drawing.rates(study.loss_by_rate, metric, study.rate_bands),
        "curves_with": drawing.curves(with_.curves, metric, without.curves, figures.BLUE, with_.curve_bands),
        "curves_without": drawing.curves(
            without.curves, metric, with_.curves, figures.ORANGE, without.curve_bands
        ),
        "calibration": drawing.calibration({k.lower(): arm.calibration for k, arm in arms.items()}),
    }
    if with_.layers and without.layers:  # A user can fix an arm to have no hidden layer.
        drawn["drops_with"], drawn["drops_without"] = (drawing.drops(a.layers) for a in arms.values())
        drawn["correlation"] = drawing.correlation({k.lower(): arm.layers for k, arm in arms.items()})
    filters = {"in_words": _in_words, "loss": "{:#.3g}".format}
    return page.render("study.html", filters, study=study, name=name, arms=arms, figures=drawn)


def write(study: Study, path: str | os.PathLike[str], name: str | None = None) -> None:
    """Write a study's report as an HTML page, which needs no network and no other file.

    Parameters
    ----------
    study : Study
        The result of `thinned.study`.
    path : str or path-like
        The file to write. If writing fails, an existing file stays as it is.
    name : str, default=None
        The name of the data, which the page shows.
    """
    page.write(path, html(study, name))

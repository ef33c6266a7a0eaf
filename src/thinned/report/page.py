"""A study as one HTML file, with everything inside it."""

import base64
import io
import os
import re

import jinja2
import numpy as np
from matplotlib.figure import Figure

from thinned import atomic
from thinned.report import drawing
from thinned.studies import Study
from thinned.studies.space import Settings

_RANDOM_ID = re.compile(rb'(?<=["#])[mp][0-9a-f]{10}\b')


def _address(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    # One study gives one page. Matplotlib's own setting for fixed ids is global, so threads would share it.
    ids: dict[bytes, int] = {}
    svg = _RANDOM_ID.sub(lambda found: b"id%d" % ids.setdefault(found[0], len(ids)), content.getvalue())
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _in_words(settings: Settings) -> str:
    words = ["-".join(map(str, np.ravel(settings["hidden_layer_sizes"]))) + " units"]
    if np.any(settings["dropout"]):
        words.append(f"{settings.get('dropout_kind', 'standard')} dropout at {settings['dropout']}")
    if settings["input_dropout"]:
        words.append(f"{settings['input_dropout']} on the input")
    return ", ".join([*words, f"weight decay {settings['weight_decay']}", f"{settings['max_iter']} epochs"])


def html(study: Study, name: str | None = None) -> str:
    """The page. `name` says what the data is."""
    with_, without, metric = study.with_dropout, study.without_dropout, study.metric
    arms = {"With dropout": with_, "Without dropout": without}
    figures = {
        "effect": drawing.effect(study),
        "rates": drawing.rates(study.loss_by_rate, metric),
        "curves_with": drawing.curves(with_.curves, metric, without.curves),
        "curves_without": drawing.curves(without.curves, metric, with_.curves, drawing.ORANGE),
        "calibration": drawing.calibration({k.lower(): arm.calibration for k, arm in arms.items()}),
    }
    if with_.layers and without.layers:  # a user can fix an arm to have no hidden layer
        figures["drops_with"], figures["drops_without"] = (drawing.drops(a.layers) for a in arms.values())
        figures["correlation"] = drawing.correlation({k.lower(): arm.layers for k, arm in arms.items()})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("thinned.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"in_words": _in_words, "loss": "{:#.3g}".format, "count": "{:,}".format}
    pictures = {key: _address(figure) for key, figure in figures.items()}
    return environment.get_template("page.html").render(study=study, name=name, arms=arms, pictures=pictures)


def write(study: Study, path: str | os.PathLike[str], name: str | None = None) -> None:
    """Write the page to a file, which needs no network and no other file. A failure keeps the old one."""
    atomic.write(path, html(study, name).encode(errors="replace"))

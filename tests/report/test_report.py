"""The report, and its plots on models that no study made."""

import base64
import io
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest

import thinned
from thinned import Model, nn, prng, report
from thinned.report import drawing
from thinned.report.figures import address
from thinned.studies import measures
from thinned.studies.units import layers_of

X = np.random.default_rng(0).normal(size=(400, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
NAME = "_<script>$\\nonsense{$</script>"


def network(width=32, p=0.5):
    model = Model([nn.Linear(4, width), nn.ReLU(), nn.Dropout(p), nn.Linear(width, 2)])
    model.compile(lr=0.02, epochs=4, batch_size=32)
    return model


def texts(figure):
    figure.savefig(io.BytesIO(), format="svg")
    return [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def test_the_page_stands_alone_with_the_verdict_first_and_names_as_text():
    small = {"hidden_layer_sizes": (8,), "max_iter": 3}
    options = {"trials": 1, "folds": 3, "n_jobs": 1, "with_dropout": small, "without_dropout": small}
    result = thinned.study(X, pd.Series(Y, name=NAME), **options)
    page = report.html(result, NAME)
    assert re.search(r"<header[^>]*>\s*<h1>(.*?)</h1>", page)[1] == result.headline
    assert result.conclusion in page
    assert f"A linear model</th><td>{result.linear_loss:#.3g}" in page
    assert "<script" not in page and page.count("&lt;script&gt;") == 3
    assert re.findall(r'(?:src|href)="([^;"]*)', page) == ["data:image/svg+xml"] * 8


def test_a_picture_is_the_same_each_time_and_its_references_hold():
    first, second = (address(drawing.rates({0: 1, 0.5: 2}, "loss")) for _ in range(2))
    svg = base64.b64decode(first.partition(",")[2]).decode()
    assert first == second
    assert set() < set(re.findall(r'(?:href="|url\()#([^")]+)', svg)) <= set(re.findall(r'id="([^"]+)', svg))


def test_units_that_are_dead_dropped_or_alike():
    model = network(width=4, p=0.25)
    weight = [[1, 0, 0, 0], [2, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]
    model.layers[0].load_state_dict({"weight": weight, "bias": [0, 0, 99, -99]})
    (layer,) = layers_of(model, X)
    assert layer.shares == pytest.approx([0.375, 0.1875, 0.1875, 0.25], abs=0.03) and layer.states[3] == 3
    assert layer.correlation == pytest.approx(1 / 3, abs=0.05)  # one pair of the three is a copy


def test_only_a_layer_too_narrow_for_its_rate_is_marked():
    for width, marks in ((16, 1), (256, 0)):
        assert sum("Too narrow" in text for text in texts(report.plot_drops(network(width), X))) == marks


def test_layers_are_found_inside_blocks_and_a_users_module():
    class Own(nn.Module):
        def __init__(self):
            self.noise, self.out = nn.NodeDropout(0.4), nn.Linear(6, 2)

        def forward(self, x):
            return self.out(self.noise(x * x))

    block = nn.Residual([nn.Linear(6, 9), nn.Tanh(), nn.DropConnect(9, 6, 0.3)])
    found = layers_of(Model([nn.Dropout(0.1), nn.Linear(4, 6), block, Own()]), X)
    expected = [(4, "Dropout"), (6, None), (9, "DropConnect"), (6, "NodeDropout")]
    assert [(len(layer.states), layer.kind) for layer in found] == expected


def test_plots_train_copies_from_the_start_and_change_nothing():
    model, held = network(), (X[300:], Y[300:])
    trained = model.train(X, Y, epochs=10).loss[-1]
    before, state = model.predict(X), prng.get_state()
    on, off, _ = (line.get_ydata() for line in report.plot_curves(model, X, Y, held).axes[0].lines[:3])
    assert len(on) == 4 and on[0] > 2 * trained and (off < on).all()
    low, high = report.plot_rates(model, X, Y, held, rates=[0, 0.95]).axes[0].lines[0].get_ydata()
    assert low < high / 1.5
    assert NAME in texts(report.plot_calibration({NAME: model}, *held))
    assert any(text.startswith(NAME) for text in texts(report.plot_correlation({NAME: model}, X)))
    report.plot_drops(model, X)
    assert (model.predict(X) == before).all() and prng.get_state() == state and model.layers[2].p == 0.5


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy", "gaussian", "poisson"])
def test_a_model_that_knows_the_truth_is_calibrated(loss):
    chance = np.random.default_rng(1)
    z = chance.normal(size=(20_000, 2))
    outputs, y = {
        "cross_entropy": (z, (z + chance.gumbel(size=z.shape)).argmax(axis=1)),
        "binary_cross_entropy": (z, z + chance.logistic(size=z.shape) > 0),
        "gaussian": (z, chance.normal(z[:, 0], np.exp(z[:, 1] / 2))),
        "poisson": (z / 4, chance.poisson(np.exp(z / 4))),
    }[loss]
    model = Model([nn.Linear(2, 2)])
    model.load_state_dict({"0.weight": np.eye(2), "0.bias": np.zeros(2)})
    model.compile(loss=loss)
    right, too_sure = (measures.calibration_of(model, outputs * k, y) for k in (1, 3))
    assert right.observed == pytest.approx(right.claimed, abs=0.05)
    held = [
        np.mean([low <= c <= high for c, (low, high) in zip(x.claimed, x.bands, strict=True)])
        for x in (right, too_sure)
    ]
    assert held[0] >= 0.8 and held[1] <= 0.2
    assert too_sure.observed != pytest.approx(too_sure.claimed, abs=0.05)


def test_mistakes():
    bare = Model([nn.Linear(4, 2)])
    with pytest.raises(ValueError, match=r"Call compile\(\)"):
        report.plot_calibration(bare, X, Y)
    bare.compile()
    with pytest.raises(ValueError, match="no fixed dropout rate"):
        report.plot_rates(bare, X, Y, (X, Y))
    with pytest.raises(ValueError, match="no hidden layer"):
        report.plot_drops(bare, X)

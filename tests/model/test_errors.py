"""Bad data and divergence each get an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

from helpers import SMALL, Chain, bits, build, compiled, dataset
from thinned import DivergenceError, Model

X, y = dataset()
ONES = np.ones(len(y))


def spoil(array, value):
    """A copy with `value` in its last place, which a check of the first batch alone would miss."""
    array = array.astype(np.result_type(array, value))
    array.flat[-1] = value
    return array


BAD = {  # the arguments to replace, and patterns that the message must hold
    "columns": ({"X": X[:, :5]}, ["5", "7"]),
    "flat X": ({"X": X[:, 0]}, ["2-D|two.dim|shape"]),
    "deep X": ({"X": X[:, :, None]}, ["2-D|two.dim|shape"]),
    "no rows": ({"X": X[:0], "y": y[:0]}, ["empty|no rows|0 rows|one row"]),
    "rows": ({"y": y[:61]}, ["70", "61"]),
    "one-hot width": ({"y": np.eye(5)[y]}, ["5", "3"]),
    "high label": ({"y": spoil(y, 3)}, ["label|class", "3"]),
    "negative label": ({"y": spoil(y, -1)}, ["label|class", "-1"]),
    "wrapping label": ({"y": spoil(y, 2**32)}, ["label|class"]),
    "fractional label": ({"y": spoil(y, 1.5)}, ["label|class"]),
    "NaN in X": ({"X": spoil(X, np.nan)}, [r"\bX\b", "nan"]),
    "infinity in X": ({"X": spoil(X, -np.inf)}, [r"\bX\b", "inf"]),
    "X beyond float32": ({"X": spoil(X, np.float64(1e300))}, [r"\bX\b", "inf|float32"]),
    "NaN in y": ({"y": spoil(y, np.nan)}, ["nan"]),
    "weight count": ({"sample_weight": ONES[:61]}, ["weight", "61"]),
    "negative weight": ({"sample_weight": spoil(ONES, -1)}, ["weight", "negative"]),
    "NaN weight": ({"sample_weight": spoil(ONES, np.nan)}, ["weight", "nan|finite"]),
    "no weight": ({"sample_weight": 0 * ONES}, ["weight"]),
    "validation columns": ({"validation_data": (X[:, :5], y)}, ["5", "7"]),
    "validation NaN": ({"validation_data": (spoil(X, np.nan), y)}, ["validation", "nan"]),
    "patience alone": ({"patience": 2}, ["validation"]),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_data_is_refused_before_any_step(case):
    changes, patterns = BAD[case]
    model = compiled()
    before = bits(model)
    arguments = {"X": X, "y": y, **changes}
    with pytest.raises(ValueError, match="(?is)" + "".join(f"(?=.*({p}))" for p in patterns)) as caught:
        model.train(arguments.pop("X"), arguments.pop("y"), shuffle=False, **arguments)
    assert not isinstance(caught.value, DivergenceError)
    assert bits(model) == before


@pytest.mark.parametrize(
    ("target", "pattern"),
    [(spoil(X[:, :3], np.nan), "(?i)nan"), (spoil(X[:, :3], np.inf), "(?i)inf"), (X[:, :2], "shape|column")],
)
def test_a_bad_regression_target(target, pattern):
    with pytest.raises(ValueError, match=pattern) as caught:
        compiled(loss="mse").train(X, target)
    assert not isinstance(caught.value, DivergenceError)


def test_predict_and_evaluate_check_their_data():
    model = compiled()
    with pytest.raises(ValueError, match=r"(?s)5.*7|7.*5"):
        model.predict(X[:, :5])
    with pytest.raises(ValueError, match=r"(?i)label|class"):
        model.evaluate(X, spoil(y, 3))


def test_layers_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match=r"(?s)33.*35|35.*33"):
        compiled([*SMALL[:3], ("Linear", 35, 3)]).train(X, y)


def test_compile_refuses_a_last_softmax_under_cross_entropy():
    compiled([*SMALL, ("Softmax",)], loss="mse")
    with pytest.raises(ValueError, match="Softmax"):
        compiled([*SMALL, ("Softmax",)], loss="cross_entropy")


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"optimizer": "adamm"}, "adamm"),
        ({"loss": "crossentropi"}, "crossentropi"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": -1}, "epochs"),
        ({"lr": -0.1}, "lr|learning rate"),
        ({"lr": np.nan}, "lr|learning rate"),
    ],
)
def test_compile_names_a_bad_setting(options, pattern):
    with pytest.raises(ValueError, match=pattern):
        compiled(**options)


def test_training_needs_compile():
    with pytest.raises((RuntimeError, ValueError), match="compile"):
        Model(build(SMALL)).train(X, y)


routes = pytest.mark.parametrize("wrap", [list, lambda layers: [Chain(layers)]], ids=["built-in", "users"])


@routes
def test_divergence_blames_the_learning_rate(wrap):
    model = Model(wrap(build(SMALL)))
    model.compile(optimizer="sgd", loss="mse", lr=1e4, epochs=20, batch_size=16)
    with pytest.raises(DivergenceError, match=r"(?s)diverged.*(learning rate|lr)") as caught:
        model.train(X, X[:, :3])
    assert isinstance(caught.value, FloatingPointError)
    assert isinstance(caught.value, ValueError)


@routes
def test_nan_before_relu_and_dropout_is_not_skipped_with_the_zeros(wrap):
    layers = build(SMALL)
    model = Model(wrap(layers))
    model.compile(epochs=1)
    layers[0].bias.data[20] = np.nan
    assert np.isnan(model.predict(X)).all()
    with pytest.raises(DivergenceError):
        model.train(X, y)


def test_a_frame_of_mixed_or_nullable_numbers_is_numbers_and_one_with_text_is_not():
    frame, model = pd.DataFrame(X).assign(flag=y > 0).iloc[:, 1:], compiled()
    for each in (frame, frame.convert_dtypes()):
        np.testing.assert_array_equal(model.predict(each), model.predict(frame.to_numpy(float)))
    with pytest.raises(ValueError, match="NaN in row 0"):
        model.predict(frame.convert_dtypes().shift())
    with pytest.raises(ValueError, match="Encode text"):
        model.predict(frame.assign(flag="1"))

"""What a Model holds and gives back: its tensors, predictions and modes."""

import numpy as np
import pytest

import reference
from helpers import NORMED, SMALL, Chain, assert_close, bits, build, compiled, dataset, normal
from thinned import Model, nn, prng

X, y = dataset()


def test_building_counting_and_describing():
    model = Model()
    layers = build([("Linear", 784, 512), ("ReLU",), ("Dropout", 0.3), ("Linear", 512, 10)])
    for layer in layers:
        model.add_layer(layer)
    assert list(model.layers) == layers
    assert model.num_parameters() == sum(p.data.size for p in model.parameters()) == 407050
    summary = model.summary().replace(",", "")
    assert all(word in summary for word in ("Linear", "ReLU", "Dropout", "0.3", "407050"))


def test_the_state_dict_has_pytorchs_names_and_shapes():
    state = Model(build([*NORMED, ("LayerNorm", 3)])).state_dict()
    assert {name: array.shape for name, array in state.items()} == {
        "0.weight": (33, 7),
        **{f"1.{name}": (33,) for name in ("weight", "bias", "running_mean", "running_var")},
        "1.num_batches_tracked": (),
        "4.weight": (3, 33),
        **dict.fromkeys(("4.bias", "5.weight", "5.bias"), (3,)),
    }
    assert state.pop("1.num_batches_tracked").dtype == np.int64
    assert all(array.dtype == np.float32 for array in state.values())


@pytest.mark.parametrize("rows", [1, 17, 5000])
def test_predict_and_evaluate_match_the_reference(rows):
    model = compiled(NORMED)
    model.train(X, y)
    X_new, y_new = dataset(rows, seed=1)
    expected = reference.Network(NORMED, model.state_dict()).forward(X_new)
    output = model.predict(X_new)
    assert (type(output), output.dtype) == (np.ndarray, np.float32)
    assert_close(output, expected)
    assert_close(model.evaluate(X_new, y_new), reference.cross_entropy(expected, y_new).mean())


@pytest.mark.parametrize("wrap", [list, lambda layers: [Chain(layers)]], ids=["built-in", "users"])
def test_predict_needs_no_compile_and_changes_nothing(wrap):
    layers = build(NORMED)
    model = Model(wrap(layers))
    before, stream = bits(model), prng.get_state()
    assert_close(model.predict(X), reference.Network(NORMED, nn.Sequential(layers).state_dict()).forward(X))
    assert (bits(model), prng.get_state()) == (before, stream)
    assert all(layer.is_training() for layer in layers)


def test_a_users_module_sees_evaluation_and_an_exception_changes_no_mode():
    class Failing(nn.Module):
        def forward(self, x):
            raise KeyError(self.is_training())

    model = Model([nn.Dropout(), Failing()])
    with pytest.raises(KeyError, match="False"):
        model.predict(X)
    assert all(layer.is_training() for layer in model.layers)


def test_a_rows_output_does_not_depend_on_its_batch():
    model = Model(build([("Linear", 130, 65), ("ReLU",), ("Linear", 65, 300), ("GELU",), ("Linear", 300, 7)]))
    rows = normal(150, 130)
    rows[:40][rows[:40] < 1.3] = 0  # sparse when alone, and part of a dense batch otherwise
    whole, order = model.predict(rows), np.random.default_rng(0).permutation(150)
    for part in (slice(0, 1), slice(149, 150), slice(0, 40), slice(37, 70), order):
        np.testing.assert_array_equal(model.predict(rows[part]), whole[part])


def test_what_a_user_was_given_is_never_overwritten():
    model = compiled()
    model.train(X, y)
    given = [model.predict(X), model.layers[0](X).data, *model.state_dict().values()]
    copies = [array.copy() for array in given]
    model.train(-X, y)
    model.predict(-X)
    model.layers[0](-X)
    assert all(map(np.array_equal, given, copies))


@pytest.mark.parametrize("how", ["in place", "assigned", "held from before"])
def test_a_write_to_a_parameter_takes_effect_or_raises(how):
    layers = build(SMALL)
    held = layers[3].weight.data
    model = Model(layers)
    model.compile(epochs=1)
    model.train(X, y)
    before = model.predict(X)
    try:
        if how == "assigned":
            layers[3].weight.data = np.zeros((3, 33), np.float32)
        else:
            (held if how == "held from before" else layers[3].weight.data)[...] = 0
    except (ValueError, AttributeError):
        np.testing.assert_array_equal(model.predict(X), before)
    else:
        assert_close(model.predict(X), np.tile(layers[3].bias.data, (len(X), 1)))


def test_load_state_dict_reaches_a_model_that_has_trained():
    model, fresh = compiled(NORMED, optimizer="sgd", lr=0.1), compiled(NORMED, optimizer="sgd", lr=0.1)
    model.train(X, y)
    model.load_state_dict(fresh.state_dict())
    for each in (model, fresh):
        prng.seed(1, 2)
        each.train(X, y, shuffle=False)
    assert bits(model) == bits(fresh)


@pytest.mark.parametrize(
    ("key", "value"), [("3.bias", None), ("9.weight", np.zeros(3)), ("3.weight", np.zeros((33, 3)))]
)
def test_a_bad_state_dict_names_the_key_and_loads_nothing(key, value):
    model = compiled()
    before = bits(model)
    state = {**{name: array + 1 for name, array in model.state_dict().items()}, key: value}
    with pytest.raises(ValueError, match=key):
        model.load_state_dict({name: array for name, array in state.items() if array is not None})
    assert bits(model) == before

"""Ablation, supplied masks, rates, and an activation for each unit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference
import thinned
from helpers import Chain, assert_close, bits, check_gradients, compiled, dataset, normal
from thinned import Model, nn, prng

X, Y = dataset()
SPEC = [("Linear", 7, 9), ("Sigmoid",), ("Dropout", 0.3), ("Linear", 9, 3)]


@pytest.mark.parametrize(
    ("layer", "what", "name", "zeroed"),
    [
        (0, {"units": [1, 4]}, "3.weight", np.s_[:, [1, 4]]),
        ("1", {"units": 8}, "3.weight", np.s_[:, 8]),
        (0, {"units": np.arange(9) < 2}, "3.weight", np.s_[:, :2]),
        (0, {}, "3.weight", np.s_[:]),
        (0, {"weights": (2, 5)}, "0.weight", np.s_[2, 5]),
        (-1, {"weights": [(0, 1), (2, 8)]}, "3.weight", np.s_[[0, 2], [1, 8]]),
        (np.int64(-1), {"weights": []}, "3.weight", np.s_[:0]),
    ],
)
def test_ablation_equals_zeroed_weights_and_ends_with_its_block(layer, what, name, zeroed):
    model, twin = compiled(SPEC), compiled(SPEC)
    twin.network.tensors()[name][zeroed] = 0
    before = bits(model), model.predict(X).tobytes(), model.sample(X, 3).tobytes()
    with model.ablate(layer, **what):
        assert_close(model.predict(X), twin.predict(X))
        assert_close(model.sample(X, 3), twin.sample(X, 3))
        assert ThreadPoolExecutor(1).submit(model.predict, X).result().tobytes() == before[1]
    assert (bits(model), model.predict(X).tobytes(), model.sample(X, 3).tobytes()) == before


def test_ablated_units_stay_off_in_samples():
    model = Model([nn.Linear(7, 4), nn.AlphaDropout(0.3), nn.Sigmoid()])
    with model.ablate(0, units=[1]):
        assert model.sample(X, 3).any(axis=(0, 1)).tolist() == [True, False, True, True]


def test_ablations_nest_and_get_no_gradient():
    model = compiled(SPEC, optimizer="sgd", lr=0.1)
    before, expected = model.state_dict()["0.weight"], np.ones((9, 7), bool)
    with model.ablate(0, units=[1]), model.ablate(0, weights=(2, 3)), model.ablate(0, units=[4]):
        model.train(X, Y)
    expected[[1, 4]] = expected[2, 3] = False
    np.testing.assert_array_equal(model.state_dict()["0.weight"] != before, expected)


def test_a_layer_is_found_by_its_dotted_name_or_itself_and_bypassed():
    model = Model([nn.Residual([tanh := nn.Tanh(), nn.ReLU()])])
    for address, expected in [("0.block.0", X + np.maximum(X, 0)), (tanh, X + np.maximum(X, 0)), (0, X)]:
        with model.ablate(address):
            assert_close(model.predict(X), expected)


@pytest.mark.parametrize(
    "address", [(4,), (-5,), (nn.ReLU(),), (0, [9]), (0, None, (9, 0)), (0, None, [1]), (1, None, (0, 0))]
)
def test_a_wrong_address_is_refused(address):
    with pytest.raises(ValueError), (model := compiled(SPEC)).ablate(*address):
        model.predict(X)


def test_parity_keeps_even_and_odd_units_in_turn():
    with (layer := nn.Dropout()).use_mask(nn.parity):
        assert [layer(np.ones(3)).data.tolist() for _ in range(3)] == [[2, 0, 2], [0, 2, 0], [2, 0, 2]]


@pytest.mark.parametrize("per", ["batch", "example"])
def test_one_mask_on_the_weights_serves_all_rows(per):
    layer, mask = nn.DropConnect(7, 4, 0.5, per, bias=False), normal(4, 7) > 0
    with layer.use_mask(mask):
        assert_close(layer(X).data, 2 * X @ (layer.weight.data * mask).T)


@pytest.mark.parametrize("mask", [[1, 0], 0.5, np.nan])
def test_a_wrong_mask_is_refused(mask):
    with (layer := nn.Dropout()).use_mask(mask), pytest.raises(ValueError, match="mask"):
        layer(X)


def test_a_rate_changed_between_steps_is_used_by_the_next():
    class Switch(thinned.Callback):
        def on_step(self, model, step):
            shares.append(None if dropout.last_mask is None else dropout.last_mask.mean())
            dropout.p = [0.8, 0.2][step % 2]

    model, shares = Model([nn.Linear(7, 500), dropout := nn.Dropout(0), nn.Linear(500, 3)]), []
    model.compile(epochs=1, batch_size=25)
    model.train(X, Y, callbacks=[Switch()])
    assert shares == [None, pytest.approx(0.8, abs=0.02), pytest.approx(0.2, abs=0.02)]


def test_rates_follow_the_widths():
    layers = [nn.Dropout(0.2), nn.Linear(7, 8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 512), nn.NodeDropout()]
    nn.set_rates_by_width(Model(layers), 0.4)
    assert [layers[k].p for k in (0, 3, 5)] == pytest.approx([0.2, 8 / 264, 0.4])


NAMES = ["Tanh", "ReLU", "Sigmoid", "Identity", "Tanh"]


def mixed():
    return nn.MixedActivation(getattr(nn, name)() for name in NAMES)


@pytest.mark.parametrize("shape", [(5,), (6, 5), (2, 3, 5)])
def test_each_unit_has_its_own_activation(shape):
    def twin(x):
        return np.stack([reference.ACTIVATIONS[name](x[..., j]) for j, name in enumerate(NAMES)], -1)

    check_gradients(mixed(), twin, normal(*shape))


def test_mixed_activations_are_thinned_and_saved(tmp_path):
    results = []
    for wrap in (Chain, list):
        prng.seed(1, 2)
        model = Model(wrap([nn.Linear(7, 5), mixed(), nn.NodeDropout(0.4), nn.Linear(5, 3)]))
        model.compile("sgd", lr=0.1, epochs=2, batch_size=16)
        model.train(X, Y)
        results.append(model.sample(X, 3))
    assert_close(*results)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(thinned.load(tmp_path / "model").sample(X, 3), results[1])

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thinned
from thinned import nn, prng
from thinned.estimators.ensemble import FoldEnsemble, Member
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.predictor import map_blocks
from thinned.model import Model
from thinned.tabular.encoding import Encoder
from thinned.tabular.schema import Schema

ACTIVATIONS = {"relu": lambda z: np.maximum(z, 0), "tanh": np.tanh}


def table(rows, spread):
    rng = np.random.default_rng(rows)
    return pd.DataFrame(
        {
            "normal": rng.normal(size=rows) * spread,
            "gaps": np.where(rng.random(rows) < 0.2, np.nan, rng.exponential(size=rows)),
            "mostly_zero": rng.poisson(0.4, rows),
            "mostly_most": -rng.poisson(0.1, rows),
            "kind": rng.choice(list("abc"), rows),
        }
    )


def fold_ensemble_and_values(numbers="steps", sizes=(192, 192), activation="relu", columns=slice(None)):
    """Untrained networks, and later rows that pass the range of training and end in a part of a block."""
    schema, training = Schema.learn(table(400, 1).iloc[:, columns])
    recipe = Recipe("own", numbers, hidden_layer_sizes=sizes, activation=activation, column_dropout=0.1)
    encoder = Encoder.learn(schema.columns, training, recipe.style)
    members = [Member(Model(recipe.layers(encoder.sources, 3)), prng.generator()) for _ in range(2)]
    return FoldEnsemble(recipe, encoder, members), schema.read(table(1100, 3).iloc[:, columns])


def in_float64(fold_ensemble, values):
    features = fold_ensemble.encoder.encode(values)
    outputs = []
    for member in fold_ensemble.members:
        x = np.float64(features if isinstance(features, np.ndarray) else features.dense())
        for layer in member.model.layers:
            if isinstance(layer, nn.Linear):
                z = x @ layer.weight.data.T + layer.bias.data
                x = ACTIVATIONS[fold_ensemble.recipe.activation](z)
        outputs.append(z)
    return np.stack(outputs, axis=1)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"numbers": "hats", "sizes": (128, 128)},
        {"numbers": "plain", "sizes": (65, 300, 70)},
        {"numbers": "plain", "columns": slice(4)},
        {"sizes": (100, 100), "activation": "tanh"},
        {"sizes": (8,)},
    ],
)
def test_a_fold_ensemble_gives_its_networks_outputs_with_the_same_bits_in_any_batch(settings):
    fold_ensemble, values = fold_ensemble_and_values(**settings)
    outputs = fold_ensemble.outputs(values)
    assert_allclose(outputs, in_float64(fold_ensemble, values), atol=2e-6)
    for rows in [slice(0, 1), slice(700, 701), slice(3, 9), slice(10, 60), slice(500, 600)]:
        assert_array_equal(fold_ensemble.outputs(values.take(rows)), outputs[rows])
    assert_array_equal(pickle.loads(pickle.dumps(fold_ensemble)).outputs(values), outputs)


def test_threads_change_no_bit():
    fold_ensemble, values = fold_ensemble_and_values()
    before = thinned.get_num_threads()
    try:
        thinned.set_num_threads(1)
        expected = fold_ensemble.outputs(values)
        thinned.set_num_threads(3)
        assert_array_equal(fold_ensemble.outputs(values), expected)
    finally:
        thinned.set_num_threads(before)
    parts = [slice(start, start + 600) for start in range(0, 480, 40)]
    with ThreadPoolExecutor(3) as pool:
        for rows, outputs in zip(
            parts, pool.map(fold_ensemble.outputs, map(values.take, parts)), strict=True
        ):
            assert_array_equal(outputs, expected[rows])


def test_changed_weights_and_ablations_reach_the_next_prediction():
    fold_ensemble, values = fold_ensemble_and_values()
    fold_ensemble.outputs(values)
    fold_ensemble.members[0].first_weights[...] *= -2
    assert_allclose(fold_ensemble.outputs(values), in_float64(fold_ensemble, values), atol=2e-6)
    member = fold_ensemble.members[1]
    with member.model.ablate(member.model.layers[member.first_layer], units=range(100)):
        assert_allclose(
            fold_ensemble.outputs(values)[:, 1], member.model.predict(fold_ensemble.encoder.encode(values))
        )


def test_a_first_layer_of_another_width_is_refused():
    fold_ensemble, values = fold_ensemble_and_values()
    fold_ensemble.outputs(values)
    member = fold_ensemble.members[0]
    member.model.network.layers[member.first_layer] = nn.Linear(3, 192)
    with pytest.raises(ValueError, match="no longer fits its encoder"):
        fold_ensemble.outputs(values)


def test_a_number_has_at_most_three_non_zeros_as_lookups():
    fold_ensemble, values = fold_ensemble_and_values(columns=slice(1))
    assert np.count_nonzero(fold_ensemble.encoder.encode(values).dense(), axis=1).max() > 3
    assert np.count_nonzero(fold_ensemble.encoder.lookups(values).dense(), axis=1).max() == 3


@pytest.mark.parametrize("n_rows", [0, 1, 4, 5, 8, 11])
def test_blocks_cover_each_row_once_and_stay_within_their_size(n_rows):
    table = np.arange(n_rows * 6, dtype=np.float32).reshape(n_rows, 2, 3)
    sizes = []

    def doubled(rows):
        sizes.append(rows.stop - rows.start)
        return 2 * table[rows]

    np.testing.assert_array_equal(map_blocks(doubled, n_rows, 4), 2 * table, strict=True)
    assert sum(sizes) == n_rows and max(sizes) <= 4

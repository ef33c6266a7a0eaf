"""Skip connections with stochastic depth."""

import numpy as np
import pytest

import reference
from helpers import Chain, assert_close, bits, check_gradients, dataset, normal
from thinned import Model, nn, prng


class Spy(nn.Module):
    def __init__(self):
        self.seen = []

    def forward(self, x):
        self.seen.append(x.data.copy())
        return x


@pytest.mark.parametrize("p", [0, 0.4, 0.999, 1])
@pytest.mark.parametrize("per", ["row", "batch"])
@pytest.mark.parametrize("shape", [(5,), (9, 5), (4, 3, 5)])
def test_draws_values_and_gradients(shape, per, p):
    layer, generator = nn.Residual([linear := nn.Linear(5, 5), nn.Tanh()], p, per), reference.Generator(1, 2)
    w, b = np.array(linear.weight.data), linear.bias.data
    mask = generator.mask((shape[0], *[1] * (len(shape) - 1)) if per == "row" and shape[1:] else (), p)
    prng.seed(1, 2)
    check_gradients(layer, lambda x: x + mask * np.tanh(x @ w.T + b), normal(*shape))
    assert prng.rand() == generator.rand()
    check_gradients(layer.eval(), lambda x: x + np.tanh(x @ w.T + b), normal(*shape))


def test_the_block_sees_only_the_kept_rows_and_never_none():
    layer, x = nn.Residual(spy := Spy(), 0.5), normal(4, 3)
    for mask in ([1, 0, 0, 1], 0):
        with layer.use_mask(mask):
            layer(x)
    np.testing.assert_array_equal(spy.seen, [x[[0, 3]]])


def test_dropout_and_batch_norm_inside_work_on_the_kept_rows():
    layer, x = nn.Residual([norm := nn.BatchNorm1d(5), nn.Dropout(0.3)], 0.5), normal(20, 5)
    generator, expected = reference.Generator(42, 1), x.astype(float)
    kept = generator.mask((20,), 0.5) > 0
    expected[kept] += 2 * reference.standardise(x[kept], 0) * generator.mask(x[kept].shape, 0.3)
    assert_close(layer(x).data, expected)
    assert_close(norm.running_mean.data, 0.1 * x[kept].mean(0))
    assert prng.rand() == generator.rand()


@pytest.mark.parametrize("wrap", [list, Chain])
@pytest.mark.parametrize("per", ["row", "batch"])
def test_a_block_without_rows_learns_nothing_and_draws_nothing(per, wrap):
    block = nn.Sequential([nn.Linear(7, 70), nn.BatchNorm1d(70), nn.ReLU(), nn.Dropout(), nn.Linear(70, 7)])
    model, before = Model(wrap([nn.Residual(block, 1 - 1e-9, per), nn.Linear(7, 3)])), bits(block)
    model.compile(lr=0.1, epochs=2, batch_size=16)
    prng.seed(1, 2)
    history, generator = model.train(*dataset(70), shuffle=False), reference.Generator(1, 2)
    generator.mask((2, 70 if per == "row" else 5), 0.5)
    assert history.loss[1] < history.loss[0]
    assert (bits(block), prng.rand()) == (before, generator.rand())


def test_the_expectation_is_that_of_evaluation():
    assert nn.Residual(nn.Identity(), 0.3)(np.ones((50_000, 1))).data.mean() == pytest.approx(2, abs=0.012)


@pytest.mark.parametrize("p", [0, 0.01])
def test_a_block_that_changes_the_width_is_refused(p):
    with pytest.raises(ValueError, match="must keep its input's shape"):
        nn.Residual(nn.Linear(3, 1), p)(normal(4, 3))

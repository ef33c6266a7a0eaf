"""Uses that once gave a wrong result in silence."""

import tracemalloc

import numpy as np
import pytest

from helpers import assert_close, compiled, dataset, leaf, normal
from thinned import Model, nn, optim

X, Y = dataset()


@pytest.mark.parametrize("n_in", [7, 5])
def test_a_product_with_a_layers_weight_uses_its_visible_shape(n_in):
    layer, x, upstream = nn.Linear(n_in, 7), leaf(X), normal(70, n_in)
    (z := x @ layer.weight).backward(upstream)
    assert_close(z.data, X @ layer.weight.data)
    assert_close(x.grad, upstream @ layer.weight.data.T)
    assert_close(layer.weight.grad, X.T @ upstream)


def test_loading_good_weights_cures_a_step_of_nan():
    model = compiled([("Linear", 7, 70), ("ReLU",), ("Linear", 70, 70), ("ReLU",), ("Linear", 70, 3)])
    good, optimizer = model.state_dict(), optim.SGD(model.parameters())
    nn.CrossEntropyLoss()(model.network(X * np.nan), Y).backward()
    optimizer.step()
    model.load_state_dict(good)
    model.compile(epochs=2)
    assert np.isfinite(model.train(X, Y).loss).all()


def test_a_replaced_last_layer_trains():
    model = compiled()
    model.layers[-1] = head = nn.Linear(33, 3)
    before = np.array(head.weight.data)
    model.train(X, Y)
    assert (head.weight.data != before).any()


def test_views_held_across_add_layer_keep_taking_effect():
    model = Model([layer := nn.Linear(3, 3)])
    weight, bias = np.asarray(layer.weight.data), layer.bias.data[:]
    model.add_layer(nn.Linear(3, 3, init=lambda n, m: np.eye(n)))
    weight[:], bias[:] = 2, 1
    assert model.predict(np.ones((1, 3))).tolist() == [[7, 7, 7]]


def test_a_loss_that_broadcasts_to_a_square_is_refused():
    model = compiled([("Linear", 7, 1)], loss=lambda output, target: (output - target) ** 2)
    with pytest.raises(ValueError, match=r"\(16, 16\)"):
        model.train(X, X[:, 0])


def test_an_optimiser_with_its_own_step_is_refused():
    class Own(optim.SGD):
        def step(self):
            pass

    with pytest.raises(TypeError, match="own step"):
        (model := compiled()).compile(Own(model.parameters()))


def test_a_loss_subclass_has_its_own_call_used():
    class Tripled(nn.CrossEntropyLoss):
        def __call__(self, *arguments):
            return super().__call__(*arguments) * 3

    tripled, plain = (compiled(loss=loss, lr=0.0).train(X, Y).loss for loss in (Tripled(), "cross_entropy"))
    assert_close(tripled, 3 * np.array(plain))


def test_a_masked_array_is_refused():
    with pytest.raises(ValueError, match="mask"):
        compiled().predict(np.ma.masked_greater(X, 1))


def test_a_model_with_every_parameter_frozen_is_refused():
    for parameter in (model := compiled()).parameters():
        parameter.requires_grad = False
    with pytest.raises(ValueError, match="frozen"):
        model.train(X, Y)


def test_recordings_do_not_pile_up_over_many_row_counts():
    model, (x, y) = compiled(batch_size=10**6, epochs=1), dataset(1000)
    model.train(x, y)
    tracemalloc.start()
    for rows in range(970, 1000):
        model.train(x[:rows], y[:rows])
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 1 << 20

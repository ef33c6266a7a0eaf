"""Odd input and odd edits through the public interface. Here, they also run with bounds checks."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from helpers import assert_close, bits, compiled, dataset, leaf, normal
from thinned import Callback, DropoutClassifier, DropoutRegressor, Model, autograd, nn, prng
from thinned.kernels.matrix import Matrix, Padding, padded_shape

FORMS = {
    "strided": lambda x: np.repeat(x, 3, -1)[..., ::3],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "by columns": np.asfortranarray,
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "big-endian": lambda x: x.astype(">f4"),
    "float64": lambda x: x.astype(np.float64),
    "integer": lambda x: x.astype(np.int16),
}
SPARSE = {"csr": sparse.csr_array, "coo": lambda x: sparse.coo_matrix(x.astype(int))}
rows, widths = st.sampled_from([1, 0, 2, 13, 70]), st.sampled_from([1, 7, 65, 5001])
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
each_form_or_sparse = pytest.mark.parametrize("form", (FORMS | SPARSE).values(), ids=FORMS | SPARSE)
few = settings(max_examples=6)


def whole(*shape):
    """Numbers that every form holds exactly."""
    return np.round(normal(*shape)) + np.float32(0)  # without negative zeros


def network(width, **options):
    return compiled([("Linear", width, 70), ("ReLU",), ("Dropout", 0.3), ("Linear", 70, 3)], **options)


@each_form_or_sparse
@few
@given(rows, widths)
def test_a_model_gives_the_same_bits_for_any_form(form, rows, width):
    def results(X):
        model, y = network(width, epochs=1), np.arange(rows) % 3
        if rows:
            model.train(X, y, validation_data=(X, y))
        else:
            with pytest.raises(ValueError, match="empty"):
                model.train(X, y)
        outputs, samples = model.predict(X), model.sample(X, 2)
        assert outputs.shape == (rows, 3) and samples.shape == (2, rows, 3)
        return bits(model), outputs.tobytes(), samples.tobytes()

    assert results(form(whole(rows, width))) == results(whole(rows, width))


@each_form
@few
@given(rows, widths)
def test_layers_and_losses_give_the_same_bits_for_any_form(form, rows, width):
    def results(x):
        prng.seed(1)
        found = []
        for layer in nn.Linear(width, 3), nn.ReLU(), nn.Dropout(0.3), nn.LayerNorm(width):
            output = layer(x)
            assert len(output) == rows
            if output.requires_grad:
                output.sum().backward()
            found += [output.data, *(p.grad for p in layer.parameters())]
        if rows:
            found.append(nn.MSELoss()(x, x[::-1], sample_weight=abs(x[:, 0]) + 1).data)
        if rows and width > 1:
            found.append(nn.CrossEntropyLoss()(x, abs(x[:, 0])).data)
        return [array.tobytes() for array in found]

    assert results(form(whole(rows, width))) == results(whole(rows, width))


@pytest.mark.parametrize("kind", [DropoutClassifier, DropoutRegressor])
@pytest.mark.parametrize("width", [1, 120])
def test_an_estimator_gives_the_same_bits_for_any_form(kind, width):
    def results(form):
        X, y = form(whole(24, width)), np.arange(24) % 2
        fitted = kind(4, n_networks=2, max_iter=1, random_state=0, n_jobs=1).fit(X, y)
        with pytest.raises(ValueError, match="0 sample"):
            fitted.predict(form(whole(0, width)))
        return np.array(fitted.predict_uncertainty(form(whole(1, width)))).tobytes()

    assert {results(form) for form in FORMS.values()} == {results(np.array)}
    assert results(SPARSE["csr"]) == results(SPARSE["coo"])


def test_a_weight_of_another_shape_under_an_existing_optimiser():
    (X, y), model = dataset(), network(7)
    model.train(X, y)
    first, *_, last = model.layers
    first.weight = nn.Linear(7, 300).weight
    with pytest.raises(ValueError, match=r"shape \(300,\)"):
        model.train(X, y)
    first.bias = None
    with pytest.raises(ValueError, match="takes 70 columns"):
        model.train(X, y)
    last.weight = nn.Linear(300, 3).weight
    before = first.weight.data.copy()
    model.train(X, y)
    assert (first.weight.data != before).any()


def test_a_weight_replaced_while_some_are_switched_off():
    model = Model([layer := nn.Linear(2, 3, bias=False)])
    with model.ablate(0, weights=[(0, 0)]), pytest.raises(ValueError, match="replaced"):
        layer.weight = nn.Linear(200, 300).weight
        model.predict(normal(1, 200))


@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.BatchNorm1d])
def test_a_changed_width_of_a_norm(kind):
    layer = kind(3)
    layer.n = 3000
    with pytest.raises(ValueError, match=r"shape \(3000,\)"):
        layer(normal(2, 3000))


# Later versions of NumPy deprecate setting a shape.
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_arrays_reshaped_in_place_do_not_reach_the_kernels():
    class Reshape(Callback):
        def on_epoch(self, model, history):
            X.shape = (7, 70)

    X, y = dataset()
    (model := network(7)).train(X, y, callbacks=[Reshape()])
    (twin := network(7)).train(*dataset())
    assert bits(model) == bits(twin)

    def backward(gradient):
        gradient.shape = (1, 300)
        return [None]

    x = leaf(normal(300, 1))
    hidden = nn.Linear(1, 1)(x)
    (hidden + autograd.operation(x.data, [x], backward)).backward(normal(300, 1))
    output, weight = nn.ReLU()(normal(1, 300)), nn.Linear(300, 2).weight
    weight.grad = normal(2, 300)
    for array in output.data, np.asarray(output), output.detach().data, x.data:
        array.shape = (-1,)
    weight.grad.shape = (2, 300, 1)  # a view with gaps, which cannot be flattened in place
    assert (output.shape, x.shape, x.grad.shape, weight.grad.shape) == (
        (1, 300),
        (300, 1),
        (300, 1),
        (2, 300),
    )


@pytest.mark.parametrize("lie", [[np.ones((2, 1))], [np.ones((900, 3))], [], [np.ones((2, 3))] * 2])
def test_a_backward_that_lies(lie):
    hidden = nn.Linear(7, 3)(normal(2, 7))
    with pytest.raises(ValueError, match="backward"):
        autograd.operation(hidden.data, [hidden], lambda g: lie).sum().backward()


@pytest.mark.parametrize("value", [-5, float("nan"), None, "8"])
@pytest.mark.parametrize("name", ["batch_size", "epochs", "lr", "weight_decay", "p"])
def test_nonsense_set_after_compile(name, value):
    model = network(7)
    before = bits(model)
    owner = next(x for x in (model, model.optimizer, model.layers[2]) if hasattr(x, name))
    with pytest.raises((ValueError, TypeError), match=f"{name} must"):
        setattr(owner, name, value)
        model.train(*dataset())
    assert bits(model) == before


def test_a_pickle_from_a_cpu_with_less_padding():
    layer, x = nn.Linear(7, 3), normal(20, 7)
    expected, values = layer(x).data, layer.weight.data.copy()
    layer.weight.matrix = Matrix(values.T.copy(), layer.weight.matrix.layout)
    copy = pickle.loads(pickle.dumps(layer))
    assert copy.weight.matrix.memory.shape == padded_shape(7, 3, Padding.TILES)
    assert_array_equal(copy.weight.data, values)
    assert_close(copy(x).data, expected)

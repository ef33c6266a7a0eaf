"""NumPy's functions on Variables, conditions, noise, and the errors for PyTorch's spellings."""

import contextlib
import itertools
import warnings

import numpy as np
import pytest
from scipy.special import ndtri

from helpers import check_gradients, leaf, normal
from thinned import Model, autograd, nn, prng
from thinned.autograd import Variable, spellings

PICKS = np.array([[[0, 3], [1, 1], [2, 0]]])
FORMS = [
    "np.transpose(x, (1, -1, 0))",
    "np.moveaxis(x, [0, 1], [-1, 0]).swapaxes(0, 1)",
    "np.split(x, 2, -1)[1] * np.array_split(x, [1, 3], 2)[1]",
    "np.take_along_axis(x, PICKS, 2)",
    "np.tile(x[0], (2, 1, 2))",
    "np.repeat(x, [2, 0, 1], 1)",
    "np.broadcast_to(np.expand_dims(x.flatten(), 0), (2, 24))",
    "np.log1p(x * x) + np.expm1(x) + np.sin(x) * np.cos(x) + np.logaddexp(x, x[0])",
    "np.cumsum(x, 1) + np.std(x, 0) + x.var(-1, ddof=1, keepdims=True)",
    "np.linalg.norm(x, axis=1)",
    "np.einsum('bik,bjk->bij', x, x)",
    "np.einsum('...k,jk', x, x[0])",
    "np.einsum('bik,bik->kb', x, x[:1, :, :1])",
    "np.einsum('i,j->ji', x[0, 0], x[1, :, 0])",
    "np.einsum('bii->i', x[..., :3])",
]


@pytest.mark.parametrize("expression", FORMS)
def test_a_form_has_numpys_values_and_a_gradient_and_also_predicts(expression):
    function = eval(f"lambda x: {expression}")
    check_gradients(function, function, normal(2, 3, 4))
    with autograd.no_grad():
        assert isinstance(function(leaf(normal(2, 3, 4))), Variable)


@pytest.mark.parametrize(
    "expression",
    [
        "(x > 0) & (x < 1) | ~(x > -1) ^ (A > 1)",
        "(A > 0) * (x < 1) * True",
        "np.logical_or(x > 1, np.logical_not(A))",
        "np.stack([(x > 0)[0], (x > 1).T[:, 1], A[2] > 0]).reshape(3, 4)",
        "np.where(x > 0, x > 1, False)",
        "np.broadcast_to((x > 1).any(0), (3, 4)).copy()",
        "np.copy((x > -1).all(1))",
    ],
)
def test_a_condition_stays_boolean(expression):
    A = normal(3, 4)
    x = leaf(A)
    expected = eval(expression, {**globals(), "x": A, "A": A})
    condition = eval(expression, {**globals(), "x": x, "A": A})
    assert condition.dtype == condition.data.dtype == bool
    np.testing.assert_array_equal(x[condition].data, x.data[expected])
    np.testing.assert_array_equal(x[Variable(expected)].data, x.data[expected])
    assert condition.mean().item() == pytest.approx(expected.mean())


def test_numbers_that_may_be_a_mask_are_no_index():
    x = leaf([1, 2, 3])
    for mask in (1 - (x > 1), (x > 1) + (x > 2), leaf([1, 0, 1])):
        with pytest.raises(IndexError, match="mask"):
            x[mask]
    assert x[leaf([2, 0, 1])].tolist() == [3, 1, 2]
    assert leaf([[1, 2], [3, 4]])[np.arange(2), leaf([1, 0])].tolist() == [2, 3]


def test_a_result_without_gradient_serves_as_a_number():
    with autograd.no_grad():
        mean = np.mean(leaf([1, 2]))
        assert np.stack([leaf([1]), leaf([3])]).std(0).tolist() == [1]
    assert (f"{mean:.2f}", round(mean, 1), int(mean), float(mean)) == ("1.50", 1.5, 1, 1.5)
    assert np.allclose(mean, 1.5)


def floats_in(result):
    if isinstance(result, list | tuple):
        return [number for each in result for number in floats_in(each)]
    is_real = isinstance(result, float | np.ndarray | np.generic) and np.asarray(result).dtype.kind in "fc"
    return np.ravel(result).tolist() if is_real else []


def test_no_function_of_numpy_lets_values_out_without_their_gradient():
    """A function leaks if a Variable's values change the plain floats that it returns or writes."""
    public = [getattr(module, name) for module in (np, np.linalg, np.fft) for name in module.__all__]
    ufuncs = [each for each in public if isinstance(each, np.ufunc)]
    methods = ("__call__", "at", "reduce", "accumulate", "outer", "reduceat")
    functions = [getattr(ufunc, method) for ufunc in ufuncs for method in methods]
    functions += [each for each in public if isinstance(each, type(np.sum))]
    functions += [np.array, np.asarray, np.full, np.ascontiguousarray]
    patterns = ["x", "xx", "ax", "xa", "xi", "aix", "amx", "axa", "xs", "ns", "as", "aIxk"]
    skipped = {np.save, np.savez, np.savez_compressed, np.savetxt, np.empty_like}

    def escaped(function, pattern, scale):
        array = np.ones((2, 2), np.float32)
        given = {"x": leaf(scale * np.array([[4, 1], [2, 3]])), "s": leaf(scale), "a": array, "n": 2, "k": 0}
        given |= {"i": [0, 1], "I": np.eye(2, dtype=int), "m": np.eye(2, dtype=bool)}
        with contextlib.suppress(Exception):
            return floats_in([function(*(given[letter] for letter in pattern)), array])
        return []

    leaks = []
    with warnings.catch_warnings(action="ignore"):
        for function, pattern in itertools.product(functions, patterns):
            if function not in skipped and (first := escaped(function, pattern, 0.11)):
                second = escaped(function, pattern, 0.13)
                if not np.array_equal(first, second, equal_nan=True):
                    leaks.append((function, pattern))
    assert len(functions) > 800
    assert not leaks


@pytest.mark.parametrize(
    ("line", "spelling"),
    [
        ("x.sum(dim=1)", "axis="),
        ("x.argmax(dim=1)", "axis="),
        ("x.max(1, keepdim=True)", "keepdims="),
        ("x.size(0)", "shape"),
        ("x[0] = 1", "np.where"),
        ("x.transpose(0, 1)", "swapaxes"),
        ("x[None].transpose(1, 2)", "swapaxes"),
        ("values, indices = x.max(1)", "argmax"),
        ("x.max(1)[0]", "argmax"),
        ("x * x.max(1).values", "argmax"),
        ("x.std()", "ddof"),
        ("x.flatten(1)", "reshape"),
        *((f"x.{name}", name) for name in spellings.ATTRIBUTES),
    ],
)
def test_a_pytorch_idiom_gets_our_spelling(line, spelling):
    with pytest.raises((TypeError, ValueError, AttributeError), match=spelling):
        exec(line, {"x": leaf(normal(2, 3)) * 2})


def test_noise_follows_the_seed_and_its_distribution():
    prng.seed(1, 2)
    uniform = autograd.rand(500, 7, 30).data
    prng.seed(1, 2)
    np.testing.assert_allclose(autograd.randn((500, 7, 30)).data, ndtri(uniform.astype(float)), atol=1e-5)
    assert np.abs(np.sort(uniform, None) - np.linspace(0, 1, uniform.size)).max() < 0.01
    assert autograd.randn().item() != autograd.randn().item()


@pytest.mark.parametrize("rows", [32, 35])
def test_a_replayed_layer_draws_what_python_would(rows):
    def trained(is_pure):
        class Noisy(nn.Module):
            pure = is_pure

            def forward(self, x):
                return x + autograd.randn(*x.shape)

        prng.seed(0, 1)
        model = Model([nn.Linear(3, 3), Noisy()])
        model.compile(loss="mse", epochs=3, batch_size=8)
        return model.train(normal(rows, 3), normal(rows, 3)).loss

    np.testing.assert_allclose(trained(True), trained(False), rtol=1e-5)

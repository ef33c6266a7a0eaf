"""PyTorch's idioms on `.grad` and `.data` work, or their error gives a spelling that does."""

import numpy as np
import pytest

from thinned import autograd, nn


def with_gradient():
    p = nn.Parameter(np.array([[1.0, -2.0], [3.0, 0.25]]))
    (p * p).sum().backward()
    return p


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("p.grad.data.clamp_(-1, 1)", [[1, -1], [1, 0.5]]),
        ("p.grad.data.zero_()", [[0, 0], [0, 0]]),
        ("p.grad.data *= 0.5", [[1, -2], [3, 0.25]]),
        ("p.grad.data = p.grad.data + 1", [[3, -3], [7, 1.5]]),
    ],
)
def test_a_write_to_the_data_of_a_gradient_reaches_it(line, expected):
    p = with_gradient()
    exec(line, {"p": p})
    np.testing.assert_array_equal(p.grad, expected)


@pytest.mark.parametrize(
    ("line", "spelling"),
    [
        ("p.grad.norm()", "np.linalg.norm"),
        ("p.grad.data.sign()", "np.sign"),
        ("p.data.clone()", "x.copy()"),
        ("p.data.normal_()", "autograd.randn"),
        ("p[0].zero_()", "p.data[index]"),
        ("p.detach()[0] = 0", "p.data[index]"),
        ("nn.functional.cross_entropy", "nn.CrossEntropyLoss"),
    ],
)
def test_a_lacking_name_gets_our_spelling(line, spelling):
    with pytest.raises((AttributeError, TypeError)) as raised:
        exec(line, {"p": with_gradient(), "nn": nn})
    assert spelling in str(raised.value)


def test_the_advised_initialisations_work():
    p = nn.Parameter(np.zeros((40, 50)))
    p.data = 5 + 2 * autograd.randn(*p.shape)
    assert (p.data.mean(), p.data.std()) == pytest.approx((5, 2), abs=0.3)
    p.data = 3 + (4 - 3) * autograd.rand(*p.shape)
    assert 3 <= p.data.min() < p.data.max() <= 4

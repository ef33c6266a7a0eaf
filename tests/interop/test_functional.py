import numpy as np
import pytest

from thinned import nn

torch = pytest.importorskip("torch")

PLAIN = ["relu", "selu", "silu", "sigmoid", "tanh", "gelu", "softplus"]
CALLS = [
    *[(name, {}) for name in PLAIN],
    *[(name, {"dim": dim}) for name in ("softmax", "log_softmax") for dim in (0, 1, -1)],
    ("leaky_relu", {"negative_slope": 0.2}),
    ("elu", {"alpha": 0.5}),
    ("gelu", {"approximate": "tanh"}),
    ("softplus", {"beta": 2.0, "threshold": 1.0}),
]


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_values_and_gradients_are_pytorchs(name, options):
    x, weights = np.random.default_rng(0).standard_normal((2, 3, 4, 5), dtype=np.float32)
    ours, theirs = nn.Parameter(x), torch.tensor(x, requires_grad=True)
    found = getattr(nn.functional, name)(ours, **options)
    expected = getattr(torch.nn.functional, name)(theirs, **options)
    found.backward(weights)
    expected.backward(torch.tensor(weights))
    np.testing.assert_allclose(found.data, expected.detach(), atol=1e-5)
    np.testing.assert_allclose(ours.grad, theirs.grad, atol=1e-5)

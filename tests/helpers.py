"""Builders and comparisons that the tests of the public interface share."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest

from thinned import Model, autograd, nn, prng

SMALL = [("Linear", 7, 33), ("ReLU",), ("Dropout", 0.3), ("Linear", 33, 3)]
NORMED = [("Linear", 7, 33, False), ("BatchNorm1d", 33), ("ReLU",), ("Dropout", 0.3), ("Linear", 33, 3)]

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


class Chain(nn.Module):
    """A user's own module, whose `forward` runs on every step."""

    def __init__(self, layers):
        super().__init__()
        self.parts = list(layers)

    def forward(self, x):
        for part in self.parts:
            x = part(x)
        return x


def build(spec):
    return [getattr(nn, kind)(*args) for kind, *args in spec]


def compiled(spec=SMALL, **options):
    """A model ready to train. It seeds the generator, so two calls start the same run."""
    prng.seed(5, 6)
    model = Model(build(spec))
    model.compile(**{"epochs": 2, "batch_size": 16, **options})
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def dataset(rows=70, columns=7, classes=3, seed=0):
    """Rows and labels that a network can learn."""
    X = normal(rows, columns, seed=seed)
    return X, (X @ normal(columns, classes, seed=99)).argmax(axis=1)


def leaf(array):
    return autograd.create_leaf(np.array(array, np.float32), requires_grad=True)


def state_of(layers):
    """A copy of the layers' tensors, named as in a Sequential."""
    return {f"{k}.{n}": np.array(a) for k, layer in enumerate(layers) for n, a in layer.state_dict().items()}


def bits(model):
    return {name: array.tobytes() for name, array in model.state_dict().items()}


def assert_close(actual, expected, tolerance=2e-5, name=""):
    """Equal to float32 rounding at the scale of the whole array, and of the same shape."""
    assert np.shape(actual) == np.shape(expected), name
    atol = tolerance * np.abs(expected).max(initial=0) + 1e-7
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False, err_msg=name)


def numeric_gradient(f, x, step=1e-6):
    """Central differences of a scalar float64 function."""
    x = np.array(x, np.float64)
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[index] = step
        gradient[index] = (f(x + nudge) - f(x - nudge)) / (2 * step)
    return gradient


def check_gradients(operation, twin, *arrays):
    """Compare an operation on Variables with a float64 twin: its value, and its gradient in every input."""
    leaves = [leaf(a) for a in arrays]
    exact = [v.data.astype(np.float64) for v in leaves]
    output = operation(*leaves)
    assert output.data.dtype == np.float32
    assert_close(output.data, twin(*exact), name="value")
    # Unequal weights, since a gradient of ones would hide a mix-up between indices.
    weights = normal(*output.shape, seed=1)
    output.backward(weights.copy())
    for k, variable in enumerate(leaves):
        expected = numeric_gradient(
            lambda x, k=k: np.sum(weights * twin(*exact[:k], x, *exact[k + 1 :])), exact[k]
        )
        assert_close(variable.grad, expected, 1e-4, name=f"gradient {k}")


def in_forked_child(function):
    """The function's result in a forked child. A crash or a hang there fails the test."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(120), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def run_python(*arguments):
    """Run a new interpreter, which must succeed."""
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result

"""Ctrl-C at any line of the library leaves nothing that spoils later work."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

import thinned
from thinned import autograd, nn, optim, prng
from thinned.autograd.cache import CACHE
from thinned.autograd.context import run_pending

PACKAGE = str(Path(thinned.__file__).parent)
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(autouse=True)
def with_new_locks_afterwards():
    """A trace function can raise just before a `with` block releases its lock, where no signal is handled."""
    yield
    run_pending()
    CACHE.clear()


def is_interrupted(action, line):
    """Whether the action ran so many lines of the library, at the last of which it got Ctrl-C."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def at_every_line(prepare):
    """`prepare` gives an action, and a check for after it."""
    for _ in range(2):  # plans and kernels are made here
        action, check = prepare()
        action()
        check()
    for line in itertools.count():
        action, check = prepare()
        was_interrupted = is_interrupted(action, line)
        check()
        if not was_interrupted:
            assert line > 20
            return


def check_unrelated_work():
    w = autograd.create_leaf([1.0, 2.0], requires_grad=True)
    y = w * 3 + np.float32([4, 5])
    (y * y).sum().backward()
    assert y.data.tolist() == [7, 11]
    assert w.grad.tolist() == [42, 66]

    prng.seed(3)
    dropped = nn.Dropout(0.5)(np.ones((1, 8)))
    drawn = prng.randf()
    draws = prng.PCG32(3).randf_array(9)
    assert drawn == draws[8]
    assert (dropped.data[0] == 2 * (draws[:8] < 0.5)).all()


def test_operations_before_and_after_an_interrupted_one_are_right():
    layer = nn.Linear(3, 2)
    expected = X @ layer.weight.data.T + layer.bias.data
    dropout = nn.Dropout(0.5)

    def prepare():
        run_pending()
        earlier = autograd.Variable(X) * 5

        def check():
            np.testing.assert_allclose(layer(X).data, expected, atol=1e-6)
            np.testing.assert_allclose(earlier.data, X * 5)
            check_unrelated_work()

        return lambda: dropout(layer(earlier * 2 + X)), check

    at_every_line(prepare)


def test_a_result_whose_run_was_interrupted_is_right_or_raises():
    def prepare():
        prng.seed(3)
        kept = prng.PCG32(3).randf_array(4, 3) < 0.5
        result = nn.Dropout(0.5)(X) * 3

        def check():
            try:
                np.testing.assert_allclose(result.data, 6 * X * kept)
            except RuntimeError as error:
                assert "interrupted" in str(error)
            check_unrelated_work()

        return result.compute, check

    at_every_line(prepare)


def test_an_interrupted_backward_pass_leaves_a_whole_gradient_or_none():
    layer = nn.Linear(3, 2)
    optimizer = optim.SGD(layer.parameters(), lr=0.1)
    expected = np.tile(X.sum(axis=0), (2, 1))

    def loss_of(factor):
        optimizer.zero_grad()
        return (layer(X) * factor).sum()

    def prepare():
        loss_of(7).backward()  # its gradient stays in the memory that the next one takes
        loss = loss_of(1)

        def check():
            gradient = layer.weight.grad
            if gradient is not None and gradient.any():
                np.testing.assert_allclose(gradient, expected, atol=1e-6)
            loss_of(2).backward()
            np.testing.assert_allclose(layer.weight.grad, 2 * expected, atol=1e-6)
            check_unrelated_work()

        return loss.backward, check

    at_every_line(prepare)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("earlier_steps", [0, 2])
def test_an_interrupted_step_is_taken_whole_or_not_at_all(is_sparse, earlier_steps):
    def begin():
        prng.seed(0)
        layer = nn.Embedding(6, 2) if is_sparse else nn.Linear(3, 2)
        optimizer = optim.Adam(layer.parameters(), lr=0.1)

        def differentiate(row):
            optimizer.zero_grad()
            (layer(np.array([row]) if is_sparse else X[row : row + 1]) ** 2).sum().backward()

        for row in range(earlier_steps):
            differentiate(row)
            optimizer.step()
        layer.state_dict()
        differentiate(2)

        def go_on():
            now = layer.state_dict()["weight"]
            differentiate(3)
            optimizer.step()
            return np.stack([now, layer.state_dict()["weight"]])

        return optimizer.step, go_on

    without = begin()[1]()
    step, go_on = begin()
    step()
    whole = go_on()

    def prepare():
        step, go_on = begin()

        def check():
            weights = go_on()
            assert np.allclose(weights, whole, atol=1e-6) or np.allclose(weights, without, atol=1e-6)

        return step, check

    at_every_line(prepare)

"""Each operation against finite differences, and the rules of the tape."""

import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers import check_gradients, leaf, normal
from thinned import autograd

CONSTANT = normal(3, 4, seed=5)

# These read the same on a Variable and on an array, so each is its own twin.
EXPRESSIONS = {
    "negate": lambda x: -x,
    "scalars": lambda x: (2 + x) * 3 - 1 + 0.5 * (x / 4) + (1 - x) + 2 / x,
    "numpy scalar": lambda x: np.float64(2) * x,
    "array on the left": lambda x: CONSTANT * x + (CONSTANT - x) + CONSTANT / x,
    "array product": lambda x: CONSTANT.T @ x @ CONSTANT.T,
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
    "fractional power": lambda x: (x * x) ** -0.75,
    "sum": lambda x: x.sum(),
    "sum rows": lambda x: x.sum(axis=0),
    "sum kept": lambda x: x.sum(axis=-1, keepdims=True),
    "mean": lambda x: x.mean(),
    "mean columns": lambda x: x.mean(axis=1),
    "mean kept": lambda x: x.mean(axis=0, keepdims=True),
    "reshape": lambda x: x.reshape(2, -1, 3),
    "transpose": lambda x: x.T.reshape(12),
    "element": lambda x: x[1, 2],
    "slice": lambda x: x[::-1, 1:3],
    "repeated index": lambda x: x[np.array([0, 2, 0, 0])],
    "pairs": lambda x: x[np.arange(3), np.array([1, 1, 3])],
    "boolean index": lambda x: x[CONSTANT > 0],
    "shared input": lambda x: x * x + x @ x.T @ x - x.mean(axis=0),
}


def positive(*shape):
    return np.abs(normal(*shape, seed=2)) + 0.5


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expression(name):
    check_gradients(EXPRESSIONS[name], EXPRESSIONS[name], positive(3, 4) * np.sign(normal(3, 4)))


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "abs"])
def test_function(name):
    x = positive(3, 4) if name in ("log", "sqrt") else normal(3, 4)
    check_gradients(operator.methodcaller(name), getattr(np, name), x)


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize(
    ("left", "right"), [((3, 4), (3, 4)), ((3, 4), (4,)), ((3, 1), (1, 4)), ((), (2, 3)), ((4,), (2, 3, 1))]
)
def test_broadcasting(op, left, right):
    check_gradients(op, op, normal(*left), positive(*right))


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (5, 7, 3), (2, 65, 7), (3, 2, 70)])
def test_matrix_product(m, k, n):
    check_gradients(operator.matmul, np.matmul, np.maximum(normal(m, k), -0.0), normal(k, n, seed=3))


def product(error):
    def multiply(a, b):
        return autograd.operation(a.data * b.data, (a, b), lambda g: (g * b.data, g * a.data * error))

    return multiply


def test_a_users_operation():
    check_gradients(product(1), np.multiply, normal(3, 4), positive(3, 4))


def test_the_checker_can_fail():
    with pytest.raises(AssertionError, match="gradient 1"):
        check_gradients(product(1.001), np.multiply, normal(3, 4), positive(3, 4))
    with pytest.raises(AssertionError, match="value"):
        check_gradients(product(1), lambda a, b: a * b + 0.001, normal(3, 4), positive(3, 4))


def test_an_operation_may_give_no_gradient_for_an_input():
    a, b = leaf([1, 2]), leaf([3, 4])
    autograd.operation(a.data + b.data, (a, b * 2), lambda g: (g, None)).sum().backward()
    assert a.grad.tolist() == [1, 1]
    assert b.grad.shape == b.shape and not b.grad.any()


def test_only_leaves_keep_gradients_and_they_accumulate():
    x, constant = leaf([1, 2]), autograd.create_leaf(np.array([3.0, 4.0]))
    assert x.grad.shape == x.shape and not x.grad.any()
    for calls in (1, 2):
        y = x * constant
        y.sum().backward()
        assert x.grad.tolist() == [3 * calls, 4 * calls]
        assert y.grad is None
        assert constant.grad is None
    assert x.grad.dtype == constant.data.dtype == np.float32


def test_gradients_share_no_memory():
    a, b, upstream = leaf([1, 2]), leaf([3, 4]), np.ones(2, np.float32)
    for _ in range(2):
        (a + b).backward(upstream)
    assert a.grad.tolist() == b.grad.tolist() == [2, 2]
    assert upstream.tolist() == [1, 1]


def test_detach_and_item():
    x = leaf([3])
    y = (x * x.detach()).sum()
    y.backward()
    assert (type(y.item()), y.item(), x.grad.tolist()) == (float, 9, [3])


def test_no_grad_nests_and_ends_with_an_exception():
    x = leaf([3])
    with pytest.raises(KeyError), autograd.no_grad():
        with autograd.no_grad():
            inner = x * 2
        outer = x * 5
        raise KeyError
    (inner + outer + x).sum().backward()
    assert x.grad.tolist() == [1]


def test_no_grad_leaves_other_threads_alone():
    x = leaf([3])
    with autograd.no_grad(), ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (x * 2).sum().backward()).result()
    assert x.grad.tolist() == [2]


def test_a_deep_graph_needs_no_recursion():
    x = y = leaf([0])
    for _ in range(5000):
        y = y + x
    y.sum().backward()
    assert x.grad.tolist() == [5001]


def test_each_node_is_visited_once():
    visits = []
    x = leaf([1])
    y = autograd.operation(x.data.copy(), (x,), lambda g: visits.append(1) or (g,))
    for _ in range(10):
        y = y + y
    y.sum().backward()
    assert (x.grad.tolist(), len(visits)) == ([1024], 1)

"""A naive float64 twin of `autograd` and the layers, with a reverse mode. It imports nothing from thinned.

Every operation runs at once, on copies, so nothing that is written later changes its value or gradient.
"""

import contextlib
import copy
import functools
import math
import operator
from types import SimpleNamespace

import numpy as np

import reference

ROUNDING = 2e-7  # about what one operation loses in float32


class World:
    """What operations share. With `noise`, a NumPy generator, they err as float32 might."""

    def __init__(self, prng_seed, noise=None):
        self.generator = reference.Generator(*prng_seed)
        self.noise = noise
        self.wants_gradients = True
        self.running = {}  # for each BatchNorm1d, its mean and variance
        self.gaps = []  # arrays whose signs have decided something

    def disturbed(self, value, scale):
        if self.noise is None:
            return value
        return value + ROUNDING * scale * self.noise.uniform(-1, 1, np.shape(value))


world = None


def enter(other):
    global world
    world = other


def largest(*arrays):
    return max(np.abs(array).max(initial=0) for array in arrays)


def unbroadcast(gradient, shape):
    gradient = np.sum(gradient, tuple(range(np.ndim(gradient) - len(shape))))
    return np.sum(gradient, tuple(k for k, n in enumerate(shape) if n == 1), keepdims=True)


def lift(x):
    """A node with the present value of a parameter, an array or a number."""
    if isinstance(x, Parameter):
        return Node(x.data, owner=x)
    return x if isinstance(x, Node) else Node(x)


def apply(function, operands, backward, error="absolute"):
    """`backward(g, y, *values)` gives the operands' gradients. `error` is "absolute", "relative" or None."""
    inputs = [lift(x) for x in operands]
    values = [x.data for x in inputs]
    y = function(*values)
    if error:
        y = world.disturbed(y, np.abs(y) if error == "relative" else largest(y, *values))
    result = Node(y)
    if world.wants_gradients and any(x.requires_grad for x in inputs):
        result.requires_grad = True
        result.inputs = inputs
        result.function = function
        result.pull = lambda g: backward(g, result.data, *values)
    return result


def moved(x, function):
    """An operation that only picks and arranges elements."""

    def backward(g, y, a):
        sources = function(np.arange(a.size).reshape(a.shape))
        return [np.bincount(np.ravel(sources), np.ravel(g), a.size).reshape(a.shape)]

    return apply(function, [x], backward, None)


def matmul_backward(g, y, a, b):
    left = a[None] if a.ndim == 1 else a
    right = b[:, None] if b.ndim == 1 else b
    g = np.reshape(g, (left @ right).shape)
    return [
        unbroadcast(g @ right.swapaxes(-1, -2), left.shape).reshape(a.shape),
        unbroadcast(left.swapaxes(-1, -2) @ g, right.shape).reshape(b.shape),
    ]


def binary(function, backward, error):
    """An operator and its reflection."""
    return (
        lambda a, b: apply(function, [a, b], backward, error),
        lambda a, b: apply(function, [b, a], backward, error),
    )


def gap(a, b):
    world.gaps.append(lift(a).data - lift(b).data)
    return world.gaps[-1]


def comparison(function):
    return lambda a, b: Node(function(gap(a, b), 0))


class Node:
    __array_ufunc__ = None

    def __init__(self, data, owner=None):
        self.data = np.array(data, np.float64)
        self.owner = owner
        self.requires_grad = owner is not None
        self.inputs = []

    shape = property(lambda self: self.data.shape)
    T = property(lambda self: moved(self, np.transpose))
    __add__, __radd__ = binary(np.add, lambda g, y, a, b: [g, g], "absolute")
    __sub__, __rsub__ = binary(np.subtract, lambda g, y, a, b: [g, -g], "absolute")
    __mul__, __rmul__ = binary(np.multiply, lambda g, y, a, b: [g * b, g * a], "relative")
    __truediv__, __rtruediv__ = binary(np.divide, lambda g, y, a, b: [g / b, -g * a / b**2], "relative")
    __matmul__, __rmatmul__ = binary(np.matmul, matmul_backward, "absolute")
    __gt__ = comparison(operator.gt)
    __ge__ = comparison(operator.ge)
    __lt__ = comparison(operator.lt)
    __le__ = comparison(operator.le)

    def __and__(self, other):
        return Node(np.logical_and(self.data, other.data))

    def __or__(self, other):
        return Node(np.logical_or(self.data, other.data))

    def __xor__(self, other):
        return Node(np.logical_xor(self.data, other.data))

    def __invert__(self):
        return Node(self.data == 0)

    def __bool__(self):
        return bool(self.data)

    def item(self):
        return self.data.item()

    def detach(self):
        return Node(self.data)

    def __neg__(self):
        return apply(np.negative, [self], lambda g, y, a: [-g], None)

    def __pow__(self, k):
        return apply(
            lambda a: a**k, [self], lambda g, y, a: [g * k * a ** (k - 1) if k else 0 * g], "relative"
        )

    def exp(self):
        return apply(np.exp, [self], lambda g, y, a: [g * y], "relative")

    def log(self):
        return apply(np.log, [self], lambda g, y, a: [g / a])

    def sqrt(self):
        return self**0.5

    def abs(self):
        gap(self, 0)
        return apply(np.abs, [self], lambda g, y, a: [g * np.sign(a)], None)

    def clip(self, low, high):
        inside = (low is None or gap(self, low) >= 0) & (high is None or gap(self, high) <= 0)
        return apply(lambda a: np.clip(a, low, high), [self], lambda g, y, a: [g * inside], None)

    def _reduced(self, function, axis, keepdims, shares, error):
        kept_shape = np.sum(self.data, axis, keepdims=True).shape
        return apply(
            lambda a: function(a, axis, keepdims=keepdims),
            [self],
            lambda g, y, a: [np.reshape(g, kept_shape) * shares],
            error,
        )

    def sum(self, axis=None, keepdims=False):
        return self._reduced(np.sum, axis, keepdims, np.ones(self.shape), "absolute")

    def mean(self, axis=None, keepdims=False):
        total = self.sum(axis, keepdims)
        return total / (self.data.size / total.data.size)

    def _extreme(self, function, axis, keepdims):
        winners = gap(self, function(self.data, axis, keepdims=True)) == 0
        return self._reduced(function, axis, keepdims, winners / np.sum(winners, axis, keepdims=True), None)

    def max(self, axis=None, keepdims=False):
        return self._extreme(np.max, axis, keepdims)

    def min(self, axis=None, keepdims=False):
        return self._extreme(np.min, axis, keepdims)

    def reshape(self, *shape):
        return moved(self, lambda a: a.reshape(*shape))

    def __getitem__(self, index):
        sources = np.array(np.arange(self.data.size).reshape(self.shape)[index])
        return moved(self, lambda a: a.ravel()[sources])

    def history(self):
        """The nodes that need a gradient, each after its inputs."""
        order = {}

        def visit(node):
            if node.requires_grad and node not in order:
                for source in node.inputs:
                    visit(source)
                order[node] = None

        visit(self)
        return list(order)

    def gradients(self, seed):
        """The gradient at each reading of a parameter."""
        arrived = {self: seed}
        for node in reversed(self.history()):
            if node.inputs:
                g = arrived.pop(node)
                for source, part in zip(node.inputs, node.pull(g), strict=True):
                    if source.requires_grad:
                        part = unbroadcast(world.disturbed(part, largest(part, g)), source.shape)
                        arrived[source] = arrived.get(source, 0) + part
        return arrived

    def backward(self, gradient=None):
        seed = np.ones(self.shape) if gradient is None else np.array(gradient, np.float64)
        for leaf, part in lift(self).gradients(seed).items():
            leaf.owner.grad = part + (0 if leaf.owner.grad is None else leaf.owner.grad)

    def recomputed(self, shifts):
        """This node's value if each reading of a parameter had been shifted. It uses no gradient."""
        values = {}
        for node in self.history():
            if node.inputs:
                values[node] = node.function(*(values.get(x, x.data) for x in node.inputs))
            else:
                values[node] = node.data + shifts[node]
        return values[self]


class Parameter(Node):
    def __init__(self, data):
        self._data = np.array(data, np.float64)
        self.requires_grad = True
        self.grad = None

    @property
    def data(self):
        return self._data

    @data.setter
    def data(self, values):
        self._data[...] = values


def concatenate(variables, axis=-1):
    ends = np.cumsum([x.shape[axis] for x in variables])[:-1]
    return apply(lambda *a: np.concatenate(a, axis), variables, lambda g, *_: np.split(g, ends, axis), None)


def where(condition, a, b):
    chosen = lift(condition).data != 0
    return apply(lambda a, b: np.where(chosen, a, b), [a, b], lambda g, *_: [g * chosen, g * ~chosen], None)


def maximum(a, b):
    share = (1 + np.sign(gap(a, b))) / 2
    return apply(np.maximum, [a, b], lambda g, *_: [g * share, g * (1 - share)], None)


def minimum(a, b):
    return -maximum(-lift(a), -lift(b))


def mover(function):
    def form(x, *arguments):
        arguments = copy.deepcopy(arguments)
        return moved(x, lambda a: function(a, *arguments))

    return form


def array_split(x, sections, axis):
    return [moved(x, lambda a, k=k: np.array_split(a, sections, axis)[k]) for k in range(sections)]


def einsum(subscripts, a, b):
    left, right, output = subscripts.replace("->", ",").split(",")

    def backward(g, y, a, b):
        return [
            np.einsum(f"{output},{right},{left}->{left}", g, b, np.ones(a.shape)),
            np.einsum(f"{output},{left},{right}->{right}", g, a, np.ones(b.shape)),
        ]

    return apply(functools.partial(np.einsum, subscripts), [a, b], backward)


def curve(function, slope):
    return lambda x: apply(function, [x], lambda g, y, a: [g * slope(a)])


def sine_times(a, b):
    return apply(lambda a, b: np.sin(a) * b, [a, b], lambda g, y, a, b: [g * np.cos(a) * b, g * np.sin(a)])


@contextlib.contextmanager
def no_grad():
    world.wants_gradients = False
    yield
    world.wants_gradients = True


SLOPES = {
    "ReLU": lambda x, y: x > 0,
    "LeakyReLU": lambda x, y: np.where(x > 0, 1, 0.01),
    "Tanh": lambda x, y: 1 - y**2,
    "Sigmoid": lambda x, y: y * (1 - y),
    "ELU": lambda x, y: np.exp(np.minimum(x, 0)),
    "SELU": lambda x, y: (
        1.0507009873554805 * np.where(x > 0, 1, 1.6732632423543772 * np.exp(np.minimum(x, 0)))
    ),
    "GELU": lambda x, y: np.vectorize(math.erfc)(-x / 2**0.5) / 2 + x * np.exp(-(x**2) / 2) / math.tau**0.5,
    "SiLU": lambda x, y: y + reference.sigmoid(x) * (1 - y),
    "Softplus": lambda x, y: reference.sigmoid(x),
}


def activate(name, x):
    if name in ("ReLU", "LeakyReLU", "SELU"):
        gap(x, 0)
    error = None if name == "ReLU" else "absolute"
    return apply(reference.ACTIVATIONS[name], [x], lambda g, y, a: [g * SLOPES[name](a, y)], error)


def softmax(x):
    powers = (lift(x) - lift(x).data.max(-1, keepdims=True)).exp()
    return powers / powers.sum(-1, keepdims=True)


class Linear:
    def __init__(self, n_in, n_out, bias=True):
        self.weight = Parameter(np.zeros((n_out, n_in)))
        self.bias = Parameter(np.zeros(n_out)) if bias else None

    def __call__(self, x):
        return x @ self.weight.T + (0 if self.bias is None else self.bias)


class Embedding:
    def __init__(self, n, width):
        self.weight = Parameter(np.zeros((n, width)))

    def __call__(self, indices):
        return self.weight[indices]


class LayerNorm:
    def __init__(self, n):
        self.weight = Parameter(np.ones(n))
        self.bias = Parameter(np.zeros(n))

    def statistics(self, x, axis=-1):
        mean = x.mean(axis, keepdims=True)
        return mean, ((x - mean) ** 2).mean(axis, keepdims=True)

    def __call__(self, x):
        mean, variance = self.statistics(lift(x))
        return (lift(x) - mean) / (variance + 1e-5) ** 0.5 * self.weight + self.bias


class BatchNorm1d(LayerNorm):
    training = True

    def train(self):
        self.training = True

    def eval(self):
        self.training = False

    def _running(self, k):
        return Node(world.running[self][k] if self in world.running else np.full(self.weight.shape, k))

    running_mean = property(lambda self: self._running(0))
    running_var = property(lambda self: self._running(1))

    def statistics(self, x):
        rows = x.shape[0]
        if rows == 1 or not self.training:
            return self.running_mean, self.running_var
        mean, variance = super().statistics(x, 0)
        world.running[self] = (
            0.9 * self.running_mean.data + 0.1 * mean.data[0],
            0.9 * self.running_var.data + 0.1 * variance.data[0] * rows / (rows - 1),
        )
        return mean, variance


def descend(parameters, lr):
    for parameter in parameters:
        if parameter.grad is not None:
            change = lr * parameter.grad
            parameter.data = world.disturbed(parameter.data - change, largest(parameter.data, change))


def names():
    """What a program calls, under thinned's names."""
    nn = SimpleNamespace(
        **{name: lambda name=name: functools.partial(activate, name) for name in SLOPES},
        **{layer.__name__: layer for layer in (Linear, Embedding, LayerNorm, BatchNorm1d)},
        Softmax=lambda: softmax,
        Flatten=lambda: lambda x: lift(x).reshape(x.shape[0], -1),
        Dropout=lambda p: lambda x: lift(x) * world.generator.mask(x.shape, p),
        NodeDropout=lambda p: lambda x: lift(x) * world.generator.mask(x.shape[-1:], p),
        Sequential=lambda layers: lambda x: functools.reduce(lambda x, layer: layer(x), layers, x),
    )
    autograd = SimpleNamespace(
        **{function.__name__: function for function in (concatenate, where, maximum, minimum, no_grad)},
        create_leaf=lambda array, requires_grad=False: Parameter(array) if requires_grad else Node(array),
    )
    prng = SimpleNamespace(rand=lambda: world.generator.rand())
    movers = np.transpose, np.swapaxes, np.moveaxis, np.take_along_axis, np.repeat, np.tile, np.broadcast_to
    numpy = SimpleNamespace(
        **{function.__name__: mover(function) for function in movers},
        array_split=array_split,
        einsum=einsum,
        sin=curve(np.sin, np.cos),
        cos=curve(np.cos, lambda a: -np.sin(a)),
        expm1=curve(np.expm1, np.exp),
        log1p=curve(np.log1p, lambda a: 1 / (1 + a)),
    )
    return {
        "np": numpy,
        "nn": nn,
        "autograd": autograd,
        "prng": prng,
        "sine_times": sine_times,
        "descend": descend,
    }

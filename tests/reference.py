"""A naive float64 network to compare thinned with. It imports nothing from thinned and skips no zeros.

A network is a list of tuples such as ("Linear", 7, 65): a class name in `thinned.nn`, then its arguments.
"""

import functools
import math

import numpy as np


class Generator:
    """PCG32 (XSH RR), one draw at a time."""

    def __init__(self, seed, stream):
        self.state, self.increment = 0, (2 * stream + 1) % 2**64
        self.rand()
        self.state = (self.state + seed) % 2**64
        self.rand()

    def rand(self):
        self.state, (value,) = _draw.__wrapped__(self.state, self.increment, 1)
        return int(value)

    def mask(self, shape, p):
        """The factor on each element under dropout: 0 or 1 / (1 - p)."""
        if p in (0, 1):
            return np.full(shape, 1.0 - p)
        self.state, values = _draw(self.state, self.increment, math.prod(shape))
        return (values.reshape(shape) / 2**32 < 1 - p) / (1 - p)


@functools.cache  # the loop is slow, and every optimiser asks for the same masks
def _draw(state, increment, count):
    values = []
    for _ in range(count):
        word = (((state >> 18) ^ state) >> 27) % 2**32
        turn = state >> 59
        values.append((word >> turn | word << (32 - turn)) % 2**32)
        state = (state * 6364136223846793005 + increment) % 2**64
    return state, np.array(values, np.uint32)


def log_softmax(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def standardise(x, axis, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


ACTIVATIONS = {
    "Identity": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "LeakyReLU": lambda x, slope=0.01: np.where(x > 0, x, slope * x),
    "Tanh": np.tanh,
    "Sigmoid": sigmoid,
    "ELU": elu,
    "SELU": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "GELU": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "SiLU": lambda x: x * sigmoid(x),
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softmax": lambda x: np.exp(log_softmax(x)),
}


def cross_entropy(z, y, smoothing=0.0):
    k = z.shape[1]
    target = np.eye(k)[y] if y.ndim == 1 else y
    return -(((1 - smoothing) * target + smoothing / k) * log_softmax(z)).sum(axis=1)


def huber(z, y, delta=1.0):
    error = np.abs(z - y)
    return np.where(error < delta, error**2 / 2, delta * (error - delta / 2)).mean(axis=1)


def gaussian(z, y):
    mean, log_variance = np.split(z, 2, axis=1)
    return (math.log(2 * math.pi) + log_variance + (y - mean) ** 2 / np.exp(log_variance)).mean(axis=1) / 2


# Each gives one loss a row.
LOSSES = {
    "cross_entropy": cross_entropy,
    "binary_cross_entropy": lambda z, y: (np.logaddexp(0, z) - y * z).mean(axis=1),
    "mse": lambda z, y: ((z - y) ** 2).mean(axis=1),
    "mae": lambda z, y: np.abs(z - y).mean(axis=1),
    "huber": huber,
    "poisson": lambda z, y: (np.exp(z) - y * z).mean(axis=1),
    "gaussian": gaussian,
}


class Network:
    """Forward and backward over a state dict. Each layer returns its output and its backward function."""

    def __init__(self, spec, state, generator=None):
        self.spec, self.generator = spec, generator
        self.state = {name: np.array(value, np.float64) for name, value in state.items()}
        self.grads = {}
        # How near, relative to its layer's spread, an input came to a point where the slope jumps.
        self.kink_distance = math.inf

    def forward(self, x, training=False):
        x, self.tape = np.asarray(x, np.float64), []
        for k, (kind, *args) in enumerate(self.spec):
            if kind in ACTIVATIONS:
                x, backward = self.activation(x, kind, args)
            else:
                x, backward = getattr(self, kind.lower())(x, f"{k}.", training, *args)
            self.tape.append(backward)
        return x

    def backward(self, grad):
        for backward in reversed(self.tape):
            grad = backward(grad)
        return self.grads

    def activation(self, x, kind, args):
        def f(x):
            return ACTIVATIONS[kind](x, *args)

        y = f(x)
        if kind == "Softmax":
            return y, lambda g: y * (g - (g * y).sum(axis=1, keepdims=True))
        if kind in ("ReLU", "LeakyReLU", "SELU") and x.any():
            self.kink_distance = min(self.kink_distance, np.abs(x[x != 0]).min() / np.sqrt(np.mean(x**2)))
        # A difference to the left, so that the slope at a kink is PyTorch's.
        return y, lambda g: g * (y - f(x - 1e-8)) / 1e-8

    def dropout(self, x, prefix, training, p):
        mask = self.generator.mask(x.shape, p) if training else 1.0
        return x * mask, lambda g: g * mask

    def linear(self, x, prefix, training, n_in, n_out, bias=True):
        weight = self.state[prefix + "weight"]

        def backward(g):
            self.grads[prefix + "weight"] = g.T @ x
            if bias:
                self.grads[prefix + "bias"] = g.sum(axis=0)
            return g @ weight

        return x @ weight.T + (self.state[prefix + "bias"] if bias else 0), backward

    def layernorm(self, x, prefix, training, n):
        return self.normalise(x, prefix, x.mean(1, keepdims=True), x.var(1, keepdims=True), axis=1)

    def batchnorm1d(self, x, prefix, training, n):
        mean, variance = self.state[prefix + "running_mean"], self.state[prefix + "running_var"]
        if not training or len(x) == 1:
            return self.normalise(x, prefix, mean, variance, axis=None)
        mean += 0.1 * (x.mean(0) - mean)
        variance += 0.1 * (x.var(0, ddof=1) - variance)
        return self.normalise(x, prefix, x.mean(0), x.var(0), axis=0)

    def normalise(self, x, prefix, mean, variance, axis):
        """`axis` is the one that the statistics were taken over, or None if they are constants."""
        weight, spread = self.state[prefix + "weight"], np.sqrt(variance + 1e-5)
        unit = (x - mean) / spread

        def backward(g):
            self.grads[prefix + "weight"] = (g * unit).sum(axis=0)
            self.grads[prefix + "bias"] = g.sum(axis=0)
            g = g * weight
            if axis is not None:
                g = g - g.mean(axis, keepdims=True) - unit * (g * unit).mean(axis, keepdims=True)
            return g / spread

        return unit * weight + self.state[prefix + "bias"], backward


# Each rule returns the step to subtract at a rate of 1. `s` holds the parameter's moments; `t` counts from 1.
def sgd(w, g, s, t, momentum=0, nesterov=False, weight_decay=0):
    g = g + weight_decay * w
    s["m"] = momentum * s["m"] + g
    return g + momentum * s["m"] if nesterov else s["m"]


def adam(w, g, s, t, betas=(0.9, 0.999), eps=1e-8, weight_decay=0):
    g = g + weight_decay * w
    s["m"] = betas[0] * s["m"] + (1 - betas[0]) * g
    s["v"] = betas[1] * s["v"] + (1 - betas[1]) * g**2
    return s["m"] / (1 - betas[0] ** t) / (np.sqrt(s["v"] / (1 - betas[1] ** t)) + eps)


def adamw(w, g, s, t, weight_decay=0.01, **options):
    return adam(w, g, s, t, **options) + weight_decay * w


def rmsprop(w, g, s, t, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0):
    g = g + weight_decay * w
    s["v"] = alpha * s["v"] + (1 - alpha) * g**2
    s["m"] = momentum * s["m"] + g / (np.sqrt(s["v"]) + eps)
    return s["m"]


def adagrad(w, g, s, t, eps=1e-10, weight_decay=0):
    g = g + weight_decay * w
    s["v"] = s["v"] + g**2
    return g / (np.sqrt(s["v"]) + eps)


RULES = {  # with each one's default rate
    "SGD": (sgd, 1e-3),
    "Adam": (adam, 1e-3),
    "AdamW": (adamw, 1e-3),
    "RMSprop": (rmsprop, 1e-2),
    "Adagrad": (adagrad, 1e-2),
}


class Optimizer:
    def __init__(self, name, lr=None, max_norm=None, clip_norm=None, **options):
        self.rule, default_lr = RULES[name]
        self.lr = default_lr if lr is None else lr
        self.max_norm, self.clip_norm, self.options = max_norm, clip_norm, options
        self.moments, self.steps = {}, 0

    def step(self, state, grads, factor=1.0):
        self.steps += 1
        norm = math.sqrt(sum((g**2).sum() for g in grads.values()))
        clip = 1 if self.clip_norm is None else min(1, self.clip_norm / (norm + 1e-6))
        for name, g in grads.items():
            w, moments = state[name], self.moments.setdefault(name, {"m": 0, "v": 0})
            w -= factor * self.lr * self.rule(w, clip * g, moments, self.steps, **self.options)
            if self.max_norm is not None and w.ndim == 2:
                w /= np.maximum(1, np.linalg.norm(w, axis=1, keepdims=True) / self.max_norm)


def train(network, optimizer, X, y, batch_size, epochs, sample_weight=None, schedule=lambda done: 1.0):
    """Train under cross-entropy, in the rows' order, and return each epoch's mean loss over its rows."""
    weights = np.ones(len(X)) if sample_weight is None else sample_weight / np.mean(sample_weight)
    losses = np.zeros(epochs)
    for epoch in range(epochs):
        for start in range(0, len(X), batch_size):
            rows = slice(start, start + batch_size)
            z = network.forward(X[rows], training=True)
            losses[epoch] += weights[rows] @ cross_entropy(z, y[rows]) / len(X)
            grad = (np.exp(log_softmax(z)) - np.eye(z.shape[1])[y[rows]]) * weights[rows, None] / len(z)
            optimizer.step(network.state, network.backward(grad), schedule(epoch + start / len(X)))
    return losses

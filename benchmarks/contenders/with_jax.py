"""JAX in its best form: the whole epoch in one jitted `lax.scan`, with its fastest generator."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import LEARNING_RATE, OPTIMIZER_OPTIONS, Workload

# On an AMD EPYC with JAX 0.10.2 this beat philox4x32, rbg and the default, threefry2x32, on all five
# workloads. Compare them again on another kind of CPU or a later JAX.
GENERATOR = "philox2x32"
ACTIVATIONS = {"ReLU": jax.nn.relu, "Tanh": jnp.tanh}

Tree = Any  # nested lists, tuples and dicts of arrays


def initial_state(workload: Workload, rng: np.random.Generator) -> Tree:
    """Parameters drawn as PyTorch draws them, optimiser moments, running statistics, and the step count."""
    parameters, running = [], []
    for n_in, n_out in workload.shapes:
        bound = n_in**-0.5
        weight, bias = rng.uniform(-bound, bound, (n_in, n_out)), rng.uniform(-bound, bound, n_out)
        parameters.append({"weight": weight, "bias": bias})
    if workload.batch_norm:
        for layer, width in zip(parameters[:-1], workload.widths[1:-1], strict=True):
            layer.update(scale=np.ones(width), shift=np.zeros(width))
            running.append((np.zeros(width), np.ones(width)))
    moments = [
        jax.tree.map(np.zeros_like, parameters) for _ in range(1 if workload.optimizer == "sgd" else 2)
    ]
    return jax.tree.map(partial(jnp.array, dtype=jnp.float32), (parameters, moments, running, 0))


def dropout(x: jax.Array, p: float, key: jax.Array) -> jax.Array:
    return jnp.where(jax.random.bernoulli(key, 1 - p, x.shape), x * (1 / (1 - p)), 0) if p else x


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    targets = jax.nn.one_hot(labels, logits.shape[1])
    return -(targets * jax.nn.log_softmax(logits)).sum() / len(logits)


def loss_and_statistics(
    parameters: Tree, workload: Workload, x: jax.Array, labels: jax.Array, keys: jax.Array
) -> tuple[jax.Array, Tree]:
    """One batch's cross-entropy, and the mean and unbiased variance at each batch normalisation."""
    statistics = []
    x = dropout(x, workload.input_dropout, keys[0])
    for index, layer in enumerate(parameters[:-1], start=1):
        x = x @ layer["weight"] + layer["bias"]
        if workload.batch_norm:
            mean, variance = x.mean(axis=0), x.var(axis=0)
            x = (x - mean) * (jax.lax.rsqrt(variance + 1e-5) * layer["scale"]) + layer["shift"]
            statistics.append((mean, variance * (len(x) / (len(x) - 1))))
        x = dropout(ACTIVATIONS[workload.activation](x), workload.hidden_dropout, keys[index])
    logits = x @ parameters[-1]["weight"] + parameters[-1]["bias"]
    return cross_entropy(logits, labels), statistics


def update(optimizer: str, parameters: Tree, gradients: Tree, moments: Tree, count: jax.Array) -> Tree:
    """The new parameters and moments, by PyTorch's formulas."""
    options = OPTIMIZER_OPTIONS[optimizer]
    if optimizer == "sgd":
        velocity = jax.tree.map(lambda v, g: options["momentum"] * v + g, moments[0], gradients)
        return jax.tree.map(lambda p, v: p - LEARNING_RATE * v, parameters, velocity), [velocity]

    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, moments[0], gradients)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, moments[1], gradients)
    keep = 1 - LEARNING_RATE * options.get("weight_decay", 0)
    rate, correction = LEARNING_RATE / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
    parameters = jax.tree.map(
        lambda p, m, v: keep * p - rate * m / (jnp.sqrt(v) * correction + 1e-8), parameters, first, second
    )
    return parameters, [first, second]


@partial(jax.jit, static_argnames=("objective", "workload"), donate_argnames="state")
def train_epoch(
    objective: Callable[..., Tree],
    workload: Workload,
    state: Tree,
    X: jax.Array,
    y: jax.Array,
    order: jax.Array,
    key: jax.Array,
) -> tuple[Tree, jax.Array]:
    def step(state: Tree, batch: Tree) -> tuple[Tree, jax.Array]:
        parameters, moments, running, count = state
        rows, keys = batch
        (loss, statistics), gradients = jax.value_and_grad(objective, has_aux=True)(
            parameters, workload, X[rows], y[rows], keys
        )
        parameters, moments = update(workload.optimizer, parameters, gradients, moments, count + 1)
        running = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, running, statistics)
        return (parameters, moments, running, count + 1), loss

    keys = jax.random.split(key, (workload.steps, len(workload.shapes)))
    state, losses = jax.lax.scan(step, state, (order.reshape(workload.steps, workload.batch), keys))
    return state, losses.mean()


class Trainer:
    objective = staticmethod(loss_and_statistics)

    def __init__(self, workload: Workload, X: np.ndarray, y: np.ndarray) -> None:
        self.X, self.y = jnp.asarray(X), jnp.asarray(y, jnp.int32)
        self.workload = workload
        self.rng = np.random.default_rng(0)
        self.state = initial_state(workload, self.rng)

    def epoch(self) -> float:
        order = self.rng.permutation(len(self.X)).astype(np.int32)  # NumPy shuffles faster than XLA sorts
        key = jax.random.key(int(self.rng.integers(2**31)), impl=GENERATOR)
        self.state, loss = jax.block_until_ready(
            train_epoch(self.objective, self.workload, self.state, self.X, self.y, order, key)
        )
        return float(loss)

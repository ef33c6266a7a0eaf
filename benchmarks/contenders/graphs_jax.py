"""The gated network in JAX, with the whole epoch in one scan."""

import jax

from benchmarks.contenders import with_jax
from benchmarks.contenders.with_jax import Tree, cross_entropy, dropout
from benchmarks.graph_workloads import Graph


def linear(layer: Tree, x: jax.Array) -> jax.Array:
    return x @ layer["weight"] + layer["bias"]


def gated_loss(
    parameters: Tree, workload: Graph, x: jax.Array, labels: jax.Array, keys: jax.Array
) -> tuple[jax.Array, Tree]:
    values, gates, block, last = parameters
    h = dropout(linear(values, x) * jax.nn.sigmoid(linear(gates, x)), workload.hidden_dropout, keys[0])
    h = h + dropout(jax.nn.relu(linear(block, h)), workload.hidden_dropout, keys[1])
    return cross_entropy(linear(last, h), labels), []


class Trainer(with_jax.Trainer):
    objective = staticmethod(gated_loss)

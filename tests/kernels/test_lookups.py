"""Products with sparse rows, the idle rows of their weights, and the rule for tied weights."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import reference
from helpers import assert_close, normal
from kernels import rig
from thinned import nn, optim, prng
from thinned.kernels import lookups, updates
from thinned.kernels.buffers import Count
from thinned.kernels.stages import Bound
from thinned.planner.rules import storing

rows, widths, splits = rig.around(2, 16), rig.around(2, 8, 16, 128), st.integers(1, 5)


def batch_of(bench, rows, width):
    """Rows that may be empty, or have repeated columns and stored zeros, and their dense form."""
    random = np.random.default_rng([rows, width])
    starts = np.cumsum([0, *random.integers(0, 6, rows)])
    columns = random.integers(0, width, starts[-1] + 1)
    values = rig.with_zeros(normal(len(columns)), 0.2)
    dense = sparse.csr_array((values[:-1].astype(float), columns[:-1], starts), (rows, width)).toarray()
    batch = {"starts": bench.put(starts, "int64"), "columns": bench.put(columns, "int32")}
    return batch | {"values": bench.put(values)}, dense


@given(rows, widths, widths, st.booleans(), splits)
def test_products_match_the_dense_twin(rows, n_in, n_out, biased, tasks):
    bench = rig.Bench()
    batch, x = batch_of(bench, rows, n_in)
    w, bias, dz = normal(n_in, n_out), normal(n_out), normal(rows, n_out, seed=1)
    spread, z, dw = bench.put(np.ones(x.shape)), bench.put(dz), bench.put(0 * w)
    groups, used = bench.put(np.zeros((4, batch["values"].width)), "int32"), Count(n_in)
    bench.add(lookups.spread_out, tasks, x=spread, **batch)
    bench.add(lookups.forward, tasks, w=bench.put(w), bias=bench.put(bias) if biased else None, z=z, **batch)
    bench.add(lookups.group, count=Count(rows), groups=groups, used=used, **batch)
    operands = {"groups": groups, "used": used, "values": batch["values"], "dz": bench.put(dz)}
    bench.add(lookups.backward, tasks, update=storing(dw, (groups, dw.rows)), **operands)
    bench.run()
    assert_close(bench[spread], x)
    assert_close(bench[z], x @ w + biased * bias)
    assert_close(bench[dw], x.T @ dz)
    assert sorted(bench[groups][lookups.COLUMN, : bench[used].item()]) == np.flatnonzero(x.any(0)).tolist()
    rig.assert_zero_padding(*map(bench.frame.matrix, (spread, z, dw)))


@given(rows, rig.widths, rig.rates, rig.threads)
def test_dropout_on_sparse_rows_draws_the_mask_of_the_dense_matrix(rows, width, rate, threads):
    x, twin = rig.with_zeros(normal(rows, width), 0.9), reference.Generator(1, 2)
    layer = nn.Linear(width, 9)
    prng.seed(1, 2)
    with rig.split_over(threads):
        z = layer(nn.Dropout(rate)(sparse.csr_array(x))).data
    assert_close(z, x * twin.mask(x.shape, rate) @ np.array(layer.weight.data, float).T + layer.bias.data)
    assert prng.rand() == twin.rand()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("Adam", {"eps": 1e-2}),
        ("AdamW", {"weight_decay": 0.1}),
        ("RMSprop", {"eps": 1e-2, "momentum": 0.5}),
        ("Adagrad", {"eps": 1e-2}),
    ],
)
@settings(max_examples=5)
@given(widths, rig.threads)
def test_idle_rows_catch_up_with_the_dense_rule(name, options, width, threads):
    layer, random = nn.Linear(41, width, bias=False), np.random.default_rng(0)
    optimizer = getattr(optim, name)(layer.parameters(), lr=0.01, **options)
    twin = reference.Optimizer(name, lr=0.01, **options)
    state = {"weight": layer.state_dict()["weight"].astype(float)}
    with rig.split_over(threads):
        for step in range(30):
            x, dz = normal(3, 41, seed=step) * (random.random((3, 41)) < 0.03), normal(3, width, seed=step)
            optimizer.zero_grad()
            layer(sparse.csr_array(x)).backward(dz)
            optimizer.step()
            twin.step(state, {"weight": dz.T.astype(float) @ x})
        assert layer.weight.lag
        assert_close(layer.state_dict()["weight"], state["weight"])
    rig.assert_zero_padding(layer.weight.matrix)


@given(rows, widths, st.booleans(), splits)
def test_the_earlier_gradient_is_added_before_the_rule(rows, width, by_rows, tasks):
    bench, gradient, earlier = rig.Bench(), normal(rows, width), normal(rows, width, seed=1)
    total = bench.put(0 * gradient)
    update = Bound(updates.after_earlier, rows, width, earlier=bench.put(earlier), update=storing(total))
    bench.add(updates.apply, tasks, gradient=bench.put(gradient), update=update, by_rows=int(by_rows))
    bench.run()
    np.testing.assert_array_equal(bench[total], gradient + earlier)

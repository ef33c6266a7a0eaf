"""Blocks, their lists and the tasks that own them: ragged, tall, of both kinds, and on many threads."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import assert_close, bits, compiled, dataset, leaf, normal
from kernels import rig, steps
from thinned import nn
from thinned.kernels import blocks, host, nonzeros
from thinned.kernels.matrix import Matrix, Padding
from thinned.planner import products, rewrites
from thinned.planner.operands import Value

THREADS = 1, 2, 3, 8, 16


def cuts(width):
    return [blocks.block_columns(b, b + 1, width) for b in range(blocks.column_blocks(width))]


def test_blocks_cover_each_width_once_and_fit_their_lists():
    for width in range(1, 2200):
        lefts, rights = zip(*cuts(width), strict=True)
        assert (*lefts, width) == (0, *rights)
        for left, right in cuts(width):
            assert left % host.PANEL == 0 and 0 < right - left <= blocks.BLOCK, width


@given(rig.rows, rig.widths, st.integers(1, 5), st.integers(1, 9))
def test_each_element_has_one_owner(rows, width, down, across):
    grid, owners = blocks.Grid(down, across, blocks.BLOCK), np.zeros((rows, width))
    for task in range(grid.tasks):
        top, bottom, left, right = blocks.owned(task, grid.word, rows, width)
        owners[top:bottom, left:right] += 1
    assert (owners == 1).all()


@given(rig.rows, rig.widths)
def test_a_matrix_in_panels_keeps_its_values(rows, width):
    x = normal(rows, width)
    matrix = Matrix.copy_of(x).in_panels()
    np.testing.assert_array_equal(matrix.copy().values, x)
    matrix.write(-x)
    np.testing.assert_array_equal(rig.padded(matrix)[:rows, :width], -x)
    rig.assert_zero_padding(matrix)


@pytest.mark.parametrize(("rows", "width"), [(13, 70), (128, 256), (147, 300), (300, 1025)])
def test_lists_hold_the_non_zeros_of_the_sparse_blocks(rows, width):
    x = rig.patchy(normal(rows, width))
    slopes = ((x != 0) | (rig.with_zeros(np.ones(x.shape), 0.95) != 0)).astype(np.float32)
    with rig.split_over(3):
        bench = rig.Bench(3)
        value = Value(bench.put(x, padding=Padding.TILES), x.shape)
        value.slopes = bench.put(slopes, padding=Padding.TILES)
        lists = products._listed(bench, value, by_unit=True)
        bench.run()
    parts = [
        np.s_[top : top + blocks.BLOCK, a:b] for top in range(0, rows, blocks.BLOCK) for a, b in cuts(width)
    ]
    is_listed = bench[lists.by_row.starts][:, nonzeros.IS_LISTED]
    assert is_listed[0] and (len(parts) == 1 or not is_listed.all())
    for at in np.flatnonzero(is_listed):
        block, live = x[parts[at]], slopes[parts[at]] != 0
        for listed, matrix, kept in (lists.by_row, block, block != 0), (lists.by_unit, block.T, live.T):
            ends = bench[listed.starts][at, : len(matrix) + 1]
            np.testing.assert_array_equal(ends, [0, *kept.sum(axis=1).cumsum()])
            np.testing.assert_array_equal(bench[listed.indices][at, : ends[-1]], np.nonzero(kept)[1])
            np.testing.assert_array_equal(bench[listed.values][at, : ends[-1]], matrix[kept])


@pytest.mark.parametrize(
    ("rows", "n_in", "n_out"),
    [(13, 257, 131), (128, 300, 1100), (147, 300, 331), (257, 1025, 600), (400, 130, 257), (147, 300, 3)],
)
def test_listed_and_dense_blocks_meet_in_one_product(rows, n_in, n_out):
    layer, x, dz = nn.Linear(n_in, n_out), rig.patchy(np.abs(normal(rows, n_in))), normal(rows, n_out)
    results = []
    for threads in THREADS:
        layer.zero_grad()
        with rig.split_over(threads), rig.checking_padding():
            (z := layer(nn.ReLU()(source := leaf(x)))).backward(dz)
        results.append([z.data, source.grad, layer.weight.grad, layer.bias.grad])
    w, dz = np.array(layer.weight.data, float), dz.astype(float)
    twins = x @ w.T + layer.bias.data, dz @ w * (x > 0), dz.T @ x, dz.sum(axis=0)
    for name, twin, *each in zip(["z", "dx", "dw", "db"], twins, *results, strict=True):
        assert_close(each[0], twin, name=name)
        assert len({array.tobytes() for array in each}) == 1, name


def wide(first, second, kind="Dropout", p=0.5):
    """Where p is near 0.38, about half of the blocks are listed."""
    drop = ("Tanh",), (kind, p)
    return [("Linear", 150, first), *drop, ("Linear", first, second), *drop, ("Linear", second, 3)]


@pytest.mark.parametrize(
    ("spec", "batch_size", "options"),
    [
        (wide(300, 1100), 32, {}),
        (wide(520, 331, p=0.38), 147, {"weight_decay": 0.1, "average": 0.9}),
        (wide(257, 600), 390, {"max_norm": 0.5}),
        (wide(300, 331), 20, {"clip_norm": 0.1}),
        (wide(600, 1300, "NodeDropout", 0.3), 24, {}),
        (wide(300, 520, "NodeDropout"), 270, {}),
        ([("Linear", 150, 600, False), ("BatchNorm1d", 600), *wide(600, 257)[1:]], 147, {}),
    ],
)
def test_training_has_the_same_bits_on_any_threads(spec, batch_size, options):
    X, y = dataset(2 * batch_size + batch_size // 4, 150)

    def trained(threads):
        model = compiled(spec, batch_size=batch_size, **options)
        with rig.split_over(threads):
            return model.train(rig.patchy(X), y).loss, bits(model), model.predict(X).tobytes()

    alone = trained(1)
    for threads in THREADS[1:]:
        assert trained(threads) == alone, threads


@pytest.mark.parametrize(("rows", "batch_size"), [(50, 20), (330, 270), (520, 390)])
def test_training_on_blocks_of_both_kinds_matches_the_twin(rows, batch_size):
    steps.check_training(wide(520, 331, p=0.38), rows, batch_size, None, 8, "SGD", lr=0.1, momentum=0.9)


@pytest.mark.parametrize("threads", [2, 16])
@pytest.mark.parametrize(("p", "batch_size"), [(0.1, 24), (0.5, 147), (0.9, 40), (0.995, 13)])
def test_blocks_follow_the_sizes_of_each_step(p, batch_size, threads):
    drop = ("Tanh",), ("NodeDropout", p), ("Dropout", 0.38)
    spec = [("Linear", 7, 520), *drop, ("Linear", 520, 1300), *drop, ("Linear", 1300, 3)]
    changes = []
    for way in contextlib.nullcontext(), rig.planning_with(rewrites, _leave_units_out=lambda *_: None):
        model = compiled(spec, optimizer="sgd", lr=0.001, epochs=1, batch_size=batch_size)
        start = model.state_dict()
        with way, rig.split_over(threads):
            model.train(*dataset(3 * batch_size + 5))
        changes.append([tensor - start[name] for name, tensor in model.state_dict().items()])
    for thinned, masked in zip(*changes, strict=True):
        assert_close(thinned, masked, 2e-3)

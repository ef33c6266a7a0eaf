"""Arithmetic on each element, and the kernels that move elements, against NumPy in float64."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import assert_close, normal
from kernels import rig
from thinned.kernels import moves, pointwise
from thinned.kernels.matrix import Padding

TWINS = {
    "copy": np.positive, "negative": np.negative, "add": np.add, "subtract": np.subtract,
    "multiply": np.multiply, "divide": np.divide, "square": np.square, "root": np.sqrt, "power": np.power,
    "exp": np.exp, "log": np.log, "absolute": np.abs, "maximum": np.maximum, "minimum": np.minimum,
    "clip": np.clip, "select": np.where, "less": np.less, "at_most": np.less_equal, "equal": np.equal,
}  # fmt: skip
SPECIAL = [0, 1, -1, 2, 0.5, -2.5, 88.5, 1e-35, np.inf, -np.inf, np.nan]
rows, widths, splits = rig.around(2, 8), rig.around(2, 8, 16, 64), st.integers(1, 5)


def arity(name):
    return getattr(pointwise, name).__code__.co_argcount


SLOPES = [(name, k) for name in list(TWINS)[:-3] for k in range(1 if name == "power" else arity(name))]


def applied(name, term, operands, shape, tasks=1, gradient=None):
    bench = rig.Bench()
    given = dict(itertools.zip_longest("abc", map(bench.put, operands)))
    y = bench.put(np.full(shape, 7))
    gradient = None if gradient is None else bench.put(gradient)
    bench.add(pointwise.apply(getattr(pointwise, name), term), tasks, gradient=gradient, y=y, **given)
    bench.run()
    rig.assert_zero_padding(bench.frame.matrix(y))
    return bench[y]


@pytest.mark.parametrize("name", TWINS)
def test_nan_infinities_and_zeros_in_every_combination(name):
    grids = np.meshgrid(*[np.float32(SPECIAL)] * arity(name))
    operands = [grid.reshape(-1, len(SPECIAL)).astype(float) for grid in grids]
    with np.errstate(all="ignore"):
        expected = TWINS[name](*operands).astype(np.float32)
    np.testing.assert_allclose(applied(name, 0, operands, expected.shape, 3), expected, rtol=1e-6, atol=2e-38)


@pytest.mark.parametrize(("name", "k"), SLOPES)
def test_values_and_slopes_under_broadcasting(name, k):
    for turn, (shape, tasks) in enumerate([((5, 17), 2), ((3, 65), 5), ((9, 7), 1), ((2, 33), 3)]):
        forms = [shape, (1, shape[1]), (shape[0], 1), (1, 1)]
        operands = [normal(*forms[(turn + n) % 4], seed=n).astype(float) for n in range(arity(name))]
        if name in ("root", "log", "power"):
            operands[0] = np.abs(operands[0])
        if name == "select":
            operands[0] = 1.0 * (operands[0] > 0)
        value = np.broadcast_to(TWINS[name](*operands), shape)
        assert_close(applied(name, 0, operands, shape, tasks), value, 1e-6)
        nudged = TWINS[name](*(x * (1 + 1e-7 * (n == k)) for n, x in enumerate(operands)))
        slope = (nudged - value) / (1e-7 * np.where(operands[k], operands[k], 1))
        dy = normal(*shape, seed=9)
        assert_close(applied(name, k + 1, operands, shape, tasks, dy), dy * slope)


@pytest.mark.parametrize(
    ("name", "operands", "gradient", "expected"),
    [
        ("root", [0], 0, 0),
        ("log", [np.nan], 0, 0),
        ("absolute", [0], np.inf, 0),
        ("power", [0, 0], 1, 0),
        ("maximum", [2, 2], 1, 0.5),
        ("minimum", [2, 2], 1, 0.5),
        ("clip", [2, 2, 3], 1, 1),
        ("clip", [3, 2, 3], 1, 1),
    ],
)
def test_slopes_at_kinks_and_poles(name, operands, gradient, expected):
    assert applied(name, 1, operands, (1, 1), gradient=gradient).item() == expected


@given(rows, widths, rows, splits)
def test_reshape(a, b, c, tasks):
    bench, x = rig.Bench(), normal(a * c, b)
    y = bench.put(np.zeros((a, b * c)))
    bench.add(moves.reshape, tasks, x=bench.put(x, padding=Padding.NONE), y=y)
    bench.run()
    np.testing.assert_array_equal(bench[y], x.reshape(a, -1))
    rig.assert_zero_padding(bench.frame.matrix(y))


@pytest.mark.parametrize("kind", ["window", "transposed", "repeated"])
@given(rows, widths, splits)
def test_pick_and_place(kind, rows, width, tasks):
    bench, x, adds = rig.Bench(), normal(70, 70), kind == "repeated"
    down, across = np.zeros((2, rows), int), np.zeros((2, width), int)
    down[int(kind == "transposed")] = np.arange(rows)[::-1] // (1 + adds)
    across[int(kind != "transposed")] = np.arange(width) // (1 + adds)
    down[moves.COLUMN] += 3
    index = tuple(down[:, :, None] + across[:, None])
    places = {"down": bench.put(down, "int32"), "across": bench.put(across, "int32")}
    places |= {"contiguous": int(kind == "window"), "part": bench.put(np.zeros((rows, width)))}
    whole = bench.put(np.ones(x.shape))
    bench.add(moves.pick, tasks, whole=bench.put(x), **places)
    bench.add(moves.place, 1 if adds else tasks, whole=whole, adds=int(adds), **places)
    bench.run()
    np.testing.assert_array_equal(bench[places["part"]], x[index])
    expected = np.ones(x.shape)
    expected[index] = adds
    np.add.at(expected, index, x[index])
    assert_close(bench[whole], expected, 1e-6)
    rig.assert_zero_padding(bench.frame.matrix(places["part"]), bench.frame.matrix(whole))


@given(rows, widths, st.sampled_from([-9, 9]), st.sampled_from([1e8, np.nan, np.inf, -np.inf]), splits)
def test_reductions_along_rows(rows, width, offset, odd, tasks):
    bench, x = rig.Bench(), normal(rows, width) + offset  # so that the padding would be an extreme
    x[-1, -1] = odd
    means, largest, smallest = (bench.put(np.zeros((rows, 1))) for _ in range(3))
    bench.add(moves.row_sums, tasks, x=bench.put(x), divisor=bench.put(width, "float64"), sums=means)
    bench.add(moves.row_extremes(1), tasks, x=bench.put(x), extremes=largest)
    bench.add(moves.row_extremes(-1), tasks, x=bench.put(x), extremes=smallest)
    bench.run()
    np.testing.assert_allclose(bench[means][:, 0], x.mean(1, float), rtol=1e-7)
    np.testing.assert_array_equal(bench[largest][:, 0], x.max(1))
    np.testing.assert_array_equal(bench[smallest][:, 0], x.min(1))

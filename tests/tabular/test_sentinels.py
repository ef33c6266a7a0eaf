"""Repeated, distant values as inputs, and the coarsening of cells that occur once."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from thinned.estimators.inspection.background import as_sparse
from thinned.tabular.columns.kinds import Number
from thinned.tabular.encoding import Encoder, Style, sentinels
from thinned.tabular.encoding.coarsening import bounds, coarsened
from thinned.tabular.parsed import Values

ORDINARY = np.random.default_rng(0).normal(20, 5, 400)
styles = pytest.mark.parametrize("style", ["hats", "steps", "plain"])


def learned(column, style):
    return Encoder.learn([Number("x")], Values(np.array(column, float)[:, None]), Style(style, knots=8))


def encoded(encoder, column):
    return as_sparse(encoder.encode(Values(np.array(column, float)[:, None]))).toarray()


@styles
@pytest.mark.parametrize("rows", [2, 100, 600])
@pytest.mark.parametrize("values", [[-999], [123.4], [-999, -888, 9999], [-999, -998, -997], [-1e308, 1e308]])
def test_sentinels_get_indicators_and_change_no_other_input(style, rows, values):
    without = learned([*ORDINARY, np.nan], style)
    encoder = learned([*ORDINARY, np.nan, *values * rows], style)
    usual = [*np.sort(ORDINARY)[2:-2], np.nan]
    expected = np.pad(encoded(without, usual), [(0, 0), (0, len(values))])
    assert_array_equal(encoded(encoder, usual), expected)
    assert_array_equal(encoded(encoder, values), np.eye(encoder.width)[without.width :])


@styles
@pytest.mark.parametrize("value", [-99.9, 1e20])
def test_float32_and_float64_copies_are_alike(style, value):
    for trained, later in ((np.float32(value), value), (value, np.float32(value))):
        encoder = learned([*ORDINARY, *[trained] * 50], style)
        assert_allclose(encoded(encoder, [later]), np.eye(encoder.width)[-1:], atol=1e-5)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([5, 10, 15, 99] * 9, [99]),
        ([0, 1, -999, -888] * 9, [-999, -888]),
        ([0, 1] * 9, []),
        ([*range(12)] * 9, []),
        ([*ORDINARY, -999], []),
        ([*range(50), *range(1000, 1030)] * 3, []),
        (np.random.default_rng(0).lognormal(3, 1, 5000).round(), []),
    ],
)
def test_which_values_are_sentinels(column, expected):
    assert sentinels.separated(np.array(column, float))[0][:, sentinels.VALUE].tolist() == expected


def test_coarsening_by_hand():
    column = np.array([0, 0, 1, 2, 9, 10, 10, np.nan, 30, 40, 41])
    assert_array_equal(coarsened(column), [0, 0, 1.5, 1.5, 10, 10, 10, np.nan, 35, 35, 35])


@given(st.lists(st.integers(1, 30), min_size=1, max_size=30))
def test_coarsening_keeps_order_and_repeated_values_and_no_other_cell(cells):
    column = np.sort(np.array(cells, float))
    result = coarsened(column)
    is_single = (column == column[:, None]).sum(axis=1) == 1
    assert_array_equal(result[~is_single], column[~is_single])
    assert not np.isin(result, column[is_single]).any()
    assert (np.diff(result) >= 0).all()


@given(st.lists(st.integers(-30, 30), max_size=30).filter(lambda cells: len(set(cells)) > 1))
def test_bounds_cover_every_cell_closely_and_only_repeated_ones_exactly(cells):
    values, counts = np.unique(np.array(cells, float), return_counts=True)
    margins = (bounds(values, counts) - values[[0, -1]]) * [-1, 1]
    assert_array_equal(np.sign(margins), counts[[0, -1]] == 1)
    assert margins.max() < 0.1 * np.ptp(values)

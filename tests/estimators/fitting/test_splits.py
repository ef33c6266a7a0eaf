"""Which rows are held out together."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from thinned.estimators.fitting import splits
from thinned.tabular.parsed import Values

LABELS = st.lists(st.integers(0, 5), min_size=2, max_size=60).map(np.array)
forms = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


@given(LABELS, st.integers(2, 7))
def test_each_row_is_held_out_once_and_each_stratum_evenly(strata, count):
    found = splits.stratified(strata, count, 0)
    assert len(found) == min(count, len(strata))
    assert sorted(np.concatenate([fold.held_out for fold in found])) == list(range(len(strata)))
    assert all(sorted(np.concatenate(fold)) == list(range(len(strata))) for fold in found)
    assert np.ptp([np.bincount(strata[fold.held_out], minlength=6) for fold in found], axis=0).max() <= 1


@given(LABELS.filter(np.ptp), st.integers(1, 7))
def test_a_group_is_never_parted(groups, count):
    for train, held_out in splits.stratified(np.arange(len(groups)) % 2, count, 0, groups):
        assert len(train) and len(held_out)
        assert not set(groups[train]) & set(groups[held_out])


@given(LABELS.filter(np.ptp), st.integers(1, 7))
def test_in_time_order_a_fold_trains_on_all_that_came_before(times, count):
    found = splits.in_time_order(times, count)
    for train, held_out in found:
        assert len(train)
        assert train.tolist() == np.flatnonzero(times < times[held_out].min()).tolist()
    tested = np.concatenate([fold.held_out for fold in found])
    assert sorted(tested) == np.flatnonzero(times >= times[tested].min()).tolist()


def test_only_folds_in_time_order_look_forward():
    assert splits.look_forward(splits.in_time_order(np.arange(40), 3))
    assert not splits.look_forward(splits.stratified(np.zeros(40), 3, 0))
    with pytest.raises(ValueError, match="same time"):
        splits.in_time_order(np.zeros(9), 3)


@forms
@pytest.mark.parametrize("copied", [20, 900])
@pytest.mark.parametrize("has_classes", [False, True])
def test_copies_are_found_gaps_and_all(form, copied, has_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6))
    X[::3, 0] = np.nan
    y = rng.integers(2, size=300) if has_classes else rng.normal(size=300)
    rows = np.append(np.arange(300), rng.integers(300, size=copied))
    found = splits.copies(Values(form(X[rows])), y[rows])
    assert pd.factorize(found)[0].tolist() == rows.tolist()
    assert splits.copies(Values(form(X)), y) is None


@forms
@pytest.mark.parametrize(("columns", "levels"), [(6, 4), (30, 2)])
def test_copies_are_found_among_small_categories_too(form, columns, levels):
    rng = np.random.default_rng(0)
    rows = np.arange(1200) % 300
    X = rng.integers(levels, size=(300, columns)).astype(float)
    found = splits.copies(Values(form(X[rows])), rng.normal(size=300)[rows])
    assert pd.factorize(found)[0].tolist() == rows.tolist()


@forms
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("columns", [2, 4, 6])
@pytest.mark.parametrize("noise", [0, 1])
def test_small_categories_repeat_by_chance(form, one_hot, columns, noise):
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(2000, columns))
    y = X @ np.sqrt(np.arange(2, 2 + columns)) + noise * rng.integers(2, size=2000)
    X = np.eye(4)[X].reshape(2000, -1) if one_hot else X.astype(float)
    assert splits.copies(Values(form(X)), y) is None

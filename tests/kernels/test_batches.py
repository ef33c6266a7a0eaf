"""Reading batches from the user's arrays, shuffling them, and handing results back."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import reference
from helpers import normal
from kernels import rig
from thinned import Model, nn, prng

LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "upside down": lambda x: x[::-1],
    "mirrored": lambda x: x[:, ::-1],
    "gaps": lambda x: x.repeat(2, axis=0).repeat(3, axis=1)[::-2, ::3],
    "window": lambda x: np.pad(x, 1, constant_values=99)[1:-1, 1:-1],
    "one row repeated": lambda x: np.broadcast_to(x[:1], x.shape),
    "one column repeated": lambda x: np.broadcast_to(x[:, :1], x.shape),
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("layout", LAYOUTS)
@given(rig.around(2, 8, 128, 512), rig.around(2, 8, 16, 64), rig.threads)
@example(0, 9, 2)
def test_any_dtype_and_strides_come_through_unchanged(dtype, layout, rows, width, threads):
    X = LAYOUTS[layout](np.random.default_rng(0).uniform(0, 256, (rows, width)).astype(dtype))
    with rig.split_over(threads):
        np.testing.assert_array_equal(Model([nn.Identity()]).predict(X), X.astype(np.float32), strict=True)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e39, "too large")])
@given(st.sampled_from([0, 511, 512, 599]), st.integers(0, 18), st.sampled_from("CF"), rig.threads)
def test_a_bad_number_is_found_in_any_place(value, word, row, column, order, threads):
    X = np.zeros((600, 19), order=order)
    X[row, column] = value
    with rig.split_over(threads), pytest.raises(ValueError, match=f"{word}.* row {row}, column {column}"):
        Model([nn.Identity()]).predict(X)


class Spy(nn.Module):
    def __init__(self, width):
        self.layer, self.seen = nn.Linear(width, 1), []

    def forward(self, x):
        self.seen.append(x.data.copy())
        return self.layer(x)


@given(rig.rows, st.sampled_from([16, 7, 300]), st.sampled_from(list(LAYOUTS)), rig.threads)
def test_batches_follow_a_plain_fisher_yates_shuffle(rows, batch_size, layout, threads):
    X, spy = LAYOUTS[layout](normal(rows, 19)), Spy(19)
    model = Model([spy])
    model.compile("sgd", "mse", epochs=1, batch_size=batch_size)
    prng.seed(1, 2)
    with rig.split_over(threads):
        model.train(X, np.zeros(rows))
    twin, order = reference.Generator(1, 2), list(range(rows))
    for i in range(rows):
        j = twin.rand() * (i + 1) >> 32
        order[i], order[j] = order[j], i
    np.testing.assert_array_equal(np.concatenate(spy.seen), X[order])
    assert prng.rand() == twin.rand()

"""The entries of a user's block are checked before a kernel reads them."""

import numpy as np
import pandas as pd
import pytest

from thinned import DropoutRegressor
from thinned.tabular.encoding import CategoryBlock
from thinned.tabular.encoding.block import Entries

X = pd.DataFrame({"colour": ["red", "green", "blue"] * 20})
y = np.arange(60.0) % 3


@pytest.mark.parametrize("method", ["fit", "predict"])
def test_a_block_must_give_every_row(method, monkeypatch):
    model = DropoutRegressor(8, max_iter=1, n_networks=1, random_state=0).fit(X, y)

    def one_too_few(self, values):
        shape = values.rows - 1, 1
        return Entries(np.zeros(shape, np.int32), np.ones(shape, np.float32))

    monkeypatch.setattr(CategoryBlock, "entries", one_too_few)
    with pytest.raises(ValueError, match="given 60 rows, and gave the entries of 59"):
        model.fit(X, y) if method == "fit" else model.predict(X)

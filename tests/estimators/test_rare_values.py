"""A few rows move a prediction as far as their evidence goes."""

import numpy as np
import pandas as pd
import pytest

from thinned import DropoutClassifier, DropoutRegressor

QUICK = {"effort": "quick", "n_networks": 2, "random_state": 0}
USUAL = {"disputed": 0, "fees": 0.0, "region": "north", "age": 0.0, "stolen": 0}


@pytest.fixture(scope="module")
def risk():
    """The mean risk with those cells. Three sets of 40 rows have no claim by chance, and one has many."""
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.normal(size=(4000, 3)), columns=["a", "b", "age"])
    claims = random.random(4000) < 1 / (1 + np.exp(3.2 - 0.8 * table["a"].to_numpy()))
    disputed, abroad, ageless, stolen = random.permutation(np.flatnonzero(~claims))[:160].reshape(4, 40)
    table = table.assign(disputed=0, fees=0.0, stolen=0, region=random.choice(["north", "south"], 4000))
    table.loc[disputed, "disputed"] = 1
    table.loc[disputed, "fees"] = random.uniform(100, 900, 40)
    table.loc[abroad, "region"] = "abroad"
    table.loc[ageless, "age"] = np.nan
    table.loc[stolen, "stolen"] = 1
    claims[stolen[:24]] = True
    model = DropoutClassifier(**QUICK).fit(table, claims)
    return lambda **cells: model.predict_proba(table[:300].assign(**USUAL | cells))[:, 1].mean()


@pytest.mark.parametrize("cells", [{"disputed": 1, "fees": 600.0}, {"region": "abroad"}, {"age": np.nan}])
def test_a_rare_value_without_claims_is_no_proof_of_safety(risk, cells):
    assert risk(**cells) > risk() / 4


def test_a_rare_value_with_many_claims_is_learned(risk):
    assert risk(stolen=1) > 4 * risk()


def test_a_holiday_is_forecast_from_the_date_alone():
    table = pd.DataFrame({"day": pd.date_range("2016-01-01", "2024-12-31")})
    is_holiday = (table["day"].dt.strftime("%m-%d") == "10-03").to_numpy()
    sales = 50 - 10 * is_holiday + np.random.default_rng(0).normal(size=len(table))
    model = DropoutRegressor(**QUICK).fit(table[:-366], sales[:-366], times=table["day"][:-366])
    around = pd.DataFrame({"day": pd.date_range("2024-10-02", periods=3)})
    assert model.predict(around) == pytest.approx([50, 40, 50], abs=4)

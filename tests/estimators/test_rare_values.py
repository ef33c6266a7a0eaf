"""A few rows move a prediction as far as their evidence goes."""

import numpy as np
import pandas as pd
import pytest

from thinned import DropoutClassifier, DropoutRegressor

QUICK = {"effort": "quick", "n_networks": 2, "random_state": 0}
USUAL = {"disputed": 0, "fees": 0.0, "region": "north", "age": 0.0}


def risk_of(claims_in_40):
    """A model's mean risk as a function of some cells. Each rare value has 40 rows, with so many claims."""
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.normal(size=(4000, 3)), columns=["a", "b", "age"])
    claims = random.random(4000) < 1 / (1 + np.exp(3.2 - 0.8 * table["a"].to_numpy()))
    rare = random.permutation(np.flatnonzero(~claims))[:120].reshape(3, 40)
    claims[rare[:, :claims_in_40]] = True
    table = table.assign(disputed=0, fees=0.0, region=random.choice(["north", "south"], 4000))
    table.loc[rare[0], "disputed"] = 1
    table.loc[rare[0], "fees"] = random.uniform(100, 900, 40)
    table.loc[rare[1], "region"] = "abroad"
    table.loc[rare[2], "age"] = np.nan
    model = DropoutClassifier(**QUICK).fit(table, claims)
    return lambda **cells: model.predict_proba(table[:300].assign(**USUAL | cells))[:, 1].mean()


@pytest.mark.parametrize(("claims_in_40", "lowest", "highest"), [(0, 0.015, 0.08), (24, 0.3, 0.9)])
def test_chance_moves_a_risk_of_6_percent_little_and_a_strong_effect_much(claims_in_40, lowest, highest):
    risk = risk_of(claims_in_40)
    for cells in [{"disputed": 1, "fees": 600.0}, {"region": "abroad"}, {"age": np.nan}]:
        assert lowest < risk(**cells) < highest, cells


def test_a_holiday_is_forecast_from_the_date_alone():
    table = pd.DataFrame({"day": pd.date_range("2009-01-01", "2024-12-31")})
    is_holiday = (table["day"].dt.strftime("%m-%d") == "10-03").to_numpy()
    sales = 50 - 10 * is_holiday + np.random.default_rng(0).normal(size=len(table))
    model = DropoutRegressor(**QUICK).fit(table[:-366], sales[:-366], times=table["day"][:-366])
    around = pd.DataFrame({"day": pd.date_range("2024-10-02", periods=3)})
    assert model.predict(around) == pytest.approx([50, 40, 50], abs=4)

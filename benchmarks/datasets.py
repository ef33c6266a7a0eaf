"""The tables that the estimators are scored on, as they come from their files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from examples.mnist_data import load_mnist
from sklearn import datasets


class LabelledData(NamedTuple):
    X: pd.DataFrame | np.ndarray
    y: np.ndarray
    classify: bool


def from_frame(frame: pd.DataFrame, target: str, classify: bool) -> LabelledData:
    return LabelledData(frame.drop(columns=target), frame[target].to_numpy(), classify)


def five(data: Path) -> dict[str, LabelledData]:
    folder = data / "tables"
    adult = pd.read_csv(folder / "adult.data", header=None, skipinitialspace=True, na_values="?")
    bank = pd.read_csv(folder / "bank-additional.csv", sep=";").drop(
        columns="duration"
    )  # it leaks the target
    return {
        "adult": from_frame(adult.add_prefix("column "), "column 14", True),
        "telco": from_frame(pd.read_csv(folder / "Telco-Customer-Churn.csv"), "Churn", True),
        "bank": from_frame(bank, "y", True),
        "california": from_frame(pd.read_csv(folder / "california_housing.csv"), "median_house_value", False),
        "wine": from_frame(pd.read_csv(folder / "winequality-white.csv", sep=";"), "quality", False),
    }


def others(data: Path) -> dict[str, LabelledData]:
    folder = data / "tables"
    wide = datasets.make_classification(
        2000, n_features=500, n_informative=20, n_redundant=20, random_state=0
    )
    return {
        "digits": LabelledData(*datasets.load_digits(return_X_y=True), True),
        "breast cancer": LabelledData(*datasets.load_breast_cancer(return_X_y=True), True),
        "wine cultivars": LabelledData(*datasets.load_wine(return_X_y=True), True),
        "diabetes": LabelledData(*datasets.load_diabetes(return_X_y=True), False),
        "penguins": from_frame(pd.read_csv(folder / "penguins_raw.csv"), "Species", True),
        "wine quality, 7 classes": from_frame(
            pd.read_csv(folder / "winequality-white.csv", sep=";"), "quality", True
        ),
        "MNIST, 5,000 rows": LabelledData(*load_mnist(data / "mnist", "train", 5000), True),
        "Friedman 1, 45 noise columns": LabelledData(
            *datasets.make_friedman1(3000, 50, noise=1.0, random_state=0), False
        ),
        "wide, 500 columns": LabelledData(*wide, True),
    }

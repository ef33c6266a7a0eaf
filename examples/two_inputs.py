"""Predict a quantile of a table's column from two inputs: its numbers, and its categories by embedding.

python examples/two_inputs.py california_housing.csv median_house_value
"""

import argparse

import numpy as np
import pandas as pd

from thinned import Model, autograd, nn, prng

LEVEL = 0.9
WIDTH = 8  # of a category's vector


class TwoInputs(nn.Module):
    def __init__(self, n_numbers, n_categorical, n_categories):
        self.embed = nn.Sequential([nn.Embedding(n_categories, WIDTH), nn.Flatten()])
        self.head = nn.Sequential(
            [nn.Linear(n_numbers + n_categorical * WIDTH, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 1)]
        )

    def forward(self, numbers, categories):
        return self.head(autograd.concatenate([numbers, self.embed(categories)]))


def pinball(output, target):
    error = target - output[:, 0]
    return autograd.maximum(LEVEL * error, (LEVEL - 1) * error)


def standardised(values, rows):
    """By the statistics of these rows. A missing value becomes their mean."""
    return ((values - values.iloc[rows].mean()) / values.iloc[rows].std()).fillna(0).to_numpy(np.float32)


def numbered(texts):
    """Each column's categories get indices of their own in one table."""
    labelled = np.column_stack([f"{name}=" + texts[name].fillna("").astype(str) for name in texts])
    return np.unique(labelled, return_inverse=True)[1].reshape(labelled.shape)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a CSV file with a header, and columns of numbers and of text")
    parser.add_argument("target", help="the column of numbers to predict")
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.table).dropna(subset=arguments.target)
    test, train = np.split(np.random.default_rng(0).permutation(len(table)), [len(table) // 5])
    y = standardised(table.pop(arguments.target), train)
    numbers = standardised(table.select_dtypes("number"), train)
    categories = numbered(table.select_dtypes(exclude="number"))

    prng.seed(0, 1)
    model = Model(TwoInputs(numbers.shape[1], categories.shape[1], categories.max() + 1))
    model.compile("adamw", loss=pinball, lr=0.003, epochs=20, batch_size=64)
    model.train((numbers[train], categories[train]), y[train])

    inputs = numbers[test], categories[test]
    constant = np.full((len(test), 1), np.quantile(y[train], LEVEL))
    print(f"Test loss: {model.evaluate(inputs, y[test]):.3f}")
    print(f"Test loss of a constant: {pinball(constant, y[test]).mean().item():.3f}")
    print(f"Rows below the {LEVEL} quantile: {(y[test] <= model.predict(inputs)[:, 0]).mean():.3f}")


if __name__ == "__main__":
    main()

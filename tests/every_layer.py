"""Small models that together use all that a file or a graph must carry."""

import numpy as np
import pandas as pd

from thinned import nn


def every_layer():
    """Each built-in layer, with settings that are not its defaults, from 7 columns to 3."""
    tied = nn.Linear(5, 5)
    return [
        nn.Dropout(0.1, inverted=False),
        nn.ColumnDropout([0, 0, 4, 1, 1, 1, 0], 0.1),
        nn.Linear(7, 5, bias=False),
        nn.BatchNorm1d(5, eps=0.1, momentum=0.3),
        nn.LeakyReLU(0.3),
        nn.NodeDropout(0.2, min_keep=3),
        tied,
        nn.Sequential([nn.SELU(), nn.AlphaDropout(0.1), nn.Identity()]),
        nn.Residual([nn.GELU(), nn.Dropout(0.3), tied, nn.Softmax()], 0.4, per="batch"),
        nn.MixedActivation([nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.ELU(0.5), nn.Softplus()]),
        nn.GaussianDropout(0.1),
        nn.LayerNorm(5, eps=0.2),
        nn.ConcreteDropout(0.2, temperature=0.3),
        nn.SiLU(),
        nn.DropConnect(5, 3, 0.3, per="example"),
    ]


def table(rows=60, seed=0):
    """A frame with an offset, gaps, rare categories and a useless column, and a number that depends on it."""
    random = np.random.default_rng(seed)
    size, time = random.normal(size=(2, rows))
    colour = random.choice(np.array(["red", " dark blue ", "grün", None], object), rows)
    colour[0] = f"rare {seed}"
    frame = pd.DataFrame(
        {
            "size": np.where(np.arange(rows) % 7 == 3, np.nan, size),
            "time": 1.7e9 + time,
            "colour": colour,
            "grade": pd.Categorical(random.integers(1, 3, rows)),
            "same": 1.0,
        }
    )
    return frame, size + time + (colour == "red")

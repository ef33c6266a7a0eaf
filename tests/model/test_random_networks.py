"""Random networks, trained for three steps, against the float64 reference. Only public names are used.

Some networks magnify rounding, so no one tolerance suits all. Each is allowed a multiple of what the
reference itself moves by when its numbers are disturbed as float32 would.
THINNED_RANDOM_NETWORKS sets how many are tried.
"""

import os
from typing import NamedTuple

import numpy as np
import pytest

import reference
from helpers import build, state_of
from thinned import Model, nn, optim, prng

COUNT = int(os.environ.get("THINNED_RANDOM_NETWORKS", "40"))
STEPS = 3
RULE = {"lr": 0.05, "momentum": 0.5}
STREAM = 11, 12
ROUNDING = 2.0**-24
SIZES = [2, 3, 5, 8, 17, 33, 64, 65, 130]


class Case(NamedTuple):
    spec: list
    batch: int
    X: np.ndarray
    y: np.ndarray
    seed: int

    def layers(self):
        """The same ones at each call, with the generator ready for the same masks."""
        prng.seed(self.seed, 1)
        layers = build(self.spec)
        prng.seed(*STREAM)
        return layers


def random_case(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    spec = []
    columns = width = pick(SIZES)
    for _ in range(pick([1, 2, 3])):
        units = pick(SIZES)
        block = [(pick(["ReLU", "ReLU", "LeakyReLU", "Tanh", "Sigmoid", "ELU", "SiLU", "Softplus"]),)]
        if norm := pick([None, "BatchNorm1d", "BatchNorm1d", "LayerNorm"]):
            block.insert(pick([0, 1]), (norm, units))
        if rate := pick([0, 0.2, 0.5]):
            block.insert(pick([0, 2, 2]), ("Dropout", rate))
        spec += [("Linear", width, units, pick([True, False])), *block]
        width = units
    classes = pick([2, 3, 10])
    batch = pick([1, *SIZES[:-1]])
    X = rng.normal(pick([0, 0, 3]), pick([0.1, 1, 1, 10]), (STEPS * batch, columns)).astype(np.float32)
    X[rng.random(X.shape) < pick([0, 0, 0.8])] = 0
    return Case([*spec, ("Linear", width, classes)], batch, X, rng.integers(classes, size=len(X)), seed)


class Disturbed(reference.Network):
    """Activations, gradients, spreads, and the weights at each pass, are off by about one rounding."""

    def __init__(self, case, trial):
        super().__init__(case.spec, state_of(case.layers()), reference.Generator(*STREAM))
        self.rng = np.random.default_rng(trial)

    def disturbed(self, x):
        return x * (1 + ROUNDING * self.rng.uniform(-1, 1, np.shape(x)))

    def around(self, layer, x, *arguments):
        y, backward = layer(self.disturbed(x), *arguments)
        return self.disturbed(y), lambda g: self.disturbed(backward(self.disturbed(g)))

    def forward(self, x, training=False):
        self.state = {name: self.disturbed(value) for name, value in self.state.items()}
        return super().forward(x, training)

    def activation(self, *arguments):
        return self.around(super().activation, *arguments)

    def linear(self, *arguments):
        return self.around(super().linear, *arguments)

    def normalise(self, x, prefix, mean, variance, axis):
        # Over two numbers the gradient's terms nearly cancel, and the rest hangs on the spread's last bit.
        return super().normalise(x, prefix, mean, self.disturbed(np.sqrt(variance)) ** 2, axis)


def results(state, predictions):
    return {name: value for name, value in state.items() if "num_batches" not in name} | {"y": predictions}


def through_reference(case, twin):
    reference.train(twin, reference.Optimizer("SGD", **RULE), case.X, case.y, case.batch, epochs=1)
    return results(twin.state, twin.forward(case.X))


def through_model(case):
    layers = case.layers()
    model = Model(layers)
    model.compile("sgd", epochs=1, batch_size=case.batch, **RULE)
    model.train(case.X, case.y, shuffle=False, verbose=False)
    return results(state_of(layers), model.predict(case.X))


def by_hand(case):
    layers = case.layers()
    network = nn.Sequential(layers)
    optimizer = optim.SGD(network.parameters(), **RULE)
    for X, y in zip(np.split(case.X, STEPS), np.split(case.y, STEPS), strict=True):
        optimizer.zero_grad()
        nn.CrossEntropyLoss()(network(X), y).backward()
        optimizer.step()
    return results(state_of(layers), network.eval()(case.X).data)


def distance(actual, expected):
    """The largest error in any tensor, as a share of that tensor's size or, if it is smaller, of 1."""
    assert actual.keys() == expected.keys()
    return np.max(
        [np.abs(actual[k] - value).max() / max(1, np.abs(value).max()) for k, value in expected.items()]
    )


def expected_and_sensitivity(case):
    twin = reference.Network(case.spec, state_of(case.layers()), reference.Generator(*STREAM))
    expected = through_reference(case, twin)
    moves = [distance(through_reference(case, Disturbed(case, trial)), expected) for trial in range(4)]
    return expected, max(moves)


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_network_is_as_near_to_float64_as_its_conditioning_allows(seed):
    case = random_case(seed)
    expected, sensitivity = expected_and_sensitivity(case)
    for route in (through_model, by_hand):
        assert distance(route(case), expected) < 20 * sensitivity, (route.__name__, case.batch, case.spec)

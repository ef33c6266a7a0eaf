"""Ten training steps on awkward shapes against the float64 reference, by each way into the engine."""

import functools

import numpy as np
import pytest

import reference
from helpers import Chain, assert_close, build, dataset, state_of
from thinned import Model, nn, optim, prng

# Each has a batch size, the share of zeros in its input, and its layers. A Linear before batch normalisation
# has no bias: that gradient is pure rounding error, which Adam would scale up to a full step.
# fmt: off
NETWORKS = {
    "sparse": (33, 0.8, [("Dropout", 0.2), ("Linear", 130, 65), ("ReLU",), ("Dropout", 0.5),
                         ("Linear", 65, 130), ("ReLU",), ("Dropout", 0.3), ("Linear", 130, 7)]),
    "dense": (5, 0, [("Linear", 65, 130), ("Tanh",), ("Linear", 130, 7), ("GELU",), ("Dropout", 0.1),
                     ("Linear", 7, 3)]),
    "wide": (150, 0, [("Linear", 65, 300), ("ReLU",), ("Dropout", 0.6), ("Linear", 300, 65), ("SiLU",),
                      ("Linear", 65, 17)]),
    "one-row": (1, 0.5, [("Linear", 7, 65), ("ReLU",), ("Dropout", 0.5), ("Linear", 65, 2)]),
    "batch-norm": (33, 0, [("Linear", 7, 65, False), ("BatchNorm1d", 65), ("ReLU",), ("Dropout", 0.4),
                           ("Linear", 65, 7)]),
    "batch-norm-lone-row": (5, 0, [("Linear", 65, 7), ("Tanh",), ("BatchNorm1d", 7), ("Dropout", 0.2),
                                   ("Linear", 7, 3)]),
    "layer-norm": (33, 0.9, [("Linear", 300, 65), ("LayerNorm", 65), ("ReLU",), ("Dropout", 0.3),
                             ("Linear", 65, 7)]),
    "odd-order": (5, 0, [("Tanh",), ("Linear", 7, 65), ("Dropout", 0.3), ("ReLU",), ("Dropout", 0.2),
                         ("Dropout", 0.1), ("Linear", 65, 16), ("Linear", 16, 65), ("LeakyReLU", 0.2),
                         ("Dropout", 0), ("Linear", 65, 7), ("ELU",), ("Dropout", 0.25)]),
}
# fmt: on

# A large eps, as the default would turn the rounding error of a near-zero gradient into a full step.
# tests/optim/test_optim.py checks the defaults, on given gradients.
OPTIMIZERS = {
    "sgd": ("SGD", {"lr": 0.05}),
    "momentum": ("SGD", {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01}),
    "nesterov": ("SGD", {"lr": 0.02, "momentum": 0.8, "nesterov": True}),
    "adam": ("Adam", {"lr": 3e-3, "eps": 1e-4}),
    "adam-decay": ("Adam", {"lr": 3e-3, "eps": 1e-4, "betas": (0.8, 0.9), "weight_decay": 0.05}),
    "adamw": ("AdamW", {"lr": 3e-3, "eps": 1e-4, "weight_decay": 0.3}),
    "rmsprop": ("RMSprop", {"lr": 1e-3, "eps": 1e-4}),
    "rmsprop-momentum": ("RMSprop", {"lr": 1e-3, "eps": 1e-4, "momentum": 0.5, "weight_decay": 0.01}),
    "adagrad": ("Adagrad", {"eps": 1e-3, "weight_decay": 0.01}),
    "max-norm": ("Adam", {"lr": 3e-3, "eps": 1e-4, "max_norm": 0.55}),
    "clip-norm": ("SGD", {"lr": 0.1, "momentum": 0.5, "clip_norm": 0.2}),
}


def fresh_layers(spec):
    prng.seed(3, 4)
    layers = build(spec)
    prng.seed(11, 12)
    return layers


@functools.cache
def expected_run(network, optimizer, weighted=False, schedule=None):
    """The data, and the reference after two epochs of five batches on them."""
    batch, zeros, spec = NETWORKS[network]
    name, options = OPTIMIZERS[optimizer]
    linears = [layer for layer in spec if layer[0] == "Linear"]
    rows = 4 * batch + (batch if schedule else max(1, batch // 3))
    for seed in range(50):
        rng = np.random.default_rng(seed)
        X, y = dataset(rows, linears[0][1], linears[-1][2], seed)
        X[rng.random(X.shape) < zeros] = 0
        weights = None
        if weighted:
            weights = rng.uniform(1, 9, rows)
            weights[batch : 2 * batch] = 0
        twin = reference.Network(spec, state_of(fresh_layers(spec)), reference.Generator(11, 12))
        rule = reference.Optimizer(name, **options)
        losses = reference.train(twin, rule, X, y, batch, 2, weights, schedule or (lambda done: 1))
        # Within rounding of ReLU's kink, float32 and float64 may rightly take different slopes.
        if twin.kink_distance > 2e-6:
            return X, y, weights, twin, losses
    raise AssertionError("no seed stays clear of the kinks")


def through_model(layers, X, y, batch, name, options, sample_weight=None):
    model = Model(layers)
    model.compile(optimizer=name.lower(), epochs=2, batch_size=batch, **options)
    return model.train(X, y, shuffle=False, sample_weight=sample_weight).loss


def through_module(layers, *arguments):
    return through_model([Chain(layers)], *arguments)


def through_mixture(layers, *arguments):
    return through_model([layers[0], Chain(layers[1:2]), nn.Sequential(layers[2:])], *arguments)


def by_hand(layers, X, y, batch, name, options):
    network = nn.Sequential(layers)
    optimizer = getattr(optim, name)(network.parameters(), **options)
    losses = [0.0, 0.0]
    for epoch in range(2):
        for start in range(0, len(X), batch):
            rows = slice(start, start + batch)
            optimizer.zero_grad()
            loss = nn.CrossEntropyLoss()(network(X[rows]), y[rows])
            loss.backward()
            optimizer.step()
            losses[epoch] += loss.item() * len(y[rows]) / len(X)
    return losses


def compare(route, network, optimizer, weighted=False, schedule=None):
    X, y, weights, twin, expected_losses = expected_run(network, optimizer, weighted, schedule)
    batch, _, spec = NETWORKS[network]
    name, options = OPTIMIZERS[optimizer]
    if schedule:
        options = {**options, "schedule": schedule}
    layers = fresh_layers(spec)
    start = state_of(layers)
    losses = route(layers, X, y, batch, name, options, *([weights] if weighted else []))

    assert prng.PCG32(11, 12).get_state() != prng.get_state() == stream_after(spec, 2 * len(X))
    assert_close(losses, expected_losses, 1e-4)
    for key, value in state_of(layers).items():
        if not key.endswith("num_batches_tracked"):
            # The change, since an error that is small beside a weight may be large beside its steps.
            change = twin.state[key] - start[key]
            assert change.any(), key
            np.testing.assert_allclose(
                value - start[key], change, rtol=0, atol=1e-3 * np.abs(change).max() + 1e-6, err_msg=key
            )


def stream_after(spec, rows):
    """The generator's state once every mask has been drawn, and nothing else."""
    generator = prng.PCG32(11, 12)
    width = next(args[0] for kind, *args in spec if kind == "Linear")
    for kind, *args in spec:
        if kind == "Linear":
            width = args[1]
        elif kind == "Dropout" and args[0] > 0:
            generator.advance(rows * width)
    return generator.get_state()


@pytest.mark.parametrize("route", [through_model, through_module, by_hand])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("network", NETWORKS)
def test_ten_steps(network, optimizer, route):
    compare(route, network, optimizer)


@pytest.mark.parametrize("network", NETWORKS)
def test_built_in_layers_around_a_users_module(network):
    compare(through_mixture, network, "adam")


@pytest.mark.parametrize("route", [through_model, through_module])
@pytest.mark.parametrize("network", ["sparse", "batch-norm"])
def test_sample_weights_with_a_batch_of_zeros(network, route):
    compare(route, network, "adam", weighted=True)


@pytest.mark.parametrize("route", [through_model, through_module])
@pytest.mark.parametrize("optimizer", ["momentum", "adamw"])
def test_a_schedule_is_read_before_each_step(optimizer, route):
    compare(route, "sparse", optimizer, schedule=lambda done: 1 / (1 + 3 * done))

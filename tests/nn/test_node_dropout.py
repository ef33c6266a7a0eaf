"""Ten steps of node dropout against a float64 twin that leaves dropped units and their moments alone."""

import numpy as np
import pytest

import reference
from helpers import Chain, assert_close, build, dataset, normal, state_of
from thinned import Model, nn, prng


class Thinned(reference.Network):
    def nodedropout(self, x, prefix, training, p):
        mask = self.generator.mask(x.shape[1:], p)
        self.kept[int(prefix[:-1])] = mask > 0
        return x * mask, lambda g: g * mask

    def taking_part(self):
        """For each tensor, where it belongs to the step's sub-network."""
        on = {name: np.ones(tensor.shape, bool) for name, tensor in self.state.items()}
        for k, kept in self.kept.items():
            if f"{k + 1}.weight" in on:
                on[f"{k + 1}.weight"][:, ~kept] = False
            for before in reversed(range(k)):
                if self.spec[before][0] == "LayerNorm":  # its statistics need every unit
                    break
                for name in on:
                    if name.startswith(f"{before}.") and on[name].ndim:
                        on[name][~kept] = False
                if self.spec[before][0] == "Linear":
                    break
        return on

    def step(self, optimizer, x, y, tied):
        self.kept, old = {}, {name: tensor.copy() for name, tensor in self.state.items()}
        moments = {name: dict(pair) for name, pair in optimizer.moments.items()}
        z = self.forward(x, training=True)
        grads = self.backward((np.exp(reference.log_softmax(z)) - np.eye(z.shape[1])[y]) / len(z))
        on = self.taking_part()
        if tied:  # a weight that is used twice gets one update of all its elements
            grads[tied[0]] = grads[tied[0]] + grads.pop(tied[1])
            on[tied[0]][:] = on[tied[1]][:] = True
            self.state[tied[1]] = self.state[tied[0]]
        optimizer.step(self.state, grads)
        for name, tensor in self.state.items():
            tensor[...] = np.where(on[name], tensor, old[name])
            for key, new in (pair := optimizer.moments.get(name, {})).items():
                pair[key] = np.where(on[name], new, moments.get(name, {}).get(key, 0))


def two_layers(*between, a=65, b=130, p=0.5):
    first, second = ([(kind, n) if "Norm" in kind else (kind,) for kind in between] for n in (a, b))
    bias, drop = "BatchNorm1d" not in between, ("NodeDropout", p)
    return [("Linear", 7, a, bias), *first, drop, ("Linear", a, b, bias), *second, drop, ("Linear", b, 3)]


NETWORKS = {  # with each one's batch size
    "tanh": (33, two_layers("Tanh")),
    "sigmoid": (5, two_layers("Sigmoid", a=17, b=9)),
    "relu": (33, two_layers("ReLU", a=257, b=63)),
    "no-activation": (5, two_layers()),
    "batch-norm": (33, two_layers("BatchNorm1d", "Tanh")),
    "batch-norm-last": (33, two_layers("Tanh", "BatchNorm1d")),
    "layer-norm": (5, two_layers("LayerNorm", "Tanh")),
    "one-row": (1, two_layers("Tanh")),
    "often-all-dropped": (5, two_layers("Sigmoid", a=1, b=2, p=0.7)),
    "all-dropped": (33, two_layers("Sigmoid", p=1)),
    "at-the-ends": (5, [("NodeDropout", 0.3), ("Linear", 7, 3), ("Tanh",), ("NodeDropout", 0.2)]),
}
OPTIMIZERS = {
    "adam": ("Adam", {"lr": 3e-3, "eps": 1e-4}),
    "adamw": ("AdamW", {"lr": 3e-3, "eps": 1e-4, "weight_decay": 0.3}),
    "rmsprop": ("RMSprop", {"lr": 1e-3, "eps": 1e-4, "momentum": 0.5}),
    "clipped": ("SGD", {"lr": 0.1, "momentum": 0.5, "weight_decay": 0.1, "clip_norm": 0.2}),
}
WRAPPERS = {
    "replayed": list,
    "eager": lambda layers: Chain([nn.Sequential(layers)]),
    "nested": lambda layers: [nn.Sequential(layers[:2]), nn.Identity(), nn.Sequential(layers[2:])],
}


def compare(batch, spec, optimizer, wrap=list, tied=()):
    layers, (name, options) = build(spec), OPTIMIZERS[optimizer]
    if tied:
        layers[tied[1]].weight = layers[tied[0]].weight
    X, y = dataset(4 * batch + max(1, batch // 2))
    twin, rule = (
        Thinned(spec, state_of(layers), reference.Generator(1, 2)),
        reference.Optimizer(name, **options),
    )
    for start in [*range(0, len(X), batch)] * 2:
        twin.step(rule, X[start : start + batch], y[start : start + batch], [f"{k}.weight" for k in tied])
    model = Model(wrap(layers))
    model.compile(name, epochs=2, batch_size=batch, **options)
    prng.seed(1, 2)
    model.train(X, y, shuffle=False)
    assert prng.rand() == twin.generator.rand()
    for key, tensor in state_of(layers).items():
        if tensor.ndim:
            assert_close(tensor, twin.state[key], 1e-4, key)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("network", NETWORKS)
def test_ten_steps(network, optimizer):
    compare(*NETWORKS[network], optimizer)


@pytest.mark.parametrize("wrapper", ["eager", "nested"])
@pytest.mark.parametrize("network", NETWORKS)
def test_ten_steps_inside_other_modules(network, wrapper):
    compare(*NETWORKS[network], "adamw", WRAPPERS[wrapper])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_tied_weights_get_the_summed_gradient(optimizer):
    hidden = [("Tanh",), ("NodeDropout", 0.4)]
    spec = [("Linear", 7, 33), *[*hidden, ("Linear", 33, 33)] * 2, *hidden, ("Linear", 33, 3)]
    compare(5, spec, optimizer, tied=(3, 6))


def test_dropped_units_are_never_read():
    first, dropout, last = nn.Linear(7, 70), nn.NodeDropout(), nn.Linear(70, 1)
    first.weight.data[1::2] = last.weight.data[:, 1::2] = 1e30  # they would overflow
    model, before = Model([first, nn.SiLU(), dropout, last]), np.array(first.weight.data)
    model.compile("adamw", "mse", epochs=3)
    with dropout.use_mask(np.arange(70) % 2 == 0):
        model.train(1e9 * normal(20, 7), np.zeros(20))
    assert (first.weight.data != before).any(axis=1).tolist()[1::2] == [False] * 35
    assert (first.weight.data != before).any(axis=1)[::2].all()

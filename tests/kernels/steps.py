"""Training steps beside the twin's. Tests import it, in this process and in ones with other tile sizes."""

import numpy as np

import reference
from helpers import assert_close, build, dataset
from kernels import rig
from thinned import Model, prng


def check_training(spec, rows, batch_size, path, threads, optimizer="SGD", **options):
    prng.seed(5, 6)
    model = Model(build(spec))
    model.compile(optimizer, epochs=1, batch_size=batch_size, **options)
    X, y = dataset(rows, spec[0][1], spec[-1][2])
    start = model.state_dict()
    twin = reference.Network(spec, start, reference.Generator(1, 2))
    prng.seed(1, 2)
    with rig.on_path(path), rig.split_over(threads):
        history, predicted = model.train(X, y, shuffle=False), model.predict(X)
    losses = reference.train(twin, reference.Optimizer(optimizer, **options), X, y, batch_size, 1)
    assert_close(np.array(history.loss), losses)
    for name, tensor in model.state_dict().items():
        # The change, since an error in it would be small beside the weights themselves.
        assert_close(tensor - start[name], twin.state[name] - start[name], 2e-3, name)
    assert_close(predicted, twin.forward(X), 1e-4)
    rig.assert_zero_padding(*(parameter.matrix for parameter in model.parameters()))


def hidden(n_in, first, second):
    """The middle layer has all three products."""
    return [
        *(("Linear", n_in, first), ("ReLU",), ("Dropout", 0.5)),
        *(("Linear", first, second), ("ReLU",), ("Dropout", 0.2)),
        ("Linear", second, 3),
    ]

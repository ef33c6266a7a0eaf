"""Steps that repeat the last one take a short cut, which must change no result."""

import numpy as np
import pytest

from thinned import Model, autograd, nn, optim, prng
from thinned.autograd import repetition

ROWS = 8
STEPS = 12


class Changing(nn.Module):
    """Does something else in a few of its calls."""

    def __init__(self, change):
        self.first, self.twin, self.last = nn.Linear(3, 5), nn.Linear(3, 5), nn.Linear(5, 1)
        self.drop = nn.Dropout(0.3)
        self.change = change
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        change = self.change if self.calls in (5, 6, 7, 10) else None
        if change == "rate":
            self.drop.p = self.calls / 20
        if change == "writes":
            self.last.weight.data[...] *= 0.5
        self.first.bias.requires_grad = change != "freezes"
        hidden = self.twin(x) if change == "layer" else self.first(x)
        if change == "branch":
            hidden = hidden.abs()
        if change == "reads":
            hidden = hidden * hidden.data.max()
        hidden = self.drop(hidden * (self.calls if change == "number" else 1.0))
        if change == "draws":
            hidden = hidden * prng.randf()
        if change == "holds":
            self.hidden = hidden
        return self.last(hidden + np.full(5, self.calls / 10))


@pytest.mark.parametrize(
    "change", [None, "rate", "writes", "freezes", "layer", "branch", "reads", "number", "draws", "holds"]
)
def test_a_model_trains_as_a_loop_does(change, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS * STEPS, 3)).astype(np.float32)
    y = X[:, :1] * 2

    prng.seed(0)
    looped = Changing(change)
    optimizer = optim.Adam(looped.parameters(), lr=0.01)
    for rows in np.arange(len(X)).reshape(STEPS, ROWS):
        optimizer.zero_grad()
        nn.MSELoss()(looped(X[rows]), y[rows]).backward()
        optimizer.step()

    repeated = []
    repeat = repetition._Repetition.repeat

    def noted(*arguments):
        repeated.append(repeat(*arguments))
        return repeated[-1]

    monkeypatch.setattr(repetition._Repetition, "repeat", noted)
    prng.seed(0)
    network = Changing(change)
    model = Model([network])
    model.compile("adam", "mse", lr=0.01, batch_size=ROWS)
    model.train(X, y, epochs=1, shuffle=False, verbose=False)

    assert any(repeated)
    assert network.calls == STEPS
    for name, expected in looped.state_dict().items():
        np.testing.assert_allclose(network.state_dict()[name], expected, atol=1e-5, err_msg=name)
    assert (network.drop.last_mask == looped.drop.last_mask).all()
    if change == "holds":
        np.testing.assert_allclose(network.hidden.data, looped.hidden.data, atol=1e-5)


@pytest.mark.parametrize("change", ["rate", "reset", "reads", "assigns", "skips", "twice", "other"])
def test_a_loop_follows_a_change_between_equal_steps(change):
    w = autograd.create_leaf([1.0, -2.0], requires_grad=True)
    other = autograd.create_leaf([5.0, 5.0], requires_grad=True)
    optimizer = optim.SGD([w], lr=0.1, momentum=0.5)
    expected = np.array([1.0, -2.0])
    velocity = np.zeros(2)
    for step in range(8):
        now = change if step in (3, 4) else None
        optimizer.zero_grad()
        if now == "skips":
            optimizer.step()
            continue
        (w * w).sum().backward()
        gradient = 2 * expected
        if now == "rate":
            optimizer.lr /= 2
        if now == "reset":
            optimizer.reset()
            velocity = np.zeros(2)
        if now == "reads":
            w.grad[0] = gradient[0] = 7
        if now == "assigns":
            w.grad = gradient = np.ones(2)
        if now == "twice":
            (w * w).sum().backward()
            gradient = 2 * gradient
        if now == "other":  # its graph and its update have the same plans
            (other * other).sum().backward()
            optim.SGD([other], lr=0.3, momentum=0.5).step()
        optimizer.step()
        velocity = 0.5 * velocity + gradient
        expected = expected - optimizer.lr * velocity
        np.testing.assert_allclose(w.data, expected, atol=1e-5)

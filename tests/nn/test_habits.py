"""What a PyTorch user writes by habit is right, or raises."""

import copy
import pickle

import numpy as np
import pytest

import thinned
from thinned import Model, autograd, nn, optim, prng
from thinned.nn import functional as F

X = np.random.default_rng(0).standard_normal((32, 4), dtype=np.float32)
SCALE = 1.0


def test_a_teacher_keeps_its_mode_and_its_rate():
    teacher = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5)).eval()
    noisy = nn.Dropout(0.5).train()
    before = teacher(X).data.copy()

    def loss(output, x):
        assert noisy.rate == 0.5
        np.testing.assert_array_equal(teacher(x).data, before)
        return (output - teacher(x)) ** 2

    model = Model([nn.Linear(4, 4), nn.Dropout(0.1)])
    model.compile(loss=loss, epochs=2, dropout_schedule=lambda epoch: 0.5)
    model.train(X, X, shuffle=False)
    assert not teacher[0].running_mean.data.any()


def test_own_layers_and_those_without_a_mode_follow_the_model():
    class Inline(nn.Module):
        def forward(self, x):
            return F.dropout(nn.Dropout(0.5)(x), 0.5, self.training)

    model = Model([nn.Dropout(0.5).train(), Inline().train()])
    np.testing.assert_array_equal(model.predict(X), X)
    model = Model([nn.Identity(), nn.Dropout(0.5).eval()])
    assert model.sample(X, 8).std(axis=0).any()


def test_functional_dropout_samples_one_mask_for_all_rows():
    prng.seed(0, 1)
    y = F.dropout(np.ones((8, 64)), 0.5, nn.Identity().sampling().training).data
    assert (y == y[0]).all() and set(y[0]) == {0, 2}


def test_parameters_change_in_place_under_no_grad_only():
    layer = nn.Linear(4, 2)
    expected = layer.weight.data.copy()
    layer(X).sum().backward()
    with pytest.raises(RuntimeError, match="no_grad"):
        layer.weight *= 0.5
    with pytest.raises(TypeError, match=r"bias\.data"):
        layer.bias = layer.bias * 2
    with autograd.no_grad():
        for p in layer.parameters():
            p -= 0.1 * p.grad
            p.grad.zero_()
        layer.weight *= 0.5
        layer.bias[...] = 3
    np.testing.assert_allclose(layer.weight.data, (expected - 0.1 * X.sum(0)) / 2, atol=1e-6)
    assert (layer.bias.data == 3).all() and not layer.bias.grad.any()


def test_frozen_parameters_thaw_and_buffers_do_not():
    network = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).requires_grad_(False)
    assert [name for name, _ in network.named_parameters()] == ["0.weight", "0.bias", "1.weight", "1.bias"]
    model = Model(network)
    model.compile(optim.AdamW(network.parameters()), "mse", epochs=1)
    before = network[0].weight.data.copy()
    network[1].requires_grad_()
    model.train(X, X)
    np.testing.assert_array_equal(network[0].weight.data, before)
    network.requires_grad_()
    model.train(X, X)
    assert (network[0].weight.data != before).all() and not network[1].running_var.requires_grad


@pytest.mark.parametrize(
    "call",
    [
        lambda: nn.Dropout(0.5, False),
        lambda: nn.Embedding(5, 2, 0),
        lambda: optim.SGD([nn.Parameter([0])], 0.1, 0.9, 0.5),
        lambda: optim.Adagrad([nn.Parameter([0])], 0.1, 0.01),
    ],
)
def test_positional_arguments_with_another_meaning_are_refused(call):
    with pytest.raises(TypeError):
        call()


def test_lacking_names_give_our_spelling():
    with pytest.raises(AttributeError, match="create_leaf"):
        nn.ReLU().register_buffer("mean", X)
    with pytest.raises(AttributeError, match="MAELoss"):
        nn.L1Loss()
    with pytest.raises(AttributeError, match="not built in"):
        nn.LSTM(4, 4)
    with pytest.raises(AttributeError, match="param_groups"):
        thinned.optim.lr_scheduler.StepLR(None, 1)
    with pytest.raises(AttributeError, match=r"prng\.seed"):
        thinned.manual_seed(0)


def test_a_recording_sees_classes_globals_and_closures(monkeypatch):
    enclosed = 1.0

    class Base(nn.Module):
        value = 1.0

    class Scaled(Base):
        pure = True

        def forward(self, x):
            return x * (self.value * SCALE * enclosed)

    model = Model([Scaled()])

    def factor():
        return model.predict(np.ones((1, 2), np.float32))[0, 0]

    assert factor() == 1
    Base.value = 2.0
    assert factor() == 2
    Scaled.value = 3.0
    assert factor() == 3
    enclosed = 2.0
    assert factor() == 6
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert factor() == 12


@pytest.mark.parametrize("options", [{}, {"average": 0.9}])
@pytest.mark.parametrize("optimizer_first", [False, True])
def test_an_optimizer_resumes_to_the_same_bits(options, optimizer_first):
    def run(network, optimizer, steps):
        for step in steps:
            network.zero_grad()
            (network([step % 7, 9]) ** 2).sum().backward()
            optimizer.step()
        return network.state_dict()

    first, second = (nn.Sequential(nn.Embedding(50, 4), nn.Linear(4, 2)) for _ in range(2))
    twin = copy.deepcopy(first)
    expected = run(twin, optim.Adam(twin.parameters(), 0.1, **options), range(12))
    optimizer = optim.Adam(first.parameters(), 0.1, **options)
    weights = run(first, optimizer, range(5))
    resumed = optim.Adam(second.parameters())
    loads = [(second, weights), (resumed, pickle.loads(pickle.dumps(optimizer.state_dict())))]
    for target, state in loads[::-1] if optimizer_first else loads:
        target.load_state_dict(state)
    np.testing.assert_equal(run(second, resumed, range(5, 12)), expected)


def test_a_rate_set_in_the_group_is_saved(tmp_path):
    model = Model([nn.Linear(4, 4)])
    model.compile("sgd", "mse", lr=0.5)
    model.optimizer.param_groups[0]["lr"] *= 0.5
    model.save(tmp_path / "model.safetensors")
    assert thinned.load(tmp_path / "model.safetensors").optimizer.lr == 0.25

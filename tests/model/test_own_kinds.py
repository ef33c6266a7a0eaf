"""An optimiser and a kind of dropout of the user's own are one class each, from training to ONNX."""

import math

import numpy as np
import pytest
from scipy import sparse

import reference
import thinned
import twins
from helpers import assert_close, bits, dataset, leaf, normal, run_python
from onnx_runs import runner
from thinned import Callback, Model, nn, optim, prng
from thinned.kernels.lang.vectors import where
from thinned.nn.noise import NO_NOISE, Noise
from thinned.nn.stochastic import UnitNoise
from thinned.optim.optimizer import Constants
from thinned.studies.units import layers_of

X, y = dataset()


class Tiger(optim.Optimizer):
    """Lion, but with sign(0) = -1, which would move the padding of a row too."""

    def __init__(self, parameters, lr=1e-2, betas=(0.9, 0.99), **options):
        self.betas = betas
        super().__init__(parameters, lr, **options)

    def constants(self):
        return Constants(*self.betas, decoupled=True)

    @staticmethod
    def formula(c, w, g, mean):
        sign = where(c.beta1 * mean + c.rest1 * g > 0, 1.0, -1.0)
        return w * c.shrink - c.lr * sign, c.beta2 * mean + c.rest2 * g


class Uniform(UnitNoise):
    pure = True

    def __init__(self, p=0.3, gain=3.0):
        super().__init__(p)
        self.gain = gain

    @property
    def setting(self):
        return math.sqrt(self.gain * self.rate)

    @staticmethod
    def formula(draw):
        return 1 + draw.setting * (2 * draw.uniform - 1)


class Shifted(Uniform):
    def noise(self, x):
        return Noise(0.5, mask=self._mask_for(x), shift=0.25, kept_shift=-2.0) if self.rate else Noise(0.75)


class ToOne(UnitNoise):
    def noise(self, x):
        return Noise(mask=self._mask_for(x), shift=1.0, kept_shift=-1.0) if self.rate else NO_NOISE


class Interrupt(Callback):
    def on_step(self, model, step):
        if step == 7:
            raise KeyboardInterrupt


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def started(noise=None, optimizer="tiger", **options):
    prng.seed(5, 6)
    model = Model([nn.Linear(7, 9), noise or Uniform(0.2, gain=2.0), nn.Linear(9, 3)])
    model.compile(optimizer, epochs=3, batch_size=16, **options)
    return model


def interrupted(path, model):
    with pytest.raises(KeyboardInterrupt):
        model.train(X, y, callbacks=[Interrupt()], checkpoint=path)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_training_matches_a_float64_twin(form):
    model = started(betas=(0.8, 0.9), weight_decay=0.5)
    weights = [x.astype(float) for x in model.state_dict().values()]
    means = [0.0] * 4
    prng.seed(1, 2)
    model.train(form(X), y, shuffle=False)
    generator = reference.Generator(1, 2)
    for start in [*range(0, 70, 16)] * 3:
        x = X[start : start + 16]
        w1, b1, w2, b2 = weights
        mask = 1 + math.sqrt(0.4) * (2 * twins.uniform(generator, (len(x), 9)) - 1)
        hidden = (x @ w1.T + b1) * mask
        dz = (np.exp(reference.log_softmax(hidden @ w2.T + b2)) - np.eye(3)[y[start : start + 16]]) / len(x)
        dh = dz @ w2 * mask
        for k, g in enumerate([dh.T @ x, dh.sum(0), dz.T @ hidden, dz.sum(0)]):
            weights[k] = weights[k] * (1 - 0.01 * 0.5) - 0.01 * np.sign(0.8 * means[k] + 0.2 * g)
            means[k] = 0.9 * means[k] + 0.1 * g
    for actual, expected in zip(model.state_dict().values(), weights, strict=True):
        assert_close(actual, expected)
    assert not any(each.matrix.memory[:, each.matrix.shape[1] :].any() for each in model.parameters())


def test_a_checkpoint_resumes_to_the_same_bits(path):
    options = {"betas": (0.8, 0.9), "weight_decay": 0.5, "max_norm": 0.7}
    (whole := started(**options)).train(X, y)
    interrupted(path, started(**options))
    model = thinned.load(path, resume=True)
    assert (type(model.optimizer), type(model.layers[1])) == (Tiger, Uniform)
    model.train(X, y)
    assert bits(model) == bits(whole)


def test_a_program_without_the_optimiser_is_told_and_loses_nothing(path, monkeypatch):
    (whole := started()).train(X, y)
    interrupted(path, model := started())
    into = started()
    monkeypatch.delitem(optim.Optimizer.KINDS, (__name__, "Tiger"))
    with pytest.warns(UserWarning, match="class Tiger from .*no optimiser"):
        loaded = thinned.load(path)
    assert loaded.optimizer is None and bits(loaded) == bits(model)
    with pytest.raises(ValueError, match=r"class Tiger from .*into=model"):
        thinned.load(path, resume=True)
    thinned.load(path, resume=True, into=into).train(X, y)
    assert bits(into) == bits(whole)


def test_a_program_without_the_dropout_is_told(path, monkeypatch):
    started().save(path)
    monkeypatch.delitem(UnitNoise.KINDS, (__name__, "Uniform"))
    with pytest.raises(ValueError, match=r"class Uniform from .*Import or define"):
        thinned.load(path)


def test_an_object_that_its_settings_do_not_rebuild_needs_into(path):
    class Forgetful(Tiger):
        def __init__(self, parameters, beta=0.9):
            super().__init__(parameters, betas=(beta, beta))

    class Doubled(Uniform):
        def __init__(self, p):
            super().__init__(2 * p)

    started(optimizer="forgetful", beta=0.5).save(path)
    with pytest.warns(UserWarning, match="do not rebuild"):
        thinned.load(path)
    started(Doubled(0.1)).save(path)
    with pytest.raises(ValueError, match="into=model"):
        thinned.load(path)


def test_a_namesake_is_not_taken_for_another_class(path):
    adam, tiger = (type(name, (Tiger,), {"__module__": "elsewhere"}) for name in ("Adam", "Tiger"))
    try:
        assert type(started(optimizer="adam").optimizer) is optim.Adam
        with pytest.raises(ValueError, match="elsewhere each define"):
            started()
        for kind in (adam, tiger, Tiger, optim.Adam):
            (model := started(optimizer="sgd")).compile(kind(model.parameters()))
            model.save(path)
            assert type(thinned.load(path).optimizer) is kind
    finally:
        del optim.Optimizer.KINDS["elsewhere", "Adam"], optim.Optimizer.KINDS["elsewhere", "Tiger"]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (None, "static method"),
        (lambda self, c, w, g: (w,), "static method"),
        (staticmethod(lambda c, w, g, a, b, d: (w, a, b, d)), "at most 2"),
        (staticmethod(lambda c, w, g, mean: (w,)), "1 state"),
        (staticmethod(lambda c, w, g: (w if g > 0 else g,)), "use where"),
    ],
)
def test_a_wrong_formula_is_named(formula, words):
    w = leaf([1.0])
    w.grad = [1.0]
    with pytest.raises(TypeError, match=words):
        type("Wrong", (optim.Optimizer,), {"formula": formula})([w]).step()


def test_a_formula_that_the_base_would_ignore_is_refused():
    with pytest.raises(TypeError, match="Subclass UnitNoise"):
        type("Wrong", (nn.Dropout,), {"formula": staticmethod(Uniform.formula)})


FORMULAS = """
import sys
import numpy as np
from thinned import autograd, optim
from thinned.nn.stochastic import UnitNoise

def results(number):
    class Steps(optim.Optimizer):
        @staticmethod
        def formula(c, w, g):
            return (w + Steps.size,)

    class Scales(UnitNoise):
        @staticmethod
        def formula(draw):
            return draw.setting * Steps.size

    Steps.size = float(number)
    w = autograd.create_leaf([0.0], requires_grad=True)
    w.grad = [1.0]
    Steps([w]).step()
    return w.item(), Scales(0.5)(np.full(1, 2.0)).item()

print(*results(sys.argv[1]), *results(sys.argv[2]))
"""


def test_cached_code_follows_what_a_formula_reads_and_not_its_name():
    assert run_python("-c", FORMULAS, "1", "2").stdout == "1.0 1.0 2.0 2.0\n"
    assert run_python("-c", FORMULAS, "3", "2").stdout == "3.0 3.0 2.0 2.0\n"
    assert "compiling" not in run_python("-c", FORMULAS, "1", "2").stderr


@pytest.mark.parametrize("kind", [Uniform, Shifted, ToOne])
def test_onnx_follows_the_noise(kind, path):
    model = started(kind(0.3))
    thinned.export_onnx(model, path)
    assert_close(runner(path)(X)["output"], model.predict(X))
    thinned.export_onnx(model, path, samples=5)
    outputs = runner(path)(X)
    samples = model.sample(X, 5)
    assert_close(outputs["mean"], samples.mean(0))
    assert_close(outputs["spread"], samples.std(0), 1e-4)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"forward": lambda self, x: x * 2}, "code of your own"),
        ({"noise": lambda self, x: Noise(mask=self._mask_for(x) * 2)}, "another mask"),
        ({"noise": lambda self, x: Noise(float(x.data.max()))}, "changes with the input"),
        ({"noise": lambda self, x: Noise(mask=self._mask_for(x))}, "rate of 0"),
    ],
)
def test_onnx_refuses_what_a_noise_does_not_describe(members, words, path):
    with pytest.raises(ValueError, match=f"Odd.* cannot be exported.*{words}"):
        thinned.export_onnx(started(type("Odd", (UnitNoise,), members)(0.3)), path)


def test_shifts_without_a_mask_are_refused():
    with pytest.raises(ValueError, match="only with a mask"):
        Noise(shift=1.0).on(leaf([1.0]))


@pytest.mark.parametrize(("kind", "share"), [(Uniform, 0), (ToOne, 0.4), (nn.ConcreteDropout, 0.4)])
def test_a_study_asks_the_layer_what_it_dropped(kind, share):
    (layer,) = layers_of(started(kind(0.4)), normal(500, 7))
    assert layer.figures()["dropped"] == pytest.approx(share, abs=0.03)

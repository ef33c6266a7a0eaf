"""After any sequence of moves, a model saves, loads, predicts the same bits and resumes to the same bits."""

import contextlib
import copy
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import thinned
from helpers import bits, dataset
from thinned import Callback, Model, nn, optim, prng

X, y = dataset(40)
HELD_OUT = X[:10], (y[:10] + 1) % 3  # wrong labels, so that the best epoch is not the last


def whole(low, high):
    kinds = st.sampled_from([int, np.int64, np.int32, np.uint8])
    return st.builds(lambda kind, n: kind(n), kinds, st.integers(low, high))


def real(low, high):
    kinds = st.sampled_from([float, np.float64, np.float32, np.float16])
    return st.builds(lambda kind, x: kind(x), kinds, st.floats(low, high))


SCHEDULES = st.one_of(
    st.none(),
    st.builds(optim.Cosine, whole(1, 9), real(0, 0.5)),
    st.builds(optim.Warmup, real(0.5, 2), st.builds(optim.Step, whole(1, 3), real(0.5, 1))),
)
OPTIMIZERS = st.one_of(
    st.tuples(st.just(optim.SGD), st.fixed_dictionaries({"momentum": real(0, 0.9)})),
    st.tuples(st.just(optim.RMSprop), st.fixed_dictionaries({"momentum": real(0, 0.5)})),
    st.tuples(st.just(optim.Adagrad), st.fixed_dictionaries({"max_norm": real(0.5, 3)})),
    st.tuples(
        st.just(optim.Adam), st.fixed_dictionaries({"betas": st.tuples(real(0, 0.9), real(0.5, 0.99))})
    ),
    st.tuples(st.just(optim.AdamW), st.fixed_dictionaries({"clip_norm": whole(1, 3)})),
)
CHOICES = {
    "optimizer": OPTIMIZERS,
    "by_name": st.booleans(),
    "lr": real(1e-3, 0.02),
    "epochs": whole(0, 3),
    "batch_size": whole(7, 50),
    "schedule": SCHEDULES,
    "dropout_schedule": SCHEDULES,
}
# Each is a class and its arguments, and keeps three columns.
LAYERS = st.one_of(
    st.tuples(st.just(nn.Linear), whole(3, 3), whole(3, 3), st.sampled_from([True, np.False_])),
    st.tuples(st.just(nn.BatchNorm1d), whole(3, 3), real(1e-3, 0.1), real(0, 1)),
    st.tuples(st.just(nn.LeakyReLU), real(0, 0.5)),
    st.tuples(st.sampled_from([nn.Dropout, nn.NodeDropout]), real(0, 0.6)),
    st.tuples(st.just(nn.ConcreteDropout), real(0.1, 0.3), real(0.1, 0.3)),
    st.tuples(st.just(nn.Softmax)),
)


class Interrupt(Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_step(self, model, step):
        self.steps -= 1
        if not self.steps:
            raise KeyboardInterrupt


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.checkpoint = Path(self.folder.name, "run")
        self.path = Path(self.folder.name, "model")
        self.validation = None
        prng.seed(1, 2)
        self.model = Model([nn.Linear(7, 9), nn.ReLU(), nn.Dropout(0.2), nn.Linear(9, 3), nn.Identity()])

    def teardown(self):
        self.folder.cleanup()

    def trainable(self):
        model = self.model
        return model.optimizer and (model.trains_all or set(model.optimizer.leaves) & set(model.parameters()))

    @initialize(**CHOICES)
    def start(self, **choices):
        self.compile(**choices)

    @precondition(lambda self: not isinstance(self.model.layers[-1], nn.Softmax))
    @rule(**CHOICES)
    def compile(self, optimizer, by_name, lr, **choices):
        kind, options = optimizer
        if by_name:
            self.model.compile(kind.__name__, lr=lr, **options, **choices)
        else:
            self.model.compile(kind(self.model.parameters(), lr, **options), **choices)

    @precondition(trainable)
    @rule(
        epochs=whole(0, 4),
        patience=st.none() | whole(1, 3),
        shuffle=st.sampled_from([None, np.False_]),
        steps=st.integers(0, 9),
    )
    def train(self, epochs, patience, shuffle, steps):
        """With steps above 0, it is interrupted."""
        validation = HELD_OUT if patience else None
        if epochs:
            self.validation = validation
        options = {"epochs": epochs, "patience": patience, "shuffle": shuffle, "validation_data": validation}
        with contextlib.suppress(KeyboardInterrupt):
            self.model.train(X, y, callbacks=[Interrupt(steps)], checkpoint=self.checkpoint, **options)
        assert bits(thinned.load(self.checkpoint)) == bits(self.model)

    @precondition(lambda self: self.trainable() and self.model.progress.unfinished)
    @rule(steps=st.integers(0, 3))
    def go_on(self, steps):
        with contextlib.suppress(KeyboardInterrupt):
            self.model.train(X, y, validation_data=self.validation, callbacks=[Interrupt(steps)])

    @rule(lr=real(1e-3, 0.02), p=real(0, 0.6), momentum=real(0, 0.5), size=whole(7, 50), epochs=whole(0, 2))
    def change_rates(self, lr, p, momentum, size, epochs):
        self.model.layers[2].p = p
        self.model.batch_size = size
        self.model.epochs = epochs
        if self.model.optimizer:
            self.model.optimizer.lr = lr
        if hasattr(self.model.optimizer, "momentum"):
            self.model.optimizer.momentum = momentum

    @rule(layer=LAYERS)
    def add_layer(self, layer):
        self.model.add_layer(layer[0](*layer[1:]))

    @rule(layer=LAYERS)
    def replace_the_last_layer(self, layer):
        self.model.layers[-1] = layer[0](*layer[1:])

    @rule(width=whole(9, 10))
    def replace_the_hidden_layer(self, width):
        self.model.layers[0] = nn.Linear(7, width)
        self.model.layers[3] = nn.Linear(width, 3)

    @rule(weights_only=st.booleans())
    def go_on_from_a_file(self, weights_only):
        self.model.save(self.path, weights_only)
        self.model = thinned.load(self.path, resume=not weights_only)
        self.checkpoint.unlink(missing_ok=True)

    @invariant()
    def a_save_loads_and_resumes(self):
        stream = prng.get_state()
        self.model.save(self.path)
        outcomes = []
        for open_it in (lambda: copy.deepcopy(self.model), lambda: thinned.load(self.path, resume=True)):
            model = open_it()
            assert model.predict(X).tobytes() == self.model.predict(X).tobytes()
            history = None
            if self.trainable():
                history = model.train(X, y, validation_data=self.validation)
            outcomes.append((bits(model), history, prng.get_state()))
            prng.seed(0)
        prng.set_state(stream)
        assert outcomes[0] == outcomes[1]


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=30, stateful_step_count=12)

"""Random programs give the values and gradients of a naive float64 interpreter.

THINNED_PROGRAMS=5000 runs so many. A failure prints its program.
"""

import os

import numpy as np
import pytest

import interpreter
from interpreter import largest
from programs import Program, Run
from thinned import autograd, nn, optim, prng

PROGRAMS = int(os.environ.get("THINNED_PROGRAMS", "300"))


def sine_times(a, b):
    angle = a.data.astype(np.float32)  # NumPy takes the sine of a condition's booleans in float16.
    sine = np.sin(angle)
    slope = np.cos(angle) * b.data
    return autograd.operation(sine * b.data, [a, b], lambda g: [g * slope, g * sine])


def descend(parameters, lr):
    optim.SGD(parameters, lr=lr).step()


LIBRARY = {
    "np": np,
    "nn": nn,
    "autograd": autograd,
    "prng": prng,
    "sine_times": sine_times,
    "descend": descend,
}


def run_on_thinned(program):
    run = Run(LIBRARY, program.arrays)
    for line in program.setup:
        run.execute(line)
    prng.seed(*program.prng_seed)
    for number, line in enumerate(program.lines):
        print(line)
        try:
            run.execute(line)
        except RuntimeError as error:  # the one refusal that is allowed, and only after an optimiser's step
            assert "changed after the forward pass" in str(error)
            assert any("descend" in earlier for earlier in program.lines[:number])
            return run.seen, False
    return run.seen, True


def assert_agrees(label, actual, exact, noisy):
    if exact is None:  # no gradient has arrived
        assert actual is None or not actual.any(), label
        return
    assert actual is not None, label
    assert actual.shape == exact.shape, label
    if exact.dtype.kind == "i":  # a draw
        assert actual == exact, label
        return
    tolerance = 1e-6 + 5e-5 * largest(exact) + 50 * largest(noisy - exact)
    np.testing.assert_allclose(actual, exact, rtol=0, atol=tolerance, equal_nan=False, err_msg=label)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_program_agrees_with_the_interpreter(seed):
    program = Program(seed)
    print(program.preamble())
    actuals, finished = run_on_thinned(program)
    seen = zip(actuals, program.exact.seen, program.noisy.seen, strict=finished)
    for (label, actual), (_, exact), (_, noisy) in seen:
        assert_agrees(label, actual, exact, noisy)


@pytest.mark.parametrize("first", range(0, PROGRAMS // 2, 50))
def test_the_interpreter_agrees_with_finite_differences(first):
    rng = np.random.default_rng(first)
    slopes = []
    for seed in range(first, first + 50):
        program = Program(2 * seed)
        interpreter.enter(program.worlds[program.exact])
        for root in program.roots:
            weights = rng.standard_normal(root.shape)
            gradients = root.gradients(weights)
            # Quarters stay where they are: they may tie, and a tie has no derivative.
            moves = {leaf: rng.standard_normal(leaf.shape) * (leaf.data % 0.25 != 0) for leaf in gradients}
            up, down = (root.recomputed({x: h * move for x, move in moves.items()}) for h in (1e-8, -1e-8))
            terms = [np.sum(gradients[leaf] * move) for leaf, move in moves.items()]
            rounding = 1e-5 * (1 + np.linalg.norm(root.data) + largest(*terms))
            assert np.sum(weights * (up - down)) / 2e-8 == pytest.approx(sum(terms), abs=rounding), 2 * seed
            slopes.append(sum(terms))
    assert np.count_nonzero(slopes) > 25


@pytest.mark.parametrize("library", [interpreter.names(), LIBRARY], ids=["interpreter", "thinned"])
@pytest.mark.parametrize(
    ("expression", "gradient"),
    [
        ("autograd.maximum(x, 1)", [0, 0, 0.5, 1, 1, 1]),
        ("autograd.minimum(1, x)", [1, 1, 0.5, 0, 0, 0]),
        ("x.max()", [0, 0, 0, 1 / 3, 1 / 3, 1 / 3]),
        ("x.min()", [0.5, 0.5, 0, 0, 0, 0]),
        ("x.clip(0, 1)", [1, 1, 1, 0, 0, 0]),
        ("x.abs()", [0, 0, 1, 1, 1, 1]),
        ("nn.ReLU()(x)", [0, 0, 1, 1, 1, 1]),
    ],
)
def test_the_gradient_at_a_tie(library, expression, gradient):
    interpreter.enter(interpreter.World((0, 0)))
    x = library["autograd"].create_leaf([0, 0, 1, 2, 2, 2], requires_grad=True)
    eval(expression, {**library, "x": x}).sum().backward()
    np.testing.assert_allclose(x.grad, gradient, atol=1e-6)

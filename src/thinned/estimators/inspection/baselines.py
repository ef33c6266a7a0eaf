"""What a network has to beat: the out-of-fold predictions of a constant and of a regularised linear model.

Both give the task's predictions fold after fold, as a `Trial` has them, so `Trainer.loss` takes them with
`Trainer.held_out_rows`. Neither learns or chooses anything from a fold's held-out rows.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, sparse
from sklearn.linear_model import Ridge
from sklearn.utils import gen_batches

from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.splits import SAMPLE_ROWS
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.inspection import blas
from thinned.estimators.targets import LOG_LIMIT, Classes, Labels, Numbers, Task
from thinned.kernels.matrix import Array

_PLAIN = Recipe("linear", numbers="plain", terms="words")  # Only its encoding is used.
_PENALTIES = 1000.0, 100.0, 10.0, 1.0, 0.1
_MAX_WORK = 20_000_000  # This limits the non-zeros, times the outputs, that one linear model learns from.
_MIN_ROWS = 2000  # The limit on work leaves at least so many rows.
_ITERATIONS = 100
_MIN_ERROR_SIZE = 1e-12  # This keeps the logarithm of an expected error finite.


def _with_error_sizes(means: Array, errors: Array, weights: Array) -> Array:
    sizes = np.average(np.abs(errors), 0, weights).clip(_MIN_ERROR_SIZE)
    return np.hstack([means, np.broadcast_to(np.log(sizes), means.shape)])


def _class_priors(task: Task, targets: Array, weights: Array) -> Array:
    """Half a row is added to each class, so that one which these rows lack is still possible."""
    weights = weights / weights.mean()
    if isinstance(task, Labels):
        return np.asarray((weights @ targets + 0.5) / (len(targets) + 1))
    counts = np.bincount(targets, weights, task.outputs) + 0.5
    return np.asarray(counts / counts.sum())


def _constant(trainer: Trainer, train: Array, rows: int) -> Array:
    task = trainer.task
    targets = trainer.rows.targets[train]
    weights = trainer.rows.weights_of(train)
    if not isinstance(task, Numbers):
        return np.tile(_class_priors(task, targets, weights), (rows, 1))
    centre = np.average(targets, 0, weights)
    if task.loss_name == "absolute_error":
        centre = np.quantile(targets, 0.5, axis=0, weights=weights, method="inverted_cdf")
    return _with_error_sizes(np.tile(centre, (rows, 1)), targets - centre, weights)


def constant(trainer: Trainer) -> Array:
    """Return (held-out rows, outputs): the share of each class in a fold's training rows, or their mean."""
    return np.concatenate([_constant(trainer, fold.train, len(fold.held_out)) for fold in trainer.folds])


def _fit_generalised(
    X: Array, loss_of: Callable[[Array], tuple[float, Array]], prior: Array, penalty: float
) -> tuple[Array, Array]:
    """Return the coefficients (inputs, outputs) and intercepts of an L2-penalised generalised linear model.

    `loss_of` maps (rows, outputs) linear predictors to the summed loss and its gradient.
    scikit-learn's warn when they stop early, and silencing that would change every thread's warning filters.
    """
    n_rows, n_inputs = X.shape

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        parameters = flat.reshape(-1, len(prior))  # The last row is added to the prior.
        loss, errors = loss_of(X @ parameters[:-1].astype(X.dtype) + parameters[-1] + prior)
        errors = errors.astype(X.dtype)
        # The weak penalty on the intercepts keeps a class that these rows lack possible.
        penalty_gradient = parameters * np.append(np.full(n_inputs, penalty), 1)[:, None]
        loss += (penalty_gradient * parameters).sum() / 2
        gradient = np.vstack([X.T @ errors, errors.sum(axis=0)]) + penalty_gradient
        return loss / n_rows, gradient.ravel() / n_rows

    start = np.zeros((n_inputs + 1) * len(prior))
    options = {"maxiter": _ITERATIONS, "gtol": 1e-3}
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    parameters = found.x.reshape(-1, len(prior))
    return parameters[:-1], parameters[-1] + prior


def _fit_logistic(
    task: Classes, X: Array, targets: Array, weights: Array, penalty: float
) -> Callable[[Array], Array]:
    truths = task.truths(targets)
    terms = task.outputs if isinstance(task, Labels) else 1  # `row_losses` takes their mean.

    def loss_of(logits: Array) -> tuple[float, Array]:
        probabilities = task.predictions(logits)
        loss = terms * weights @ task.row_losses(probabilities, targets)
        return loss, (probabilities - truths) * weights[:, None]

    coefficients, intercepts = _fit_generalised(X, loss_of, task.first_bias(targets, weights), penalty)
    return lambda inputs: task.predictions(inputs @ coefficients + intercepts)


def _fit_log_link(
    task: Numbers, X: Array, targets: Array, weights: Array, penalty: float
) -> Callable[[Array], Array]:
    """Fit a Poisson, gamma or Tweedie regression, by the loss that the networks have."""
    terms = targets.shape[1]

    def rates_of(logarithms: Array) -> Array:
        return np.asarray(np.exp(logarithms.clip(-LOG_LIMIT, LOG_LIMIT)))

    def loss_of(logarithms: Array) -> tuple[float, Array]:
        rates = rates_of(logarithms)
        loss = terms * weights @ task.row_losses(rates, targets)
        return loss, (rates - targets) * rates ** (1 - task.variance_power) * weights[:, None]

    # The targets were divided by their mean, so the prior of their logarithm is 0.
    coefficients, intercepts = _fit_generalised(X, loss_of, np.zeros(terms), penalty)
    return lambda inputs: rates_of(inputs @ coefficients + intercepts)


def _fit_linear(
    trainer: Trainer, features: Callable[[Array], Any], train: Array, penalty: float
) -> Callable[[Array], Array]:
    """Learn from those rows, and return the function from other rows to their predictions."""
    task = trainer.task
    X = features(train)
    targets = trainer.rows.targets[train]
    weights = trainer.rows.weights_of(train)
    weights = weights / weights.mean()
    if isinstance(task, Classes):
        probabilities = _fit_logistic(task, X, targets, weights, penalty)
        return lambda rows: probabilities(features(rows))
    assert isinstance(task, Numbers)
    if task.log_link:
        means = _fit_log_link(task, X, targets, weights, penalty)
    else:
        means = Ridge(penalty, solver="lsqr", max_iter=_ITERATIONS).fit(X, targets, weights).predict
    errors = means(X).reshape(targets.shape) - targets
    return lambda rows: _with_error_sizes(means(features(rows)).reshape(len(rows), -1), errors, weights)


def _best_penalty(trainer: Trainer, features: Callable[[Array], Any], train: Array) -> float:
    """Try penalties from strong to weak, until the loss on a quarter of the training rows rises."""
    if len(train) < 8:
        return 1.0
    validation, training = np.split(train, [len(train) // 4])
    losses: list[float] = []
    for penalty in _PENALTIES:
        losses.append(trainer.loss(_fit_linear(trainer, features, training, penalty)(validation), validation))
        if losses[-1] > min(losses):
            break
    return _PENALTIES[int(np.argmin(losses))]


def linear(trainer: Trainer) -> Array:
    """Return (held-out rows, outputs) from logistic, ridge or log-link regression on plain inputs.

    On a large table each fold's model learns from a sample of its training rows.
    """
    encoder = trainer.encoder(_PLAIN)
    if not encoder.width:
        return constant(trainer)
    first = trainer.folds[0]
    sample = trainer.features.matrix(encoder, first, first.train[:: len(first.train) // _MIN_ROWS + 1])
    cells = sample.nnz if sparse.issparse(sample) else sample.size
    max_rows = max(_MIN_ROWS, _MAX_WORK * sample.shape[0] // max(cells * trainer.task.outputs, 1))
    max_rows = min(max_rows, SAMPLE_ROWS)
    random = np.random.default_rng(trainer.seed)
    predictions = []
    # On one thread the sums are the same on any machine, and such small products are no slower.
    with blas.one_thread():
        for fold in trainer.folds:
            features = functools.partial(trainer.features.matrix, encoder, fold)
            train = random.permutation(fold.train[trainer.rows.weights_of(fold.train) > 0])[:max_rows]
            model = _fit_linear(trainer, features, train, _best_penalty(trainer, features, train))
            predictions += [model(fold.held_out[rows]) for rows in gen_batches(len(fold.held_out), max_rows)]
    return np.concatenate(predictions)

"""Conformal calibration, which turns out-of-fold predictions into quantiles and prediction sets."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage, optimize, special
from sklearn.linear_model import LogisticRegression

from thinned.kernels.matrix import Array
from thinned.settings import number

MAX_SCORES = 20_000  # At most so many scores are kept for one target or class.
LEVELS = np.linspace(0.01, 0.99, 99)  # At these levels the errors' shape may vary by row.
UNCALIBRATED = np.array([np.pi / 2, 1.0, 1e-12])  # pi / 2 turns a mean absolute error into a variance.
_FITTED_LEVELS = np.array([0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98])  # The rest are interpolated.
_ROWS_PER_ANCHOR = 50
_MAX_ANCHORS = 8
_SMOOTHNESS_PENALTY = 10.0  # This weighs a step between anchors against the summed pinball loss.
_RIDGE_PENALTY = 0.3  # This penalises an anchor's distance from the quantile of all rows.
_CORNER_WIDTH = 0.1  # The pinball loss's corner is rounded over so many deviations each way.
_MAX_SCORE = 100.0  # Only a score's side matters, and a huge one would drown the loss's digits.
ROOM = 0.05, 1e6  # The room above a floor is padded by the first, and capped at the second, in deviations.
_BOUND_ROWS = 5  # An extreme value is a bound if so many rows, and the share below, have it.
_BOUND_SHARE = 0.003


class Uncertainty(NamedTuple):
    """The aleatoric (`noise`), epistemic (`model`) and `total` uncertainty of predictions.

    For a regressor they are standard deviations, and their squares add up to that of `total`. For a
    classifier they are entropies in nats, and add up to `total`.
    """

    noise: Array
    model: Array
    total: Array


class Spread(NamedTuple):
    """The networks' means and variances for each row and target, on the standardised scale."""

    mean: Array
    error_size: Array  # This is the square of the mean absolute error that they expect.
    within: Array  # This is the variance among a network's sub-networks, or 0 if none were sampled.
    between: Array  # This is the variance among the networks.

    def variances(self, weights: Array) -> tuple[Array, Array]:
        """Return the variances from the noise in y, and from epistemic uncertainty."""
        on_size, on_within, floor = weights.T
        return self.error_size * on_size + floor, self.within * on_within + self.between


def checked_coverage(coverage: float) -> float:
    return number("coverage", coverage, 0, 1, exclude=[0, 1])


def _conformal_rank(rows: int, level: float) -> int:
    """Return the rank of the split-conformal quantile, which a new row stays within at that rate."""
    return max(math.ceil((rows + 1) * level - 1e-9), 1)


def threshold(sorted_scores: Array, coverage: float) -> Array:
    if (rank := _conformal_rank(len(sorted_scores), coverage)) > len(sorted_scores):
        raise ValueError(
            f"Too few rows were held out for a coverage of {coverage:g}: there are {len(sorted_scores)}, "
            f"and it takes {math.ceil(coverage / (1 - coverage) - 1e-9)}. Ask for less, or fit or "
            "calibrate on more rows."
        )
    return np.asarray(sorted_scores[rank - 1])


def _sorted_sample(scores: Array) -> Array:
    """Sort along the first axis, and keep an even sample that is small enough for a file."""
    kept = np.linspace(0, len(scores) - 1, min(len(scores), MAX_SCORES)).round().astype(int)
    return np.asarray(np.sort(scores, axis=0)[kept])


def variance_weights(parts: Array, squared_errors: Array) -> Array:
    """Fit positive weights on the columns of `parts`, whose sum is the errors' likeliest variance."""
    sizes = parts.mean(axis=0) + 1e-30
    error_size = squared_errors.mean() + 1e-30
    shares = parts / sizes
    errors = squared_errors / error_size

    def loss(weights: Array) -> tuple[float, Array]:
        variance = shares @ weights
        slopes = (1 - errors / variance) / variance
        return np.mean(np.log(variance) + errors / variance), slopes @ shares / len(errors)

    start = np.full(parts.shape[1], 1 / parts.shape[1])
    best = optimize.minimize(loss, start, jac=True, bounds=[(1e-3, 100)] * len(start), method="L-BFGS-B")
    return np.asarray(np.where(parts.any(axis=0), best.x * error_size / sizes, 0))


def _conformal_quantile(sorted_scores: Array, level: float) -> Array:
    """Return the quantile, rounded outwards into its own tail as conformal prediction requires.

    Where the rows are too few to tell the two tails apart, it is as far out as the farthest score of either.
    """
    rank = _conformal_rank(len(sorted_scores), max(level, 1 - level))
    if rank > len(sorted_scores):
        return np.asarray(np.copysign(np.maximum(-sorted_scores[0], sorted_scores[-1]), level - 0.5))
    return np.asarray(sorted_scores[rank - 1 if level >= 0.5 else -rank])


def _quantile_offsets(basis: Array, scores: Array, penalty: Array, level: float) -> Array:
    """Fit each anchor's offset from the overall quantile, by regression on `basis` (rows, anchors)."""
    centred = np.clip(scores - np.quantile(scores, level), -_MAX_SCORE, _MAX_SCORE)

    def loss(offsets: Array) -> tuple[float, Array]:
        excess = centred - basis @ offsets
        side = np.clip(excess / _CORNER_WIDTH, -1, 1)
        pinball = (level - 0.5) * excess + side * (excess - side * _CORNER_WIDTH / 2) / 2
        slopes = level - 0.5 + side / 2
        return pinball.sum() + offsets @ penalty @ offsets / 2, penalty @ offsets - slopes @ basis

    start = np.zeros(len(penalty))
    return np.asarray(optimize.minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-6).x)


def _positions(covariates: Array, anchors: Array) -> Array:
    """Return (2, rows): where each row lies among the anchors of each covariate, as a fractional index."""
    indices = np.arange(anchors.shape[1])
    return np.array([np.interp(x, own, indices) for x, own in zip(covariates, anchors, strict=True)])


def _conditional_quantiles(covariates: Array, scores: Array) -> tuple[Array, Array]:
    """Return anchors at even ranks of two covariates, and at each pair the scores' quantiles at LEVELS.

    `covariates` is (2, rows). Their effects add up, since the rows are too few to fit each pair alone.
    """
    count = int(np.clip(len(scores) // _ROWS_PER_ANCHOR, 1, _MAX_ANCHORS))
    anchors = np.quantile(covariates, np.linspace(0.02, 0.98, count), axis=1).T
    distances = np.abs(_positions(covariates, anchors)[..., None] - np.arange(count))
    basis = np.hstack(list(np.maximum(1 - distances, 0)))
    steps = np.diff(np.eye(count), axis=0)
    of_one = _SMOOTHNESS_PENALTY * steps.T @ steps + _RIDGE_PENALTY * np.eye(count)
    penalty = linalg.block_diag(of_one, of_one)
    fitted = np.array([_quantile_offsets(basis, scores, penalty, level) for level in _FITTED_LEVELS])
    offsets = np.array([np.interp(LEVELS, _FITTED_LEVELS, own) for own in fitted.T])
    # What the offsets leave is conformalised, so that each level holds over all rows.
    left = (np.sort(scores - basis @ own) for own in offsets.T)
    margins = np.array([_conformal_quantile(own, level) for own, level in zip(left, LEVELS, strict=True)])
    first, second = np.split(offsets, 2)
    return anchors, np.sort(first[:, None] + second + margins, axis=-1)


def _zero_log_odds(room: Array, deviations: Array, is_zero: Array) -> Array:
    """Fit the log odds of a target of 0. Return an intercept, and slopes on log room and log deviation."""
    if is_zero.all() or not is_zero.any():
        return np.array([special.logit(float(is_zero[0])), 0, 0])
    # The weights make the penalty a tenth of its default. Its parameter has no name that all versions accept.
    weights = np.full(len(is_zero), 10.0)
    model = LogisticRegression().fit(np.log(np.c_[room, deviations]), is_zero, weights)
    return np.append(model.intercept_, model.coef_)


def _room(means: Array, deviations: Array, floors: Array) -> Array:
    """Return how many deviations lie between each prediction and a point just under the floor."""
    return np.asarray(np.clip((means - floors) / deviations, 0, ROOM[1]) + ROOM[0])


def _bounds(targets: Array) -> Array:
    """Return (2, targets): the least and the greatest value, where rows pile up on it, and else infinity."""
    ends = np.array([targets.min(axis=0), targets.max(axis=0)])
    is_bound = (targets == ends[:, None]).sum(axis=1) >= max(_BOUND_ROWS, _BOUND_SHARE * len(targets))
    outwards = np.array([[-np.inf], [np.inf]], targets.dtype)
    # They move one step out, since standardising has rounded them and the bound itself must be covered.
    return np.where(is_bound, np.nextafter(ends, outwards), outwards).astype(np.float64)


class Quantiles(NamedTuple):
    """A predictive distribution: the prediction, plus its deviation times a score like the held-out ones.

    A score is a held-out error over its deviation. Scores keep their sign, so the distribution may be skewed.
    Their quantiles depend on the prediction and on its room, which is its height above the floor in
    deviations. So a low-noise row may be nearly symmetric, and a noisy one with the same prediction skewed.
    Below the prediction a score shrinks the room by a factor, so that quantiles near the floor slowly. Where
    the room is large, this is the same as a step. At levels up to a row's probability of 0, none is left.
    """

    weights: Array  # (targets, 3), for `Spread.variances`
    scores: Array  # (rows, targets), sorted
    anchors: Array | None = (
        None  # (targets, 2, anchors): predictions and rooms. Without them, scores are sizes.
    )
    shapes: Array | None = None  # (targets, anchors, anchors, LEVELS)
    bounds: Array | None = None  # (2, targets)
    floors: Array | None = None  # (targets,): where 0 lies for a target that is never negative
    zero_log_odds: Array | None = None  # (targets, 3): an intercept, and slopes on log room and log deviation

    @staticmethod
    def learn(
        spread: Spread, targets: Array, is_inlier: Array, floors: Array, surplus: float = 0.0
    ) -> Quantiles:
        """Calibrate on held-out rows.

        `surplus` is the share of the networks' disagreement that these errors hold, and new ones will not.
        It is 0 if all the networks held those rows out, and 1 if a single one predicted each.
        Outliers count as misses, but do not shape the variance.
        """
        errors = targets - spread.mean
        parts = np.stack([spread.error_size, spread.within, np.ones_like(errors)], axis=-1)
        each = range(errors.shape[1])
        weights = np.array([variance_weights(parts[is_inlier, k], errors[is_inlier, k] ** 2) for k in each])
        variance = (parts * weights).sum(axis=-1)
        # Predictions add the disagreement of the networks, of which the held-out errors already hold
        # the usual amount. So that share comes off the rest.
        kept = 1 - np.minimum(np.median(spread.between / variance, axis=0) * (1 + surplus), 0.5)
        deviations = np.sqrt(variance if surplus else variance * kept + spread.between)
        steps = errors / deviations
        room = _room(spread.mean, deviations, floors)
        scores = np.where(steps < 0, room * np.log1p(np.maximum(steps / room, 1e-9 - 1)), steps)
        sampled = slice(None, None, math.ceil(len(scores) / MAX_SCORES))
        covariates = np.stack([spread.mean, room])
        fits = [_conditional_quantiles(covariates[:, sampled, k], scores[sampled, k]) for k in each]
        is_zero = targets == floors.astype(targets.dtype)
        return Quantiles(
            weights=weights * kept[:, None],
            scores=_sorted_sample(scores),
            anchors=np.array([anchors for anchors, _ in fits]),
            shapes=np.array([shapes for _, shapes in fits]),
            bounds=_bounds(targets),
            floors=floors,
            zero_log_odds=np.array(
                [_zero_log_odds(room[:, k], deviations[:, k], is_zero[:, k]) for k in each]
            ),
        )

    @property
    def samples(self) -> bool:
        """Whether its variance needs the sub-networks."""
        return bool(self.weights[:, 1].any())

    def at_anchors(self, level: float) -> Array:
        """Return (targets, anchors, anchors): the score below which that share of new rows falls."""
        coverage = abs(2 * level - 1)
        # This also refuses a level for which the rows are too few.
        size = threshold(self.scores, coverage) if coverage else np.zeros(len(self.weights))
        if self.shapes is None:
            return np.asarray(math.copysign(1, level - 0.5) * size[:, None, None])
        inner = min(max(level, float(LEVELS[0])), float(LEVELS[-1]))
        tail = _conformal_quantile(self.scores, level) - _conformal_quantile(self.scores, inner)
        below, share = divmod(float(np.interp(inner, LEVELS, np.arange(len(LEVELS)))), 1)
        low = self.shapes[..., int(below)]
        inside = low + share * (self.shapes[..., math.ceil(below + share)] - low)
        return np.asarray(inside + tail[:, None, None])

    def at(self, level: float, means: Array, deviations: Array) -> Array:
        """Return the quantile as (rows, targets). It passes a bound only as far as the prediction does."""
        grids = self.at_anchors(level)
        if self.anchors is None or self.bounds is None or self.floors is None or self.zero_log_odds is None:
            return np.asarray(means + deviations * grids[:, 0, 0])
        room = _room(means, deviations, self.floors)
        covariates = np.stack([means, room])
        scores = np.empty_like(room)
        for k, grid in enumerate(grids):
            positions = _positions(covariates[..., k], self.anchors[k])
            scores[:, k] = ndimage.map_coordinates(grid, positions, order=1, mode="nearest")
        intercept, on_room, on_deviation = self.zero_log_odds.T
        log_odds = intercept + on_room * np.log(room) + on_deviation * np.log(deviations)
        scores[log_odds >= special.logit(level)] = -np.inf
        ends = means + deviations * (np.maximum(scores, 0) + room * np.expm1(np.minimum(scores, 0) / room))
        return np.asarray(np.clip(ends, np.minimum(self.bounds[0], means), np.maximum(self.bounds[1], means)))


class Sets(NamedTuple):
    """A set has each class whose probability reaches the conformal quantile of held-out true ones."""

    scores: Array  # These are the negated probabilities of the true classes, sorted.
    class_scores: Array | None = None  # These are grouped by class. Without them, all classes are pooled.
    class_sizes: Array | None = None

    @staticmethod
    def learn(probabilities: Array, truths: Array) -> Sets:
        by_class = [
            _sorted_sample(-own[is_true]) for own, is_true in zip(probabilities.T, truths.T, strict=True)
        ]
        return Sets(
            _sorted_sample(-probabilities[truths]),
            np.concatenate(by_class),
            np.array(list(map(len, by_class))),
        )

    def lowest(self, coverage: float, by_class: bool) -> Array:
        """Return the probability from which a class is in the set: one for all, or one for each class."""
        pooled = -threshold(self.scores, coverage)
        if not by_class or self.class_scores is None or self.class_sizes is None:
            return np.asarray(pooled)
        sizes = self.class_sizes
        # Half a standard error is added, since the few rows of a small class give an uncertain quantile.
        levels = coverage + 0.5 * np.sqrt(coverage * (1 - coverage) / np.maximum(sizes, 1))
        ranks = np.minimum(np.ceil((sizes + 1) * levels), sizes).astype(int)
        is_known = np.ceil((sizes + 1) * coverage - 1e-9) <= sizes  # A rarer class goes in every set.
        return np.where(is_known, -self.class_scores[(np.cumsum(sizes) - sizes + ranks - 1).clip(0)], 0.0)

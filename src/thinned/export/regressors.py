"""A regressor's answers in a graph. Each step is the twin of one in `estimators.fitted`."""

import functools

import numpy as np
from scipy import special

from thinned.estimators.ensemble import SAMPLES
from thinned.estimators.fitted import Fitted
from thinned.estimators.targets import LOG_LIMIT
from thinned.estimators.uncertainty.conformal import ROOM, UNCALIBRATED, Quantiles
from thinned.estimators.uncertainty.extrapolation import (
    EDGE_SHARE,
    MAX_DISTANCE,
    RANGE_SHARE,
    UNKNOWN_SHARE,
    Novelty,
)
from thinned.export.ensembles import Networks, stacked
from thinned.export.graph import ROWS, Value, joined
from thinned.export.inputs import GraphColumns
from thinned.kernels.matrix import Array
from thinned.tabular.encoding.sentinels import FLOAT32_ERROR
from thinned.tabular.parsed import UNSEEN


def _widened(novelty: Novelty, deviation: Value, table: GraphColumns) -> Value:
    """Compute what `Novelty.widened` does."""
    if not len(novelty.columns):
        return deviation
    x = table.columns(novelty.columns.tolist())
    unseen = np.where(novelty.is_category, UNSEEN, np.nan)
    is_blank = x.op("Equal", unseen, dtype=bool).op("Or", x.op("IsNaN", dtype=bool))
    lost = (UNKNOWN_SHARE * novelty.importance) ** 2 * ~novelty.knows_blanks[:, None]
    variance = deviation * deviation + is_blank.cast(np.float64).op("MatMul", lost)
    outside = ((x - novelty.low) * -1.0).op("Max", x - novelty.high) / novelty.spread
    outside = outside.where(outside.is_known())
    for k, value in zip(novelty.sentinel_columns, novelty.sentinels, strict=True):
        distance = (x.take([k]) - value).op("Abs") - FLOAT32_ERROR * abs(value)
        elsewhere = np.where(np.arange(len(novelty.columns)) == k, 0, np.inf)
        outside = outside.op("Min", (distance / novelty.spread[k]).where(distance.is_known()) + elsewhere)
    beyond = outside.op("Clip", 0, MAX_DISTANCE)
    reach = (beyond * beyond).op("MatMul", novelty.importance**2).op("Sqrt")
    return variance.op("Sqrt") + reach * RANGE_SHARE + (reach * deviation).op("Sqrt") * EDGE_SHARE


def _anchor_weights(x: Value, anchors: Array) -> Value:
    """Return (rows, anchors): the weights that interpolate linearly at x, which is (rows, 1)."""
    spacings = np.diff(anchors, prepend=anchors[0])
    is_past = x.op("GreaterOrEqual", anchors, dtype=bool).cast(np.float64)
    before = ((x - anchors) / np.where(spacings > 0, spacings, 1)).op("Clip", -1, 0) + 1.0
    passed = (before * (spacings > 0)).op("Max", is_past)
    indices = np.arange(len(anchors))
    position = passed.op("MatMul", (indices > 0)[:, None])
    return ((position - indices).op("Abs") * -1.0 + 1.0).op("Max", 0.0)


def _interpolated(first: Value, second: Value, anchors: Array, grid: Array) -> Value:
    """Interpolate bilinearly in a `grid` (anchors, anchors), at two covariates that are each (rows, 1)."""
    terms = _anchor_weights(first, anchors[0]).op("MatMul", grid) * _anchor_weights(second, anchors[1])
    return terms.op("MatMul", np.ones((len(grid), 1)))


class Regressor:
    """A regressor's nodes. Its values are (rows, targets) in float64, on the standardised scale."""

    def __init__(self, fitted: Fitted, table: GraphColumns) -> None:
        self.fitted = fitted
        self.table = table
        self.networks = Networks(fitted, table)
        self.task = fitted.numbers
        self.calibration = fitted.calibration if isinstance(fitted.calibration, Quantiles) else None
        self.targets = np.arange(len(self.task.scale))
        shift = fitted.ensemble.shift
        self.shift = np.zeros(self.task.outputs) if shift is None else shift
        self.each = self._means(self.networks.outputs)
        self.average = self.networks.average(self.each)
        self.mean = self.average + self.task.means(self.shift)
        self.deviations = functools.cache(self._deviations)

    def _means(self, outputs: Value) -> Value:
        means = outputs.take(self.targets).cast(np.float64)
        return means.op("Min", LOG_LIMIT).op("Exp") if self.task.log_link else means

    def _deviations(self, samples: int) -> tuple[Value, Value]:
        """Return the standard deviations as calibrated, and as widened by what is new in a row."""
        average = self.networks.average
        on_size, on_within, floor = (self.calibration.weights if self.calibration else UNCALIBRATED).T
        log_sizes = self.networks.outputs.take(self.targets + len(self.targets)).cast(np.float64)
        log_size = average(log_sizes.op("Clip", -LOG_LIMIT, LOG_LIMIT)) + self.task.log_sizes(self.shift)
        deviations = self.each - self.average
        variance = (log_size * 2).op("Exp") * on_size + floor + average(deviations * deviations)
        if np.any(on_within):
            within = [self._means(outputs).variance() for outputs in self.networks.sub_networks(samples)]
            variance = variance + average(stacked(within)) * on_within
        calibrated = variance.op("Sqrt")
        novelty = self.fitted.novelty
        return calibrated, _widened(novelty, calibrated, self.table) if novelty else calibrated

    def quantile(self, level: float) -> Value:
        if self.calibration is None:
            raise ValueError(
                "This estimator is not calibrated, so it has no interval to export. Call calibrate(X, y) "
                "with rows that it has not seen."
            )
        grids = self.calibration.at_anchors(level)
        anchors = self.calibration.anchors
        bounds = self.calibration.bounds
        floors = self.calibration.floors
        zero_log_odds = self.calibration.zero_log_odds
        calibrated, total = self.deviations(SAMPLES)
        if anchors is None or bounds is None or floors is None or zero_log_odds is None:
            end = self.mean + calibrated * grids[:, 0, 0]
        else:
            room = ((self.mean - floors) / calibrated).op("Clip", 0, ROOM[1]) + ROOM[0]
            each = [
                _interpolated(self.mean.take([k]), room.take([k]), anchors[k], grids[k]) for k in self.targets
            ]
            intercept, on_room, on_deviation = zero_log_odds.T
            log_odds = room.op("Log") * on_room + calibrated.op("Log") * on_deviation + intercept
            is_positive = log_odds.op("Less", special.logit(level), dtype=bool)
            score = joined(each, 1).where(is_positive, -np.inf)
            below = room * ((score.op("Min", 0.0) / room).op("Exp") - 1.0)
            end = self.mean + calibrated * (score.op("Max", 0.0) + below)
            end = end.op("Max", self.mean.op("Min", bounds[0])).op("Min", self.mean.op("Max", bounds[1]))
        return end + (total - calibrated) * float(special.ndtri(level))

    def in_units(self, standardised: Value) -> Value:
        return (standardised * self.task.scale + self.task.centre).op("Max", self.task.floor)

    def add_output(self, name: str, y: Value) -> None:
        if self.task.is_flat:
            y.graph.output(name, y.take(0), [ROWS])
        else:
            y.graph.output(name, y, [ROWS, len(self.targets)])


def add_outputs(fitted: Fitted, table: GraphColumns, samples: int, coverage: float | None) -> None:
    regressor = Regressor(fitted, table)
    regressor.add_output("mean" if samples else "prediction", regressor.in_units(regressor.mean))
    if samples:
        regressor.add_output("spread", regressor.deviations(samples)[1] * regressor.task.scale)
    if coverage is not None:
        regressor.add_output("lower", regressor.in_units(regressor.quantile((1 - coverage) / 2)))
        regressor.add_output("upper", regressor.in_units(regressor.quantile((1 + coverage) / 2)))

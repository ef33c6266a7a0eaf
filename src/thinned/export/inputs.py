"""The inputs of an estimator's graph, read as its schema reads a table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from thinned.estimators.fitted import Fitted
from thinned.export.graph import ROWS, Graph, Value, joined
from thinned.kernels.curves import VALUE
from thinned.kernels.matrix import Array
from thinned.tabular.columns.kinds import Number
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import NumberBlock, SparseEncoder, StatisticsBlock

_MAX_ROUNDING = 2e-4  # Rounding may reach this share of the finest step that an encoder tells apart.


class GraphColumns(NamedTuple):
    """Some or all columns of `Values.numbers` in a graph."""

    numbers: Value  # float64 (rows, columns)
    indices: Mapping[int, int] | None = None  # If only some are here, this maps the table's columns to them.

    def columns(self, wanted: Sequence[int]) -> Value:
        return self.numbers.take(wanted if self.indices is None else [self.indices[k] for k in wanted])


def table_of(graph: Graph, fitted: Fitted, named: bool) -> GraphColumns:
    """Add the inputs to an empty graph: one matrix, or one for each column of a named or mixed table."""
    specs = fitted.schema.columns if fitted.schema else []
    _refuse_unreadable(fitted, specs)
    used = {k: spec for k, spec in enumerate(specs) if spec.is_exportable}
    if not specs or (not named and all(spec.is_number for spec in used.values())):
        return GraphColumns(_matrix(graph, fitted, specs))
    used = used or {0: Number(specs[0].name)}  # Even a constant answer needs the count of rows.
    for spec in used.values():
        if not spec.name or spec.name in graph.taken:
            raise ValueError(
                f"An ONNX input cannot have the empty or repeated name {spec.name!r}. Rename it."
            )
        graph.taken.add(spec.name)
    numbers = joined([_column(graph, spec).unsqueezed(1) for spec in used.values()], 1)
    return GraphColumns(numbers, {k: index for index, k in enumerate(used)})


def _refuse_unreadable(fitted: Fitted, specs: Sequence[ColumnSpec]) -> None:
    encoders = [fold_ensemble.encoder for fold_ensemble in fitted.ensemble.fold_ensembles]
    blocks = [block for each in encoders if not isinstance(each, SparseEncoder) for block in each.blocks]
    encoded = {k for block in blocks for k in block.sources.tolist()}
    if refused := [specs[k] for k in sorted(encoded) if not specs[k].is_exportable]:
        kinds = " and ".join(dict.fromkeys(spec.kind for spec in refused))
        names = [spec.name for spec in refused]
        raise ValueError(f"The {kinds} columns {names} cannot be exported to ONNX. Drop them, and fit again.")


def _fits_float32(numbers: Array) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(numbers.astype(np.float32), numbers)


def _is_sharp(fitted: Fitted) -> bool:
    """Return whether float32 keeps the differences that the encoders resolve, at the training values."""
    pairs = []
    for fold_ensemble in fitted.ensemble.fold_ensembles:
        if isinstance(fold_ensemble.encoder, SparseEncoder):
            pairs.append((fold_ensemble.encoder.scales, fold_ensemble.encoder.scales))
            continue
        for block in fold_ensemble.encoder.blocks:
            if isinstance(block, StatisticsBlock) and not all(map(_fits_float32, block.numbers)):
                return False
            if isinstance(block, NumberBlock):
                pairs.append((np.abs(block.centres) + block.scales, block.scales))
                pairs.append((np.abs(block.sentinels[:, VALUE]), np.diff(block.sentinels).min(axis=1)))
                curves = np.split(block.knots, np.cumsum(block.knot_counts))
                pairs += [(np.abs(knots[1:]), np.diff(knots)) for knots in curves]
    with np.errstate(all="ignore"):
        return all(
            (np.spacing(sizes.astype(np.float32)) <= steps * _MAX_ROUNDING).all() for sizes, steps in pairs
        )


def _matrix(graph: Graph, fitted: Fitted, specs: Sequence[ColumnSpec]) -> Value:
    x = graph.input("X", np.float32 if _is_sharp(fitted) else np.float64, [ROWS, fitted.columns])
    for k in range(max((len(spec.missing_numbers) for spec in specs), default=0)):
        x = _without(x, [[*spec.missing_numbers[k:], np.nan][0] for spec in specs])
    return x.cast(np.float64)


def _without(x: Value, sentinel_values: float | list[float]) -> Value:
    """Put NaN in place of a sentinel, or of one sentinel for each column."""
    return x.graph.constant(np.nan, x.dtype).where(x.op("Equal", sentinel_values, dtype=bool), x)


def _column(graph: Graph, spec: ColumnSpec) -> Value:
    x: Value = spec.exported(lambda dtype: graph.input(spec.name, dtype, [ROWS]))
    for sentinel in spec.missing_numbers:
        x = _without(x, sentinel)
    return x

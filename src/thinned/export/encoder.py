"""An estimator's preprocessing: the graph's inputs, and what `tabular.encoding` makes of them."""

import numpy as np
from numpy.typing import ArrayLike

from thinned.export.graph import ROWS, Graph, Value, joined
from thinned.tabular.columns import MISSING
from thinned.tabular.encoding import KNOT_WEIGHT, LIMIT, Curve, Encoder, Levels, SparseEncoder

_MISSING_AS_TEXT = "nan", "None", "<NA>"  # onnxruntime takes str() of whatever an object array holds
_MOST_BLUR = 2e-4  # of the finest step that an encoder tells apart


def encoded(graph: Graph, encoder: Encoder | SparseEncoder, columns: int, named: bool) -> Value:
    """Add the inputs to an empty graph, and give the networks' float32 features."""
    if isinstance(encoder, SparseEncoder):
        x = _matrix(graph, columns, encoder.scales, encoder.scales)
        return _scaled(x.take(encoder.kept), 0.0, encoder.scales) if len(encoder.kept) else _zeros(x)
    used = sorted({*encoder.numbers, *(levels.column for levels in encoder.levels)})
    if dates := [encoder.columns[k].name for k in used if encoder.columns[k].kind == "date"]:
        raise ValueError(
            f"The date columns {dates} cannot be exported to ONNX. Turn them into numbers or categories, "
            "and fit again."
        )
    if named or encoder.levels:
        given = _columns(graph, encoder, used or [0])  # even a constant answer needs the count of rows
        if not used:
            return _zeros(given[0])
        parts = _numbers(encoder, joined([given[k] for k in encoder.numbers], 1)) if encoder.numbers else []
        flags = [_flags(x, encoder.columns[x.column].aliases, given[x.column]) for x in encoder.levels]
        return joined(parts + flags, 1)
    knots = [curve.knots for curve in encoder.curves]
    sizes = np.concatenate([np.abs(encoder.centres) + encoder.scales, *(k[1:] for k in knots)])
    x = _matrix(graph, columns, sizes, np.concatenate([encoder.scales, *map(np.diff, knots)]))
    return joined(_numbers(encoder, x.take(encoder.numbers)), 1) if used else _zeros(x)


def _matrix(graph: Graph, columns: int, sizes: ArrayLike, steps: ArrayLike) -> Value:
    """The input X. It is float32, unless that would blur such steps in numbers of such sizes."""
    with np.errstate(all="ignore"):
        sharp = (np.spacing(np.abs(sizes).astype(np.float32)) <= np.multiply(steps, _MOST_BLUR)).all()
    return graph.input("X", np.float32 if sharp else np.float64, [ROWS, columns]).cast(np.float64)


def _columns(graph: Graph, encoder: Encoder, used: list[int]) -> dict[int, Value]:
    """An input for each column, as (rows, 1)."""
    given = {}
    for k in used:
        column = encoder.columns[k]
        if not column.name or column.name in graph.taken:
            raise ValueError(
                f"An ONNX input cannot have the empty or repeated name {column.name!r}. Rename it."
            )
        graph.taken.add(column.name)
        given[k] = graph.input(column.name, object if column.kind == "category" else np.float64, [ROWS])
        for blank in column.blank_numbers:
            is_blank = given[k].op("Equal", blank, dtype=bool)
            given[k] = is_blank.op("Where", graph.constant(np.nan, np.float64), given[k], dtype=np.float64)
    return {k: x.unsqueezed(1) for k, x in given.items()}


def _zeros(x: Value) -> Value:
    """One column, for the rows of x."""
    shape = x.op("Shape", dtype=np.int64, end=1).op("Concat", [1], axis=0)
    return shape.op("ConstantOfShape", dtype=np.float32)


def _known(x: Value) -> Value:
    return x.op("IsNaN", dtype=bool).op("Not")


def _scaled(x: Value, centres: ArrayLike, scales: ArrayLike) -> Value:
    # In float64, or a large offset would take the digits that tell the rows apart.
    return ((x - centres) / scales).op("Clip", -LIMIT, LIMIT).cast(np.float32).where(_known(x))


def _numbers(encoder: Encoder, x: Value) -> list[Value]:
    parts = [_scaled(x, encoder.centres, encoder.scales)]
    if encoder.flagged:
        parts.append(x.take(encoder.flagged).op("IsNaN", dtype=bool).cast(np.float32))
    return parts + [part for curve in encoder.curves for part in _curve(curve, x.take([curve.number]))]


def _curve(curve: Curve, x: Value) -> list[Value]:
    """The rank and the weights on the knots. A weight is the share of the gap before it less that after."""
    crossed = ((x - curve.knots[:-1]) / np.diff(curve.knots)).op("Clip", 0, 1).cast(np.float32)
    before = crossed.op("Pad", x.graph.constant([0, 1, 0, 0], np.int64), 1)
    weights = (before - crossed.indexed("Pad", [0, 0, 0, 1])).where(_known(x))
    return [weights.op("MatMul", curve.ranks[:, None]), weights * KNOT_WEIGHT]


def _flags(levels: Levels, aliases: dict[str, str], texts: Value) -> Value:
    places = {name: k for k, name in enumerate(levels.names)}
    places |= {alias: places[name] for alias, name in aliases.items() if name in places}
    spellings = {f"{name}.0": k for name, k in places.items() if name.removeprefix("-").isdecimal()}
    if MISSING in places:
        spellings |= dict.fromkeys(_MISSING_AS_TEXT, places[MISSING])
    places = spellings | places
    place = _trimmed(texts).op(
        "LabelEncoder",
        dtype=np.int64,
        domain="ai.onnx.ml",
        keys_strings=list(places),
        values_int64s=list(places.values()),
        default_int64=len(levels.names),  # the flag for rare values, or none if there is no such flag
    )
    return place.op("Equal", np.arange(len(levels.names) + levels.has_rare), dtype=bool).cast(np.float32)


def _trimmed(texts: Value) -> Value:
    """Without spaces at the ends. A split at no place does that, but gives no part for a blank text."""
    # A last word keeps the parts' axis when every text is blank, or there are no rows.
    words = texts.op("Concat", [["-"]], axis=0).op("StringSplit", outputs=2, maxsplit=0)
    return words.take(0).indexed("Slice", [0], [-1])

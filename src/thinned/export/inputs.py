"""The inputs of an estimator's graph, read as its schema reads a table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from thinned.estimators.fitted import Fitted
from thinned.export.graph import ROWS, Graph, Value, joined
from thinned.tabular.columns import ColumnSpec
from thinned.tabular.encoding import NumberBlock, SparseEncoder
from thinned.tabular.values import UNSEEN

_MAX_BLUR = 2e-4  # of the finest step that an encoder tells apart
_SECONDS_A_DAY = 86_400.0


class Table(NamedTuple):
    """Some or all columns of `Values.numbers` in a graph."""

    numbers: Value  # float64 (rows, columns)
    places: Mapping[int, int] | None = None  # of the table's columns among those, unless it has them all

    def columns(self, wanted: Sequence[int]) -> Value:
        return self.numbers.take(wanted if self.places is None else [self.places[k] for k in wanted])


def table_of(graph: Graph, fitted: Fitted, named: bool) -> Table:
    """Add the inputs to an empty graph: one matrix, or one for each column of a named or mixed table."""
    specs = fitted.schema.columns if fitted.schema else []
    _refuse_text(fitted, specs)
    used = [k for k, spec in enumerate(specs) if spec.kind not in ("unused", "text")]
    if not specs or not (named or any(specs[k].kind != "number" for k in used)):
        return Table(_matrix(graph, fitted, specs))
    used = used or [0]  # even a constant answer needs the count of rows
    for k in used:
        if not specs[k].name or specs[k].name in graph.taken:
            raise ValueError(
                f"An ONNX input cannot have the empty or repeated name {specs[k].name!r}. Rename it."
            )
        graph.taken.add(specs[k].name)
    numbers = joined([_column(graph, specs[k]).unsqueezed(1) for k in used], 1)
    return Table(numbers, {k: place for place, k in enumerate(used)})


def _refuse_text(fitted: Fitted, specs: Sequence[ColumnSpec]) -> None:
    encoders = [team.encoder for team in fitted.ensemble.teams]
    blocks = [block for each in encoders if not isinstance(each, SparseEncoder) for block in each.blocks]
    encoded = {k for block in blocks for k in block.sources.tolist()}
    if texts := [specs[k].name for k in sorted(encoded) if specs[k].kind == "text"]:
        raise ValueError(f"The text columns {texts} cannot be exported to ONNX. Drop them, and fit again.")


def _is_sharp(fitted: Fitted) -> bool:
    """Whether float32 keeps the steps that the encoders tell apart, at the sizes of the training numbers."""
    pairs = []
    for team in fitted.ensemble.teams:
        if isinstance(team.encoder, SparseEncoder):
            pairs.append((team.encoder.scales, team.encoder.scales))
            continue
        for block in team.encoder.blocks:
            if isinstance(block, NumberBlock):
                pairs.append((np.abs(block.centres) + block.scales, block.scales))
                curves = np.split(block.knots, np.cumsum(block.knot_counts))
                pairs += [(np.abs(knots[1:]), np.diff(knots)) for knots in curves]
    with np.errstate(all="ignore"):
        return all(
            (np.spacing(sizes.astype(np.float32)) <= steps * _MAX_BLUR).all() for sizes, steps in pairs
        )


def _matrix(graph: Graph, fitted: Fitted, specs: Sequence[ColumnSpec]) -> Value:
    x = graph.input("X", np.float32 if _is_sharp(fitted) else np.float64, [ROWS, fitted.columns])
    for k in range(max((len(spec.missing_numbers) for spec in specs), default=0)):
        x = _without(x, [[*spec.missing_numbers[k:], np.nan][0] for spec in specs])
    return x.cast(np.float64)


def _without(x: Value, markers: float | list[float]) -> Value:
    """With NaN in place of a marker, or of one for each column."""
    return x.graph.constant(np.nan, x.dtype).where(x.op("Equal", markers, dtype=bool), x)


def _column(graph: Graph, spec: ColumnSpec) -> Value:
    if spec.kind == "category":
        return _codes(spec, graph.input(spec.name, object, [ROWS])).cast(np.float64)
    x = graph.input(spec.name, np.float64, [ROWS])
    for marker in spec.missing_numbers:
        x = _without(x, marker)
    return x / _SECONDS_A_DAY if spec.kind == "date" else x


def _codes(spec: ColumnSpec, texts: Value) -> Value:
    """ONNX cannot trim text. A split at no place does, though in some runtimes only at the front."""
    codes = spec.spellings()
    whole = _looked_up(_parts(texts, 1), codes)
    # So the rest is looked up word by word. Where inner spaces count, that is safe only for single words.
    count = 1 if spec.exact else max((len(text.split()) for text in codes), default=1)
    by_words = {}
    for text, code in reversed(codes.items()):
        if len(words := text.split()) <= count:
            by_words[" ".join(words + [""] * (count + 1 - len(words)))] = code
    rest = _looked_up(_parts(texts, count + 1), by_words)
    return rest.where(whole.op("Equal", UNSEEN, dtype=bool), whole)


def _parts(texts: Value, count: int) -> Value:
    """Each text split at spaces into so many parts, some perhaps empty, and joined by single spaces."""
    # A last text keeps the parts' axis at its full length, whatever the rows are.
    parts = texts.op("Concat", [" ".join("-" * count)], axis=0).op(
        "StringSplit", outputs=2, maxsplit=count - 1
    )
    result = parts.take(0)
    for k in range(1, count):
        result = result.op("StringConcat", [" "]).op("StringConcat", parts.take(k))
    return result.indexed("Slice", [0], [-1])


def _looked_up(texts: Value, codes: Mapping[str, int]) -> Value:
    codes = codes or {"": UNSEEN}
    return texts.op(
        "LabelEncoder",
        dtype=np.int64,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=UNSEEN,
    )

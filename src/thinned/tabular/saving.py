"""List the keys under which a schema and an encoder are saved."""

from typing import Any

from thinned.serialization.codec import (
    COUNT,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    Extensible,
    Field,
    ListOf,
    Nullable,
    OneOf,
    Record,
    Shared,
    Sizes,
    Tensor,
)
from thinned.serialization.container import require
from thinned.tabular.columns.kinds import Category, Date, Number, Text, Unused
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import (
    Block,
    CategoryBlock,
    DateBlock,
    Encoder,
    NumberBlock,
    SparseEncoder,
    StatisticsBlock,
    TextBlock,
)
from thinned.tabular.schema import Schema


class _Column(Extensible):
    """Each kind of column also checks what its values mean."""

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        spec = super().decode(state, path, sizes)
        require(spec.is_sound(), f"{path} has an invalid value")
        return spec


class _Statistics(Record):
    """A file holds no row's own target, and its table has a row for each level that it claims."""

    def encode(self, value: Any) -> dict[str, Any]:
        return super().encode(value.without_single_rows())

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        block = super().decode(state, path, sizes)
        require(sum(block.levels.tolist()) == len(block.counts), f"{path} does not have its levels")
        require(len(block.numbers) == len(block.columns), f"{path} does not have its numbers")
        return block


# The defaults keep the file of a wide table small.
_OF_EVERY_COLUMN = (
    Field("name", "name", TEXT),
    Field("levels", "levels", ListOf(TEXT), default=[]),
    Field("note", "note", TEXT, default=""),
    Field("style", "style", Nullable(TEXT), default=None),
    Field("units", "units", ListOf(TEXT), default=[]),
    Field("missing_words", "missing_words", ListOf(TEXT), default=[]),
    Field("missing_numbers", "missing_numbers", ListOf(NUMBER), default=[]),
    Field("allows_words", "allows_words", FLAG, default=False),
)
_COLUMNS = {
    "number": Record(Number, *_OF_EVERY_COLUMN),
    "date": Record(Date, *_OF_EVERY_COLUMN, Field("locales", "locales", ListOf(TEXT), default=[])),
    "category": Record(
        Category,
        *_OF_EVERY_COLUMN,
        Field("exact", "exact", FLAG, default=False),
        Field("synonyms", "synonyms", ListOf(ListOf(TEXT)), default=[]),
    ),
    "text": Record(Text, *_OF_EVERY_COLUMN),
    "unused": Record(Unused, *_OF_EVERY_COLUMN),
}
COLUMN = _Column("kind", _COLUMNS, noun="column", tag_attribute="kind", registry=lambda: ColumnSpec.BY_KIND)
SCHEMA = Record(Schema, Field("columns", "columns", ListOf(COLUMN)))

_BLOCKS = {
    "numbers": Record(
        NumberBlock,
        Field("columns", "columns", Tensor("index", "columns")),
        Field("centres", "centres", Tensor("float", "columns")),
        Field("scales", "scales", Tensor("float", "columns")),
        Field("linear_range", "bend", NUMBER),
        Field("missing_indicator_columns", "flagged", Tensor("index", "_")),
        Field("piecewise_columns", "curved", Tensor("index", "curves")),
        Field("knot_counts", "knot_counts", Tensor("index", "curves")),
        Field("knots", "knots", Tensor("float", "knots")),
        Field("ranks", "ranks", Tensor("float", "knots")),
        Field("cumulative", "steps", FLAG),
        Field("sentinel_columns", "sentinel_columns", Tensor("index", "sentinels")),
        Field("sentinels", "sentinels", Tensor("float", "sentinels 3")),
    ),
    "categories": Record(
        CategoryBlock,
        Field("columns", "columns", Tensor("index", "columns")),
        Field("levels", "levels", Tensor("index", "columns")),
        Field("has_rare", "has_rare", Tensor("bool", "columns")),
    ),
    "target_statistics": _Statistics(
        StatisticsBlock,
        Field("columns", "columns", Tensor("index", "columns")),
        Field("numbers", "numbers", ListOf(Tensor("float", "_"))),
        Field("levels", "levels", Tensor("index", "columns")),
        Field("counts", "counts", Tensor("index", "levels")),
        Field("weights", "weights", Tensor("float", "levels")),
        Field("means", "means", Tensor("float", "levels statistics")),
        Field("variances", "variances", Tensor("float", "columns statistics")),
        Field("log_link", "log_link", FLAG),
        Field("count_factor", "count_factor", NUMBER, default=1.0),
    ),
    "dates": Record(
        DateBlock,
        Field("columns", "columns", ListOf(COUNT)),
        Field("parts", "parts", ListOf(TEXT)),
        Field("levels", "levels", ListOf(ListOf(INTEGER))),
        Field("has_rare", "has_rare", ListOf(FLAG)),
    ),
    "texts": Record(
        TextBlock,
        Field("terms", "kind", TEXT),
        Field("max_terms", "room", COUNT),
        Field("scale", "scale", NUMBER),
        Field("hashes", "keys", Tensor("index", "terms")),
        Field("idf", "idf", Tensor("float", "terms")),
    ),
}
BLOCK = Extensible("block", _BLOCKS, noun="block", tag_attribute="NAME", registry=lambda: Block.BY_NAME)
_SPARSE_ENCODER = Record(
    SparseEncoder,
    Field("columns", "kept", Tensor("index", "columns")),
    Field("scales", "scales", Tensor("float", "columns")),
)


def encoder_codec() -> OneOf:
    """Return a codec for the encoders of one file. A block that they share is saved once."""
    table = Record(Encoder, Field("blocks", "blocks", ListOf(Shared(BLOCK))))
    return OneOf("kind", {"table": table, "sparse": _SPARSE_ENCODER})

"""Read a file into a grid of cells. Nothing here knows what a column means."""

from thinned.tabular.io.files import Options, TableFile, heading, open_table
from thinned.tabular.io.records import text_of, tidy
from thinned.tabular.io.totals import without_totals

__all__ = ["Options", "TableFile", "heading", "open_table", "text_of", "tidy", "without_totals"]

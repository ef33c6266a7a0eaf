"""From a file to its grid of cells. Nothing here knows what a column means."""

from thinned.tabular.reading.files import Options, Table, open_table, tidy, without_totals
from thinned.tabular.reading.records import text_of

__all__ = ["Options", "Table", "open_table", "text_of", "tidy", "without_totals"]

"""Each kind of column is one class. A new kind needs a module here, and a line below."""

from thinned.tabular.columns.category import Category
from thinned.tabular.columns.date import Date
from thinned.tabular.columns.number import Number
from thinned.tabular.columns.ordered import Ordered
from thinned.tabular.columns.text import Text
from thinned.tabular.columns.unused import Unused

__all__ = ["Category", "Date", "Number", "Ordered", "Text", "Unused"]

"""One class for each kind of column. A new one is a module here, and a line below."""

from thinned.tabular.kinds.category import Category
from thinned.tabular.kinds.date import Date
from thinned.tabular.kinds.number import Number
from thinned.tabular.kinds.ordered import Ordered
from thinned.tabular.kinds.text import Text
from thinned.tabular.kinds.unused import Unused

__all__ = ["Category", "Date", "Number", "Ordered", "Text", "Unused"]

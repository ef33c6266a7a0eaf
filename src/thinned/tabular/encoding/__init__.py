"""An encoder turns columns into a network's inputs. It is a list of blocks, which the columns' kinds name."""

from thinned.tabular.encoding.block import Block, Style
from thinned.tabular.encoding.categories import CategoryBlock
from thinned.tabular.encoding.dates import DateBlock
from thinned.tabular.encoding.encoder import Encoder, Features
from thinned.tabular.encoding.numbers import NumberBlock
from thinned.tabular.encoding.sparse import SparseEncoder
from thinned.tabular.encoding.statistics import StatisticsBlock
from thinned.tabular.encoding.text import TextBlock

__all__ = [
    "Block",
    "CategoryBlock",
    "DateBlock",
    "Encoder",
    "Features",
    "NumberBlock",
    "SparseEncoder",
    "StatisticsBlock",
    "Style",
    "TextBlock",
]

"""How a matrix is cut into blocks, and which of them a task owns.

The cuts follow from the shape alone, so a sum that is split at them has the same bits on any number of
threads. These functions serve the planner, on integers, and the kernels, on the sizes of the present step.
"""

from typing import Any, NamedTuple

from thinned.kernels.host import PANEL
from thinned.kernels.lang.bridge import inline
from thinned.kernels.lang.vectors import maximum, minimum, share

BLOCK = 128  # the most rows, and the most columns, of a block
MAX_GROUPS = 8
_FIELD_BITS = 21
_FIELD = (1 << _FIELD_BITS) - 1


class Grid(NamedTuple):
    """The tasks of a stage. They go down a column first, and each thread gets a run of them."""

    down: int = 1
    across: int = 1
    height: int = 1  # a task's first row is a multiple of this

    @property
    def tasks(self) -> int:
        return self.down * self.across

    @property
    def word(self) -> int:
        """As a kernel's parameter `grid` gets it."""
        return (self.height << _FIELD_BITS | self.across) << _FIELD_BITS | self.down


@inline
def row_blocks(rows: Any) -> Any:
    return maximum((rows + (BLOCK - 1)) // BLOCK, 1)


@inline
def column_blocks(width: Any) -> Any:
    """One, or an even number, so that two threads get equal shares."""
    count = row_blocks(width)
    return count + (count & minimum(count - 1, 1))


@inline
def block_columns(first: Any, last: Any, width: Any) -> tuple[Any, Any]:
    """Where the column blocks from `first` up to `last` start and end. They are cut between panels."""
    count = column_blocks(width)
    return share(first, count, width, PANEL)[0], share(last, count, width, PANEL)[0]


@inline
def groups_of(rows: Any, width: Any) -> Any:
    """Into how many runs of column blocks a sum along a row is split.

    Each run has partial sums to store and to move, so only a very wide matrix gets the most runs.
    With many rows, moving the weights between cores costs less.
    """
    blocks = column_blocks(width)
    tall = row_blocks(rows)
    for_width = minimum(blocks, (1 + blocks // (2 * MAX_GROUPS)) * (MAX_GROUPS // 2))
    return minimum(for_width, maximum(MAX_GROUPS // (tall * tall), 1))


@inline
def share_down(task: Any, grid: Any, count: Any) -> tuple[Any, Any]:
    """The task's share of so many rows."""
    down = grid & _FIELD
    return share(task % down, down, count, grid >> 2 * _FIELD_BITS)  # type: ignore[no-any-return]


@inline
def share_across(task: Any, grid: Any, count: Any) -> tuple[Any, Any]:
    """The task's share of so many column blocks, or groups of them."""
    return share(task // (grid & _FIELD), grid >> _FIELD_BITS & _FIELD, count)  # type: ignore[no-any-return]


@inline
def owned(task: Any, grid: Any, rows: Any, width: Any) -> tuple[Any, Any, Any, Any]:
    """The top, bottom, left and right of the task's part of a matrix."""
    first, last = share_across(task, grid, column_blocks(width))
    return *share_down(task, grid, rows), *block_columns(first, last, width)

"""What a thread passes down a call: its graph, the mode, and whether gradients are wanted."""

import contextlib
import enum
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from thinned.autograd.graph import Graph


class Mode(enum.Enum):
    TRAINING = "training"
    EVALUATION = "evaluation"
    SAMPLING = "sampling"


# Layers ask for these in every call, and Python 3.11 is slow to find them in their class.
TRAINING, EVALUATION, SAMPLING = Mode


class _Context(threading.local):
    graph: Graph | None = None  # where this thread's operations go, until it has run
    mode: Mode | None = None  # None leaves it to each module
    network: Any = None  # the module to which that mode applies
    learner: Any = None  # the optimiser of the `Model.train` that is running
    wants_gradients = True
    rate_factor = 1.0  # on every dropout rate, from a model's schedule
    row_share: float | None = None  # one over the rows that a model trains on
    # By module. These are replaced, never changed.
    mask_controls: Mapping[Any, Any] = {}
    ablations: Mapping[Any, Any] = {}


context = _Context()


class override:
    """Change this thread's context inside a `with` block."""

    def __init__(self, **settings: object) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        self._before = {name: getattr(context, name) for name in self._settings}
        vars(context).update(self._settings)

    def __exit__(self, *_: object) -> None:
        vars(context).update(self._before)


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    """Record no gradients in this thread, inside a `with` block or a decorated function.

    Yields
    ------
    None
        The block runs without gradients.

    Examples
    --------
    >>> x = autograd.create_leaf([1.0], requires_grad=True)
    >>> with autograd.no_grad():
    ...     print((x * 2).requires_grad)
    False
    """
    with override(wants_gradients=False):
        yield


def run_pending() -> None:
    """Run this thread's operations so far."""
    if graph := context.graph:
        graph.run()
        context.graph = None

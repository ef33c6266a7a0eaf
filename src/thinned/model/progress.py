"""How far training has come, and what its run was started with."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from thinned import prng
from thinned.kernels.matrix import Array

_START_ANEW = "or pass epochs= to start a new run from these weights."


@dataclass
class History:
    """The losses of one run of `Model.train`, including the epochs before an interruption.

    Parameters
    ----------
    loss : list of float, default=[]
        The mean training loss over each epoch's batches, with dropout on.
    val_loss : list of float, default=[]
        The validation loss after each epoch, with dropout off.
    best_epoch : int, default=None
        The index of the lowest `val_loss`, or None without validation.

    Examples
    --------
    >>> model = thinned.Model([nn.Linear(4, 1)])
    >>> model.compile(loss="mse")
    >>> rows = np.eye(4), np.ones(4)
    >>> history = model.train(*rows, epochs=3, validation_data=rows)
    >>> len(history.loss), len(history.val_loss), history.best_epoch
    (3, 3, 2)
    """

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    best_epoch: int | None = None

    def add_validation(self, val_loss: float) -> bool:
        """Note an epoch's validation loss, and tell whether it is the lowest so far."""
        self.val_loss.append(val_loss)
        if self.best_epoch is not None:
            lowest = self.val_loss[self.best_epoch]
            if not val_loss < (math.inf if math.isnan(lowest) else lowest):
                return False
        self.best_epoch = len(self.val_loss) - 1
        return True


@dataclass(frozen=True)
class RunArguments:
    """The arguments that a run was started with. Its data is known by checksums, once they are needed."""

    shuffle: bool
    patience: int | None
    validated: bool
    training_checksum: int | None = None
    validation_checksum: int | None = None

    def same_epochs(self, given: "RunArguments") -> bool:
        """Return whether both are known to visit the same rows in the same way."""
        return (
            self.training_checksum is not None
            and self.training_checksum == given.training_checksum
            and self.shuffle == given.shuffle
        )

    def check_same(self, given: "RunArguments") -> None:
        """Refuse to finish this run under other arguments."""
        if self.training_checksum not in (None, given.training_checksum):
            raise ValueError(
                "The interrupted run was started with another X, y or sample_weight. Pass the same data to "
                f"finish it, {_START_ANEW}"
            )
        for name in ("shuffle", "patience"):
            if getattr(given, name) != getattr(self, name):
                raise ValueError(
                    f"The interrupted run was started with {name}={getattr(self, name)}. Leave {name} out to "
                    f"finish it, {_START_ANEW}"
                )
        if not given.validated and self.patience is None:
            return  # no decision hangs on the validation rows
        same_rows = self.validation_checksum in (None, given.validation_checksum)
        if given.validated != self.validated or not same_rows:
            cure = "Pass the same validation_data" if self.validated else "Leave validation_data out"
            raise ValueError(
                f"The interrupted run was started with {'other' if self.validated else 'no'} validation "
                f"rows. {cure} to finish it, {_START_ANEW}"
            )


@dataclass
class Progress:
    """All that an interrupted run needs in order to go on."""

    epochs: int = 0  # whole epochs since `compile`
    steps: int = 0
    goal: int = 0  # the value of `epochs` at which this run ends
    unfinished: bool = False
    rows: int = 0  # in the data
    position: int = 0  # rows done in the epoch under way
    loss_sum: float = 0.0  # of those rows
    shuffled_from: prng.State | None = None  # gives that epoch's order again
    history: History = field(default_factory=History)
    best_weights: Mapping[str, Array] = field(default_factory=dict)
    arguments: RunArguments | None = None  # those of an unfinished run, if they are known

    def begin(self, rows: int, epochs: int, arguments: RunArguments) -> None:
        """Start a new run. It takes over an epoch under way only if that is an epoch of the same data."""
        if not (self.arguments and self.arguments.same_epochs(arguments)):
            self.leave_epoch()
        self.rows = rows
        self.goal = self.epochs + epochs
        self.history = History()
        self.best_weights = {}
        self.arguments = arguments
        self.unfinished = True

    def resume(self, rows: int, arguments: RunArguments) -> None:
        """Take up the unfinished run, or raise ValueError if the arguments are not those that it had."""
        if rows != self.rows:
            raise ValueError(
                f"The interrupted run was started with {self.rows:,} rows, and X has {rows:,}. Pass the same "
                f"data to finish it, {_START_ANEW}"
            )
        if self.arguments:
            self.arguments.check_same(arguments)
        elif self.history.val_loss and bool(self.best_weights) != (arguments.patience is not None):
            raise ValueError(
                "Pass the validation_data and patience that the interrupted run was started with to finish "
                f"it, {_START_ANEW}"
            )
        else:
            self.arguments = arguments

    def leave_epoch(self) -> None:
        self.position = 0
        self.loss_sum = 0.0
        self.shuffled_from = None

    def end_run(self) -> None:
        self.leave_epoch()
        self.history = History()
        self.best_weights = {}
        self.arguments = None
        self.unfinished = False

    def best_weights_fit(self, weights: Mapping[str, Array]) -> bool:
        """False once a layer was replaced by one of another shape."""
        return not self.best_weights or _layout(self.best_weights) == _layout(weights)

    def forget_best(self) -> None:
        """Early stopping starts again from the next epoch."""
        self.best_weights = {}
        self.history = dataclasses.replace(self.history, best_epoch=None)


def _layout(tensors: Mapping[str, Array]) -> dict[str, object]:
    return {name: (x.shape, x.dtype) for name, x in tensors.items()}

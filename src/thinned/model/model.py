"""A network together with its loss, its optimiser and its progress."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from thinned import nn, prng, storage
from thinned.autograd.sparse import SparseRows
from thinned.autograd.variable import Variable
from thinned.model import data, responder, saving
from thinned.model.data import Data
from thinned.model.passes import Learning, Prediction, Scoring, check_all
from thinned.model.progress import History, Progress, RunArguments
from thinned.model.sampling import Sampling
from thinned.model.state import ModelState
from thinned.model.training import Hooks, TrainingRun, is_finite, with_checksums
from thinned.nn import losses
from thinned.nn.control import Address
from thinned.nn.module import Units
from thinned.optim import Optimizer, rules
from thinned.optim.schedules import Schedule
from thinned.settings import count

Inputs = ArrayLike | SparseRows | tuple[ArrayLike, ...]
_Choice = TypeVar("_Choice")


def _named(what: str, name: str, choices: Mapping[str, _Choice]) -> _Choice:
    if name.lower() not in choices:
        raise ValueError(f"Unknown {what} {name!r}. Choose from {', '.join(choices)}.")
    return choices[name.lower()]


class Callback:
    """Subclass it and define any of the methods. They may read and change the model.

    Example:
        >>> class StopAfterTwo(thinned.Callback):
        ...     def on_epoch(self, model, history):
        ...         return len(history.loss) == 2
        >>> model = thinned.Model([nn.Linear(4, 1)])
        >>> model.compile(loss="mse")
        >>> len(model.train(np.eye(4), np.ones(4), callbacks=[StopAfterTwo()]).loss)
        2
    """

    def on_step(self, model: "Model", step: int) -> None:
        """After each step; `step` counts all since `compile`. It costs a return from compiled code."""

    def on_pause(self, model: "Model") -> None:
        """Between steps, about 20 times a second. It costs nothing, but which steps is not fixed."""

    def on_epoch(self, model: "Model", history: History) -> bool | None:
        """After each epoch and its validation. Return True to stop training."""


class Model(ModelState):
    """Layers in a row, with the loop that trains them.

    `train` runs the layers in training mode and the other methods in evaluation mode, whatever the
    layers' own modes are. Any number of threads may predict with one model at once.

    Args:
        layers: A list of modules, or one module.

    Raises:
        TypeError: A layer is no instance of `nn.Module`.

    Example:
        >>> X = np.eye(4)
        >>> y = np.array([0, 0, 1, 1])
        >>> model = thinned.Model([nn.Linear(4, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 2)])
        >>> model.compile("adam", "cross_entropy", lr=0.01)
        >>> history = model.train(X, y, epochs=50)
        >>> model.predict(X).argmax(axis=1)
        array([0, 0, 1, 1])
        >>> model.sample(X, n_samples=10).shape
        (10, 4, 2)
    """

    def __init__(self, layers: Iterable[nn.Module] | nn.Module = ()) -> None:
        super().__init__(layers)
        self._known_files: dict[str, str] = {}  # where the run stood in each file that it wrote or came from
        self._start()

    def _start(self) -> None:
        """Set what belongs to this process, and so is left out of a pickle."""
        self._turns = {}
        self._run: TrainingRun | None = None
        self._responders = responder.Responders()

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_turns", "_run", "_responders")
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._start()

    def compile(
        self,
        optimizer: str | Optimizer = "adam",
        loss: str | nn.Loss | Callable[[Any, Any], Variable] = "cross_entropy",
        lr: float | None = None,
        epochs: int = 10,
        batch_size: int = 128,
        schedule: Schedule | None = None,
        dropout_schedule: Schedule | None = None,
        **optimizer_options: Any,
    ) -> None:
        """Choose how to train. It keeps the weights, and starts the count of epochs again.

        Args:
            optimizer: "sgd", "adam", "adamw", "rmsprop" or "adagrad", or an instance.
            loss: "cross_entropy", "binary_cross_entropy", "mse", "mae", "huber", "poisson", "gamma",
                "tweedie" or "gaussian"; an instance; or your `function(output, target)`, which gives a
                Variable with a loss for each row.
            lr: The learning rate of an optimiser that is chosen by name.
            epochs: What `train` takes by default.
            batch_size: The rows in a step.
            schedule: Maps the epochs done to a factor on the learning rate, before each step.
            dropout_schedule: Does so for every fixed dropout rate, before each epoch.
            **optimizer_options: For an optimiser by name, such as `weight_decay`, `max_norm` and `clip_norm`.

        Raises:
            ValueError: A name is unknown, a setting is out of range, or the last layer does what the loss
                does itself.
            TypeError: An argument is of another kind.
        """
        epochs = count("epochs", epochs, 0)
        batch_size = count("batch_size", batch_size)
        loss = _named("loss", loss, losses.BY_NAME)() if isinstance(loss, str) else loss
        if (
            isinstance(loss, type)
            or not callable(loss)
            or not all(s is None or callable(s) for s in (schedule, dropout_schedule))
        ):
            raise TypeError(
                "loss must be a name, an instance or a function, and schedule an instance or a function."
            )
        self._check_last_layer(loss)
        options = optimizer_options if lr is None else {"lr": lr, **optimizer_options}
        trains_all = isinstance(optimizer, str)
        if isinstance(optimizer, str):
            optimizer = _named("optimizer", optimizer, rules.BY_NAME)(self.network.leaves(), **options)
        elif not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be a name or an instance of optim.Optimizer, got {optimizer!r}.")
        elif type(optimizer).step is not Optimizer.step:
            raise TypeError(
                "Model does not call an optimiser's own step(). Use a Callback, or your own loop."
            )
        elif options:
            raise ValueError(
                f"Give {', '.join(options)} to the optimiser itself, or choose the optimiser by name."
            )
        elif set(optimizer.leaves).isdisjoint(self.network.leaves()):
            raise ValueError(
                "The optimiser has none of this model's parameters. Build it from model.parameters()."
            )
        self.optimizer = optimizer
        self.trains_all = trains_all
        ours = isinstance(loss, nn.Loss) and type(loss).__call__ is nn.Loss.__call__
        self.loss = loss if ours else losses.FunctionLoss(loss)  # type: ignore[assignment]
        self.epochs = epochs
        self.batch_size = batch_size
        self.schedule = schedule
        self.dropout_schedule = dropout_schedule
        self.progress = Progress()

    def _check_last_layer(self, loss: object) -> None:
        last = [self.network, *(x for x in self.network.flat() if type(x) is not nn.Identity)][-1]
        for kind, squash in ((nn.CrossEntropyLoss, nn.Softmax), (nn.BCEWithLogitsLoss, nn.Sigmoid)):
            if isinstance(loss, kind) and isinstance(last, squash):
                raise ValueError(
                    f"{kind.__name__} takes logits and applies {squash.__name__} itself. "
                    f"Remove the last {squash.__name__} layer."
                )

    def _compiled(self) -> tuple[nn.Loss, Optimizer]:
        if self.loss is None or self.optimizer is None:
            raise ValueError(
                "This model has no loss and optimiser yet. Call compile() after its last add_layer()."
            )
        self.adopt_new_layers()
        if not any(leaf.requires_grad for leaf in self.optimizer.leaves):
            raise ValueError(
                "Every parameter is frozen, so there is nothing to train. Set requires_grad on some."
            )
        return self.loss, self.optimizer

    def train(
        self,
        X: Inputs,
        y: Inputs,
        *,
        epochs: int | None = None,
        shuffle: bool | None = None,
        validation_data: tuple[Inputs, ...] | None = None,
        sample_weight: ArrayLike | None = None,
        patience: int | None = None,
        monitor: Callable[["Model"], float] | None = None,
        callbacks: Iterable[Callback] = (),
        checkpoint: str | os.PathLike[str] | None = None,
        verbose: bool | None = None,
    ) -> History:
        """Train, and give the run's `History`. An interrupted run keeps its `shuffle` and `patience`.

        Args:
            X: (rows, columns), dense or sparse. A tuple of arrays is several inputs.
            y: (rows,) or (rows, k), as the loss says. For a loss of your own it may be a tuple too.
            epochs: How many more. By default the compiled number, or the rest of an interrupted run.
            shuffle: Rows are shuffled unless it is False.
            validation_data: `(X, y)` or `(X, y, sample_weight)`.
            sample_weight: (rows,). The weights count relative to their mean.
            patience: Stop after so many epochs without a lower validation loss, and end on the weights that
                had the lowest.
            monitor: `monitor(model)` gives a number to take the place of that loss. Lower is better.
            callbacks: Instances of `Callback`.
            checkpoint: Where to save after each epoch or minute, on Ctrl-C and on SIGTERM.
            verbose: None shows a bar on a terminal only.

        Raises:
            ValueError: The model is not compiled, or the data does not suit it or the interrupted run.
            DivergenceError: The loss or the weights stopped being finite.
            FileExistsError: Another unfinished run lies at `checkpoint`.
            RuntimeError: The model is already training.
        """
        loss, optimizer = self._compiled()
        training = data.labelled(X, y, sample_weight, loss)
        check_all(training)
        validation = None if validation_data is None else data.validation(validation_data, training, loss)
        if patience is not None and validation is None and monitor is None:
            raise ValueError("Early stopping needs rows to watch. Pass validation_data=(X, y) with patience.")
        callbacks = list(callbacks)
        if not all(isinstance(callback, Callback) for callback in callbacks):
            raise TypeError("Each callback must be an instance of a subclass of thinned.Callback.")
        turns = self.turns
        if not turns.training.acquire(blocking=False):
            raise RuntimeError("This model is already training. Give each thread a model of its own.")
        try:
            if checkpoint is not None:
                saving.check_replaceable(checkpoint, self._known_files.values())
            optimizer.refresh()
            learning = Learning(self.network, training, loss, optimizer, count("batch_size", self.batch_size))
            # Refuse wrong shapes and labels before anything changes.
            if learning.record() and validation and learning.outputs:
                loss.check(validation.targets[0], learning.outputs)
            with turns.take():
                arguments = self._begin(training, validation, epochs, shuffle, patience, monitor is not None)
                if arguments:  # before another thread can save, which needs the run's generator and data
                    hooks = self._hooks(callbacks, monitor, checkpoint)
                    self._run = TrainingRun(self, learning, validation, arguments, hooks)
            if self._run is None:
                if checkpoint is not None and is_finite(self, optimizer):
                    self.save(checkpoint)
                return History()
            return self._run.to_the_end(verbose)
        finally:
            self._run = None
            turns.training.release()

    def _hooks(
        self,
        callbacks: list[Callback],
        monitor: Callable[["Model"], float] | None,
        checkpoint: str | os.PathLike[str] | None,
    ) -> Hooks:
        watchers = [callback for callback in callbacks if type(callback).on_step is not Callback.on_step]
        return Hooks(
            on_step=[functools.partial(callback.on_step, self) for callback in watchers],
            on_pause=[functools.partial(callback.on_pause, self) for callback in callbacks],
            on_epoch=[functools.partial(callback.on_epoch, self) for callback in callbacks],
            monitor=None if monitor is None else functools.partial(monitor, self),
            save=None if checkpoint is None else functools.partial(self.save, checkpoint),
        )

    def _begin(
        self,
        training: Data,
        validation: Data | None,
        epochs: int | None,
        shuffle: bool | None,
        patience: int | None,
        is_monitored: bool,
    ) -> RunArguments | None:
        """Take up the unfinished run or start a new one, and give its arguments. No epochs make no run."""
        progress = self.progress
        resuming = epochs is None and progress.unfinished
        usual = (resuming and progress.arguments) or RunArguments(
            shuffle=True, patience=None, validated=False
        )
        arguments = RunArguments(
            shuffle=usual.shuffle if shuffle is None else bool(shuffle),
            patience=usual.patience if patience is None else count("patience", patience),
            validated=validation is not None or is_monitored,
        )
        if resuming:
            progress.resume(training.rows, with_checksums(arguments, training, validation))
            return progress.arguments
        epochs = count("epochs", self.epochs if epochs is None else epochs, 0)
        if not epochs:
            return None
        if progress.position:  # only the same data may take over the epoch under way
            arguments = with_checksums(arguments, training, validation)
        progress.begin(training.rows, epochs, arguments)
        return arguments

    def evaluate(self, X: Inputs, y: Inputs, sample_weight: ArrayLike | None = None) -> float:
        """The mean loss, with dropout off.

        Args:
            X, y, sample_weight: As for `train`.

        Raises:
            ValueError: The model is not compiled, or the data does not suit it.
        """
        return self.evaluator(X, y, sample_weight)()

    def evaluator(self, X: Inputs, y: Inputs, sample_weight: ArrayLike | None = None) -> Callable[[], float]:
        """`evaluate` on those rows as a function, which checks and plans once however often it is called."""
        loss = self.loss or self._compiled()[0]
        return Scoring(self.network, data.labelled(X, y, sample_weight, loss), loss).mean

    def predict(self, X: Inputs) -> Any:
        """The last layer's output, or its tuple of them, with dropout off.

        A row's result does not depend on the others.

        Args:
            X: (rows, columns), dense or sparse, or a tuple of inputs.

        Returns:
            Float32 of (rows, outputs).

        Raises:
            ValueError: X has another width than the first layer, or holds NaN or infinity.
        """
        given = data.inputs(X)
        if len(given) == 1 and len(given[0].shape) == 2:
            outputs = self._responders.predict(self.network, given[0], responder.shape_of(given[0]))
            if outputs is not None:
                return outputs
        return Prediction(self.network, Data(given)).predict()

    def sample(self, X: Inputs, n_samples: int = 100, seed: int | None = 0) -> Any:
        """Monte Carlo dropout: the outputs of many sub-networks.

        Batch normalisation is frozen, and the thread's generator is not used.

        Args:
            X: As for `predict`.
            n_samples: The number of sub-networks.
            seed: Fixes the sub-networks, which all rows share. None takes new ones.

        Returns:
            Float32 of (n_samples, rows, outputs), or a tuple of them for several outputs.

        Raises:
            ValueError: The model has no dropout, or as for `predict`.
        """
        return Sampling(self.network, Data(data.inputs(X))).stacked(n_samples, seed)

    def sample_moments(self, X: Inputs, n_samples: int = 100, seed: int | None = 0) -> tuple[Any, Any]:
        """The mean and the standard deviation of `sample`, without keeping the samples.

        Args:
            X, n_samples, seed: As for `sample`.

        Returns:
            Two arrays of (rows, outputs).
        """
        return Sampling(self.network, Data(data.inputs(X))).moments(n_samples, seed)

    def ablate(
        self, layer: Address, units: Units | None = None, weights: ArrayLike | None = None
    ) -> AbstractContextManager[None]:
        """Switch off a layer, some of its units or some of its weights in a `with` block. See `nn.ablate`."""
        return nn.ablate(self.network, layer, units, weights)

    def save(self, path: str | os.PathLike[str], weights_only: bool = False) -> None:
        """Write a safetensors file for `thinned.load`. During training it holds the state between steps.

        Args:
            path: The file. One that is there is replaced at once, or not at all.
            weights_only: Leave out the state of training.

        Raises:
            ValueError: `load` would refuse this state. Nothing is written.
            RuntimeError: It is called from inside a step.
        """
        with self.turns.take():
            run = self._run
            if run:
                run.remember_data()
            with prng.using(run.generator if run else prng.generator()):
                tensors, description = saving.pack(self, weights_only)
            storage.write(path, tensors, description)
            self.note_file(path, description)

    def note_file(self, path: str | os.PathLike[str], description: saving.Description) -> None:
        """The file holds a state of this very model, so a checkpoint may replace it."""
        self._known_files[os.path.realpath(path)] = saving.place_in_run(description)

    def summary(self) -> str:
        """A table of the layers and their parameters, to print."""
        rows = [
            (f"{k}  {' '.join(repr(layer).split())}", layer.num_parameters())
            for k, layer in enumerate(self.layers)
        ]
        rows.append(("Parameters in all", self.num_parameters()))
        width = max(len(text) for text, _ in rows)
        return "\n".join(f"{text:<{width}}  {number:>11,}" for text, number in rows)

    def __repr__(self) -> str:
        return "Model" + repr(self.network).removeprefix("Sequential")

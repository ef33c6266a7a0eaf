"""A network together with its loss, its optimiser and its progress."""

import functools
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from numpy.typing import ArrayLike

from thinned import nn, prng
from thinned.autograd.sparse import SparseRows
from thinned.autograd.table import TableRows
from thinned.autograd.variable import Variable
from thinned.model import choices, data, responder, saving
from thinned.model.data import Data
from thinned.model.descriptions import Description
from thinned.model.passes import Learning, Prediction, Scoring, check_all
from thinned.model.progress import History, Progress
from thinned.model.sampling import Sampling
from thinned.model.state import ModelState
from thinned.model.training import Hooks, TrainingRun, begin_run, is_finite
from thinned.nn.control import Address
from thinned.nn.module import Units
from thinned.optim import Optimizer
from thinned.optim.schedules import Schedule
from thinned.serialization import container
from thinned.settings import count

Inputs = ArrayLike | SparseRows | TableRows | tuple[ArrayLike, ...]


class Callback:
    """The base class for hooks into `Model.train`.

    Subclass it and define any of the methods. They may read and change the model.

    Examples
    --------
    >>> class StopAfterTwo(thinned.Callback):
    ...     def on_epoch(self, model, history):
    ...         return len(history.loss) == 2
    >>> model = thinned.Model([nn.Linear(4, 1)])
    >>> model.compile(loss="mse")
    >>> len(model.train(np.eye(4), np.ones(4), callbacks=[StopAfterTwo()]).loss)
    2
    """

    def on_step(self, model: "Model", step: int) -> None:
        """Run after each step. Defining it costs a return from compiled code at every step.

        Parameters
        ----------
        model : Model
            The model that is being trained.
        step : int
            The number of steps since `compile`.
        """

    def on_pause(self, model: "Model") -> None:
        """Run between steps, about 20 times a second. It costs nothing, but the steps are not fixed.

        Parameters
        ----------
        model : Model
            The model that is being trained.
        """

    def on_epoch(self, model: "Model", history: History) -> bool | None:
        """Run after each epoch and its validation.

        Parameters
        ----------
        model : Model
            The model that is being trained.
        history : History
            The losses of this run so far.

        Returns
        -------
        bool or None
            True stops the training.
        """


class Model(ModelState):
    """A sequence of layers, with the loop that trains them.

    `train` runs the layers in training mode and the other methods in evaluation mode, whatever the
    layers' own modes are. Any number of threads may predict with one model at once.

    Parameters
    ----------
    layers : iterable of Module or Module, default=()
        The modules in the order in which they run, or one module.

    Attributes
    ----------
    optimizer : Optimizer or None
        The optimiser from `compile`. It is None while the model is not compiled.
    loss : Loss or None
        The loss from `compile`.
    epochs : int
        The number of epochs that `train` runs by default.
    batch_size : int
        The number of samples in a step.
    schedule : callable or None
        The learning rate schedule from `compile`.
    dropout_schedule : callable or None
        The dropout schedule from `compile`.
    consistency : float
        The weight of the disagreement between two passes, from `compile`. It can be set between steps.
    layers : list of Module
        The layers, in the order in which they run.
    network : Sequential
        The layers as one module.

    Raises
    ------
    TypeError
        A layer is not an instance of `nn.Module`.

    Examples
    --------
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
        local = "_turns", "_run", "_responders"
        return {name: value for name, value in vars(self).items() if name not in local}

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
        consistency: float = 0.0,
        **optimizer_options: Any,
    ) -> None:
        """Choose how to train. It keeps the weights, and starts the count of epochs again.

        Parameters
        ----------
        optimizer : str or Optimizer, default="adam"
            One of "sgd", "adam", "adamw", "rmsprop" and "adagrad"; the name of your own subclass of
            `Optimizer`; or an instance.
        loss : str, Loss or callable, default="cross_entropy"
            One of "cross_entropy", "binary_cross_entropy", "mse", "mae", "huber", "poisson", "gamma",
            "tweedie" and "gaussian"; an instance; or your `function(output, target)`, which returns a
            Variable with a loss for each row. With `function.pure = True` it gets the target as a Variable,
            and is not called at every step.
        lr : float, default=None
            The learning rate of an optimiser that is chosen by name. None takes that optimiser's default.
        epochs : int, default=10
            The number of epochs that `train` runs by default.
        batch_size : int, default=128
            The number of samples in a step.
        schedule : callable, default=None
            A function from the epochs done to a factor on the learning rate. It applies before each step.
        dropout_schedule : callable, default=None
            A function from the epochs done to a factor on every fixed dropout rate. It applies before each
            epoch.
        consistency : float, default=0.0
            Above 0, each batch runs twice with different masks (R-Drop, Liang et al. 2021). The training loss
            is the mean of the two, plus this weight times their disagreement: half the sum of the two KL
            divergences for classes, and the squared difference for numbers. It needs a built-in loss.
        **optimizer_options : dict
            The settings of an optimiser that is chosen by name, such as `weight_decay`, `max_norm` and
            `clip_norm`.

        Raises
        ------
        ValueError
            A name is unknown, a setting is out of range, the last layer does what the loss does itself, or
            `consistency` is given with a loss of your own or without dropout.
        TypeError
            An argument is of another kind.
        """
        epochs = count("epochs", epochs, 0)
        batch_size = count("batch_size", batch_size)
        if not all(each is None or callable(each) for each in (schedule, dropout_schedule)):
            raise TypeError("A schedule must be an instance, such as optim.Cosine(10), or a function.")
        chosen_loss = choices.loss_for(self.network, loss)
        consistency = choices.consistency_for(chosen_loss, consistency)
        if consistency:
            choices.check_has_noise(self.network)
        options = optimizer_options if lr is None else {"lr": lr, **optimizer_options}
        self.optimizer = choices.optimizer_for(self.network, optimizer, options)
        self.trains_all = isinstance(optimizer, str)
        self.loss = chosen_loss
        self.epochs = epochs
        self.batch_size = batch_size
        self.schedule = schedule
        self.dropout_schedule = dropout_schedule
        self.consistency = consistency
        self.progress = Progress()

    def _compiled(self) -> tuple[nn.Loss, Optimizer]:
        if self.loss is None or self.optimizer is None:
            raise ValueError("This model is not compiled. Call compile() after its last add_layer().")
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
        """Train the model. An interrupted run keeps its `shuffle` and `patience`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features), or tuple
            The training samples. A dense array may have more axes, and a tuple holds several inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets, in the form that the loss takes. For a loss of your own they may be a tuple.
        epochs : int, default=None
            The number of further epochs. None takes the compiled number, or the rest of an interrupted run.
        shuffle : bool, default=None
            Whether to shuffle the samples in each epoch. They are shuffled unless it is False.
        validation_data : tuple, default=None
            The validation set, as `(X, y)` or `(X, y, sample_weight)`.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample, which counts relative to the mean weight. None weights all equally.
        patience : int, default=None
            Training stops after this many epochs without a lower validation loss, and ends on the weights
            that had the lowest. None turns early stopping off.
        monitor : callable, default=None
            `monitor(model)` returns a number that takes the place of the validation loss. Lower is better.
        callbacks : iterable of Callback, default=()
            The hooks to call during training.
        checkpoint : str or path-like, default=None
            The file to save to after each epoch or minute, on Ctrl-C and on SIGTERM.
        verbose : bool, default=None
            Whether to show a progress bar. None shows one on a terminal only.

        Returns
        -------
        History
            The losses of the run's epochs.

        Raises
        ------
        ValueError
            The model is not compiled, or the data does not suit it or the interrupted run.
        DivergenceError
            The loss or the weights stopped being finite.
        FileExistsError
            Another unfinished run lies at `checkpoint`.
        RuntimeError
            The model is already training.
        """
        loss, optimizer = self._compiled()
        training = data.labelled(X, y, sample_weight, loss)
        check_all(training)
        validation = None if validation_data is None else data.validation(validation_data, training, loss)
        if patience is not None and validation is None and monitor is None:
            raise ValueError("patience needs a validation loss. Pass validation_data=(X, y), or monitor.")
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
            batch_size = count("batch_size", self.batch_size)
            consistency = choices.consistency_for(loss, self.consistency)
            learning = Learning(self.network, training, loss, optimizer, batch_size, consistency)
            # Refuse wrong shapes and labels before anything changes.
            if learning.record() and validation and learning.outputs:
                loss.check(validation.targets[0], learning.outputs)
            with turns.take():
                is_monitored = monitor is not None
                arguments = begin_run(self, training, validation, epochs, shuffle, patience, is_monitored)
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
        def defined(name: str) -> list[Callable[..., Any]]:
            methods = [getattr(callback, name) for callback in callbacks]
            default = getattr(Callback, name)
            return [functools.partial(x, self) for x in methods if getattr(x, "__func__", x) is not default]

        return Hooks(
            on_step=defined("on_step"),
            on_pause=defined("on_pause"),
            on_epoch=defined("on_epoch"),
            monitor=None if monitor is None else functools.partial(monitor, self),
            save=None if checkpoint is None else functools.partial(self.save, checkpoint),
        )

    def evaluate(self, X: Inputs, y: Inputs, sample_weight: ArrayLike | None = None) -> float:
        """Compute the mean loss, with dropout off.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features), or tuple
            The input samples. A dense array may have more axes, and a tuple holds several inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets, in the form that the loss takes. For a loss of your own they may be a tuple.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample, which counts relative to the mean weight. None weights all equally.

        Returns
        -------
        float
            The weighted mean of the samples' losses.

        Raises
        ------
        ValueError
            The model is not compiled, or the data does not suit it.
        """
        return self.evaluator(X, y, sample_weight)()

    def evaluator(self, X: Inputs, y: Inputs, sample_weight: ArrayLike | None = None) -> Callable[[], float]:
        """Prepare `evaluate` for repeated calls on the same data, which is checked and planned once.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features), or tuple
            The input samples. A dense array may have more axes, and a tuple holds several inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets, in the form that the loss takes. For a loss of your own they may be a tuple.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample, which counts relative to the mean weight. None weights all equally.

        Returns
        -------
        callable
            A function without arguments that returns the mean loss at the model's current weights.
        """
        loss = self.loss or self._compiled()[0]
        return Scoring(self.network, data.labelled(X, y, sample_weight, loss), loss).mean

    def predict(self, X: Inputs) -> Any:
        """Compute the last layer's output, with dropout off.

        A row's result does not depend on the others.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features), or tuple
            The input samples. A dense array may have more axes, and a tuple holds several inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs), or tuple of ndarray
            The float32 output, or a tuple of them if the last layer returns a tuple.

        Raises
        ------
        ValueError
            X has another width than the first layer, or holds NaN or infinity.
        """
        given = data.inputs(X)
        if len(given) == 1 and len(given[0].shape) == 2:
            outputs = self._responders.predict(self.network, given[0], responder.shape_of(given[0]))
            if outputs is not None:
                return outputs
        return Prediction(self.network, Data(given)).predict()

    def sample(self, X: Inputs, n_samples: int = 100, seed: int | None = 0) -> Any:
        """Compute the outputs of many sub-networks, which is Monte Carlo dropout.

        Batch normalisation is frozen, and the thread's generator is not used.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_rows, n_features), or tuple
            The input rows, as for `predict`.
        n_samples : int, default=100
            The number of sub-networks.
        seed : int or None, default=0
            The seed that fixes the sub-networks, which all rows share. None draws new ones.

        Returns
        -------
        ndarray of shape (n_samples, n_rows, n_outputs), or tuple of ndarray
            The float32 output of each sub-network, or a tuple of them for several outputs.

        Raises
        ------
        ValueError
            The model has no dropout, or `predict` would refuse X.
        """
        return Sampling(self.network, Data(data.inputs(X))).stacked(n_samples, seed)

    def sample_moments(self, X: Inputs, n_samples: int = 100, seed: int | None = 0) -> tuple[Any, Any]:
        """Compute the mean and the standard deviation of `sample`, without keeping the samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_rows, n_features), or tuple
            The input rows, as for `predict`.
        n_samples : int, default=100
            The number of sub-networks to sample.
        seed : int or None, default=0
            The seed that fixes the sub-networks, which all rows share. None draws new ones.

        Returns
        -------
        mean : ndarray of shape (n_rows, n_outputs)
            The mean over the sub-networks.
        std : ndarray of shape (n_rows, n_outputs)
            The standard deviation over the sub-networks.
        """
        return Sampling(self.network, Data(data.inputs(X))).moments(n_samples, seed)

    def ablate(
        self, layer: Address, units: Units | None = None, weights: ArrayLike | None = None
    ) -> AbstractContextManager[None]:
        """Switch off a layer, some of its units or some of its weights in a `with` block. See `nn.ablate`.

        Parameters
        ----------
        layer : int, str or Module
            The layer, as an index, a dotted name as in `state_dict`, or the module itself.
        units : int, slice or array-like, default=None
            The layer's outputs that become 0. In a `Sequential` they are also 0 after the activation that
            follows.
        weights : array-like, default=None
            The weights of a `Linear` that become 0, as (output, input) pairs or as a boolean mask of shape
            (n_out, n_in).

        Returns
        -------
        context manager
            The ablation holds inside its `with` block.
        """
        return nn.ablate(self.network, layer, units, weights)

    def save(self, path: str | os.PathLike[str], weights_only: bool = False) -> None:
        """Write a safetensors file for `thinned.load`. During training it holds the state between steps.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced atomically.
        weights_only : bool, default=False
            Whether to leave out the state of training.

        Raises
        ------
        ValueError
            `load` would refuse this state. Nothing is written.
        RuntimeError
            It is called from inside a step.
        """
        with self.turns.take():
            run = self._run
            if run:
                run.remember_data()
            with prng.using(run.generator if run else prng.generator()):
                tensors, description = saving.pack(self, weights_only)
            container.write(path, tensors, description)
            self.note_file(path, description)

    def note_file(self, path: str | os.PathLike[str], description: Description) -> None:
        """Note that the file holds a state of this model, so that a checkpoint may replace it."""
        self._known_files[os.path.realpath(path)] = saving.place_in_run(description)

    def summary(self) -> str:
        """Describe the layers and their parameters.

        Returns
        -------
        str
            A table to print.
        """
        rows = [
            (f"{k}  {' '.join(repr(layer).split())}", layer.num_parameters())
            for k, layer in enumerate(self.layers)
        ]
        rows.append(("Parameters in all", self.num_parameters()))
        width = max(len(text) for text, _ in rows)
        return "\n".join(f"{text:<{width}}  {number:>11,}" for text, number in rows)

    def __repr__(self) -> str:
        return "Model" + repr(self.network).removeprefix("Sequential")

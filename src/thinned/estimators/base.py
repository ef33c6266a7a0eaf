"""The scikit-learn interface that the classifier and the regressor share."""

import contextlib
import copy
import dataclasses
import os
import secrets
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from thinned.estimators import inputs, saving
from thinned.estimators.attributes import FittedAttributes
from thinned.estimators.ensemble import Ensemble
from thinned.estimators.fitted import Fitted
from thinned.estimators.fitting import calibration, incremental, monotonic, pipeline, scoring
from thinned.estimators.fitting.problem import Problem
from thinned.estimators.fitting.recent import Recent, if_few
from thinned.estimators.fitting.recipes import is_auto
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.fitting.training import Scorer
from thinned.estimators.fitting.workers import using_threads, worker_pool
from thinned.estimators.inputs import Labelled
from thinned.estimators.inspection import attribution
from thinned.estimators.inspection import background as references
from thinned.estimators.predictor import map_blocks
from thinned.estimators.targets import Task
from thinned.estimators.uncertainty import outliers
from thinned.kernels.matrix import Array
from thinned.serialization import container
from thinned.tabular.parsed import Values

_READ_CELLS = 1 << 18  # So many cells of a table are parsed at a time.


def seed_of(random_state: Any) -> int:
    """Return the seed of a fit."""
    if random_state is None:  # NumPy's global generator is the same in forked workers
        return secrets.randbits(31)
    return int(check_random_state(random_state).randint(2**31))


class DropoutEstimator(FittedAttributes):
    """The base class reads the user's arguments, and leaves the fit itself to `fitting/pipeline.py`."""

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, which is all that scikit-learn lets it do."""
        self.__dict__.update(
            {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        )

    def _new_task(self, data: Labelled, table: Values, classes: Array | None) -> Task:
        raise NotImplementedError

    def _updated_task(self, task: Task) -> Task:
        """Return the task under the current parameters, for further training."""
        raise NotImplementedError

    def _training_weights(self, task: Task, data: Labelled, table: Values) -> Array | None:
        return data.weights

    def _outliers(self, y: Array, table: Values) -> Array:
        """Return a mask of the rows that `fit` leaves out of training."""
        return np.zeros(len(y), bool)

    def __getstate__(self) -> dict[str, Any]:
        return saving.pickled(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(saving.unpickled(state, type(self)))

    def __copy__(self) -> Self:
        """A shallow copy shares `fitted_`, and so need not go through a pickle's state."""
        twin: Self = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _start(self, data: Labelled, classes: Array | None) -> tuple[Fitted, Values]:
        """Learn the schema and the task. Return a result without networks, and the parsed table."""
        self.__dict__.pop("source_", None)  # It tells how an earlier fit read its file.
        schema, table = inputs.learned(data.X, self.reading)
        task = self._new_task(data, table, classes)
        saving.check_storable(schema, task)
        return Fitted(schema, self.n_features_in_, Ensemble(task, []), seed_of(self.random_state)), table

    def _read(self, fitted: Fitted, X: Any, styles: dict[Any, Any] | None = None) -> Values:
        return inputs.read(fitted.schema, fitted.columns, X, self.reading, styles)

    def _parameters(self, start: Fitted) -> dict[str, Any]:
        """Return the parameters for the recipes, which take `monotonic_cst` as their `directions`."""
        parameters = saving.built_in_parameters(self)
        names = getattr(self, "feature_names_in_", None)
        return {**parameters, "directions": monotonic.resolved(parameters, start, names)}

    def _rows(self, task: Task, data: Labelled, table: Values) -> Rows:
        return Rows(table, task.targets(data.y), self._training_weights(task, data, table))

    def _scorer(self, start: Fitted, data: Labelled, first_row: int = 0) -> Scorer | None:
        """`data` holds the trainer's rows from `first_row` on."""
        if self.scoring == "loss":
            return None
        # The scorer may travel to a worker, where a function for the progress cannot follow it.
        template = copy.copy(self)
        template.verbose = False
        score = scoring.scorer_of(template)

        def scorer(ensemble: Ensemble, rows: Array) -> float:
            alone = copy.copy(template)
            alone.fitted_ = dataclasses.replace(start, ensemble=ensemble)
            return score(alone, data.take(rows - first_row))

        return scorer

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn how to read X, train the networks and calibrate them.

        Duplicate rows are held out together. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The training rows. A pandas, polars or Arrow frame may hold text, dates and missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The relative weight of each row. A row of weight 0 takes no part.
        groups : array-like of shape (n_samples,), default=None
            The group of each row. The rows of a group are held out together.
        times : array-like of shape (n_samples,), default=None
            A number or a date for each row. Later rows are held out, and the final networks learn from all.
        X_val : {array-like, sparse matrix, dataframe}, default=None
            Validation rows, which stop and calibrate the networks. Every network then trains on all of X.
        y_val : array-like, default=None
            The targets of the validation rows.
        sample_weight_val : array-like, default=None
            The weights of the validation rows.

        Returns
        -------
        self
            The estimator itself.

        Raises
        ------
        ValueError
            The data or a parameter is invalid, or the arguments ask for two ways of holding rows out.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Pass both or neither.")
        if X_val is not None and not (groups is None and times is None and self.cv is None):
            raise ValueError(
                "X_val is the validation set, so groups, times and cv would do nothing. "
                "Leave out either those or X_val."
            )
        if times is not None and not (groups is None and self.cv is None):
            raise ValueError(
                "times decides which rows are held out, so groups and cv would do nothing. "
                "Leave out either those or times."
            )
        work = copy.copy(self)  # The estimator itself changes only once the fit has succeeded.
        given = inputs.labelled(work, X, y, sample_weight, reset=not self._is_warm)
        validation = None
        if X_val is not None:
            validation = inputs.labelled(work, X_val, y_val, sample_weight_val).without_weightless()
        problem, outlier_rows = work._problem(given, validation, groups, times)
        if problem.start.schema and not self._is_warm:
            problem.start.schema.check_usable(may_be_constant=True)
        with worker_pool(self.n_jobs, self.verbose) as pool, using_threads(self.n_jobs):
            fitted = pipeline.fit(problem, pool)
        fitted = dataclasses.replace(fitted, outlier_rows=outlier_rows)
        work.fitted_ = fitted.with_rows(given.counted(), len(given.y))
        self.__dict__ = work.__dict__
        return self

    @property
    def _is_warm(self) -> bool:
        return bool(self.warm_start) and self.__sklearn_is_fitted__()

    def _problem(
        self, given: Labelled, validation: Labelled | None, groups: Any, times: Any
    ) -> tuple[Problem, list[int]]:
        """Read the arguments of `fit` for the pipeline. Also give the indices of the outliers in y."""
        data = given.without_weightless()
        if self._is_warm:
            start = self.fitted_
            table = self._read(start, data.X)
        else:
            start, table = self._start(data, given.y)
        task = self._updated_task(start.ensemble.task)
        training = self._rows(task, data, table)
        if validation is None:
            rows = training
            y = data.y
            scorer = self._scorer(start, data)
        else:
            rows = training.followed_by(self._rows(task, validation, self._read(start, validation.X)))
            y = np.concatenate([part.reshape(len(part), -1) for part in (data.y, validation.y)])
            scorer = self._scorer(start, validation, first_row=len(data.y))
        # An outlier gets no weight, so it trains nothing. It still counts as a miss in the calibration.
        is_outlier = self._outliers(y, rows.values)
        outliers.warn_of(y[is_outlier])
        is_training_outlier = is_outlier[: len(data.y)]
        problem = Problem(
            parameters=self._parameters(start),
            start=start,
            task=task.having_seen(data.y[~is_training_outlier]),
            given=given,
            training=training,
            rows=rows.without(is_outlier),
            groups=groups,
            times=times,
            scorer=scorer,
        )
        return problem, given.counted()[is_training_outlier].tolist()

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Array | None = None) -> Self:
        work = copy.copy(self)
        is_first = not self.__sklearn_is_fitted__()
        data = inputs.labelled(work, X, y, sample_weight, reset=is_first).without_weightless()
        if is_first and is_auto(self.dropout):
            raise ValueError(
                'dropout="auto" needs held-out rows, and partial_fit holds none out. Give a rate, or use fit.'
            )
        before = None if is_first else self.fitted_.recent
        few_rows = 0 if is_first else self.fitted_.few_rows
        # A file holds no rows, so one that was saved before it had scales takes them from the next rows.
        needs_scales = is_first or few_rows > 0
        recent = before.followed_by(data) if before else Recent.of(data, classes, needs_scales)
        if recent and recent.calls_for_new_start:
            fitted = work._after_batches(
                *work._start(recent.data, recent.classes), recent.data, recent.batches
            )
        elif is_first or (needs_scales and not recent):
            fitted = work._after_batches(*work._start(data, classes), data, [np.arange(len(data.y))])
        else:
            shown = recent.data if recent else data
            start = self.fitted_.extended(shown.X, self.reading)
            latest = np.arange(len(shown.y) - len(data.y), len(shown.y))
            fitted = work._after_batches(start, work._read(start, shown.X), shown, [latest])
        few_rows = if_few(few_rows + len(data.y)) if needs_scales else 0
        work.fitted_ = dataclasses.replace(fitted, recent=recent and recent.kept(data), few_rows=few_rows)
        self.__dict__ = work.__dict__
        return self

    def _after_batches(self, start: Fitted, table: Values, data: Labelled, batches: list[Array]) -> Fitted:
        """Train for an epoch on each batch of indices. The encoders learn from all the rows."""
        task = self._updated_task(start.ensemble.task)
        rows = self._rows(task, data, table)
        task = task.having_seen(data.y)
        columns = start.schema.columns if start.schema else None
        with worker_pool(self.n_jobs, self.verbose) as pool:
            trainer = Trainer(task, columns, rows, [], start.seed, pool, is_incremental=True)
            return incremental.after_batches(start, trainer, self._parameters(start), batches)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Calibrate the intervals or sets again, as is needed after `partial_fit`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Rows that the estimator has not trained on.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.

        Returns
        -------
        self
            The estimator itself.
        """
        fitted = self._fitted
        data = inputs.labelled(self, X, y)
        rows = Rows(self._read(fitted, data.X), fitted.ensemble.task.targets(data.y))
        with using_threads(self.n_jobs):
            self.fitted_ = dataclasses.replace(fitted, calibration=calibration.on_unseen_rows(fitted, rows))
        return self

    def _answer(self, fitted: Fitted, answer: Callable[[Values], Array], X: Any) -> Array:
        """Apply a function to the parsed values of X, one block of rows at a time."""
        X = inputs.checked(self, X)
        rows = inputs.length(X)
        size = max(fitted.block_rows, _READ_CELLS // fitted.columns)
        styles: dict[Any, Any] = {}  # A cell may contradict the reading of one in another block.

        def answer_block(block: slice) -> Array:
            return fitted.in_blocks(answer, self._read(fitted, inputs.take(X, block), styles))

        with using_threads(self.n_jobs):
            if rows > size:
                # If a block is refused, reading the whole table gives the message with the true row numbers.
                with contextlib.suppress(ValueError):
                    return map_blocks(answer_block, rows, size)
            return fitted.in_blocks(answer, self._read(fitted, X))

    def predict_familiarity(self, X: Any) -> Array:
        """Score how much each row resembles the training set, to detect out-of-distribution rows.

        About 1% of ordinary rows fall below 0.01. Do not trust the predictions of rows near 0.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.

        Returns
        -------
        ndarray of shape (n_samples,)
            The share of held-out rows that are at least as unusual, from 0 to 1.
        """
        fitted = self._fitted
        if fitted.familiarity is None:
            raise ValueError(
                "Familiarity needs held-out rows to compare with, and this estimator has none. "
                "Train a new one with fit."
            )
        return self._answer(fitted, fitted.familiarity.of, X)

    def explain(self, X: Any, background: Any = None) -> attribution.Explanation:
        """Attribute each row's `predict_proba`, or a regressor's `predict`, to the columns.

        The contributions are approximate Shapley (SHAP) values.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.
        background : {array-like, sparse matrix, dataframe}, default=None
            The rows that each row is compared with. None takes those of `fit`, or an empty row after a fit on
            a sparse matrix.

        Returns
        -------
        Explanation
            Its `values` are (n_samples, n_features), and then any last axis that the prediction has. With
            `base_values`, which is the background's mean prediction, they add up to the prediction.

        Raises
        ------
        ValueError
            There are no rows to compare with, as after `partial_fit`.
        """
        fitted = self._fitted
        table = self._read(fitted, inputs.checked(self, X))
        with using_threads(self.n_jobs):
            if background is not None:
                rows = self._read(fitted, inputs.checked(self, background))
                fitted = references.with_background(fitted, rows)
            elif fitted.schema is None:
                fitted = references.with_background(fitted, references.empty_row(fitted))
            elif not fitted.references:
                raise ValueError(
                    "This estimator has no background rows to compare with, because it comes from "
                    f"partial_fit, a file of format 1, or a fit on under {references.SMALLEST_GROUP} rows. "
                    "Fit it again, or in Python call explain(X, background=rows)."
                )
            return attribution.explain(fitted, table, getattr(self, "feature_names_in_", None))

    def save(self, path: str | os.PathLike[str], weights_only: bool = False) -> None:
        """Write the whole estimator to a file for `thinned.load`.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        weights_only : bool, default=False
            Whether to leave out the optimisers' state, which only further training needs.

        Raises
        ------
        ValueError
            `load` would refuse the file. Any previous file stays as it is.
        """
        container.write(path, *saving.pack(self, self._fitted, weights_only))

"""`DropoutClassifier`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from thinned import nn
from thinned.estimators import inputs
from thinned.estimators.base import DropoutEstimator, HeldOut
from thinned.estimators.calibration import Uncertainty, threshold
from thinned.estimators.members import Member, Rows
from thinned.estimators.parameters import PARAMETERS
from thinned.kernels.matrix import Array
from thinned.settings import choice, number

MAX_CLASSES = 10_000


def _labels(y: Array) -> Array:
    """One label for each row, or a matrix of 0 and 1."""
    if y.dtype == object and (held := pd.api.types.infer_dtype(y.ravel())) != "string":
        raise ValueError(f"Unknown label type: y holds {held} values. Make them text, with y.astype(str).")
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    if y.ndim == 1 or y.shape[1] == 1:
        return column_or_1d(y, warn=True)  # type: ignore[no-any-return]
    if type_of_target(y) != "multilabel-indicator" or not np.isin(y, (0, 1)).all():
        raise ValueError(
            "With several columns, y must hold 0 and 1 for each label. Fit one classifier for each column."
        )
    return y


class DropoutClassifier(ClassifierMixin, DropoutEstimator):  # type: ignore[misc]
    __doc__ = f"""An ensemble of dropout networks for binary, multiclass and multilabel targets.

    It takes arrays, sparse matrices and raw data frames, and gives calibrated sets of classes.
    {PARAMETERS}    loss : "log_loss"
    label_smoothing : float
        The share of each target that is spread over all classes. Not for multilabel targets.
    class_weight : dict, "balanced" or None
    """

    _task_state = ("classes_", "multilabel_")

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (192, 192),
        activation: str = "relu",
        *,
        dropout: float | Sequence[float] | str = 0.2,
        input_dropout: float = 0.0,
        dropout_kind: str = "standard",
        min_keep: int | str = "auto",
        n_networks: int = 5,
        cv: Any = None,
        loss: str = "log_loss",
        label_smoothing: float = 0.0,
        class_weight: Any = None,
        solver: str = "adam",
        alpha: float = 0.0,
        weight_decay: float = 0.05,
        column_decay: float = 10.0,
        batch_size: int | str = "auto",
        learning_rate: str = "cosine",
        learning_rate_init: float = 2e-3,
        max_iter: int | str = "auto",
        shuffle: bool = True,
        early_stopping: bool = True,
        n_iter_no_change: int | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float = 0.2,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        random_state: Any = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._take(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _learn_targets(self, y: Any, weights: Array | None, classes: Any = None) -> None:
        y = _labels(y)
        self.multilabel_ = y.ndim == 2
        if self.multilabel_:
            self.classes_ = np.arange(y.shape[1])
        else:
            self.classes_ = np.unique(y if classes is None else inputs.plain(np.asarray(classes)))
        if len(self.classes_) < 2:
            raise ValueError(f"y has only 1 class, {self.classes_[0]!r}. A classifier needs at least two.")
        if len(self.classes_) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(self.classes_):,} classes, over the limit of {MAX_CLASSES:,}. Is it a number to "
                "regress on, or an identifier?"
            )

    def _targets(self, y: Any) -> Array:
        y = _labels(y)
        if y.shape[1:] != ((len(self.classes_),) if self.multilabel_ else ()):
            raise ValueError(f"y has shape {y.shape}, which does not suit the targets that it first saw.")
        if self.multilabel_:
            return y.astype(np.float32)  # type: ignore[no-any-return]
        # Text as objects, since pandas' own type of text refuses undecodable bytes.
        known, given = (pd.Index(x, object if x.dtype.kind in "OU" else None) for x in (self.classes_, y))
        places = known.get_indexer(given)
        if (places < 0).any():
            raise ValueError(
                f"y has the label {y[places.argmin()]!r}, which is not among the classes {self.classes_}."
            )
        return places  # type: ignore[no-any-return]

    def _class_weights(self, targets: Array, weights: Array | None) -> Array | None:
        if self.class_weight is None:
            return None
        if self.multilabel_:
            raise ValueError(
                "class_weight is for one label in each row. For multilabel targets use sample_weight."
            )
        if not isinstance(self.class_weight, Mapping):
            choice("class_weight, unless it is a dict,", self.class_weight, ["balanced"])
            totals = np.bincount(targets, weights)
            return totals[totals > 0].mean() / totals[targets]  # type: ignore[no-any-return]
        labels = self.classes_.tolist()
        # A rare class may be absent from one fold of a search, so a spare name alone is no mistake.
        if (unknown := set(self.class_weight) - set(labels)) and set(labels) - set(self.class_weight):
            raise ValueError(f"class_weight names {unknown}, and the classes are {labels}.")
        return np.array([number("A class weight", self.class_weight.get(c, 1), 0) for c in labels])[targets]

    def _strata(self, targets: Array) -> Array:
        return targets.sum(axis=1) if self.multilabel_ else targets

    def _loss(self) -> nn.Loss:
        choice("loss", self.loss, ["log_loss"])
        if self.multilabel_ and self.label_smoothing:
            raise ValueError("label_smoothing is for one label in each row. Leave it at 0.")
        return nn.BCEWithLogitsLoss() if self.multilabel_ else nn.CrossEntropyLoss(self.label_smoothing)

    def _first_bias(self, rows: Rows) -> Array:
        if self.multilabel_:
            return special.logit((rows.targets.sum(axis=0) + 1) / (len(rows.targets) + 2))  # type: ignore[no-any-return]
        logs = np.log(np.bincount(rows.targets, rows.weights, len(self.classes_)) + 1)
        return logs - logs.mean()  # type: ignore[no-any-return]

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One epoch on these rows, at a constant rate. The first call fixes the encoding and `classes`."""
        if isinstance(self.class_weight, str):
            raise ValueError(
                'class_weight="balanced" would change from batch to batch. Give a dict of weights.'
            )
        if not self.__sklearn_is_fitted__():
            shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
            if classes is None and shape[1:] in ((), (1,)):
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
        return self._partial_fit(X, y, sample_weight, classes)

    def _probabilities(self, logits: Array) -> Array:
        logits = logits.astype(np.float64)
        return special.expit(logits) if self.multilabel_ else special.softmax(logits, axis=-1)  # type: ignore[no-any-return]

    def _mean(self, members: Sequence[Member], features: Any) -> Array:
        return sum(self._probabilities(self._outputs(member, features)) for member in members) / len(members)  # type: ignore[return-value]

    def predict_proba(self, X: Any) -> Array:
        """The mean probability of each class over the networks, with dropout off."""
        features = self._encoded(X)
        return self._mean(self.members_, features)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(np.maximum(self.predict_proba(X), np.finfo(np.float64).tiny))

    def predict(self, X: Any) -> Array:
        """The likeliest class, or for multilabel targets 1 where a label is likelier than not."""
        chances = self.predict_proba(X)
        return (chances > 0.5).astype(int) if self.multilabel_ else self.classes_[chances.argmax(axis=1)]

    def _calibration(self, held_out: HeldOut) -> dict[str, Array]:
        true = []
        for members, rows in held_out:
            chances = self._mean(members, rows.features)
            true.append(
                chances[rows.targets > 0]
                if self.multilabel_
                else chances[np.arange(len(chances)), rows.targets]
            )
        return {"scores": np.sort(-np.concatenate(true))}

    def predict_set(self, X: Any, coverage: float = 0.9) -> Array:
        """Booleans (rows, classes) that held the true class in that share of the held-out rows.

        A set always has the likeliest class. For multilabel targets the share is of all true labels.
        """
        chances = self.predict_proba(X)
        sets = -chances <= threshold(self.calibration_.get("scores"), coverage)
        if not self.multilabel_:
            sets[np.arange(len(sets)), chances.argmax(axis=1)] = True
        return sets

    def _entropy(self, chances: Array) -> Array:
        terms = special.entr(chances) + (special.entr(1 - chances) if self.multilabel_ else 0)
        return terms.sum(axis=-1)  # type: ignore[no-any-return]

    def predict_uncertainty(self, X: Any) -> Uncertainty:
        """Each row's entropy, as the mean within the sub-networks (noise) and their disagreement (model)."""
        features = self._encoded(X)
        mean, noise = np.zeros((features.shape[0], len(self.classes_))), np.zeros(features.shape[0])
        for member in self.members_:
            for rows, logits in self._sub_networks(member, features):
                chances = self._probabilities(logits)
                mean[rows] += chances.mean(axis=0) / len(self.members_)
                noise[rows] += self._entropy(chances).mean(axis=0) / len(self.members_)
        model = np.maximum(self._entropy(mean.clip(0, 1)) - noise, 0)
        return Uncertainty(noise, model, noise + model)

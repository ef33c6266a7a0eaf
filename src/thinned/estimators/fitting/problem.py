"""What an estimator hands to the pipeline: its parameters, and the arguments of `fit` once they are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from thinned.estimators.fitted import Fitted
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.training import Scorer
from thinned.estimators.inputs import Labelled
from thinned.estimators.targets import Task


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Rows of zero weight take no part in a fit. Only `given`, `groups` and `times` still have them."""

    parameters: Mapping[str, Any]
    start: Fitted  # It has the schema and the seed, and under a warm start the earlier networks.
    task: Task
    given: Labelled  # A user's splitter gets X and y in this form.
    training: Rows  # These are the rows of X.
    rows: Rows  # These are the rows of X and then those of X_val. Outliers have no weight here.
    groups: ArrayLike | None = None
    times: ArrayLike | None = None
    scorer: Scorer | None = None  # Early stopping watches it in place of the loss.

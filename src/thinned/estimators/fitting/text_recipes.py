"""The recipes for a table that has text.

The first layer has a row of weights for each term, so it sets the size of the file. Either it is narrow or
the vocabulary is small.
"""

import dataclasses
from collections.abc import Sequence

from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.targets import Classes, Task
from thinned.tabular.columns.spec import ColumnSpec

_FEW_OUTPUTS = 4
_WIDEST = 128  # to which many outputs widen a first layer

# Spelling, slips and scripts without spaces. Adam learns a rare term at once, so a few epochs do.
_CHARACTERS = Recipe(
    "characters",
    terms="characters",
    text_scale=3.0,
    steps=80,
    epochs=(3, 60),
    hidden_layer_sizes=(16,),
    dropout=0.1,
    learning_rate_init=6e-3,
)
# Each of many classes has few rows, so they take longer, and dropping terms pays for its time.
_MANY_OUTPUTS = dataclasses.replace(_CHARACTERS, steps=300, epochs=(6, 60), dropout=0.2, input_dropout=0.3)
# With so large an epsilon, a rare term moves in proportion to its evidence, as under a ridge penalty.
_PAIRS = Recipe(
    "pairs",
    terms="pairs",
    text_scale=1.3,
    steps=500,
    epochs=(8, 100),
    hidden_layer_sizes=(16,),
    dropout=0.1,
    input_dropout=0.3,
    learning_rate_init=2e-2,
    epsilon=3e-2,
)
# Deep enough for what the other columns do together.
_COLUMNS = Recipe("columns", terms="words", vocabulary=500, hidden_layer_sizes=(128, 128))
_WIDE = dataclasses.replace(
    _CHARACTERS,
    name="wide characters",
    vocabulary=30_000,
    steps=300,
    epochs=(8, 100),
    hidden_layer_sizes=(32,),
    dropout=0.3,
    input_dropout=0.4,
    learning_rate_init=3e-3,
)

TEXT_PLAIN = Recipe("pairs", terms="pairs", text_scale=2.0, hidden_layer_sizes=(32, 32))  # a lone recipe
TEXT_EFFORTS = {
    "quick": [_PAIRS, dataclasses.replace(_COLUMNS, steps=600, epochs=(8, 150))],
    "standard": [_CHARACTERS, _PAIRS, _COLUMNS],
    "thorough": [_CHARACTERS, _WIDE, dataclasses.replace(_PAIRS, vocabulary=30_000), _COLUMNS],
}


def has_text(columns: Sequence[ColumnSpec]) -> bool:
    return any(spec.is_text for spec in columns)


def suited(recipes: Sequence[Recipe], columns: Sequence[ColumnSpec], task: Task) -> list[Recipe]:
    """Return the recipes that suit the table, each with about one first-layer unit for every output."""
    if all(spec.is_text or not spec.is_used for spec in columns):
        recipes = [recipe for recipe in recipes if recipe.name != _COLUMNS.name]
        if isinstance(task, Classes):  # there pairs add little to characters, for twice the memory
            recipes = [recipe for recipe in recipes if recipe is not _PAIRS] or recipes
    if task.outputs > _FEW_OUTPUTS:
        recipes = [_MANY_OUTPUTS if recipe is _CHARACTERS else recipe for recipe in recipes]
    width = min(-(-task.outputs // 16) * 16, _WIDEST)
    return [
        dataclasses.replace(r, hidden_layer_sizes=(max(r.hidden_sizes[0], width), *r.hidden_sizes[1:]))
        for r in recipes
    ]

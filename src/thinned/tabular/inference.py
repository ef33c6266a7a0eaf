"""What a column of a training file holds, and whether a network can learn from it."""

import re
from typing import Any

import numpy as np
import pandas as pd

from thinned.tabular import spellings
from thinned.tabular.fields import Cells, Field

MOST_NUMBERED_CLASSES = 20
_ID_NAME = re.compile(r"(^|[\W_])(id|uuid|guid|number)$", re.IGNORECASE)
_INDEX_NAME = re.compile(r"unnamed: 0(\.\d+)?|index|idx|level_0|row[ _.]?(names?|no|num)?|#", re.IGNORECASE)
_WORD_IN_ID = re.compile(r"(pa|ac|gr|b|lip|flu|qu|sol|val|hum|rap|hybr|o)id$", re.IGNORECASE)  # not userid


def _mostly(cells: Cells, fitting: Any) -> bool:
    """Most rows fit, or many values do beside a few words, however common those are."""
    return bool(
        2 * cells.counts[fitting].sum() > cells.counts.sum()
        or (fitting.sum() >= 10 and (~fitting).sum() <= 3)
    )


def field_of(name: str, cells: Cells) -> Field:
    """A column of numbers or dates stays one whatever strays it has, so that reading it names them."""
    if cells.is_typed:
        return Field(name, "number")
    if isinstance(cells.values.dtype, pd.CategoricalDtype):
        return Field(name, "category")
    words, unit = cells.words, spellings.unit_of(cells.words)
    if len(set(map(len, words))) == 1 and "".join(words).isdigit() and len(words[0]) > 3 and min(words) < "1":
        return Field(name, "category")  # postcodes and the like, with leading zeros
    if all(re.fullmatch(r"\d{4}-\d\d", w) and (int(w[:4]) + 1) % 100 == int(w[5:]) for w in words):
        return Field(name, "category")  # seasons such as 2010-11, which pass for months
    point, comma = cells.readings("number", unit)
    if _mostly(cells, ~np.isnan(point) | ~np.isnan(comma)):
        return Field(name, "number", unit=unit)
    dated = _mostly(cells, np.array([spellings.is_like_date(word) for word in words], bool))
    return Field(name, "date" if dated else "category")


def usual_spellings(cells: Cells) -> list[str]:
    """The commonest form of each category that comes in several letter cases, unless case has a meaning."""
    forms: dict[str, list[str]] = {}
    for k in np.argsort(-cells.counts, kind="stable"):
        forms.setdefault(cells.words[k].casefold(), []).append(cells.words[k])
    twins = [group for group in forms.values() if len(group) > 1]
    # In codes such as k and K, or AaBb and aabb, it has one.
    are_words = any(len(word) > 2 for word in forms) or set(forms) in ({"y", "n"}, {"m", "f"})
    typed = all(w in (w.lower(), w.upper(), w.title(), w.capitalize()) for group in twins for w in group)
    return [group[0] for group in twins] if are_words and typed else []


def useless_text(name: str, cells: Cells) -> str | None:
    """Why a column of categories is left out, if it is."""
    filled, distinct = int(cells.counts.sum()), len(cells.words)
    if distinct < 3:
        return None
    sample = cells.words[:1000]
    if np.mean([len(word.split()) for word in sample]) >= 4:
        remarks = 2 * filled < len(cells.codes) and 2 * sum(w[-1] in ".!?" for w in sample) > len(sample)
        if remarks or 2 * distinct > filled:
            return "free text"
    return "an identifier" if distinct > filled * (0.4 if _ID_NAME.search(name) else 0.9) else None


def useless_numbers(name: str, values: Any, is_alone: bool) -> str | None:
    """Why a column of numbers is left out, if it is."""
    if not (values == values.round()).all():
        return None
    share = len(np.unique(values)) / len(values)
    # In any order, since it keeps the order from before a shuffle. Joined frames repeat theirs.
    if _INDEX_NAME.fullmatch(name) and (share == 1 or name.startswith("Unnamed")):
        return "a row number"
    if len(values) < 10 or is_alone:
        return None
    ends_in_id = name.casefold().endswith("id") and not _WORD_IN_ID.search(name)
    if (share > 0.4 and _ID_NAME.search(name)) or (share == 1 and ends_in_id):
        return "an identifier"
    return "a row number" if values[0] in (0, 1) and (np.diff(values) == 1).all() else None


def task_of(numbers: Any) -> str:
    """For a target of numbers: a few whole ones that repeat are classes."""
    distinct = np.unique(numbers)
    few = (
        len(distinct) <= min(MOST_NUMBERED_CLASSES, len(numbers) / 3) and (distinct == distinct.round()).all()
    )
    return "classification" if few or len(distinct) == 2 else "regression"

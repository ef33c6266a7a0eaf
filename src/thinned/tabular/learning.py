"""What a column of a training table holds, and whether a network can learn from it."""

import dataclasses
import re
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from thinned.tabular import spellings
from thinned.tabular.cells import Cells
from thinned.tabular.choices import Choices
from thinned.tabular.columns import MAX_LEVELS, MISSING, ColumnSpec
from thinned.tabular.values import Array

CONSTANT = "left out: constant"
EMPTY = "left out: empty"
_MANY = 20  # distinct values; fewer do as well as categories
_MAX_STRAYS = 3
_ID_NAME = re.compile(r"(^|[\W_])(id|uuid|guid|number)$", re.IGNORECASE)
_INDEX_NAME = re.compile(r"(unnamed: 0(\.\d+)?|index|idx|level_0|row[ _.]?(names?|no|num)?|#)", re.IGNORECASE)
_WORD_IN_ID = re.compile(r"(pa|ac|gr|b|lip|flu|qu|sol|val|hum|rap|hybr|o)id$", re.IGNORECASE)  # not userid
# Thai, Lao, Myanmar, Khmer, kana and Han, in which about two characters make a word.
_UNSPACED = re.compile(f"[{spellings.UNSPACED}]")
_WORD = re.compile(r"(?<!\S)[^\w\s]?[^\W\d_][^\s\d]+(?!\S)")
_BOUND = re.compile(r"[<>≤≥]=? ?\d+|\d+\+")
_NINES = re.compile(r"-?9+(\.9+)?")
_GREATEST = {2**bits - 1 for bits in (15, 16, 31, 32)}


def _mostly(cells: Cells, fitting: Array) -> bool:
    """Most rows fit, or many values do beside a few words, however common those are."""
    is_majority = 2 * cells.counts[fitting].sum() > cells.counts.sum()
    return bool(is_majority or (fitting.sum() >= 10 and (~fitting).sum() <= _MAX_STRAYS))


def _are_codes(cells: Cells, fitting: Array, choices: Choices) -> bool:
    """Whether the words among numbers, such as 1B or 3+, make names of them all."""
    if fitting.all():
        return False
    strays = [word for word, fits in zip(cells.words, fitting, strict=True) if not fits]
    codes = list(filter(spellings.is_like_code, strays))
    stray_rows = cells.counts[~fitting]
    distinct = int(fitting.sum())
    # Numbers that are few and repeat lose nothing as categories. Others would be lost.
    if cells.counts[fitting].sum() >= 2 * distinct:
        if distinct < _MANY and (codes or not choices.is_command or (distinct < 10 and stray_rows.min() > 1)):
            return True
        if distinct <= 5 * _MANY and stray_rows.min() > 1 and all(map(_BOUND.fullmatch, strays)):
            return True
    is_amount = len("".join(spellings.units_of(codes))) > 1  # 3 lb among kilograms is no code
    are_common = stray_rows.min() > 2 or 5 * stray_rows.sum() >= cells.counts.sum()
    return bool(codes) and not is_amount and (len(codes) > _MAX_STRAYS or bool(are_common))


def kind_of(cells: Cells, choices: Choices) -> ColumnSpec:
    """A number, date or category. Numbers and dates stay so despite strays, so that reading names them."""
    name = cells.name
    if cells.typed or cells.plain:
        return ColumnSpec(name, cells.typed or "number")
    words = cells.words
    category = ColumnSpec(name, "category")
    if isinstance(cells.vector.dtype, pd.CategoricalDtype) or not words:
        return category
    if len(set(map(len, words))) == 1 and "".join(words).isdigit() and len(words[0]) > 3 and min(words) < "1":
        return category  # postcodes and the like, with leading zeros
    if all(re.fullmatch(r"\d{4}-\d\d", w) and (int(w[:4]) + 1) % 100 == int(w[5:]) for w in words):
        return category  # seasons such as 2010-11, which pass for months
    if _mostly(cells, np.array([spellings.is_like_date(word) for word in words], bool)):
        return ColumnSpec(name, "date")
    units = spellings.units_of(words)
    fitting = cells.fits("number", units)
    has_unit = bool(units) and fitting.sum() >= _MANY
    if (has_unit or _mostly(cells, fitting)) and not _are_codes(cells, fitting, choices):
        return ColumnSpec(name, "number", units=units)
    return category


def stray_words(spec: ColumnSpec, cells: Cells) -> list[str]:
    """The few words, such as "unknown", that an estimator takes for missing among numbers or dates."""
    if spec.kind == "category" or cells.typed or cells.plain:
        return []
    fitting = cells.fits(spec.kind, spec.units)
    strays = [word for word, fits in zip(cells.words, fitting, strict=True) if not fits]
    if not strays or len(strays) > _MAX_STRAYS or re.search("[1-9]", "".join(strays)):  # <5 is not missing
        return []
    warnings.warn(
        f"Column {spec.name!r} is read as {spec.kind}s, with {strays} taken as missing.", stacklevel=2
    )
    return strays


def is_made_up(number: float) -> bool:
    """All nines, or the greatest that an integer type holds."""
    return number in _GREATEST or bool(_NINES.fullmatch(f"{number:.15g}"))


def markers_of(numbers: Array) -> list[float]:
    """The repeated values, such as -999, that lie far from all others and look made up."""
    known = numbers[~np.isnan(numbers)]
    if not len(known) or (known.min() > -9 and not is_made_up(known.max())):
        return []
    values, counts = np.unique(known, return_counts=True)
    # Below zero, several markers may lie together, as -999 and -888 do.
    for size in (3, 2, 1):
        low = values[:size]
        rest = values[size:]
        if len(rest) < 2 or counts[:size].min() < 2 or low[-1] > -9:
            continue
        nines = list(map(is_made_up, low))
        are_markers = all(nine or (x <= -100 and x % 1 == 0) for x, nine in zip(low, nines, strict=True))
        gap = rest[0] - low[-1]
        # Where nothing else is negative, it need only stand well clear of the values' own spacing.
        is_far = gap > 2 * (rest[-1] - rest[0]) or (rest[0] >= 0 and gap > 5 * np.median(np.diff(rest)))
        if are_markers and is_far and (any(nines) or len(rest) >= 10):
            return list(map(float, low))
    if len(values) > 2 and counts[-1] > 1 and values[-1] >= 99 and is_made_up(values[-1]):
        return [float(values[-1])] * bool(values[-1] - values[-2] > 3 * (values[-2] - values[0]))
    return []


def usual_spellings(cells: Cells, exact: bool) -> list[str]:
    """For each of the cells' `texts`, the commonest spelling of its category."""
    if exact:
        return cells.texts
    texts = [re.sub(r"^(-?\d+)\.0$", r"\1", spellings.tidy(text)) for text in cells.texts]
    if MISSING not in texts:  # beside blanks, NA may be a value
        texts = [MISSING if text in spellings.WRITTEN_FOR_MISSING else text for text in texts]
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(cells.codes).tolist(), strict=True):
        counts[text] += count
    forms: dict[str, list[str]] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        forms.setdefault(spellings.TRUTHS.get(text.casefold(), text.casefold()), []).append(text)
    twins = [word for group in forms.values() if len(group) > 1 for word in group]
    # In codes such as k and K, or AaBb and aabb, letter case has a meaning.
    are_words = any(len(word) > 2 for word in counts) or set(forms) - {MISSING} in ({"y", "n"}, {"m", "f"})
    if not are_words or any(w not in (w.lower(), w.upper(), w.title(), w.capitalize()) for w in twins):
        return texts
    usual = {word: group[0] for group in forms.values() for word in group}
    return [usual[text] for text in texts]


def category_counts(cells: Cells, exact: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for text, count in zip(usual_spellings(cells, exact), np.bincount(cells.codes).tolist(), strict=True):
        counts[text] += count
    return counts


def repeated(counts: Counter[str]) -> list[str]:
    """Commonest first. One row teaches a network nothing about a category but that row."""
    return sorted((text for text in counts if counts[text] > 1), key=lambda text: (-counts[text], text))


def _is_prose(counts: Counter[str]) -> bool:
    """Several words to a cell, and too many different cells for categories to cover the rows."""
    texts = [text for text in counts if text]
    filled = counts.total() - counts[MISSING]
    covered = sum(counts[text] for text in repeated(counts)[:MAX_LEVELS] if text)
    if len(texts) < 3 or covered > 0.8 * filled:
        return False
    sample = [text[:500] for text in sorted(texts)[:: max(1, len(texts) // 500)]]
    words = np.mean([max(len(_WORD.findall(text)), len(_UNSPACED.findall(text)) / 2) for text in sample])
    return bool(words >= 4 or (words >= 1.8 and len(texts) >= _MANY))


def _left_out(name: str, reason: str, choices: Choices) -> ColumnSpec:
    return ColumnSpec(name, "unused", note=f"left out: {reason} ({choices.option('keep', name)} keeps it)")


def finished_category(spec: ColumnSpec, cells: Cells, choices: Choices) -> ColumnSpec:
    """With its levels, or else as text or unused."""
    name = spec.name
    counts = category_counts(cells, spec.exact)
    if len(counts) == 1:
        return ColumnSpec(name, "unused", note=EMPTY if MISSING in counts else CONSTANT)
    gaps = counts[MISSING]
    distinct = len(counts) - bool(gaps)
    missing = f", {gaps:,} missing" * bool(gaps)
    if not spec.exact and _is_prose(counts):
        return dataclasses.replace(spec, kind="text", note=f"text{missing}")
    levels = repeated(counts)[:MAX_LEVELS]
    if not levels:
        return ColumnSpec(name, "unused", note="left out: an identifier, different in every row")
    # Where many rows have none, having one may tell something.
    is_identifier = distinct > max(2, counts.total() * (0.4 if _ID_NAME.search(name) else 0.9))
    if is_identifier and not spec.exact and name not in choices.keep:
        return _left_out(name, "an identifier", choices)
    spelled = {spellings.tidy(text) for text in cells.words}
    is_folded = (
        not spec.exact and len(set(map(str.casefold, spelled))) < len(spelled) and spelled - set(counts)
    )
    note = f"{distinct:,} categories" + ", in any letter case" * bool(is_folded) + missing
    return dataclasses.replace(spec, levels=levels, note=note)


def _useless_numbers(name: str, numbers: Array, is_alone: bool, is_typed: bool) -> str | None:
    is_index = _INDEX_NAME.fullmatch(name)
    ends_in_id = name.casefold().endswith("id") and not _WORD_IN_ID.search(name)
    is_named = is_index or ends_in_id or _ID_NAME.search(name)
    if (is_typed and (is_alone or not is_named)) or not (numbers == numbers.round()).all():
        return None
    share = len(np.unique(numbers)) / len(numbers) if is_named else 0
    # In any order, since it keeps the order from before a shuffle. Joined frames repeat theirs.
    if is_index and (share == 1 or name.startswith("Unnamed")):
        return "a row number"
    if len(numbers) < 10 or is_alone:
        return None
    if (share > 0.4 and _ID_NAME.search(name)) or (share == 1 and not is_index):
        return "an identifier"
    return "a row number" if not is_typed and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all() else None


def told_numbers(words: Sequence[str], style: str | None = None) -> list[float]:
    """Those of the user's words for missing that a typed column may hold."""
    if not words:
        return []
    return [x for x in spellings.numbers(words, style or "point").tolist() if not np.isnan(x)]


def finished_numbers(
    spec: ColumnSpec, cells: Cells, choices: Choices, is_alone: bool
) -> tuple[ColumnSpec, Array]:
    """A column of numbers or dates with its markers and its note, or else unused, and its values."""
    name = spec.name
    cure = f", {choices.option('category', name)} or {choices.option('drop', name)}"
    numbers = spec.values(cells, spec.style, choices, cure)
    is_judged = spec.kind == "number" and name not in choices.keep
    markers = markers_of(numbers) if is_judged else []
    if markers:
        numbers = np.where(np.isin(numbers, markers), np.nan, numbers)
    gaps = int(np.isnan(numbers).sum())
    if gaps == len(numbers) or numbers.min() == numbers.max():
        return ColumnSpec(name, "unused", note=EMPTY if gaps else CONSTANT), numbers
    is_typed = bool(cells.typed) and not choices.is_command
    if is_judged and (reason := _useless_numbers(name, numbers, is_alone, is_typed)):
        return _left_out(name, reason, choices), numbers
    parts = [f"{spec.kind}s"]
    if spec.units:
        parts.append(f"in {' '.join(spec.units)}")
    if spec.style not in (None, "point"):
        parts.append("decimal comma" if spec.style == "comma" else str(spec.style))
    if gaps:
        parts.append(f"{gaps:,} missing")
    if markers:
        parts.append(f"{' and '.join(f'{x:g}' for x in markers)} taken as missing")
    return dataclasses.replace(
        spec, missing_numbers=spec.missing_numbers + markers, note=", ".join(parts)
    ), numbers

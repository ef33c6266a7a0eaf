from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from thinned.tabular.columns.kinds import Text
from thinned.tabular.encoding import Encoder, Style, terms
from thinned.tabular.parsed import Values
from thinned.tabular.saving import encoder_codec
from thinned.tabular.schema import Schema

WORDS = [a + b for a in "abcdefgh" for b in ("at", "et", "it", "ot", "ut")]
SPECS = [Text("note")]


def sentences(rows, seed=0, words=WORDS):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(words, random.integers(4, 12))) for _ in range(rows)]


def values_of(cells):
    return Values(np.zeros((len(cells), 1)), {0: np.array(cells, object)})


def counts_of(cells, kind="characters"):
    rows = []
    for size, found in terms.counted(np.array(cells, object), kind):
        own = [found.rows == row for row in range(size)]
        rows += [dict(zip(found.hashes[k].tolist(), found.counts[k].tolist(), strict=True)) for k in own]
    return rows


def naive_hash(text, salt=0):
    total = sum(ord(c) * pow(0x9E3779B97F4A7C15, k, 2**64) for k, c in enumerate(text)) + salt
    total %= 2**64
    return ((total ^ total >> 29) * 0xBF58476D1CE4E5B9 % 2**64) >> 32


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.text("abé17", min_size=1, max_size=6), max_size=5), min_size=1, max_size=5))
def test_hashes_are_those_of_a_naive_twin(rows):
    for words, found in zip(rows, counts_of([" ".join(words) for words in rows]), strict=True):
        line = f" {' '.join(words)} ".replace("1", "0").replace("7", "0")
        phrases = [" ".join(words[k : k + n]) for n in (1, 2) for k in range(len(words) - n + 1)]
        runs = [line[k : k + n] for n in (3, 4, 5) for k in range(len(line) - n + 1)]
        expected = [naive_hash(f" {phrase}", 0x94D049BB133111EB) for phrase in phrases]
        assert found == Counter(expected + [naive_hash(run) for run in runs])


def test_inputs_are_scikit_learns_tf_idf(monkeypatch):
    monkeypatch.setattr(terms, "_CHARACTERS_AT_A_TIME", 500)
    train = sentences(200)
    test = [*sentences(50, 1), "", "nothing known"]
    theirs = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2).fit(train)
    encoder = Encoder.learn(SPECS, values_of(train), Style(terms="pairs"))
    ours = encoder.encode(values_of(test)).dense()
    expected = theirs.transform(test).toarray()
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours @ ours.T, expected @ expected.T, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("Caf\xe9  NOIR!", "cafe\u0301\nnoir !"),
        ("\uff21\uff22\uff23 Stra\xdfe", "abc STRASSE"),
        ("東京は晴れabc", "東 京 は 晴 れ abc"),
        ("lone \ud800", "lone\ud800"),
    ],
)
def test_spellings_that_mean_the_same(text, same):
    first, second = counts_of([text, same])
    assert first and first == second


def test_vowel_signs_stay_in_their_word():
    assert len(counts_of(["किताब अच्छी"], "words")[0]) == 2


def test_only_the_start_of_a_huge_cell_counts():
    start = "word " * (terms.LONGEST // 5)
    first, second = counts_of([start, start + "other " * 100_000])
    assert first == second


def test_a_term_of_one_text_is_not_kept_however_often_that_repeats():
    encoder = Encoder.learn(SPECS, values_of(sentences(50) + ["xyzzy xyzzy"] * 5), Style())
    assert not set(counts_of(["xyzzy"])[0]) & set(encoder.blocks[0].keys.tolist())


def test_text_lies_beside_other_blocks_with_its_own_entries_only():
    frame = pd.DataFrame(
        {"a": sentences(90), "x": np.arange(90) / 7, "b": sentences(90, 1), "c": [*"uvw"] * 30}
    )
    frame.loc[::4, "a"] = None
    schema, values = Schema.learn(frame)
    encoder = Encoder.learn(schema.columns, values, Style(vocabulary=600))
    rows = encoder.encode(values)
    assert np.bincount(encoder.sources)[[0, 2]].tolist() == [300, 300]
    assert (np.diff(rows.owners * encoder.width + rows.columns) > 0).all()
    assert rows.values[np.isin(encoder.sources[rows.columns], [0, 2])].all()
    dense = rows.dense()
    np.testing.assert_allclose((dense[:, encoder.sources == 0] ** 2).sum(axis=1), frame.a.notna(), atol=1e-6)
    others = Encoder(encoder.blocks[:-1])
    np.testing.assert_array_equal(dense[:, : others.width], others.encode(values).dense())
    np.testing.assert_array_equal(encoder.encode(values.take(slice(5, 6))).dense(), dense[5:6])
    np.testing.assert_array_equal(
        encoder_codec().decode(encoder_codec().encode(encoder), "encoder", {}).encode(values).dense(), dense
    )


def test_it_grows_by_new_terms_while_there_is_room():
    style = Style(terms="words", vocabulary=45)
    old = values_of(sentences(100))
    encoder = Encoder.learn(SPECS, old, style)
    later = values_of(sentences(100, 1, [word + "s" for word in WORDS]))
    wider, indices = encoder.grown(SPECS, later, style)
    assert (encoder.width, wider.width) == (40, 45)
    expected = np.where(indices >= 0, encoder.encode(old).dense()[:, indices], 0)
    np.testing.assert_array_equal(wider.encode(old).dense(), expected)
    assert wider.grown(SPECS, later, style)[0].width == 45

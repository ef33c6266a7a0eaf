"""Records, their checks, and that the format has a key for every field."""

import dataclasses
import inspect

import numpy as np
import pytest

from thinned.estimators import file_keys
from thinned.serialization.codec import ANY, COUNT, Codec, Field, ListOf, Record, Shared, Tensor
from thinned.tabular import saving


@dataclasses.dataclass
class Before:
    size: int
    cells: object


@dataclasses.dataclass
class After:
    length: int


BEFORE = Record(Before, Field("n", "size", COUNT), Field("cells", "cells", ListOf(Tensor("index", "rows 2"))))


def test_a_state_outlives_the_renaming_of_a_class_and_a_field_and_the_loss_of_another():
    state = BEFORE.encode(Before(3, []))
    assert state == {"n": 3, "cells": []}
    assert Record(After, Field("n", "length", COUNT)).decode(state, "it", {}) == After(3)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"cells": []}, "lacks the key 'n'"),
        ({"n": -1, "cells": []}, r"it\.n has an invalid value"),
        ({"n": 1, "cells": [[[0, 0]]]}, r"it\.cells\[0\] is not an array"),
        ({"n": 1, "cells": [np.zeros((1, 2))]}, "of the type index"),
        ({"n": 1, "cells": [np.full((1, 2), -1)]}, "negative"),
        ({"n": 1, "cells": [np.zeros((1, 3), int)]}, "shape"),
        ({"n": 1, "cells": [np.zeros((1, 2), int), np.zeros((2, 2), int)]}, r"cells\[1\] has the shape"),
    ],
)
def test_a_wrong_state_is_refused_by_its_path(state, words):
    with pytest.raises(ValueError, match=words):
        BEFORE.decode(state, "it", {})


def test_a_shared_object_is_saved_once_and_comes_back_shared():
    first, second = Before(1, []), Before(1, [])
    state = ListOf(Shared(BEFORE)).encode([first, second, second, first])
    assert state[2:] == [1, 0]
    decoded = ListOf(Shared(BEFORE)).decode(state, "it", {})
    assert decoded[0] is decoded[3] and decoded[1] is decoded[2] and decoded[0] is not decoded[1]


def records(value):
    if isinstance(value, Record):
        yield value
    if isinstance(value, Codec):
        value = vars(value)
    if isinstance(value, (dict, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from records(item)


ALL = {
    record.kind: record
    for record in records((file_keys.fitted_record(ANY, *file_keys.ROW_FIELDS), saving.encoder_codec()))
}


@pytest.mark.parametrize("kind", ALL, ids=lambda kind: kind.__name__)
def test_every_argument_of_a_saved_class_has_a_key(kind):
    assert sorted(field.attribute for field in ALL[kind].fields) == sorted(inspect.signature(kind).parameters)

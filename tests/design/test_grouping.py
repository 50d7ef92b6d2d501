import json
import pickle
from functools import reduce
from operator import add

import numpy as np
import pytest

from noisefit.design.grouping import Grouping, LevelsSeen
from noisefit.sources.base import Factor


def text(values):
    levels = list(dict.fromkeys(values))
    places = {level: place for place, level in enumerate(levels)}
    return Factor(np.array([places[value] for value in values]), levels)


KINDS = {
    "close": lambda ids: ids - 7,
    "far": lambda ids: ids * 10**13,
    "whole floats": lambda ids: ids.astype(float),
    "fractions": lambda ids: ids / 4,
    "small type": lambda ids: (ids % 200 - 100).astype(np.int8),
    "text": lambda ids: np.array([f"g{each}" for each in ids], object),
}


def column(values):
    return text(values.tolist()) if values.dtype == object else values


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "names"), [(300, "a"), (300, "ba"), (300, "acb"), (50_000, "a")])
def test_levels_are_numbered_in_sorted_order_however_the_rows_are_split(kind, size, names):
    rng = np.random.default_rng(1)
    table = {
        "a": KINDS[kind](rng.integers(size, size=size)),
        "b": KINDS["text"](rng.integers(4, size=size)),
        "c": rng.integers(3, size=size),
    }
    rows = list(zip(*(table[name].tolist() for name in names), strict=True))
    places = {level: place for place, level in enumerate(sorted(set(rows)))}
    cuts = np.array_split(np.arange(size), 5)
    blocks = [{name: column(table[name][cut]) for name in names} for cut in cuts]
    learnt = reduce(add, (LevelsSeen(names, block) for block in blocks)).grouping()
    assert list(zip(*learnt.column_labels(), strict=True)) == list(places)
    saved = Grouping.from_json(json.loads(json.dumps(learnt.to_json())))
    for grouping in (learnt, pickle.loads(pickle.dumps(learnt)), saved):
        assert grouping.count == len(places)
        assert np.concatenate([grouping.codes(b) for b in blocks]).tolist() == [places[row] for row in rows]


def test_unseen_and_missing_levels_have_no_code_and_numbers_match_their_text():
    numbers = Grouping.of(["g"], {"g": np.array([7.0, np.nan, 3.0, 7.0])})
    assert numbers.labels() == [3, 7]
    assert numbers.codes({"g": np.array([7, 5, -9, 3, 2**62])}).tolist() == [1, -1, -1, 0, -1]
    assert numbers.codes({"g": np.array([np.nan, 3.0, 3.5])}).tolist() == [-1, 0, -1]
    assert numbers.codes({"g": Factor(np.array([0, 1, -1]), ["7", "x"])}).tolist() == [1, -1, -1]
    labels = Grouping.of(["g"], {"g": Factor(np.array([2, 0, -1]), ["z", "unused", "7"], declared=True)})
    assert labels.labels() == ["z", "7"]
    assert labels.codes({"g": np.array([7.0, 8.0])}).tolist() == [1, -1]
    doses = Grouping.of(["g"], {"g": np.array([0.1, 0.2], np.float32)})
    assert doses.codes({"g": np.array([0.2, 0.1])}).tolist() == [1, 0]

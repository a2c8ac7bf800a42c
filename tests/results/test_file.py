"""Result files, and damaged files of every kind."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import goodpolicy as gp

from support import REPOSITORY_ROOT, UNIT_RETURN_RANGE, BernoulliBandit, create_constant_policy
from table_samples import READERS

RESULT_FACTORIES = {
    "found": lambda: gp.find(REPOSITORY_ROOT / "examples/model.csv", threshold=0.5, rng=0),
    "bee_gpi": lambda: gp.find("single-chain", threshold=3, method="bee-gpi", max_episodes=9, rng=0),
    "minimize": lambda: gp.find(
        "Blackjack-v1", threshold=0.5, minimize=True, horizon=2, return_range=(-1, 1), max_episodes=5, rng=0
    ),
    "trivial": lambda: gp.find("single-chain", threshold=9),
    "check_returns": lambda: gp.check_returns([1, 0, 1], threshold=0.5, **UNIT_RETURN_RANGE),
    "choose": lambda: gp.choose(
        BernoulliBandit(),
        [create_constant_policy(0), create_constant_policy(1)],
        threshold=0.5,
        rng=0,
        **UNIT_RETURN_RANGE,
    ),
}


@pytest.mark.parametrize("create_result", RESULT_FACTORIES.values(), ids=RESULT_FACTORIES)
def test_save_and_load_round_trip(create_result, tmp_path):
    result = create_result()
    result.save(tmp_path / "first.json")
    loaded = gp.load(tmp_path / "first.json")
    loaded.save(tmp_path / "second.json")
    assert (tmp_path / "first.json").read_text() == (tmp_path / "second.json").read_text()
    assert (type(loaded), loaded.verdict, loaded.history) == (type(result), result.verdict, result.history)
    json.loads((tmp_path / "first.json").read_text(), parse_constant=pytest.fail)
    is_tabular = isinstance(getattr(result, "candidate", None), gp.Policy)
    assert not is_tabular or (loaded.candidate.table == result.candidate.table).all()
    assert len(result.plot().axes) == 1 + 2 * is_tabular


@pytest.mark.parametrize(("load", "name"), [(gp.load, "r.json"), (gp.MDP.load, "m.npz")], ids=["result", "model"])
def test_load_rejects_later_version(load, name, tmp_path):
    (tmp_path / "r.json").write_text('{"format": "goodpolicy result", "version": 99}')
    np.savez(tmp_path / "m.npz", version=2)
    with pytest.raises(gp.InputError, match="newer"):
        load(tmp_path / name)


FRAGMENTS = [
    b"",
    b",",
    b";",
    b"\n",
    b'"',
    b"-",
    b"nan",
    b"1e999",
    b"9" * 30,
    b"null",
    b"[]",
    b"{}",
    b"\x00",
    b"\xff",
    b"0",
    b"-1",
    b".5",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(FRAGMENTS) | st.binary(max_size=4)),
    min_size=1,
    max_size=4,
)


def apply_edits(data, changes):
    for position, length, fragment in changes:
        start = int(position * len(data))
        data = data[:start] + fragment + data[start + length :]
    return data


def resume_search(path):
    result = gp.load(path)
    return gp.find("single-chain", threshold=3.5, delta=0.01, method=path.stem, resume=result, max_episodes=3)


FUZZED_READERS = {f"examples/{name}": read for name, read in READERS.items()} | {
    "tests/stored/1/model.npz": READERS["model.csv"],
    "tests/stored/1/found.json": lambda path: str(gp.load(path)),
    "tests/stored/1/check.json": lambda path: str(gp.load(path)),
    "tests/stored/1/betting.json": resume_search,
    "tests/stored/1/bee-gpi.json": resume_search,
}


@pytest.mark.parametrize("sample", FUZZED_READERS)
@pytest.mark.slow
def test_damaged_file_is_read_or_raises_library_error(sample, tmp_path):
    original = (REPOSITORY_ROOT / sample).read_bytes()
    path = tmp_path / (REPOSITORY_ROOT / sample).name

    @settings(max_examples=200)
    @given(EDITS)
    def read_edited_file(changes):
        path.write_bytes(apply_edits(original, changes))
        with suppress(gp.Error):
            assert FUZZED_READERS[sample](path) is not None

    read_edited_file()

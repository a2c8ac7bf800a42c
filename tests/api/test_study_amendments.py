"""Corrections of told episodes, and the record that a study keeps."""

import datetime
import math
import re
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import goodpolicy as gp
from goodpolicy.storage import persistent_search
from goodpolicy.storage.events import TrialStarted

BANDIT = {"states": ["s"], "actions": ["a"], "horizon": 1, "threshold": 0.5, "reward_range": (0, 1), "markov": True}
STEP = ["s", "s"], ["a"]


@pytest.fixture
def study(tmp_path):
    with gp.Study.create(tmp_path / "study.db", rng=0, **BANDIT) as study:
        yield study


def tell_until_verdict(study, reward):
    while study.verdict == "undecided":
        trial = study.ask()
        study.tell(trial.id, *STEP, [reward])
    return trial.id


def export_tables(study):
    (path,) = study.export(study.path.with_suffix(".xlsx"))
    return pd.read_excel(path, sheet_name=None, engine="openpyxl")


@pytest.mark.parametrize(("reward", "verdict"), [(1, "found"), (0, "none")])
def test_amend_withdraws_verdict_in_every_handle(reward, verdict, study):
    last_id = tell_until_verdict(study, reward)
    with gp.Study.open(study.path) as other:
        assert other.verdict == verdict
        rows = {"trial": range(1, last_id + 1), "state": "s", "action": "a", "reward": 0.5}
        assert study.amend_file(pd.DataFrame(rows), reason="Wrong unit") == {"amended": last_id}
        assert (study.verdict, other.verdict) == ("undecided", "undecided")
        assert all(point.policy_bound <= 0.5 <= point.optimum_bound for point in other.result().history)
        assert pd.isna(dict(export_tables(other)["settings"].to_numpy())["none_at"])
        other.amend_file(pd.DataFrame(rows | {"reward": reward}), reason="The unit was right", trials=rows["trial"])
    assert study.verdict == verdict
    assert re.search(f'"{verdict}" was withdrawn on .*, by the amendment: Wrong unit', str(study.result()))
    assert len(study.result().settings["study"]["withdrawals"]) == 1


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_old_worksheet_undoes_amendment_only_for_named_trials(is_abandoned, study):
    def read_returns():
        return export_tables(study)["trials"]["return"].fillna(-1).tolist()

    study.ask(2)
    worksheet = pd.DataFrame({"trial": [1, 2], "state": "s", "action": "a", "reward": [1.0, 0.0]})
    study.tell_file(worksheet)
    if is_abandoned:
        study.abandon(1, reason="Consent withdrawn")
    else:
        study.amend(1, *STEP, [0.25], reason="Mistyped")
        study.amend(1, *STEP, [0.5], reason="Mistyped again")
    expected_return = -1 if is_abandoned else 0.5
    worksheet.loc[1, "reward"] = 0.75
    with pytest.raises(gp.InputError, match=r"undo the amendment '(Consent withdrawn|Mistyped)' of trial 1"):
        study.amend_file(worksheet, reason="Typing error")
    with pytest.raises(gp.InputError, match="no row of trial 3"):
        study.amend_file(worksheet, reason="Typing error", trials=[2, 3])
    assert read_returns() == [expected_return, 0]
    assert study.amend_file(worksheet, reason="Typing error", trials=[2]) == {"amended": 1}
    assert read_returns() == [expected_return, 0.75]
    assert study.amend_file(worksheet, reason="The first version was right", trials=[1]) == {"amended": 1}
    assert study.amend_file(worksheet, reason="Unchanged") == {"repeated": 2}
    assert read_returns() == [1, 0.75]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ({"action": None, "reward": None}, {}),
        ({"reward": 0}, {}),
        ({"site": None}, {}),
        ({"site": "east"}, {"site": "west"}),
    ],
    ids=["blank_visit", "earlier_reward", "blank_note", "earlier_note"],
)
@pytest.mark.parametrize("is_abandoned", [False, True])
def test_old_worksheet_reverts_cells_only_of_named_trials(earlier, later, is_abandoned, tmp_path):
    def build_worksheet(**cells):
        first = {"trial": 1, "state": "s", "action": "a", "reward": 1, "site": "north"} | cells
        return pd.DataFrame([first, {"trial": 1}], dtype=object)

    with gp.Study.create(tmp_path / "study.db", rng=0, **BANDIT | {"horizon": 2}) as study:
        study.ask()
        study.tell_file(build_worksheet(**earlier))
        study.tell_file(build_worksheet(**later))
        if is_abandoned:
            study.abandon(1, reason="Moved away")
        expected = export_tables(study)["trials"]
        with pytest.raises(gp.InputError, match="revert the"):
            study.amend_file(build_worksheet(**earlier), reason="Another trial's error")
        pd.testing.assert_frame_equal(export_tables(study)["trials"], expected)
        study.amend_file(build_worksheet(**earlier), reason="Mistyped", trials=[1])
        assert not export_tables(study)["trials"].equals(expected)


@pytest.mark.parametrize(("reward", "verdict"), [(1, "found"), (0, "none")])
def test_harmless_amendment_keeps_verdict(reward, verdict, study):
    tell_until_verdict(study, reward)
    assert study.amend(1, *STEP, [reward], reason="Add the id", columns={"subject": "A"}) == "amended"
    with gp.Study.open(study.path) as reopened:
        assert (study.verdict, reopened.verdict) == (verdict, verdict)
    assert "withdrawn" not in str(study.result())


def test_amend_cuts_stake_that_was_paid_by_shrunken_refund(study):
    search = study._search
    with search.transaction(write=True):
        policy_id = search.policies.store_policy(study.problem.policy([0]), is_candidate=True)
    for trial in range(1, 8):  # The second candidate spends the first one's refund, and is certified by 0.04 · 1.9⁶.
        with search.transaction(write=True):
            log_stake = math.log(0.04) if trial <= 2 else None
            search.store.append_event(TrialStarted(trial, True, policy_id, min(trial, 2), log_stake, 1.8))
        study.tell(trial, *STEP, [1])
    assert study.verdict == "found"
    study.amend(1, *STEP, [0], reason="Typing error")
    *_, (_, log_wealth) = study.result().settings["study"]["evidence"]
    assert study.verdict == "undecided"
    assert math.exp(log_wealth) == pytest.approx((0.05 * 0.87 - 0.04 + 0.004) * 1.9**6, rel=1e-4)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(1, 30), st.sampled_from([0, 1, None])), min_size=1, max_size=4))
def test_amendments_that_are_undone_restore_evidence(tmp_path_factory, changes):
    path = tmp_path_factory.mktemp("study") / "study.db"
    with pytest.MonkeyPatch.context() as patch, gp.Study.create(path, delta=1e-9, rng=0, **BANDIT) as study:
        patch.setattr(persistent_search, "MIN_CACHE_LAG", 16)
        for trial in range(1, 31):
            study.tell(study.ask().id, *STEP, [trial % 4 > 0])
        with study._search.transaction() as search:
            expected = search.verifier.last_candidate.process.log_wealth
        for trial, reward in changes:
            study.abandon(trial, reason="x") if reward is None else study.amend(trial, *STEP, [reward], reason="x")
        for trial, _ in changes:
            study.amend(trial, *STEP, [trial % 4 > 0], reason="y")
        with gp.Study.open(path) as reopened, reopened._search.transaction() as search:
            assert search.verifier.last_candidate.process.log_wealth == pytest.approx(expected)


def test_export_has_both_versions_times_and_own_columns(study):
    study.ask(subjects=[{"state": "s", "subject": "=007", "status": "new", "visit": datetime.date(2024, 2, 1)}])
    study.tell(1, *STEP, [0], columns={"note": "first"})
    study.amend(1, *STEP, [1], reason="Typing error", columns={"note": "second"})
    assert study.amend(1, *STEP, [1], reason="Again") == study.tell(1, *STEP, [1]) == "repeated"
    for _ in range(2):  # An export with own columns replaces its predecessor.
        tables = export_tables(study)
    columns = ["reward", "subject", "own status", "visit", "note"]
    assert tables["trials"][columns].to_numpy().tolist() == [[1, "=007", "new", "2024-02-01", "second"]]
    assert tables["amendments"][["reason", "reward", "note"]].to_numpy().tolist() == [["Typing error", 0, "first"]]
    assert tables["events"]["kind"].tolist() == ["stage", "asked", "followed", "amended"]
    assert str(pd.to_datetime(tables["events"]["time"]).dt.tz) == "UTC"
    assert study.amend_file(study.path.with_suffix(".xlsx"), reason="Unchanged") == {"repeated": 1}


@pytest.mark.parametrize(
    ("trial", "reward", "reason", "message"),
    [(1, 0, " ", "needs a reason"), (2, 0, "x", "still open"), (3, 0, "x", "no trial 3"), (1, 7, "x", "outside")],
    ids=["blank_reason", "open_trial", "unknown_trial", "reward_outside_range"],
)
def test_amend_rejects_invalid_input_and_stores_nothing(trial, reward, reason, message, study):
    study.tell(study.ask(2)[0].id, *STEP, [1])
    with pytest.raises(gp.InputError, match=message):
        study.amend(trial, *STEP, [reward], reason=reason)
    with closing(sqlite3.connect(study.path)) as connection:
        assert not connection.execute("SELECT * FROM events WHERE kind = 'amended'").fetchall()

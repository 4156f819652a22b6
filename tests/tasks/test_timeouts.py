"""Each encoding of a time-out is read as a missing response, and non-trial rows are not."""

import numpy as np
import pandas as pd
import pytest
from synthetic import assert_same_rows, make_choice_rt_trials, make_intertemporal_trials

import bayes_models as bm

DEADLINE = 1.6


@pytest.fixture
def trials():
    trials = make_choice_rt_trials().astype({"response": float})
    trials.loc[trials["rt"] >= DEADLINE, ["response", "rt"]] = np.nan
    return trials


def read_expected(trials):
    data = bm.read(trials, "choice_rt", deadline=DEADLINE)
    assert np.nansum(data.rows["timed_out"]) == trials["rt"].isna().sum() > 40
    return data


@pytest.mark.parametrize(
    ("response", "rt", "options"),
    [
        (0, np.nan, {}),
        (1, np.nan, {}),
        (0, 0, {}),
        (0, DEADLINE, {}),
        (0, DEADLINE + 0.017, {}),
        (0, DEADLINE - 0.0005, {}),
        (np.nan, DEADLINE, {}),
        (np.nan, 0, {}),
        (np.nan, 999, {}),
        (0, -999, {"missing": {"rt": -999}}),
        (-1, DEADLINE, {"missing": {"response": -1}}),
    ],
)
def test_read_with_deadline_scores_each_logged_form_as_timeout(trials, response, rt, options):
    logged = trials.fillna({"response": response, "rt": rt})
    actual = bm.read(logged, "choice_rt", deadline=DEADLINE, **options)
    assert_same_rows(actual, read_expected(trials))


def test_read_with_float32_milliseconds_at_deadline_finds_timeouts(trials):
    logged = trials.fillna({"response": 0, "rt": DEADLINE})
    logged["rt"] = (1000 * logged["rt"]).round().astype(np.float32)
    actual = bm.read(logged, "choice_rt", deadline=DEADLINE, rt_unit="ms")
    assert_same_rows(actual, read_expected(trials))


@pytest.mark.parametrize("no_key", [None, "None"])
def test_read_with_accuracy_of_0_and_no_key_finds_no_response(trials, no_key):
    keys = np.where(trials["trial"] % 2, "f", "j")
    logged = trials.assign(**{"answer.keys": np.where(trials["rt"].isna(), no_key, keys)})
    assert_same_rows(
        bm.read(logged.fillna({"response": 0}), "choice_rt"), bm.read(trials, "choice_rt")
    )


def test_read_with_rts_at_an_undeclared_deadline_names_it(trials):
    with pytest.raises(bm.DataError, match=r"add deadline=1\.6"):
        bm.read(trials.fillna({"response": 0, "rt": DEADLINE}), "choice_rt")


def test_read_with_three_codes_reports_the_one_without_rts(trials):
    trials.loc[trials["response"] == 0, "response"] = np.resize([0, 1, 1, 1], 480)[
        : (trials["response"] == 0).sum()
    ]
    assert (trials["response"] == 0).sum() < trials["response"].isna().sum()
    with pytest.raises(bm.DataError, match=r"missing=\{'response': 2\}"):
        bm.read(trials.fillna({"response": 2, "rt": DEADLINE}), "choice_rt")


@pytest.mark.parametrize(
    ("trial_columns", "screen_columns"),
    [
        ({}, {}),
        ({"trial_type": "dots"}, {"trial_type": "fixation", "trial": 0}),
        ({"trial_type": "dots"}, {"trial_type": "instructions", "trial": 0, "rt": 12.5}),
        ({"stimulus": "left"}, {"trial": 0}),
    ],
)
def test_read_with_non_trial_screens_drops_them(trials, trial_columns, screen_columns):
    screens = trials.drop_duplicates("subject")[["subject", "age", "age_group"]]
    logged = pd.concat([screens.assign(**screen_columns), trials.assign(**trial_columns)])
    assert_same_rows(bm.read(logged, "choice_rt", deadline=DEADLINE), read_expected(trials))


def test_read_with_unknown_screen_and_deadline_raises_data_error(trials):
    screens = trials.drop_duplicates("subject")[["subject"]].assign(trial=0, phase="xyz")
    logged = pd.concat([screens, trials.assign(phase="dots")])
    with pytest.raises(bm.DataError, match=r"'phase'.*where="):
        bm.read(logged, "choice_rt", deadline=DEADLINE)
    actual = bm.read(logged, "choice_rt", deadline=DEADLINE, where={"phase": "dots"})
    assert_same_rows(actual, read_expected(trials))


def test_build_with_skipped_timeouts_raises_only_for_rt_models():
    trials = make_intertemporal_trials().astype({"chose_later": float})
    trials.loc[trials["rt"] >= DEADLINE, ["chose_later", "rt"]] = np.nan
    data = bm.read(trials, "intertemporal")
    assert bm.build(bm.models.Hyperbolic(), data).potentials
    with pytest.raises(bm.DataError, match=r"end abruptly at 1\.[56].*deadline="):
        bm.build(bm.models.ScaledDifferenceDDM(), data)


def test_find_censored_trials_with_responses_lost_at_random_finds_none():
    trials = make_choice_rt_trials().astype({"response": float})
    trials.loc[::10, ["response", "rt"]] = np.nan
    data = bm.read(trials, "choice_rt")
    assert not data.task.find_censored_trials(data.rows).any()


def test_signatures_of_losses_equal_those_of_mirrored_gains():
    gains = make_intertemporal_trials()
    losses = gains.assign(
        amount_sooner=-gains["amount_sooner"],
        amount_later=-gains["amount_later"],
        chose_later=1 - gains["chose_later"],
    )
    actual, expected = (
        bm.signatures(bm.read(table, "intertemporal")).filter(like="discount curve", axis=0)["mean"]
        for table in (losses, gains)
    )
    assert expected.iloc[0] > expected.iloc[-1] + 0.2
    np.testing.assert_allclose(actual, expected)

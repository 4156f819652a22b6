import numpy as np
import pandas as pd
import pytest

import bayes_models as bm

MODEL = bm.models.TwoStepHybrid()
PARAMS = dict(alpha=0.5, lam=0.6, omega=0.7, beta1=4, beta2=3, stickiness=0.5)


@pytest.fixture
def trials(study):
    return study.trials.astype(dict.fromkeys(["choice1", "state", "choice2", "reward"], int))


def compute_log_likelihood(trials, **settings):
    return bm.log_likelihood(MODEL, bm.read(trials, "two_step", **settings), PARAMS)


def test_log_likelihood_relabelled_data_is_unchanged(trials):
    relabelled = trials.assign(
        choice1=trials["choice1"].map({1: "Right", 2: "left"}),
        state=trials["state"].map({1: 30, 2: 4}),
        choice2=trials["choice2"] + 2 * trials["state"],
        reward=2 * trials["reward"] - 1,
    )
    np.testing.assert_allclose(compute_log_likelihood(relabelled), compute_log_likelihood(trials))
    declared = compute_log_likelihood(relabelled, transitions={"right": 30, "left": 4})
    np.testing.assert_allclose(declared, compute_log_likelihood(trials))


def test_read_counterbalanced_subject_is_reversed_and_reported(trials):
    swapped = trials.assign(
        state=trials["state"].where(trials["subject"] != "s003", 3 - trials["state"])
    )
    np.testing.assert_allclose(compute_log_likelihood(swapped), compute_log_likelihood(trials))
    assert any("reversed" in note and "s003" in note for note in bm.read(swapped, "two_step").notes)


def test_read_few_rare_transitions_do_not_reverse_subject(trials):
    truncated = trials[(trials["subject"] != "s003") | (trials["trial"] <= 5)].copy()
    truncated.loc[truncated["subject"] == "s003", "state"] = 3 - truncated["choice1"]
    np.testing.assert_allclose(
        compute_log_likelihood(truncated),
        compute_log_likelihood(truncated, transitions={1: 1, 2: 2}),
    )


def test_read_contradictory_transitions_raise_unless_confirmed(trials):
    with pytest.raises(bm.DataError, match="of transitions are common"):
        compute_log_likelihood(trials, transitions={1: 2, 2: 1})
    with pytest.warns(bm.DataWarning, match="of transitions are common"):
        confirmed = compute_log_likelihood(
            trials, transitions={1: 2, 2: 1}, confirm={"state": True}
        )
    assert not np.allclose(confirmed, compute_log_likelihood(trials))
    with pytest.raises(bm.DataError, match="must pair each first choice"):
        compute_log_likelihood(trials, transitions={1: 2, 2: 3})


def test_read_undeclared_common_probability_raises_data_error():
    task = bm.tasks.TwoStep(common_probability=0.85)
    simulated = bm.simulate(MODEL, bm.Design(task, 20), PARAMS, seed=1)
    assert (simulated.rows["choice1"] == simulated.rows["state"]).mean() == pytest.approx(
        0.85, abs=0.02
    )
    with pytest.raises(bm.DataError, match="common_probability="):
        bm.read(simulated.trials, "two_step")


def test_environment_reward_probabilities_follow_reflected_walk(study):
    walks = np.array(list(study.task.environment(study.rows, np.random.default_rng(0)).values()))
    steps = np.array([walk - study.rows.lag_values(walk) for walk in walks])
    assert 0.2 <= walks.min() < 0.201
    assert 0.799 < walks.max() <= 0.8
    assert np.nanstd(steps[(walks > 0.3) & (walks < 0.7)]) == pytest.approx(0.025, rel=0.04)


def test_signatures_stay_probabilities_match_worked_example():
    rows = [
        (1, 1, 1, 1, 1),
        (2, 1, 2, 1, 1),  # This is a stay after a rewarded common transition.
        (3, 2, 2, 1, 1),  # This is a switch after a rewarded rare transition.
        (4, 1, 1, 2, 0),  # This is a switch after a rewarded common transition.
        (5, 1, 2, None, 1),  # This is a stay after an unrewarded common transition.
        (6, 1, 2, 1, 0),  # This follows an incomplete trial.
        (8, 2, 2, 1, 0),  # This follows a gap.
    ]
    table = pd.DataFrame(rows, columns=["trial", "choice1", "state", "choice2", "reward"])
    data = bm.read(table.assign(subject="a"), "two_step", transitions={1: 1, 2: 2})
    actual = [values[0] for values in data.task.signatures(data.rows).values()]
    np.testing.assert_array_equal(actual[:4], [0.5, 0, 1, np.nan])


def test_read_real_files_have_documented_counts(shared):
    data = bm.datasets.nussenbaum2020(shared / "nussenbaum2020")
    assert list(data.describe()["people"]) == [50, 50, 51]
    assert np.isnan(data.rows["reward"]).sum() == 665 + 25
    retest = bm.read(shared / "sro_retest" / "two_step.csv", "two_step")
    assert np.isnan(retest.rows["choice1"]).sum() == 221
    assert np.isnan(retest.rows["choice2"]).sum() == 221 + 138

"""No bandit model depends on an arbitrary zero of the rewards."""

import numpy as np
import pytest

import bayes_models as bm

DELTA_RULE = {"alpha": 0.3, "beta": 3, "stickiness": 0.2}
WSLS = {"p_stay_win": 0.9, "p_shift_loss": 0.6}


@pytest.fixture(scope="module")
def trials():
    design = bm.Design(bm.tasks.Bandit(payoffs=[[0, 0, 1], [0, 1, 1]]), 4, trials=40)
    return bm.simulate(bm.models.DeltaRule(), design, DELTA_RULE, seed=1).trials


def read_transformed(trials, unit=1, origin=0, **settings):
    return bm.read(trials.assign(reward=origin + unit * trials["reward"]), "bandit", **settings)


@pytest.mark.parametrize(("unit", "origin"), [(1, 50), (100, 0), (0.01, -3)])
def test_delta_rule_affine_rewards_give_same_likelihood(trials, unit, origin):
    model = bm.models.DeltaRule()
    data = read_transformed(trials, unit, origin)
    actual = bm.log_likelihood(model, data, DELTA_RULE | {"beta": 3 / unit})
    np.testing.assert_allclose(
        actual, bm.log_likelihood(model, read_transformed(trials), DELTA_RULE)
    )


def test_delta_rule_design_starts_at_mean_of_payoffs():
    design = bm.Design(bm.tasks.Bandit(payoffs=[[50, 50, 53], [54, 56]]), 4)
    default, explicit = (
        bm.simulate(bm.models.DeltaRule(initial_value=value), design, DELTA_RULE, seed=1).trials
        for value in (None, 53)
    )
    assert default.equals(explicit)


@pytest.mark.parametrize("value", [np.nan, np.inf, "0", [0, 1]])
def test_delta_rule_invalid_initial_value_raises_model_error(value):
    with pytest.raises(bm.ModelError, match="initial_value="):
        bm.models.DeltaRule(initial_value=value)


@pytest.mark.parametrize(("unit", "origin"), [(1, 1), (90, 10), (1, -1)])
def test_wsls_one_sided_rewards_raise_error_with_hint(trials, unit, origin):
    data = read_transformed(trials, unit, origin)
    mixture = bm.models.Mixture([bm.models.DeltaRule(), bm.models.WSLS()])
    for model in (bm.models.WSLS(), mixture):
        with pytest.raises(bm.DataError, match=f"win_above={origin}"):
            bm.build(model, data)


@pytest.mark.slow
def test_wsls_win_above_equals_recoded_rewards(trials):
    actual = read_transformed(trials, 90, 10, win_above=10)
    expected = read_transformed(trials)
    assert bm.signatures(actual).equals(bm.signatures(expected))
    np.testing.assert_allclose(
        bm.log_likelihood(bm.models.WSLS(), actual, WSLS),
        bm.log_likelihood(bm.models.WSLS(), expected, WSLS),
    )


def test_wsls_design_without_losses_raises_data_error():
    design = bm.Design(bm.tasks.Bandit(payoffs=[[1, 2], [1, 2, 2]]), 2)
    with pytest.raises(bm.DataError, match="win_above="):
        bm.simulate(bm.models.WSLS(), design, WSLS)


def test_wsls_subject_without_losses_is_accepted(trials):
    is_first = trials["subject"] == "s001"
    all_wins = trials.assign(reward=trials["reward"].mask(is_first, 1))
    stayed = np.diff(all_wins.loc[is_first, "choice"].astype(int)) == 0
    expected = np.log(0.5) + np.log(np.where(stayed, 0.9, 0.1)).sum()
    for table in (all_wins, all_wins[is_first]):
        actual = bm.log_likelihood(bm.models.WSLS(), bm.read(table, "bandit"), WSLS)
        assert actual["s001"] == pytest.approx(expected)

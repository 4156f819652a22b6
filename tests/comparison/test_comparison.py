"""Ranking of fits, and validation that they are of the same data."""

import arviz as az
import numpy as np
import pytest
from helpers import run_short_fit
from scipy.special import logsumexp

import bayes_models as bm
from bayes_models.utils.notes import get_caption


@pytest.mark.parametrize("criterion", ["loo", "waic"])
def test_compare_with_generating_model_ranks_it_first(hybrid, model_free, criterion):
    table = bm.compare({"model-free": model_free, "hybrid": hybrid}, criterion=criterion)
    assert list(table.index) == ["hybrid", "model-free"]
    best_score = getattr(hybrid, criterion)()
    differences = getattr(model_free, criterion)().by_person - best_score.by_person
    assert table.loc["model-free", "elpd_diff"] == pytest.approx(differences.sum())
    assert table.loc["model-free", "se_diff"] == pytest.approx(differences.std() * np.sqrt(24))
    assert get_caption(table.notes) == best_score.caption


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize("unit", ["subject", "trial"])
def test_elpd_computed_in_blocks_matches_full_matrix(model_free, unit):
    tree = model_free.to_arviz(unit, predictive_draws=8)
    expected_loo = az.loo(tree, pointwise=True, reff=1.0)
    np.testing.assert_allclose(
        model_free.loo(unit, repair=False).pointwise["elpd"], expected_loo.elpd_i, atol=1e-6
    )
    matrix = np.concatenate(tree["log_likelihood"]["outcomes"].to_numpy())
    expected_waic = logsumexp(matrix, axis=0, b=1 / len(matrix)) - matrix.var(axis=0, ddof=1)
    assert model_free.waic(unit).elpd == pytest.approx(expected_waic.sum())
    assert tree["posterior_predictive"]["choice1"].shape == (4, 2, 24 * 120)
    assert "log_likelihood" not in model_free.idata


def test_loo_on_first_trial_equals_uniform_probability(model_free):
    first_trials = model_free.loo("trial").pointwise.xs(1, level="trial")
    np.testing.assert_allclose(first_trials["elpd"], np.log(0.25))


def flip_first_reward(trials):
    return trials.assign(reward=trials["reward"].mask(trials.index == 0, 1 - trials["reward"]))


@pytest.mark.parametrize(
    ("modify_trials", "expected_message"),
    [
        (lambda trials: trials[trials["subject"] != "s002"], "different subjects: s002"),
        (lambda trials: trials.drop(index=0), "different numbers of trials for s001"),
        (flip_first_reward, "differ in reward"),
    ],
)
def test_compare_with_different_data_raises(hybrid, study, modify_trials, expected_message):
    other_fit = run_short_fit(hybrid.model, bm.read(modify_trials(study.trials), "two_step"))
    with pytest.raises(bm.DataError, match=expected_message):
        bm.compare({"a": hybrid, "b": other_fit})


def test_compare_with_different_outcome_counts_raises(hybrid, study):
    class FirstStageOnly(bm.Model):
        parameters = (bm.Parameter("bias"),)

        def run(p, task):
            for _ in task:
                task.choice1(p.bias)

    with pytest.raises(bm.DataError, match="score different outcomes"):
        bm.compare({"a": hybrid, "b": run_short_fit(FirstStageOnly(), study)})

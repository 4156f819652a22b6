"""Two tasks whose true values correlate, against a posterior computed by importance sampling."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import Level, Measurement, simulate_measurements
from scipy import stats
from scipy.special import logsumexp, softmax

import bayes_models as bm
from bayes_models.posterior.correlations import build_correlation_table

TRIAL_COUNT = 2


@pytest.fixture(scope="module")
def tasks():
    true_values = np.random.default_rng(0).multivariate_normal([0, 1], [[1, 0.6], [0.6, 1]], 50)
    first, second = (
        simulate_measurements(true_values[:, n], TRIAL_COUNT, seed=n + 5) for n in (0, 1)
    )
    return {
        "a": (Level(), first.without(map(str, range(5)))),
        "b": (Level(), second.without(map(str, range(40, 50)))),
    }


@pytest.fixture(scope="module")
def joint_fit(tasks):
    return bm.fit_joint(tasks, seed=1)


@pytest.mark.slow
def test_fit_joint_correlation_and_loo_match_exact_values(tasks, joint_fit):
    y = pd.concat(
        [data.trials.groupby("subject")["y"].mean() for _, data in tasks.values()], axis=1
    )
    y = y.loc[joint_fit.data.subjects.index].to_numpy()
    generator = np.random.default_rng(0)
    mean = generator.uniform(-1, 1, (2, 300_000, 1)) + np.nanmean(y, axis=0)[:, None, None]
    between_sd = generator.uniform(0, 2, mean.shape)
    r = generator.uniform(-1, 1, mean.shape[1:])
    sd = np.sqrt(between_sd**2 + 1 / TRIAL_COUNT)
    z = (y.T[:, None] - mean) / sd
    rho = r * between_sd.prod(axis=0) / sd.prod(axis=0)
    first = stats.norm.logpdf(z[0]) - np.log(sd[0])
    log_bivariate = first + stats.norm.logpdf(z[1], rho * z[0], np.sqrt(1 - rho**2)) - np.log(sd[1])
    log_marginal = np.where(
        np.isnan(log_bivariate),
        np.fmax(first, stats.norm.logpdf(z[1]) - np.log(sd[1])),
        log_bivariate,
    )
    log_joint = log_marginal.sum(axis=1) - (mean**2 / 8 + between_sd**2 / 2).sum(axis=0)[:, 0]
    assert joint_fit.converged
    assert joint_fit.correlations()["mean"].item() == pytest.approx(
        softmax(log_joint) @ r[:, 0], abs=0.025
    )
    loo = logsumexp(log_joint) - logsumexp(log_joint[:, None] - log_marginal, axis=0)
    within_subject_term = sum(
        pd.Series(
            stats.norm.logpdf(x.trials["y"], x.trials.groupby("subject")["y"].transform("mean"))
        )
        .groupby(x.trials["subject"].to_numpy())
        .sum()
        .reindex(joint_fit.data.subjects.index)
        .add(0.5 * np.log(2 * np.pi / TRIAL_COUNT))
        .fillna(0)
        for _, x in tasks.values()
    )
    np.testing.assert_allclose(
        joint_fit.loo().pointwise["elpd"], loo + within_subject_term, atol=0.1
    )


@pytest.mark.slow
def test_correlations_derived_quantity_matches_log_normal_formula(joint_fit):
    posterior = joint_fit.idata["posterior"]
    r = posterior["correlation"].squeeze()
    between_sd = posterior["group_spread"].sel(parameter="b.level").squeeze()
    expected = float((r * between_sd / np.sqrt(np.expm1(between_sd**2))).mean())
    assert joint_fit.correlations("a.level", "b.size")["mean"].item() == pytest.approx(
        expected, abs=0.04
    )


@pytest.mark.slow
def test_load_joint_fit_preserves_results(joint_fit, tmp_path):
    joint_fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc", model={"a": Level(), "b": Level()})
    for query in [
        bm.Fit.summary,
        bm.Fit.correlations,
        lambda fit: fit.check(draws=5, people="new"),
        lambda fit: fit.latents(draws=2),
        lambda fit: fit.waic("trial").pointwise,
    ]:
        pd.testing.assert_frame_equal(query(loaded), query(joint_fit))
    assert list(loaded.subjects()[["a.level", "b.size"]].count()) == [45, 40]
    assert len(loaded.latents(draws=2)) == (45 + 40) * TRIAL_COUNT
    assert list(loaded.to_arviz(predictive_draws=4)["observed_data"]) == ["a_y", "b_y"]
    assert "35 people did both" in loaded.report(tmp_path / "page.html").read_text("utf-8")


def test_fit_joint_duplicate_trials_or_disjoint_subjects_raise(study):
    models = bm.models.TwoStepHybrid(), bm.models.TwoStepDecay()
    subset = bm.read(study.trials[study.trials["trial"] > 50], "two_step")
    with pytest.raises(bm.DataError, match="count twice"):
        bm.fit_joint({"a": (models[0], study), "b": (models[1], subset)})
    with pytest.raises(bm.DataError, match="It has '1' for 's001'"):
        bm.fit_joint({"a": (models[0], study), "b": (Level(), simulate_measurements([0, 1, 2], 2))})


class ThreeMeans(bm.Model):
    tasks = (Measurement,)
    parameters = tuple(map(bm.Parameter, "abc"))

    def run(p, task):
        for trial in task:
            task.measure(p[trial % 3])


@pytest.mark.slow
def test_correlated_fit_recovers_partial_correlation_under_lkj_prior():
    true_values = np.random.default_rng(0).normal(size=(150, 3)) @ [[1, 0, 0], [0, 1, 0], [1, 1, 1]]
    trials = pd.DataFrame({"subject": np.repeat(range(150), 30)})
    trials["y"] = np.random.default_rng(1).normal(np.tile(true_values, 10).ravel())
    fit = bm.fit(ThreeMeans(), bm.read(trials, Measurement), correlated=True, seed=1)
    precision = np.linalg.inv(np.cov(true_values.T))
    partial = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    assert fit.correlations("a", "b")["mean"].item() == pytest.approx(
        np.corrcoef(true_values.T)[0, 1], abs=0.06
    )
    assert build_correlation_table(fit.posterior, "ab", "c", 0.95)["mean"].item() == pytest.approx(
        partial, abs=0.08
    )
    prior = pm.draw(fit.pymc_model["correlation"], 2000, random_seed=1, mode="FAST_COMPILE")
    for pair in prior.T:
        assert stats.kstest((pair + 1) / 2, stats.beta(1.5, 1.5).cdf).pvalue > 0.001

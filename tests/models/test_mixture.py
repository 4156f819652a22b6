import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements
from scipy import stats
from scipy.special import logsumexp, softmax

import bayes_models as bm

TRIAL_COUNT = 4


class High(Level):
    parameters = (bm.Parameter("level", prior=bm.Prior(2, 0.5, 0.5)),)
    derived = ()


class Low(High):
    parameters = (bm.Parameter("level", prior=bm.Prior(0, 0.3, 0.3)),)


@pytest.mark.slow
def test_mixture_fit_weights_memberships_and_loo_match_importance_sampling():
    data = simulate_measurements([0] * 8 + [1, 1.2] + [2.5] * 5, TRIAL_COUNT, seed=2)
    fit = bm.fit(bm.models.Mixture([Low(), High()]), data, draws=1500, seed=1)
    y = data.rows["y"].reshape(-1, TRIAL_COUNT)
    generator = np.random.default_rng(0)
    shape = (2, 400_000, 1)
    scales = np.array([0.3, 0.5])[:, None, None]
    mean = np.array([0, 2])[:, None, None] + scales * generator.normal(size=shape)
    sd = np.hypot(scales * generator.normal(size=shape), TRIAL_COUNT**-0.5)
    mixture_weights = generator.dirichlet([1, 1], shape[1]).T[..., None]
    terms = np.log(mixture_weights) + stats.norm.logpdf(y.mean(axis=1), mean, sd)
    log_marginals = np.logaddexp(*terms)
    weights = softmax(log_marginals.sum(axis=1))
    assert fit.converged
    assert fit.draws("share_High").mean() == pytest.approx(
        weights @ mixture_weights[1, :, 0], abs=0.01
    )
    assert fit.draws("High.level").mean() == pytest.approx(weights @ mean[1, :, 0], abs=0.025)
    np.testing.assert_allclose(
        fit.subjects()["share_High"], weights @ np.exp(terms[1] - log_marginals), atol=0.035
    )
    assert fit.subjects()["High.level"].isna().equals(fit.subjects()["share_High"] < 0.05)
    within_subject_terms = stats.norm.logpdf(y, y.mean(axis=1, keepdims=True)).sum(
        axis=1
    ) + 0.5 * np.log(2 * np.pi / TRIAL_COUNT)
    loo = within_subject_terms - logsumexp(-log_marginals, axis=0, b=weights[:, None])
    np.testing.assert_allclose(fit.loo().pointwise["elpd"], loo, atol=0.08)


def test_mixture_each_subject_is_simulated_and_scored_by_assigned_component(tmp_path):
    data = bm.examples.simulated_dynamic(6, 30, seed=2)
    models = [model for model, _ in bm.examples.STRATEGIES]
    mixture = bm.models.Mixture(models)
    truth = data.truth.fillna(0.5)
    by_component = pd.DataFrame(
        {type(model).__name__: bm.log_likelihood(model, data, truth) for model in models}
    )
    expected = [
        by_component.loc[subject_id, name] for subject_id, name in truth["strategy"].items()
    ]
    assert truth["strategy"].nunique() > 1
    np.testing.assert_allclose(bm.log_likelihood(mixture, data, truth), expected)

    original = run_short_fit(bm.models.Mixture(fixed={"eta": 0.5}), data, "age_group")
    original.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert "eta" not in loaded.summary().index
    for query in [
        lambda fit: fit.contrast("share_WSLS"),
        lambda fit: fit.check(draws=5, people="new"),
        lambda fit: fit.latents(draws=5),
        lambda fit: fit.waic("trial").pointwise,
    ]:
        pd.testing.assert_frame_equal(query(loaded), query(original))


def test_mixture_components_with_different_outcomes_raise_model_error():
    class DoubleMeasurement(bm.Model):
        tasks = (Measurement,)
        parameters = Level.parameters

        def run(p, task):
            for _ in task:
                task.measure(p.level)
                task.measure(p.level)

    with pytest.raises(bm.ModelError, match="same outcomes"):
        bm.build(
            bm.models.Mixture([Level(), DoubleMeasurement()]), simulate_measurements([0, 1], 2)
        )

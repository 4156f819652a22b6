"""An end-to-end fit of a published data set."""

import pytest

import bayes_models as bm


@pytest.mark.slow
def test_fit_default_settings_converge_and_model_based_weight_increases_with_age(shared):
    data = bm.datasets.nussenbaum2020(shared / "nussenbaum2020")
    fit = bm.fit(bm.models.TwoStepHybrid(), data, group="age_group", seed=1)
    assert fit.converged
    assert not fit.subjects()["chains_disagree"].any()
    assert fit.contrast("beta_mb").loc["adults - children", "p_positive"] > 0.95
    interaction = fit.check(draws=100).xs("reward × transition", level="condition").droplevel(1)
    assert (interaction["lower"] > 0).all()
    assert not interaction.loc["children", "outside"]
    # The manual reports that the model underpredicts the two older groups, by about 0.06.
    shortfall = interaction["observed"] - interaction["predicted"]
    assert shortfall[["adolescents", "adults"]].between(0.02, 0.08).all()
    assert fit.loo().pareto_k.max() < 0.7

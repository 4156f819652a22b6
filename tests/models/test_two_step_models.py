import numpy as np
import pandas as pd
import pytest
from helpers import read_published_trials

import bayes_models as bm


def test_two_step_weights_published_estimates_reproduce_log_likelihoods(shared):
    directory = shared / "nussenbaum2020"
    published = pd.read_csv(directory / "published_fits.csv", index_col="subject_id")
    params = published.rename(columns={"lambda": "lam"})
    actual = bm.log_likelihood(bm.models.TwoStepWeights(), read_published_trials(directory), params)
    assert len(actual) == 151
    assert (actual - np.log(0.5) - published["log_likelihood"]).abs().max(skipna=False) < 1e-3


def test_two_step_decay_gamma_of_1_equals_weights_model(study):
    alpha = 0.4
    lam = 0.7
    beta_mb = 3.0
    beta_mf = 2.0
    beta2 = 2.5
    weights = dict(
        alpha=alpha, lam=lam, beta_mb=beta_mb, beta_mf=beta_mf, beta2=beta2, stickiness=0
    )
    decay = dict(
        alpha=alpha,
        gamma=1,
        beta2=alpha * beta2,
        beta_mb=0.4 * alpha * beta_mb,
        beta_mf1=alpha * lam * beta_mf,
        beta_mf0=alpha**2 * (1 - lam) * beta_mf,
    )
    np.testing.assert_allclose(
        bm.log_likelihood(bm.models.TwoStepDecay(), study, decay),
        bm.log_likelihood(bm.models.TwoStepWeights(), study, weights),
    )


@pytest.mark.parametrize(
    ("fixed", "message"), [({"omgea": 0}, "Did you mean 'omega'"), ({"omega": 2}, "from 0 to 1")]
)
def test_model_invalid_fixed_value_raises_model_error(fixed, message):
    with pytest.raises(bm.ModelError, match=message):
        bm.models.TwoStepHybrid(fixed=fixed)


def test_model_str_includes_priors_and_citation():
    text = str(bm.models.TwoStepHybrid(fixed={"omega": 0}))
    assert all(part in text for part in ["Normal(0, 1.5)", "fixed at 0", "Daw"])

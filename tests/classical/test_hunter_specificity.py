"""The partial correlations that docs/joint-models.md reports for the SRO data."""

import re
from pathlib import Path

import numpy as np
import pytest

import bayes_models as bm

MANUAL_PAGE = (Path(__file__).parents[2] / "docs" / "joint-models.md").read_text("utf-8")


@pytest.mark.slow
def test_partial_correlation_on_sro_data_matches_manual(shared):
    directory = shared / "sro_retest"
    all_choices = bm.datasets.sro_retest(directory, "intertemporal")
    excluded_ids = bm.exclusions.hunter2018(all_choices, least_trials=59)
    # The notebook also excludes s456, who has over 20% of RTs under 300 ms.
    intertemporal = all_choices.without(excluded_ids).without(["s456"])
    two_step = bm.datasets.sro_retest(directory, "two_step").without(excluded_ids).without(["s456"])
    log_k = np.log(bm.fit_each(bm.models.Hyperbolic(), intertemporal, "map")["k"])
    diffusion = bm.fit_each(bm.models.ScaledDifferenceDDM(), intertemporal, "map")
    beta_mb = bm.fit_each(bm.models.TwoStepDecay(), two_step, "map")["beta_mb"]

    controls = diffusion[["z"]].join(log_k)
    result = bm.correlate(beta_mb, diffusion["mean_drift"], control=controls).iloc[0]

    # A partial correlation is the negated, normalised entry of the precision matrix.
    estimates = controls.join([beta_mb, diffusion["mean_drift"]])
    precision = np.linalg.inv(np.cov(estimates, rowvar=False))
    expected = -precision[2, 3] / np.sqrt(precision[2, 2] * precision[3, 3])
    assert result["r"] == pytest.approx(expected)
    assert result["people"] == 122

    row_match = re.search(r"^\| \*\*`mean_drift`.*\*\*(\S+) \[(\S+), (\S+)\]", MANUAL_PAGE, re.M)
    documented = [float(text.replace("−", "-")) for text in row_match.groups()]
    assert list(result[["r", "lower", "upper"]]) == pytest.approx(documented, abs=0.01)

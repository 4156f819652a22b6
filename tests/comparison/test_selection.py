"""Random-effects model selection, against reference values and closed forms."""

import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements
from scipy.special import betaln, expit

import bayes_models as bm

DECISIVE_EVIDENCE = pd.DataFrame([[0, -99]] * 8 + [[-99, 0]] * 2, columns=["one", "two"])


def test_select_models_with_decisive_evidence_matches_reference_values():
    table = bm.select_models(DECISIVE_EVIDENCE).loc["everyone"]
    np.testing.assert_allclose(table["count"], [9, 3])
    np.testing.assert_allclose(
        table.iloc[0][["exceedance", "omnibus_risk", "protected"]],
        [1981 / 2048, 0.325872, 0.815010],
        atol=1e-6,
    )


def test_select_models_with_three_models_matches_reference_values():
    log_evidence = [(0, -2, -3), (-1, 0, -4), (0, -0.5, -1), (0, -5, -2), (-3, -1, 0)]
    table = bm.select_models(pd.DataFrame(log_evidence))
    np.testing.assert_allclose(table["count"], [4.134172, 2.062122, 1.803706], atol=1e-6)
    np.testing.assert_allclose(table["exceedance"], [0.727911, 0.155414, 0.116675], atol=1e-6)
    np.testing.assert_allclose(table["omnibus_risk"], 0.665449, atol=1e-6)
    np.testing.assert_allclose(table.by_person.sum(), table["count"] - 1)


def test_select_models_with_groups_matches_beta_binomial():
    table = bm.select_models(DECISIVE_EVIDENCE, ["a"] * 7 + ["b"] * 3)
    expected = expit(betaln(9, 3) - betaln(8, 1) - betaln(2, 3))
    assert table.differences.loc["a and b", "p_same"] == pytest.approx(expected)
    assert table.loc[("b", "two"), "frequency"] == pytest.approx(3 / 5)
    plotted_values = [line.get_ydata() for line in table.plot().axes[0].lines]
    np.testing.assert_allclose(np.ravel(plotted_values), table["frequency"].iloc[2:])


def test_select_models_by_group_with_grouped_fits_raises():
    fit = run_short_fit(Level(), simulate_measurements([0, 1, 2, 3], 3, site=list("aabb")), "site")
    with pytest.raises(bm.DataError, match="fit without group="):
        bm.select_models({"a": fit, "b": fit}, "site")

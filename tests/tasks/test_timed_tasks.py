import numpy as np
import pandas as pd
import pytest
from helpers import run_short_fit

import bayes_models as bm

DDM_PARAMETERS = dict(v0=-0.5, v1=0.1, a=2.5, t=0.6, z=0.5, sz=0.2, contaminant=0.03)
SCALED_DDM = bm.models.ScaledDifferenceDDM()


@pytest.fixture(scope="module")
def trials():
    return bm.simulate(SCALED_DDM, bm.Design("intertemporal", 6), DDM_PARAMETERS, seed=1).trials


def compute_log_likelihood(trials, model=SCALED_DDM, params=DDM_PARAMETERS, **settings):
    return bm.log_likelihood(model, bm.read(trials, "intertemporal", **settings), params)


def test_intertemporal_offers_are_within_published_ranges():
    offers = bm.tasks.intertemporal_offers()
    assert len(offers) == 102
    for name, low, high in [
        ("amount_sooner", 1, 85),
        ("amount_later", 10, 95),
        ("delay_later", 4, 180),
    ]:
        assert offers[name].between(low, high).all()
    rates = (offers["amount_later"] / offers["amount_sooner"] - 1) / offers["delay_later"]
    assert 0 < rates.min() < 0.001 < 0.4 < rates.max()


@pytest.mark.slow
def test_intertemporal_other_units_and_trial_numbers_give_equivalent_results(trials):
    rescaled = trials.assign(
        amount_sooner=100 * trials["amount_sooner"],
        amount_later=100 * trials["amount_later"],
        delay_later=trials["delay_later"] / 7,
        rt=1000 * trials["rt"],
        trial=1,
    ).drop(columns="delay_sooner")
    units = {"delay_unit": "weeks", "rt_unit": "ms"}
    for model, params, scaled_name in [
        (SCALED_DDM, DDM_PARAMETERS, "v1"),
        (bm.models.Hyperbolic(), dict(k=0.02, beta=0.3), "beta"),
    ]:
        actual = compute_log_likelihood(
            rescaled, model, params | {scaled_name: params[scaled_name] / 100}, **units
        )
        np.testing.assert_allclose(actual, compute_log_likelihood(trials, model, params))
        dollars, cents = (
            bm.fit_each(model, data, "map").loc[:, scaled_name]
            for data in (
                bm.read(trials, "intertemporal"),
                bm.read(rescaled, "intertemporal", **units),
            )
        )
        np.testing.assert_allclose(100 * cents, dollars, rtol=0.01)


@pytest.mark.parametrize(
    ("transform", "settings", "message"),
    [
        (
            lambda table: table.assign(rt=1000 * table["rt"]),
            {},
            "milliseconds taken for seconds. Add rt_unit='ms'",
        ),
        (
            lambda table: table.assign(rt=table["rt"].mask(table.index < 102, 900)),
            {},
            "one unit for everyone",
        ),
        (lambda table: table, {"rt_unit": "ms"}, "too short to be RTs"),
        (lambda table: table, {"deadline": 6000}, "in seconds"),
        (lambda table: table, {"deadline": 1}, "after the deadline"),
        (
            lambda table: table.assign(rt=table["rt"].mask(table.index == 4, -1)),
            {},
            "'rt', row 4: found -1",
        ),
        (
            lambda table: table.assign(chose_later=table["chose_later"] + 1),
            {},
            "which one means later",
        ),
        (lambda table: table.assign(delay_sooner=30), {}, "not after the sooner"),
        (
            lambda table: table.rename(
                columns={"amount_later": "amount_sooner", "amount_sooner": "amount_later"}
            ),
            {},
            "swapped",
        ),
        (lambda table: table.drop(columns="rt"), {}, "needs response times"),
        (
            lambda table: table.assign(delay_later=table["delay_later"].mask(table.index == 4, 1)),
            {},
            "trial 5 of s001: .*log1p=True",
        ),
    ],
)
def test_log_likelihood_invalid_data_raises_data_error(trials, transform, settings, message):
    with pytest.raises(bm.DataError, match=message):
        compute_log_likelihood(transform(trials), **settings)


def test_read_rt_of_0_is_skipped_and_reported(trials):
    zeroed = trials.assign(rt=trials["rt"].mask(trials.index == 3, 0))
    np.testing.assert_allclose(
        compute_log_likelihood(zeroed), compute_log_likelihood(trials.drop(index=3))
    )
    assert "1 trial with an RT of 0 or none" in repr(bm.read(zeroed, "intertemporal"))


def test_simulate_timeout_rate_matches_likelihood():
    params = dict(v=0.3, a=2.5, z=0.4, t=0.4, contaminant=0.2)
    design = bm.Design(bm.tasks.ChoiceRT(deadline=1.5), 1, trials=20_000)
    trials = bm.simulate(bm.models.DDM(), design, params, seed=1).trials
    assert trials["rt"].max() <= 1.5

    def compute_ddm_log_likelihood(table):
        return bm.log_likelihood(bm.models.DDM(), bm.read(table, design.task), params).item()

    is_timeout = trials["rt"].isna()
    timeout_log_probability = (
        compute_ddm_log_likelihood(trials) - compute_ddm_log_likelihood(trials[~is_timeout])
    ) / is_timeout.sum()
    assert is_timeout.mean() == pytest.approx(np.exp(timeout_log_probability), abs=0.012)


def test_signatures_rt_quantiles_and_discount_curve_match_reference(trials):
    table = bm.signatures(bm.read(trials, "intertemporal")).sort_index().loc["everyone", "mean"]
    later = trials[trials["chose_later"] == 1].groupby("subject")["rt"]
    assert table["RT quantile of the median person (s), later", "90%"] == pytest.approx(
        later.quantile(0.9).median()
    )
    design = bm.Design("intertemporal", 1, trials=3000)
    data = bm.simulate(bm.models.Hyperbolic(), design, dict(k=0.02, beta=50), seed=1)
    curve = (
        bm.signatures(data)
        .sort_index()
        .loc[("everyone", "discount curve: value kept by extra delay (days)"), "mean"]
    )
    for label, value in curve.items():
        min_delay, max_delay = map(float, label.split("-"))
        assert 1 / (1 + 0.02 * max_delay) < value < 1 / (1 + 0.02 * min_delay)


def test_fit_flags_high_contaminant_and_compare_rejects_different_outcomes():
    subject_parameters = pd.DataFrame(
        DDM_PARAMETERS, [f"s00{index}" for index in range(1, 7)]
    ).assign(contaminant=[0.01] * 5 + [0.6])
    data = bm.simulate(SCALED_DDM, bm.Design("intertemporal", 6), subject_parameters, seed=1)
    fit = run_short_fit(SCALED_DDM, data, draws=60, tune=100)
    assert any(
        note.endswith(").") and "over 0.2 for s006 (" in note for note in fit.summary().notes
    )
    hyperbolic = run_short_fit(bm.models.Hyperbolic(), data)
    assert not any("RT" in name for name in hyperbolic.check(draws=5).index.unique("signature"))
    with pytest.raises(bm.DataError, match="outcomes='choices'"):
        bm.compare({"a": fit, "b": hyperbolic})


def test_exclusions_list_subjects_and_reasons_without_modifying_data():
    subject_parameters = pd.DataFrame(
        {"k": [0.02, 0.02, 1e-7, 0.01], "beta": [0.3, 0.3, 9, 0.3]},
        [f"s00{index}" for index in range(1, 5)],
    )
    trials = bm.simulate(
        bm.models.Hyperbolic(), bm.Design("intertemporal", 4), subject_parameters, seed=1
    ).trials
    data = bm.read(trials.drop(index=range(7)).sample(frac=1, random_state=0), "intertemporal")
    assert list(bm.exclusions.k_out_of_range(data).index) == ["s003"]
    table = bm.exclusions.hunter2018(data)
    assert dict(table["value"]) == {"s003": 1, "s001": 95}
    assert "one side" in table.loc["s003", "reason"]
    remaining = data.without(table)
    assert remaining.notes[-2:] == (
        "Excluded 1 person (over 95% of choices on one side): s003.",
        "Excluded 1 person (under 96 answered trials): s001.",
    )
    assert data.without(["s003", "s001"]).notes[-1] == "Excluded 2 people: s003, s001."
    assert len(data.subjects) == 4
    np.testing.assert_array_equal(
        remaining.trials["chose_later"].iloc[remaining.order], remaining.rows["chose_later"]
    )
    assert set(remaining.trials["subject"]) == set(remaining.subjects.index) == {"s002", "s004"}
